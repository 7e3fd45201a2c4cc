"""Checks files as users make and read them: files.py SCENARIO INSPECT FILE_TOOL."""

import gzip
import importlib
import itertools
import json
import math
import os
import resource
import signal
import struct
import subprocess
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

SAMPLES = Path(__file__).parent.parent / "data" / "files"
SCENARIO, INSPECT, TOOL = sys.argv[1:]


def needed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        print(f"skipped: python3 has no {module}")
        sys.exit(77)


def inspected(path: Path) -> Any:
    return json.loads(subprocess.check_output([INSPECT, path, "--json"]))


def convert(source: Path, target: Path, *options: str) -> Path:
    subprocess.check_call([TOOL, source, "--to", target, *options])
    return target


def described(arrays: Any) -> dict[str, Any]:
    """What inspect should say of NumPy's arrays."""
    return {
        name: {
            "dtype": a.dtype.name,
            "shape": list(a.shape),
            "crc32": zlib.crc32(a.astype(a.dtype.newbyteorder("<")).tobytes()),
        }
        for name, a in arrays.items()
    }


def inspects(_: Path) -> None:
    for name, case in json.loads((SAMPLES / "expected.json").read_bytes()).items():
        if "error" in case:
            done = subprocess.run([INSPECT, SAMPLES / name], capture_output=True, text=True)
            assert (done.returncode, done.stdout) == (1, ""), name
            cause = done.stderr.split(name)[1]
            assert any(word in cause for word in case["mentions_any"]), done.stderr
            continue
        arrays = {"": case["array"]} if "array" in case else case["tensors"]
        for array in arrays.values():
            array.pop("values", None)
        assert inspected(SAMPLES / name) == arrays, name

    table = subprocess.check_output([INSPECT, SAMPLES / "stored.npz"], text=True)
    assert " ".join(table.splitlines()[2].split()) == "fc.bias float32 [2] -2 0.5 -0.75 1.25 0 0"
    table = subprocess.check_output([INSPECT, SAMPLES / "float16.npy"], text=True)
    assert table.split()[-5:] == ["65504", "13101", "26201.5", "1", "1"]


def holds_one_copy(folder: Path) -> None:
    shape = (4000, 8000)
    paths = []
    for descr, fortran in ("<f4", False), (">f8", True):
        header = repr({"descr": descr, "fortran_order": fortran, "shape": shape}).encode()
        paths.append(folder / f"{descr[1:]}.npy")
        with paths[-1].open("wb") as file:
            file.write(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header)
            file.truncate(file.tell() + math.prod(shape) * int(descr[2]))
    with zipfile.ZipFile(folder / "x.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(paths[0], "x.npy")
    for path in [*paths, folder / "x.npz"]:
        _, status, usage = os.wait4(os.posix_spawn(TOOL, [TOOL, str(path)], os.environ), 0)
        assert status == 0 and usage.ru_maxrss * 1024 < 1.25 * 4 * math.prod(shape), (path, usage)


def survives_a_full_disk(folder: Path) -> None:
    def fill_disk() -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    lone, named = ("v1.npy", "images-idx3-ubyte"), ("stored.npz", "compressed.npz")
    for name in "x.npy", "x.npz", "x.safetensors", "x.safetensors.index.json":
        small, large = lone if name == "x.npy" else named
        before = inspected(convert(SAMPLES / small, folder / name)), set(folder.iterdir())
        command: list[str | Path] = [TOOL, SAMPLES / large, "--to", folder / name]
        done = subprocess.run(command, preexec_fn=fill_disk, capture_output=True, text=True)
        assert done.returncode == 1 and "cannot be written" in done.stderr, done
        assert (inspected(folder / name), set(folder.iterdir())) == before


def numpy_arrays() -> dict[str, Any]:
    np = needed("numpy")
    random = np.random.default_rng(9)
    arrays = {}
    types = ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
    for code, order, shape in itertools.product(types, "<>", [(), (0, 2), (7,), (3, 1, 5, 4)]):
        a = np.asarray(random.uniform(0, 120, shape) * (random.random(shape) < 0.8))
        arrays[f"größe/{order}{code} {shape}"] = a.astype(order + code)
        arrays[f"重み {order}{code} {shape}"] = a.astype(order + code).T
    return arrays


def meets_numpy(folder: Path) -> None:
    np, arrays = needed("numpy"), numpy_arrays()
    for save, options in (np.savez, []), (np.savez_compressed, ["--zlib"]):
        save(folder / "theirs.npz", **arrays)
        assert inspected(folder / "theirs.npz") == described(arrays)
        ours = convert(folder / "theirs.npz", folder / "ours.npz", *options)
        assert described(np.load(ours)) == described(arrays)
        assert zipfile.ZipFile(ours).testzip() is None

        # Into a pipe, a member's sizes can only follow it.
        with (folder / "piped").open("wb") as file:
            pipe = subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=file)
            save(pipe.stdin, **arrays)
            pipe.communicate()
        assert inspected(folder / "piped") == described(arrays)

    np.savez(folder / "none.npz")
    assert not np.load(convert(folder / "none.npz", folder / "ours.npz")).files
    assert len(np.load(convert(SAMPLES / "metadata.safetensors", folder / "ours.npz"))) == 4
    for a in list(arrays.values())[::5]:
        with gzip.open(folder / "theirs.gz", "wb") as packed:
            np.save(packed, a)
        ours = convert(folder / "theirs.gz", folder / "ours.npy")
        assert described({"": np.load(ours, mmap_mode="r")}) == described({"": a})


def meets_safetensors(folder: Path) -> None:
    np, for_numpy, arrays = needed("numpy"), needed("safetensors.numpy"), numpy_arrays()
    np.savez(folder / "theirs.npz", **arrays)
    ours = convert(folder / "theirs.npz", folder / "ours.safetensors")
    assert described(for_numpy.load_file(ours)) == described(arrays)

    index = convert(ours, folder / "model.safetensors.index.json", "--shard-bytes=2000")
    listed = json.loads(index.read_bytes())
    shards = {name: for_numpy.load_file(folder / name) for name in listed["weight_map"].values()}
    assert len(shards) > 5
    assert listed["metadata"]["total_size"] == sum(a.nbytes for a in arrays.values())
    found = {name: shards[shard][name] for name, shard in listed["weight_map"].items()}
    assert described(found) == described(arrays)


def meets_pytorch(folder: Path) -> None:
    """NumPy lacks the narrow floats."""
    torch, for_torch = needed("torch"), needed("safetensors.torch")
    ours = folder / "ours.safetensors"
    names = "bfloat16", "float8_e4m3fn", "float8_e5m2"
    narrow = {name: torch.linspace(-9, 9, 7).to(getattr(torch, name)) for name in names}
    metadata = {"format": "pt", "note": 'naïve "\n🙂'}
    for_torch.save_file(narrow, folder / "theirs", metadata)
    with needed("safetensors").safe_open(convert(folder / "theirs", ours), "pt") as file:
        assert file.metadata() == metadata
        for name, x in narrow.items():
            y = file.get_tensor(name)
            assert y.dtype == x.dtype and torch.equal(y.float(), x.float())


with tempfile.TemporaryDirectory() as scratch:
    globals()[SCENARIO](Path(scratch))
