"""Runs the examples for several ranks as a user would: several_ranks.py SCENARIO PROGRAM [ALONE].

ALONE is train_mlp, whose results the ranks must match.
"""

import json
import math
import os
import random
import re
import signal
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS = str(Path(__file__).parents[2] / ".dev" / "ranks")


def write_data(folder: Path, side: int = 4) -> str:
    """Random pictures, whose last batch of 16 has one row. Gives the option that names them."""
    folder.mkdir(exist_ok=True)
    dice, count = random.Random(side), 33
    for part in ["train", "t10k"]:
        images = struct.pack(">4i", 0x803, count, side, side) + dice.randbytes(count * side * side)
        labels = struct.pack(">2i", 0x801, count) + bytes(dice.choices(range(10), k=count))
        (folder / f"{part}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(labels)
    return f"--data={folder}"


def run(*command: str, status: int = 0) -> str:
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120
    )
    assert done.returncode == status, (command, done.returncode, done.stdout)
    return done.stdout


def read_floats(path: Path) -> dict[str, tuple[float, ...]]:
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    return {
        name: struct.unpack_from(f"<{math.prod(e['shape'])}f", raw, start + e["data_offsets"][0])
        for name, e in json.loads(raw[8:start]).items()
        if e.get("dtype") == "F32"
    }


def check_alike(got: Path, want: Path) -> None:
    """A step moves a weight by 1e-3. Adam magnifies the rounding of a few gradients near zero."""
    ours, theirs = read_floats(got), read_floats(want)
    assert ours.keys() == theirs.keys()
    for name, values in theirs.items():
        gaps = [abs(a - b) for a, b in zip(ours[name], values, strict=True)]
        assert sum(gaps) <= 1e-6 * len(gaps) and max(gaps) <= 1e-4, (name, max(gaps))


def interrupt(folder: Path, kind: signal.Signals, *command: str) -> str:
    """Signals the second of two ranks once the checkpoint "got" exists, and gives the output."""
    victim = folder / "victim"
    note_process = f'[ "$PMIX_RANK" != 1 ] || echo $$ > "{victim}"; exec "$@"'
    endless = [*command, "--epochs=100000", f"--checkpoint={folder / 'got'}"]
    launcher = subprocess.Popen(
        [RANKS, "2", "sh", "-c", note_process, "sh", *endless],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    while not (folder / "got").exists():
        assert launcher.poll() is None, launcher.communicate()
        time.sleep(0.01)
    os.kill(int(victim.read_text()), kind)
    output = launcher.communicate(timeout=60)[0]
    assert launcher.returncode != 0, output
    return output


def follows(folder: Path, program: str, alone: str) -> None:
    """A run that changes its number of ranks at each epoch ends as one process does."""
    job = [write_data(folder), "--batch=16"]
    run(alone, *job, "--epochs=3", f"--checkpoint={folder / 'want'}")
    job.append(f"--checkpoint={folder / 'got'}")
    run(RANKS, "3", program, *job, "--epochs=1", "--shard")
    run(alone, *job, "--epochs=2")
    assert "after step 6" in run(RANKS, "2", program, *job, "--epochs=3")
    check_alike(folder / "got", folder / "want")


def check_resumes(folder: Path, *job: str) -> None:
    """Two ranks go on from the checkpoint "got" to the bits of a run that was never interrupted."""
    got, want = folder / "got", folder / "want"
    steps = len(read_floats(got)["losses"])
    command = [RANKS, "2", *job, f"--epochs={steps // 3 + 1}"]
    assert f"after step {steps}\n" in run(*command, f"--checkpoint={got}")
    run(*command, f"--checkpoint={want}")
    assert got.read_bytes() == want.read_bytes()


def survives(folder: Path, program: str, _alone: str) -> None:
    """A killed rank ends the job, and no epoch that was reported is lost."""
    job = [program, write_data(folder), "--batch=16", "--shard"]
    output = interrupt(folder, signal.SIGKILL, *job)
    # Either the launcher or the other rank may be the first to notice.
    assert re.search("rank 1 .*signal 9|error: .*on rank 0 of 2", output, re.S), output
    steps = len(read_floats(folder / "got")["losses"])
    assert steps >= 3 * max(1, len(re.findall("^epoch", output, re.M))), output
    check_resumes(folder, *job)


def stops(folder: Path, program: str, _alone: str) -> None:
    """SIGTERM on one rank stops all at one step."""
    job = [program, write_data(folder), "--batch=16", "--shard", "--dtype=f16"]
    output = interrupt(folder, signal.SIGTERM, *job)
    assert "the checkpoint is written" in output, output
    check_resumes(folder, *job)


def disagrees(folder: Path, program: str, _alone: str) -> None:
    """Ranks whose pictures differ in size have different first layers."""
    first, second = write_data(folder / "a", 4), write_data(folder / "b", 5)
    output = run(RANKS, "1", program, first, ":", "-n", "1", program, second, status=1)
    assert "0.weight float32 [256, 16] where rank 1 has 0.weight float32 [256, 25]" in output, (
        output
    )


def sweeps(folder: Path, program: str) -> None:
    """The trials before and after one that is refused, and one that diverges, all finish."""
    output = run(program, write_data(folder), "--steps=3", "--rates=0.01,-1,1e38,0.02,0.03")
    results = dict(re.findall(r"^rate (\S+) on device \d+: (.*)", output, re.M))
    assert "learning rate is -1" in results.pop("-1"), output
    assert "diverged" in results.pop("1e+38"), output
    assert [text.split()[0] for text in results.values()] == 3 * ["accuracy"], output
    assert sum(map(int, re.findall(r"^device \d+: (\d+) trials, busy", output, re.M))) == 5, output
    assert re.search(r"^best rate 0\.0[123] ", output, re.M), output


def main() -> None:
    scenario, *programs = sys.argv[1:]
    os.environ.update(OMPI_MCA_odls_base_sigkill_timeout="0")  # or a failed job lingers
    with tempfile.TemporaryDirectory() as folder:
        globals()[scenario](Path(folder), *programs)


if __name__ == "__main__":
    main()
