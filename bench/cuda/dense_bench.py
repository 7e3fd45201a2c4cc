"""Times the cases of dense_bench.cu in PyTorch, printing lines for `bench --merge=FILE`."""

import argparse
import time
from collections.abc import Callable

import torch

SHAPES = [
    (64, 784, 128),
    (1, 784, 128),
    (1, 4096, 4096),
    (8, 1024, 1024),
    (256, 1024, 1024),
    (2048, 2048, 2048),
    (65536, 64, 64),
]
SMALL_SHAPES = [(1, 64, 32), (24, 40, 48)]
TYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
ROUNDS = 3

Job = Callable[[], torch.Tensor]


def make_jobs(m: int, k: int, n: int, dtype: torch.dtype, device: str) -> dict[str, Job]:
    """The layer as models write it, and the fused form that PyTorch's own fast paths use."""
    x, w, b = (
        torch.empty(shape, dtype=dtype, device=device).uniform_(-1, 1)
        for shape in [(m, k), (n, k), (n,)]
    )
    w_transposed = w.T
    return {
        "linear": lambda: torch.nn.functional.linear(x, w, b).relu_(),
        "fused": lambda: torch._addmm_activation(b, x, w_transposed),
    }


def seconds_per_run(job: Job, runs: int, device: str) -> float:
    wait = torch.get_device_module(device).synchronize
    wait()
    start = time.perf_counter()
    for _ in range(runs):
        job()
    wait()
    return (time.perf_counter() - start) / runs


def measure(job: Job, seconds: float, device: str) -> list[float]:
    job()
    runs = max(1, round(seconds / seconds_per_run(job, 10, device)))
    return [seconds_per_run(job, runs, device) for _ in range(ROUNDS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only show that the cases work")
    parser.add_argument("--seconds", type=float, default=0.03, help="the length of a round")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()

    with torch.inference_mode():
        for name, dtype in TYPES.items():
            torch.set_float32_matmul_precision("high" if name == "tf32" else "highest")
            for m, k, n in SMALL_SHAPES if args.small else SHAPES:
                for form, job in make_jobs(m, k, n, dtype, args.device).items():
                    for seconds in measure(job, args.seconds, args.device):
                        print(f"dense-{name}/{m}x{k}x{n}/PyTorch:{form} {seconds:.9f}")


if __name__ == "__main__":
    main()
