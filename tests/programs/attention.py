"""Compares attention and its gradients with PyTorch's: attention.py ROUNDS ATTENTION_CALLS."""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

try:
    import numpy as np
    import torch
    from torch import Tensor
except ImportError:
    print("skipped: python3 has no PyTorch")
    sys.exit(77)

# The error that each type may have, relative to the largest element.
TOLERANCES = {"float64": 1e-13, "float32": 1e-5, "float16": 2**-9, "bfloat16": 2**-6}
ABSENT = torch.zeros(0)


def numbers(*shape: int) -> Tensor:
    """Numbers that every type holds exactly."""
    return torch.randint(-64, 65, shape, dtype=torch.float64) / 32


def draw_problem() -> dict[str, Tensor]:
    batch, key_heads = random.randint(1, 3), random.randint(1, 2)
    heads = key_heads * random.randint(1, 3)
    queries, keys = random.randint(1, random.choice([8, 80])), random.randint(1, 140)
    size = random.choice([32, 64, random.randint(1, 80)])
    value_size = random.choice([size, size, random.randint(1, 80)])
    is_causal = random.random() < 0.5

    def per_score() -> Tensor:
        shape = [random.choice([1, extent]) for extent in (batch, heads, queries)]
        return numbers(*shape[random.randint(0, 3) :], keys)

    return {
        "q": numbers(batch, heads, queries, size),
        "k": numbers(batch, key_heads, keys, size),
        "v": numbers(batch, key_heads, keys, value_size),
        "dy": numbers(batch, heads, queries, value_size),
        "mask": random.choice([ABSENT, per_score() > -1]),
        "bias": random.choice([ABSENT, per_score()]),
        "lengths": random.choice([ABSENT, torch.randint(0, keys + 1, (batch,))]),
        "is_causal": torch.tensor(is_causal),
        "bottom_right": torch.tensor(is_causal and random.random() < 0.5),
        "scale": torch.tensor(random.uniform(0.5, 1) / size**0.5, dtype=torch.float64),
    }


def mask_for_pytorch(p: dict[str, Tensor]) -> Tensor | None:
    """PyTorch takes either is_causal or one mask, which must then hold every rule."""
    if not p["bottom_right"] and all(p[x] is ABSENT for x in ("mask", "bias", "lengths")):
        return None
    queries, key = p["q"].shape[2], torch.arange(p["k"].shape[2])
    keys = (torch.tensor(len(key)) if p["lengths"] is ABSENT else p["lengths"]).view(-1, 1, 1, 1)
    allowed = key < keys
    if p["is_causal"]:
        shift = keys - queries if p["bottom_right"] else 0
        allowed = allowed & (key <= torch.arange(queries)[:, None] + shift)
    if p["mask"] is not ABSENT:
        allowed = allowed & p["mask"]
    bias = torch.zeros((), dtype=torch.float64) if p["bias"] is ABSENT else p["bias"]
    return torch.where(allowed, bias, -torch.inf)


def solve(p: dict[str, Tensor]) -> dict[str, Tensor]:
    q, k, v = (p[name].clone().requires_grad_() for name in "qkv")
    mask = mask_for_pytorch(p)
    is_causal = mask is None and bool(p["is_causal"])
    y = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, mask, is_causal=is_causal, scale=float(p["scale"]), enable_gqa=True
    )
    dq, dk, dv = torch.autograd.grad(y, (q, k, v), p["dy"])
    return {"y": y.detach(), "dq": dq, "dk": dk, "dv": dv}


def main() -> int:
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    types = list(TOLERANCES) * int(sys.argv[1])
    problems = [draw_problem() for _ in types]
    failures = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for i, problem in enumerate(problems):
            np.savez(folder / f"{i}.npz", **{key: x.numpy() for key, x in problem.items()})
        subprocess.run([*sys.argv[2:], folder, *types], check=True)
        for i, (kind, problem) in enumerate(zip(types, problems, strict=True)):
            for result, want in solve(problem).items():
                got = torch.from_numpy(np.load(folder / f"{i}{result}.npy"))
                error = float((got - want).abs().max() / want.abs().max().clamp(min=1))
                if got.shape != want.shape or not error <= TOLERANCES[kind]:
                    print(f"problem {i}, {kind}: {result} {list(got.shape)} is off by {error:.3g}")
                    failures += 1
    print(f"{len(problems)} problems, {failures} wrong results")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
