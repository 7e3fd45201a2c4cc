"""Times train_distributed on one and two ranks beside PyTorch's DistributedDataParallel over gloo.

Each rank has one thread and 1,024 rows of each batch, and all traffic stays on this machine.
PyTorch gets resident data, the fused AdamW, a static graph, and gradients that live in its buckets.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from training import read_idx

ROWS = 1024
IMAGES = 58 * ROWS  # a whole number of batches for one rank and for two
RANKS = str(Path(__file__).parents[1] / ".dev" / "ranks")
SETTINGS = {
    **os.environ,
    "TESSEL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def train_in_pytorch(data: Path, epochs: int, rank: int, ranks: int, meeting: str) -> None:
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=ranks)
    x = read_idx(data / "train-images-idx3-ubyte.gz", 16).view(-1, 784)[:IMAGES] / 255
    y = read_idx(data / "train-labels-idx1-ubyte.gz", 8)[:IMAGES].long()
    nn = torch.nn
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(
            nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
        ),
        gradient_as_bucket_view=True,
        static_graph=True,
    )
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for epoch in range(epochs):
        start = time.perf_counter()
        for rows in torch.randperm(IMAGES).view(-1, ranks, ROWS)[:, rank]:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x.index_select(0, rows)), y[rows]).backward()
            optimizer.step()
        if rank == 0:
            print(f"epoch {epoch + 1} seconds {time.perf_counter() - start}")
    torch.distributed.destroy_process_group()


def seconds_of(commands: list[list[str]]) -> list[float]:
    """Runs the commands side by side, and gives the times of the epochs after the first."""
    processes = [
        subprocess.Popen(command, env=SETTINGS, stdout=subprocess.PIPE, text=True)
        for command in commands
    ]
    lines = [line for process in processes for line in process.communicate()[0].splitlines()]
    if any(process.returncode != 0 for process in processes):
        sys.exit(f"this has failed: {' '.join(commands[0])}")
    return [float(line.split()[-1]) for line in lines if line.startswith("epoch")][1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="train_distributed, built for the CPU")
    parser.add_argument("--data", type=Path, required=True, help="the Fashion-MNIST folder")
    parser.add_argument("--epochs", type=int, default=3, help="timed ones, in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pytorch-rank", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.pytorch_rank:
        rank, size, meeting = args.pytorch_rank
        train_in_pytorch(args.data, args.epochs + 1, int(rank), int(size), meeting)
        return

    def time_tessel(ranks: int, *options: str) -> list[float]:
        job = [f"--data={args.data}", f"--limit={IMAGES}", f"--epochs={args.epochs + 1}"]
        return seconds_of(
            [[RANKS, str(ranks), args.program, *job, f"--batch={ROWS * ranks}", *options]]
        )

    def time_pytorch(ranks: int) -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            again = [sys.executable, *sys.argv, "--pytorch-rank"]
            return seconds_of(
                [[*again, str(rank), str(ranks), f"{folder}/meeting"] for rank in range(ranks)]
            )

    times: dict[tuple[str, int], list[float]] = {}
    for _ in range(args.rounds):
        for ranks in [1, 2]:
            times.setdefault(("tessel", ranks), []).extend(time_tessel(ranks))
            times.setdefault(("tessel, sharded", ranks), []).extend(time_tessel(ranks, "--shard"))
            times.setdefault(("PyTorch DDP", ranks), []).extend(time_pytorch(ranks))

    speed = {key: IMAGES / statistics.median(seconds) for key, seconds in times.items()}
    print(f"Rows a second, median, beside PyTorch {torch.__version__}")
    print(f"{'':16}{'1 rank':>10}{'2 ranks':>10}{'scaling':>10}{'to DDP':>10}")
    for name in dict.fromkeys(name for name, _ in speed):
        one, two = speed[name, 1], speed[name, 2]
        lead = two / speed["PyTorch DDP", 2]
        print(f"{name:16}{one:10.0f}{two:10.0f}{two / one:9.2f}x{lead:9.2f}x")


if __name__ == "__main__":
    main()
