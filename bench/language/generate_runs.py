"""Running the example generate, and reading what it reports."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

# The start of Newton's Opticks, in the edition of 1730, which is in the public domain.
TEXT = Path(__file__).with_name("opticks.txt")


def figures(pattern: str, text: str) -> list[float]:
    """The numbers that stand where `pattern` has a #."""
    found = re.search(pattern.replace("#", r"([0-9.]+)"), text)
    if found is None:
        raise SystemExit(f"expected {pattern!r} in:\n{text}")
    return [float(number) for number in found.groups()]


def output_of(*command: str | Path, threads: int) -> str:
    limits = dict.fromkeys(
        ["TESSEL_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads)
    )
    done = subprocess.run(command, capture_output=True, env=os.environ | limits)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{done.stderr.decode(errors='replace')}")
    return (done.stdout + done.stderr).decode(errors="replace")


@dataclass
class Setup:
    program: Path
    model: Path
    store: Path
    threads: int
    rounds: int

    def generate(self, *options: str) -> str:
        return output_of(self.program, f"--model={self.model}", *options, threads=self.threads)

    def tokens(self, prompt: str, count: int, weights: str = "f32") -> tuple[list[int], list[int]]:
        """The prompt's, and the new ones."""
        with tempfile.NamedTemporaryFile("r") as record:
            options = [f"--tokens={count}", f"--weights={weights}", f"--record={record.name}"]
            self.generate(f"--prompt={prompt}", *options)
            first, *steps = record.readlines()
        return [int(word) for word in first.split()], [int(step.split()[0]) for step in steps]
