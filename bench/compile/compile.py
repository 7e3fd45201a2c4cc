"""Times compilation beside a small program in Eigen or Thrust, and a Debug build's speed."""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
FLAGS = ["-std=c++20", "-O2", "-c", "-o", os.devnull]
CUDA_FLAGS = ["-arch=sm_80", "--extended-lambda", "-DTESSEL_BACKEND_CUDA", "-x=cu"]


def seconds_to_run(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, env={**os.environ, "CCACHE_DISABLE": "1"})
    return time.perf_counter() - start


def compare(commands: dict[str, list[str]], rounds: int) -> None:
    """Runs the commands in turns, and keeps the least time of each. The first is the yardstick."""
    turns = [[seconds_to_run(command) for command in commands.values()] for _ in range(rounds)]
    fastest = [min(times) for times in zip(*turns, strict=True)]
    for (name, command), seconds in zip(commands.items(), fastest, strict=True):
        print(f"{command[0]:5}{name:36}{seconds:6.1f} s{seconds / fastest[0]:7.2f}x", flush=True)


def write_example(folder: Path, page: str) -> Path:
    """The first program of a page of the manual."""
    block = re.search(r"```cpp\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    assert block is not None
    path = folder / f"{page}.cpp"
    path.write_text(block[1])
    return path


def time_compilation(folder: Path, args: argparse.Namespace) -> None:
    sources = {"sample": ROOT / "examples/sample.cpp"}
    sources |= {page: write_example(folder, page) for page in ("training", "arrays")}
    modes = {
        "compiled": [f"-I{ROOT}/include", "-DTESSEL_COMPILED"],
        "header-only": [f"-I{ROOT}/include"],
    }
    if args.baseline:
        modes["baseline"] = [f"-I{args.baseline}"]

    def ours(*compiler: str) -> dict[str, list[str]]:
        return {
            f"{name}, {mode}": [*compiler, *FLAGS, *flags, str(source)]
            for name, source in sources.items()
            for mode, flags in modes.items()
        }

    eigen = ["g++", *FLAGS, f"-I{args.eigen}", f"{HERE}/eigen.cpp"]
    compare({"one product in Eigen": eigen, **ours("g++")}, args.rounds)
    if shutil.which("nvcc"):
        thrust = ["nvcc", *FLAGS, *CUDA_FLAGS, f"{HERE}/thrust.cu"]
        compare({"one reduction in Thrust": thrust, **ours("nvcc", *CUDA_FLAGS)}, args.rounds)


def time_build_types(folder: Path, rounds: int) -> None:
    programs = {}
    for kind in ("Release", "Debug", ""):
        build = folder / f"build{kind}"
        configure = ["-S", HERE / "consumer", "-B", build, f"-DCMAKE_BUILD_TYPE={kind}"]
        for arguments in (configure, ["--build", build, "--parallel", str(os.cpu_count())]):
            subprocess.run(["cmake", *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
        programs[kind or "no build type"] = build / "dense_rate"

    turns = [[float(subprocess.check_output(p)) for p in programs.values()] for _ in range(rounds)]
    rates = [statistics.median(rates) for rates in zip(*turns, strict=True)]
    for kind, rate in zip(programs, rates, strict=True):
        print(f"dense, compiled library, {kind:14}{rate:6.1f} GFLOP/s{rate / rates[0]:6.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--eigen", default="/usr/include/eigen3", help="Eigen's include folder")
    parser.add_argument("--baseline", help="the include folder of another version, to time too")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        time_compilation(Path(folder), args)
        time_build_types(Path(folder), args.rounds)


if __name__ == "__main__":
    main()
