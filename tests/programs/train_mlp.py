"""Runs train_mlp as a user would: train_mlp.py SCENARIO PROGRAM [OTHER PROGRAM]."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def epochs_of(program: str, *arguments: str) -> list[tuple[float, float]]:
    """The loss and accuracy of each epoch."""
    lines = subprocess.check_output([program, *arguments], text=True).splitlines()
    rows = [line.split() for line in lines if line.startswith("epoch")]
    assert all(row[::2] == ["epoch", "loss", "accuracy", "seconds"] for row in rows), lines
    return [(float(row[3]), float(row[5])) for row in rows]


def start(program: str, checkpoint: Path, *arguments: str) -> "subprocess.Popen[bytes]":
    """Gives the process once it has written a checkpoint."""
    written = checkpoint.stat().st_ino if checkpoint.exists() else None
    process = subprocess.Popen([program, f"--checkpoint={checkpoint}", *arguments])
    while not checkpoint.exists() or checkpoint.stat().st_ino == written:
        assert process.poll() is None
        time.sleep(0.001)
    return process


def learns(folder: Path, program: str) -> None:
    for dtype in ["f32", "bf16", "f16"]:
        epochs = epochs_of(program, f"--dtype={dtype}", f"--curve={folder / 'curve.svg'}")
        assert len(epochs) == 5
        assert epochs[-1][1] >= 0.865, (dtype, epochs)
        assert "<polyline" in (folder / "curve.svg").read_text()


def resumes(folder: Path, program: str) -> None:
    """SIGTERM, Ctrl-C and kill -9 in the middle of a save all leave the result unchanged."""
    job = ["--dtype=f16", "--limit=1000"]
    checkpoint = folder / "checkpoint"
    for stop in [signal.SIGTERM, signal.SIGINT]:
        process = start(program, checkpoint, *job, "--epochs=1000")
        time.sleep(0.005)
        process.send_signal(stop)
        assert process.wait() == 128 + stop

    process = start(program, checkpoint, *job, "--epochs=1000")
    while not any(folder.glob("*.partial")):
        assert process.poll() is None
    process.kill()
    process.wait()

    with checkpoint.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    done = header["losses"]["shape"][0] // 8
    job.append(f"--epochs={done + 2}")
    assert (
        len(epochs_of(program, *job, f"--checkpoint={checkpoint}", f"--save={folder / 'resumed'}"))
        == 2
    )
    epochs_of(program, *job, f"--save={folder / 'whole'}")
    assert (folder / "resumed").read_bytes() == (folder / "whole").read_bytes()
    assert subprocess.call([program, *job, f"--checkpoint={checkpoint}", "--seed=5"]) == 1


def follows(folder: Path, program: str, other: str) -> None:
    """Two back ends give the same losses, also when one goes on from the other's checkpoint."""
    for dtype, bound in [("f32", 2e-4), ("f16", 5e-3), ("bf16", 2e-2)]:
        job = [f"--dtype={dtype}", "--limit=300"]
        want = epochs_of(other, *job, "--epochs=3")
        handed_over = [
            epochs_of(runner, *job, f"--epochs={epoch}", f"--checkpoint={folder / dtype}")[0]
            for epoch, runner in enumerate([program, other, program], 1)
        ]
        for got in [epochs_of(program, *job, "--epochs=3"), handed_over]:
            gaps = [abs(a[0] - b[0]) for a, b in zip(got, want, strict=True)]
            assert max(gaps) <= bound, (dtype, got, want)


def main() -> None:
    scenario, *programs = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        globals()[scenario](Path(folder), *programs)


if __name__ == "__main__":
    main()
