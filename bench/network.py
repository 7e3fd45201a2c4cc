"""Times the benchmark program's networks beside the same ones in PyTorch, taking turns.

PyTorch runs each in three forms, and its fastest counts.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import torch

Job = Callable[[], torch.Tensor]


def time_program(program: str, threads: int, seconds: float) -> dict[tuple[str, str], float]:
    """Seconds by case and implementation."""
    with tempfile.NamedTemporaryFile() as report:
        flags = ["--benchmark_filter=^network/", "--rounds=1", f"--seconds={seconds}"]
        subprocess.run(
            [program, *flags, f"--benchmark_out={report.name}"],
            env={**os.environ, "TESSEL_NUM_THREADS": str(threads)},
            capture_output=True,
            check=True,
        )
        runs = json.loads(Path(report.name).read_text())["benchmarks"]
    names = (run["name"].split("/") for run in runs)
    return {(n[1], n[2]): run["real_time"] / 1e9 for n, run in zip(names, runs, strict=True)}


def pytorch_jobs(case: str) -> dict[str, Job]:
    """A case is named as 64x784-256-10."""
    rows, *widths = map(int, case.replace("x", "-").split("-"))
    linears = [torch.nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    with_relus = [layer for linear in linears for layer in (linear, torch.nn.ReLU(inplace=True))]
    model = torch.nn.Sequential(*with_relus[:-1]).eval()
    frozen = torch.jit.optimize_for_inference(torch.jit.script(model))
    parameters = [(linear.bias, linear.weight.T.contiguous()) for linear in linears]
    x = torch.rand(rows, widths[0])

    def functional() -> torch.Tensor:
        values = x
        for bias, weight in parameters[:-1]:
            values = torch._addmm_activation(bias, values, weight)
        return torch.addmm(parameters[-1][0], values, parameters[-1][1])

    return {"module": lambda: model(x), "frozen": lambda: frozen(x), "functional": functional}


def seconds_per_run(job: Job, seconds: float) -> float:
    for _ in range(3):
        job()
    runs = 0
    start = time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        job()
        runs += 1
    return elapsed / runs


def print_ratios(times: dict[tuple[str, str], list[float]]) -> None:
    best: dict[str, dict[str, float]] = defaultdict(dict)
    for (case, implementation), rounds in times.items():
        peer = implementation.split(":")[0]
        best[case][peer] = min(best[case].get(peer, float("inf")), statistics.median(rounds))
    ratios: dict[str, list[float]] = defaultdict(list)
    for case, peers in best.items():
        ours = peers.pop("tessel")
        for peer, seconds in peers.items():
            ratios[peer].append(seconds / ours)
        latest = (f"{peer} {ratios[peer][-1]:.2f}x" for peer in peers)
        print(f"{case}: {ours * 1e6:.1f} us", *latest, sep=", ")
    means = (f"{peer} {statistics.geometric_mean(each):.2f}x" for peer, each in ratios.items())
    print("geometric mean:", ", ".join(means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the benchmark program for the CPU")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of a turn")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(args.rounds):
        ours = time_program(args.program, args.threads, args.seconds)
        for key, seconds in ours.items():
            times[key].append(seconds)
        for case in dict.fromkeys(case for case, _ in ours):
            for form, job in pytorch_jobs(case).items():
                with torch.inference_mode():
                    times[case, f"PyTorch:{form}"].append(seconds_per_run(job, args.seconds))
        time.sleep(0.3)  # until PyTorch's threads stop spinning

    print(f"tessel's speed as a multiple of each peer's, with PyTorch {torch.__version__}")
    print_ratios(times)


if __name__ == "__main__":
    main()
