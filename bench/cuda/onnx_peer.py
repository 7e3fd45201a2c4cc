"""Times run_onnx on ResNet-50 and MiniLM beside the same models in PyTorch, eager and as a graph.

usage: onnx_peer.py [--small] [--device cpu] -- RUN_ONNX...

The models have random weights, so nothing is downloaded. The outputs of the two must agree.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

TOLERANCES = {"f32": 1e-4, "bf16": 5e-2}


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            conv(inputs, width, 1),
            nn.ReLU(),
            conv(width, width, 3, stride),
            nn.ReLU(),
            conv(width, 4 * width, 1),
        )
        self.shortcut = nn.Identity() if inputs == 4 * width else conv(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.branch(x) + self.shortcut(x))


def resnet(base: int, depths: tuple[int, ...]) -> nn.Module:
    layers = [conv(3, base, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    inputs = base
    for stage, depth in enumerate(depths):
        for block in range(depth):
            layers.append(Bottleneck(inputs, base << stage, 2 if stage and not block else 1))
            inputs = 4 * base << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


class EncoderLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        heads = [layer(x).unflatten(2, (-1, 32)).transpose(1, 2) for layer in self.qkv]
        attended = nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.out(attended))
        return self.norms[1](x + self.mlp(x))


def minilm(width: int, depth: int) -> nn.Module:
    return nn.Sequential(nn.Embedding(30522, width), *(EncoderLayer(width) for _ in range(depth)))


def median_ms(work: Callable[[], object], count: int) -> float:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def time_pytorch(model: nn.Module, x: Tensor, count: int) -> str:
    text = f"PyTorch {median_ms(lambda: model(x), count):.3f} ms"
    if not x.is_cuda:
        return text
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(x)
    return f"{text}, as a graph {median_ms(graph.replay, count):.3f} ms"


def compare(name: str, model: nn.Module, x: Tensor, args: argparse.Namespace, folder: Path) -> None:
    files = {key: str(folder / key) for key in ("model.onnx", "in.npz", "out.npz")}
    model = model.to("cpu", torch.float32).eval()
    torch.onnx.export(
        model, (x,), files["model.onnx"], input_names=["x"], output_names=["y"], dynamo=False
    )
    np.savez(files["in.npz"], x=x.numpy())
    count = 3 if args.small else 50
    model, x = model.to(args.device), x.to(args.device)
    want = model(x).cpu().numpy()
    for precision, dtype in (("f32", torch.float32), ("bf16", torch.bfloat16)):
        flags = ["--inputs", files["in.npz"], "--outputs", files["out.npz"], f"--repeat={count}"]
        text = subprocess.check_output(
            [*args.program, files["model.onnx"], *flags, "--precision", precision], text=True
        )
        error = abs(np.load(files["out.npz"])["y"] - want).max() / abs(want).max()
        if not error < TOLERANCES[precision]:
            raise SystemExit(f"{name} in {precision} differs from PyTorch by {error:.2g}")
        if x.is_floating_point():
            x = x.to(dtype, memory_format=torch.channels_last)
            model = model.to(memory_format=torch.channels_last)
        ours = re.findall(r"median (.*)", text)[0]
        print(
            f"{name}, batch {len(x)}, {precision}: tessel {ours},",
            time_pytorch(model.to(dtype), x, count),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="for a simulator")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("program", nargs="+")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    images = resnet(8, (1, 1)) if args.small else resnet(64, (3, 4, 6, 3))
    encoder = minilm(32, 1) if args.small else minilm(384, 6)
    side, length = (16, 8) if args.small else (224, 128)
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        for batch in (1,) if args.small else (1, 32):
            compare("ResNet-50", images, torch.randn(batch, 3, side, side), args, Path(folder))
            compare("MiniLM", encoder, torch.randint(30522, (batch, length)), args, Path(folder))


if __name__ == "__main__":
    main()
