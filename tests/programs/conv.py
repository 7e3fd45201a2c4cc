"""Compares convolutions and their gradients with PyTorch, on random shapes and options.

Usage: conv.py ROUNDS COMMAND..., where the command runs conv_calls.
"""

import random
import subprocess
import sys
import tempfile
from typing import Any

try:
    import numpy as np
    import torch
except ImportError:
    print("skipped: python3 has no PyTorch")
    sys.exit(77)

# The cases take these types in turn. Each may be off by this share of its largest result.
TYPES = [
    (torch.float32, 1e-5),
    (torch.float16, 2**-11 + 1e-5),
    (torch.bfloat16, 2**-8 + 1e-5),
    (torch.float64, 1e-13),
]


def prepare(number: int, folder: str) -> list[Any]:
    """Writes one case, and gives PyTorch's results in double."""
    draw = random.Random(number)
    torch.manual_seed(number)
    axes = range(draw.randint(1, 3))
    groups, ins, outs = draw.choice(
        [(1, draw.randint(1, 40), draw.randint(1, 70)), (3, 2, 17), (20, 1, 1), (4, 1, 2)]
    )
    kernel = [draw.randint(1, 4) for _ in axes]
    stride = [draw.choice([1, 1, 2, 3]) for _ in axes]
    dilation = [draw.choice([1, 1, 2]) for _ in axes]
    if number % 5 == 0 and len(axes) == 2:  # in float, this is Winograd's
        groups, ins, outs, kernel, stride, dilation = 1, 32, 48, [3, 3], [1, 1], [1, 1]
    transposed = draw.random() < 0.4
    options: dict[str, Any] = {
        "stride": stride,
        "padding": [draw.randint(0, k - 1) for k in kernel],
        "dilation": dilation,
        "transposed": transposed,
        "output_padding": [draw.randrange(step) if transposed else 0 for step in stride],
        "groups": groups,
    }
    reach = [k * d for k, d in zip(kernel, dilation, strict=True)]
    extents = [least + draw.randint(0, [40, 12, 1][len(axes) - 1]) for least in reach]

    def values(*shape: int) -> Any:
        return torch.randn(shape).to(TYPES[number % 4][0]).double()

    inputs = {
        "x": values(draw.randint(1, 3), groups * (outs if transposed else ins), *extents),
        "w": values(groups * outs, ins, *kernel),
        "bias": values(groups * (ins if transposed else outs)),
    }
    leaves = [x.clone().requires_grad_() for x in inputs.values()]
    y = torch.convolution(leaves[0], leaves[1], leaves[2], **options)
    dy = values(*y.shape)
    np.savez(f"{folder}/{number}.npz", dy=dy, **inputs, **options)
    return [y.detach(), *torch.autograd.grad(y, leaves, dy)]


def main() -> int:
    torch.set_num_threads(1)
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        cases = [prepare(number, folder) for number in range(int(sys.argv[1]))]
        subprocess.run([*sys.argv[2:], folder, sys.argv[1]], check=True)
        for number, results in enumerate(cases):
            for k, want in enumerate(results):
                got = torch.from_numpy(np.load(f"{folder}/{number}-{k}.npy"))
                allowed = TYPES[number % 4][1] * want.abs().max()
                if got.shape != want.shape or not (got - want).abs().max() <= allowed:
                    print(f"case {number}, result {k} of shape {list(want.shape)} differs")
                    failures += 1
    print(f"{len(cases)} cases, {failures} differences")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
