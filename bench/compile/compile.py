"""Times the sample's compilation beside a small program's in Eigen and in Thrust, taking turns."""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent


def seconds_to_run(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, env={**os.environ, "CCACHE_DISABLE": "1"})
    return time.perf_counter() - start


def compare(peer: str, ours: list[str], theirs: list[str], rounds: int) -> None:
    turns = [(seconds_to_run(theirs), seconds_to_run(ours)) for _ in range(rounds)]
    other, sample = (statistics.median(times) for times in zip(*turns, strict=True))
    print(f"{ours[0]}: the sample {sample:.1f} s, {peer} {other:.1f} s, {sample / other:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--eigen", default="/usr/include/eigen3", help="Eigen's include folder")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "program"
        flags = ["-std=c++20", "-O2", "-o", str(program)]
        sample = [f"-I{ROOT}/include", f"{ROOT}/examples/sample.cpp"]

        eigen = ["g++", *flags, f"-I{args.eigen}", f"{HERE}/eigen.cpp"]
        compare("Eigen", ["g++", *flags, *sample], eigen, args.rounds)
        subprocess.run(["strip", program], check=True)
        print(f"The sample's stripped CPU binary has {program.stat().st_size // 1000} KB")

        if shutil.which("nvcc"):
            cuda = ["--extended-lambda", "-DTESSEL_BACKEND_CUDA", "-x=cu", "-lcublasLt", "-lcublas"]
            thrust = ["nvcc", *flags, f"{HERE}/thrust.cu"]
            compare("Thrust", ["nvcc", *flags, *cuda, *sample], thrust, args.rounds)


if __name__ == "__main__":
    main()
