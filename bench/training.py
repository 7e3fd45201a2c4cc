"""Times the train_mlp example's epochs beside the same recipe in PyTorch, taking turns.

PyTorch gets resident data, the fused AdamW and, on a GPU, a second run under CUDA graphs.
"""

import argparse
import gzip
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import torch

BATCH = 128
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def read_idx(path: Path, header: int) -> torch.Tensor:
    return torch.frombuffer(
        bytearray(gzip.decompress(path.read_bytes())[header:]), dtype=torch.uint8
    )


def as_graph(step: Callable[[torch.Tensor], None], rows: int) -> Callable[[torch.Tensor], None]:
    picked = torch.zeros(rows, dtype=torch.long, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(picked)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(picked)

    def replay(indices: torch.Tensor) -> None:
        picked.copy_(indices)
        graph.replay()

    return replay


def time_pytorch(
    x: torch.Tensor, y: torch.Tensor, dtype: torch.dtype, epochs: int, graphs: bool
) -> list[float]:
    nn = torch.nn
    model = nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    ).to(x.device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=graphs)

    def step(indices: torch.Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, dtype != torch.float32, False):
            loss = nn.functional.cross_entropy(model(x.index_select(0, indices)), y[indices])
        loss.backward()
        optimizer.step()

    sizes = {len(part) for part in y.split(BATCH)}
    steps = {rows: as_graph(step, rows) if graphs else step for rows in sizes}
    wait = torch.get_device_module(x.device).synchronize
    seconds = []
    for _ in range(epochs):
        wait()
        start = time.perf_counter()
        for indices in torch.randperm(len(y), device=x.device).split(BATCH):
            steps[len(indices)](indices)
        wait()
        seconds.append(time.perf_counter() - start)
    return seconds


def time_tessel(command: list[str], threads: int) -> list[float]:
    settings = {**os.environ, "TESSEL_NUM_THREADS": str(threads)}
    lines = subprocess.check_output(command, env=settings, text=True).splitlines()
    return [float(line.split()[-1]) for line in lines if line.startswith("epoch")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="train_mlp, built for --device")
    parser.add_argument("--data", type=Path, required=True, help="the Fashion-MNIST folder")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtype", choices=list(TYPES), default="f32")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    x = read_idx(args.data / "train-images-idx3-ubyte.gz", 16).view(-1, 784).to(args.device) / 255
    y = read_idx(args.data / "train-labels-idx1-ubyte.gz", 8).long().to(args.device)
    command = [
        args.program,
        f"--data={args.data}",
        f"--epochs={args.epochs}",
        f"--dtype={args.dtype}",
    ]
    contenders: dict[str, Callable[[], list[float]]] = {
        "tessel": lambda: time_tessel(command, args.threads),
        "PyTorch": lambda: time_pytorch(x, y, TYPES[args.dtype], args.epochs, False),
    }
    if args.device == "cuda":
        contenders["PyTorch, graphs"] = lambda: time_pytorch(
            x, y, TYPES[args.dtype], args.epochs, True
        )

    runs: dict[str, list[list[float]]] = {name: [] for name in contenders}
    for _ in range(args.rounds):
        for name, contender in contenders.items():
            runs[name].append(contender())

    print(f"Training in {args.dtype} on {args.device}, PyTorch {torch.__version__}: median seconds")
    for epoch in range(args.epochs):
        median = {name: statistics.median(run[epoch] for run in runs[name]) for name in runs}
        ours = median.pop("tessel")
        peers = (
            f"{name} {seconds:.3f} ({seconds / ours:.2f}x)" for name, seconds in median.items()
        )
        print(f"epoch {epoch + 1}: tessel {ours:.3f}", *peers, sep=", ")


if __name__ == "__main__":
    main()
