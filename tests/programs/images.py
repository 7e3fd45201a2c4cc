"""Compares pooling, resizing and the norms over channels, and their gradients, with PyTorch.

Usage: images.py ROUNDS COMMAND..., where the command runs image_calls.
"""

import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

try:
    import numpy as np
    import torch
    from torch.nn import functional
except ImportError:
    print("skipped: python3 has no PyTorch")
    sys.exit(77)

# The words that image_calls reads, and the same call in PyTorch, on x, a weight and a bias.
Case = tuple[list[Any], Callable[..., Any]]


def pooling(draw: random.Random, shape: list[int]) -> Case:
    extents = shape[2:]
    name = draw.choice(["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"])
    pool = getattr(functional, f"{name}{len(extents)}d")
    if name.startswith("adaptive"):
        size = [draw.randint(1, n + 2) for n in extents]
        return [name, *size], lambda x: pool(x, size)
    kernel = [draw.randint(1, min(n, 4)) for n in extents]
    stride = [draw.randint(1, 3) for _ in extents]
    padding = [draw.randint(0, k // 2) for k in kernel]
    ceil_mode, counts_padding = draw.random() < 0.5, draw.random() < 0.5
    words = [name, *kernel, *stride, *padding, int(ceil_mode)]
    if name == "avg_pool":
        options = (kernel, stride, padding, ceil_mode, counts_padding)
        return [*words, int(counts_padding)], lambda x: pool(x, *options)
    dilation = [
        draw.randint(1, 2) if 2 * k <= n else 1 for k, n in zip(kernel, extents, strict=True)
    ]
    return [*words, *dilation], lambda x: pool(x, kernel, stride, padding, dilation, ceil_mode)


def resizing(draw: random.Random, shape: list[int]) -> Case:
    extents = shape[2:]
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][len(extents) - 1]
    mode = draw.choice(["nearest", "nearest-exact", *smooth, *smooth])
    align_corners = mode in smooth and draw.random() < 0.3
    antialias = mode.startswith("bi") and not align_corners and draw.random() < 0.5
    options: dict[str, Any] = {"mode": mode, "antialias": antialias}
    if mode in smooth:
        options["align_corners"] = align_corners
    words = [mode, int(align_corners), int(antialias)]
    # docs/images.md explains the differences that these sizes avoid.
    size = [draw.choice([m for m in range(1, 3 * n) if m % n != 0]) for n in extents]
    if mode == "nearest-exact":
        size = [m | 1 if n % 2 else 16 for m, n in zip(size, extents, strict=True)]
    elif draw.random() < 0.4:
        factors = [(m + draw.uniform(0.1, 0.9)) / n for m, n in zip(size, extents, strict=True)]
        options["scale_factor"] = factors
        return ["scale", *words, *factors], lambda x: functional.interpolate(x, **options)
    return ["resize", *words, *size], lambda x: functional.interpolate(x, size, **options)


def batch_norm(x: Any, weight: Any, bias: Any) -> Any:
    mean, variance = torch.zeros_like(weight), torch.ones_like(weight)
    trained = functional.batch_norm(x, mean, variance, weight, bias, training=True)
    return trained + functional.batch_norm(x, mean.clone(), variance.clone(), weight, bias)


def normalising(draw: random.Random, shape: list[int]) -> Case:
    groups = draw.choice([g for g in range(1, shape[1] + 1) if shape[1] % g == 0])
    cases: list[Case] = [
        (["batch_norm"], batch_norm),
        (["group_norm", groups], lambda x, w, b: functional.group_norm(x, groups, w, b)),
        (["instance_norm"], lambda x, w, b: functional.instance_norm(x, weight=w, bias=b)),
    ]
    return draw.choice(cases)


def prepare(number: int, folder: str) -> tuple[str, list[Any]]:
    """Writes one case's arrays, and gives its line and PyTorch's results."""
    draw = random.Random(number)
    torch.manual_seed(number)
    axes = draw.randint(1, 3)
    shape = [draw.randint(1, 3), draw.choice([1, 3, 6, 16, 20])]
    shape += [draw.randint(4, [60, 14, 6][axes - 1]) for _ in range(axes)]
    kind = [pooling, resizing, normalising, pooling, resizing][number % 5]
    words, function = kind(draw, shape)
    inputs = {"x": torch.randn(shape)}
    if kind is normalising:
        inputs |= {"weight": torch.randn(shape[1]), "bias": torch.randn(shape[1])}
    leaves = [x.clone().requires_grad_() for x in inputs.values()]
    y = function(*leaves)
    dy = torch.randn(y.shape)
    np.savez(f"{folder}/{number}.npz", dy=dy, **inputs)
    return " ".join(map(str, words)), [y.detach(), *torch.autograd.grad(y, leaves, dy)]


def main() -> int:
    torch.set_num_threads(1)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        cases = [prepare(number, folder) for number in range(int(sys.argv[1]))]
        lines = "".join(f"{line}\n" for line, _ in cases)
        subprocess.run([*sys.argv[2:], folder], input=lines, text=True, check=True)
        for number, (line, results) in enumerate(cases):
            for k, want in enumerate(results):
                got = torch.from_numpy(np.load(f"{folder}/{number}-{k}.npy"))
                allowed = 2e-5 * max(1.0, float(want.abs().max()))
                if got.shape != want.shape or not (got - want).abs().max() <= allowed:
                    print(f"case {number}, result {k} {list(want.shape)} differs: {line}")
                    failures += 1
    print(f"{len(cases)} cases, {failures} differences")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
