"""Times a training step of train_cnn and train_gpt beside PyTorch, and the rise in their RSS.

PyTorch gets resident data, channels-last images and the fused AdamW. It runs eagerly and under
torch.compile, on a GPU also with CUDA graphs, and its best time and least memory count. Each run is
a process of its own, and they take turns.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "programs"))
import pytorch_models

WARM_UP = 5  # the examples leave as many steps out of their median


def resident_mib(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def run_pytorch(args: argparse.Namespace) -> None:
    """Prints what the examples print."""
    torch.set_num_threads(args.threads)
    (model_name,), (precision,) = args.models, args.precisions
    data = pytorch_models.load_batches(model_name, args.data, args.text, args.device)
    model = pytorch_models.MODELS[model_name]().to(args.device)
    on_gpu = args.device == "cuda"
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=on_gpu)
    x, y = (part.clone() for part in data(0))

    def loss_of() -> torch.Tensor:
        with torch.autocast(args.device, torch.bfloat16, precision == "bf16", cache_enabled=False):
            return pytorch_models.loss_of(model, x, y)

    forward = torch.compile(loss_of) if "compile" in args.peer else loss_of

    def step() -> None:
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()

    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of loading the data
    before = resident_mib("VmRSS")
    run = step
    if "graph" in args.peer:
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP):
                step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        run = graph.replay

    seconds = []
    for number in range(args.steps):
        start = time.perf_counter()
        for target, source in zip((x, y), data(number), strict=True):
            target.copy_(source)
        run()
        torch.get_device_module(args.device).synchronize()
        seconds.append(time.perf_counter() - start)
    print(f"memory {resident_mib('VmHWM') - before:.1f} MiB")
    print(f"step {1000 * statistics.median(seconds[WARM_UP:] or seconds):.3f} ms")


def measure(command: list[str], threads: int) -> tuple[float, float]:
    """The milliseconds of a step, and the rise in RSS in MiB."""
    settings = {**os.environ, "TESSEL_NUM_THREADS": str(threads)}
    output = subprocess.check_output(command, env=settings).decode(errors="replace")
    words = [line.split() for line in output.splitlines()]
    step, memory = (
        float(next(line[1] for line in reversed(words) if line[:1] == [name]))
        for name in ("step", "memory")
    )
    return step, memory


def compare(args: argparse.Namespace, model: str, precision: str) -> None:
    source = f"--data={args.data}" if model == "cnn" else f"--text={args.text}"
    common = [source, f"--steps={args.steps}"]
    commands = {"tessel": [f"{args.examples}/train_{model}", *common, f"--precision={precision}"]}
    for peer in args.peers or ["eager", "compile"] + ["graph"] * (args.device == "cuda"):
        commands[peer] = [
            *(sys.executable, __file__, args.examples, *common, f"--peer={peer}"),
            *(f"--models={model}", f"--precisions={precision}"),
            *(f"--device={args.device}", f"--threads={args.threads}"),
        ]
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(args.rounds):
        for name, command in commands.items():
            runs[name].append(measure(command, args.threads))

    times = {name: statistics.median(run[0] for run in runs[name]) for name in runs}
    rises = {name: statistics.median(run[1] for run in runs[name]) for name in runs}
    each = [f"{name} {times[name]:.2f} ms, +{rises[name]:.0f} MiB" for name in runs]
    our_time, our_rise = times.pop("tessel"), rises.pop("tessel")
    summary = f"{min(times.values()) / our_time:.2f} times as fast"
    if args.device == "cpu":
        summary += f", in {our_rise / min(rises.values()):.2f} of the memory"
    print(f"{model} {precision}: {summary} ({'; '.join(each)})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peers = ["eager", "compile", "graph", "compile+graph"]
    parser.add_argument("examples", help="the folder of the examples, built for --device")
    parser.add_argument("--data", type=Path, help="the Fashion-MNIST folder")
    parser.add_argument("--text", type=Path, default=Path(__file__).parent / "language/opticks.txt")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--models", nargs="+", choices=["cnn", "gpt"], default=["cnn", "gpt"])
    parser.add_argument("--precisions", nargs="+", choices=["f32", "bf16"], default=["f32", "bf16"])
    parser.add_argument("--peers", nargs="+", choices=peers, help="how PyTorch is run")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peer", choices=peers, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if "cnn" in args.models and not args.data:
        parser.error("the CNN needs --data")
    if args.peer:
        run_pytorch(args)
        return
    print(f"A training step on {args.device}, beside PyTorch {torch.__version__}")
    for model in args.models:
        for precision in args.precisions:
            compare(args, model, precision)


if __name__ == "__main__":
    main()
