"""Times loading into row-major float matrices, at two sizes: loading.py FILE_TOOL [MEGABYTES]."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PEER = """
import sys, time, numpy as np, safetensors.numpy
start, path = time.perf_counter(), sys.argv[1]
found = safetensors.numpy.load_file(path) if path.endswith("tensors") else np.load(path)
arrays = [found] if path.endswith("npy") else found.values()
held = [np.ascontiguousarray(a, np.float32) for a in arrays]
print(time.perf_counter() - start)
"""

CASES = [
    "plain.npy",
    "fortran.npy",
    "float64.npy",
    "stored.npz",
    "deflated.npz",
    "plain.safetensors",
    "many.npz",
    "many.safetensors",
]


def write(path: Path, megabytes: int) -> None:
    """So many megabytes of floats, or for the "many" cases 100 tiny arrays for each."""
    import numpy as np
    import safetensors.numpy

    if path.stem == "many":
        arrays = {f"layers.{i}.weight": np.ones((2, 2), "f4") for i in range(100 * megabytes)}
    else:
        rows = np.random.default_rng(0).integers(0, 256, (50, 5000)).astype("f4")
        x = np.tile(rows, (megabytes, 1)).astype("f8" if path.stem == "float64" else "f4")
        arrays = {"x": np.asfortranarray(x) if path.stem == "fortran" else x}
    if path.suffix == ".npy":
        np.save(path, arrays["x"])
    elif path.suffix == ".safetensors":
        safetensors.numpy.save_file(arrays, path)
    elif path.stem == "deflated":
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("x.npy", "w", force_zip64=True) as member,
        ):
            np.save(member, arrays["x"])
    else:
        np.savez(path, **arrays)


def measure(command: list[str]) -> tuple[float, float]:
    """The seconds that a program prints, and its peak memory in megabytes."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0 and process.stdout, command
    return float(process.stdout.read()), usage.ru_maxrss * 1024 / 1e6


def main(tool: str, usual: str = "100") -> None:
    print(
        f"{'file':18} {'size':>13} {'tessel s':>9} {'MB':>6} {'peer s':>9} {'MB':>6} {'ratio':>6}"
    )
    for case in CASES:
        for megabytes in int(usual), 10 * int(usual):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, case)
                # In another process, as a child's peak memory starts from its parent's.
                writer = multiprocessing.Process(target=write, args=(path, megabytes))
                writer.start()
                writer.join()
                commands = [tool, str(path)], [sys.executable, "-c", PEER, str(path)]
                turns = [[measure(command) for command in commands] for _ in range(3)]
            ours, peer = (sorted(runs)[1] for runs in zip(*turns, strict=True))
            size = f"{100 * megabytes} arrays" if path.stem == "many" else f"{megabytes} MB"
            print(
                f"{case:18} {size:>13} {ours[0]:9.3f} {ours[1]:6.0f} {peer[0]:9.3f} {peer[1]:6.0f}"
                f" {peer[0] / ours[0]:6.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
