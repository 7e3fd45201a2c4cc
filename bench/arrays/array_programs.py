"""Times array programs in tessel, eager and compiled, beside NumPy or PyTorch and beside jax.jit.

The implementations take turns, and the median of each counts. Their results must agree.
"""

import argparse
import functools
import importlib
import math
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# Each program takes the peer's module first. main.cpp has the same ones for tessel.
Array = Any
Program = Callable[..., Array]


def normal_cdf(xp: Any, d: Array) -> Array:
    k = 1 / (1 + 0.2316419 * xp.abs(d))
    tail = (0.3989422804 * xp.exp(-0.5 * d * d) * k) * (
        0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429)))
    )
    return xp.where(d > 0, 1 - tail, tail)


def black_scholes(xp: Any, price: Array, strike: Array, years: Array) -> Array:
    spread = 0.3 * xp.sqrt(years)
    d = (xp.log(price / strike) + 0.065 * years) / spread
    return price * normal_cdf(xp, d) - strike * xp.exp(-0.02 * years) * normal_cdf(xp, d - spread)


def distances(xp: Any, p: Array) -> Array:
    return xp.sum(xp.square(p[:, None] - p), axis=-1)


def standardise(xp: Any, x: Array) -> Array:
    return (x - xp.mean(x, axis=0)) / xp.std(x, axis=0, correction=0)


def jacobi(_: Any, u: Array) -> Array:
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def softmax(xp: Any, x: Array) -> Array:
    e = xp.exp(x - xp.amax(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def logistic_gradient(xp: Any, x: Array, w: Array, y: Array) -> Array:
    return (1 / (1 + xp.exp(-(x @ w))) - y) @ x / x.shape[0]


def layer_norm(xp: Any, x: Array, gain: Array, bias: Array) -> Array:
    centred = x - xp.mean(x, axis=-1, keepdims=True)
    return (
        centred / xp.sqrt(xp.mean(centred * centred, axis=-1, keepdims=True) + 1e-5) * gain + bias
    )


def gelu(xp: Any, x: Array) -> Array:
    return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def haversine(xp: Any, north: Array, east: Array) -> Array:
    a = xp.square(xp.sin((north - 0.7) / 2)) + 0.7648 * xp.cos(north) * xp.square(
        xp.sin((east - 0.2) / 2)
    )
    return 12742 * xp.asin(xp.sqrt(a))


def gravity(xp: Any, p: Array) -> Array:
    apart = p - p[:, None]
    squared = xp.sum(apart * apart, axis=-1, keepdims=True) + 0.01
    return xp.sum(apart / (squared * xp.sqrt(squared)), axis=1)


def kernel_density(xp: Any, at: Array, samples: Array) -> Array:
    return xp.mean(xp.exp(-50 * xp.square(at[:, None] - samples)), axis=1)


def grey(_: Any, image: Array) -> Array:
    return 0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]


def pendulums(xp: Any, angle: Array, speed: Array) -> Array:
    return angle + 0.01 * (speed - 0.01 * (9.81 * xp.sin(angle) + 0.1 * speed))


def add(_: Any, a: Array, b: Array) -> Array:
    return a + b


CASES: list[tuple[Program, str, list[tuple[int, ...]]]] = [
    (black_scholes, "float64", [(1_000_000,)] * 3),
    (distances, "float64", [(2000, 16)]),
    (standardise, "float64", [(100_000, 32)]),
    (jacobi, "float64", [(1024, 1024)]),
    (softmax, "float32", [(2048, 1024)]),
    (logistic_gradient, "float32", [(50_000, 64), (64,), (50_000,)]),
    (layer_norm, "float32", [(4096, 768), (768,), (768,)]),
    (gelu, "float32", [(2_000_000,)]),
    (haversine, "float64", [(1_000_000,)] * 2),
    (gravity, "float64", [(1024, 3)]),
    (kernel_density, "float32", [(1000,), (4000,)]),
    (grey, "float32", [(1080, 1920, 3)]),
    (pendulums, "float64", [(100,)] * 2),
    (softmax, "float32", [(8, 10)]),
    (add, "float64", [(10,)] * 2),
]


class Peer:
    """A library, with the way that it takes an array, prepares a function, and waits."""

    def __init__(self, name: str, device: str) -> None:
        self.name = name
        self.put: Callable[[Array], Array] = np.asarray
        self.prepare: Callable[[Program], Program] = lambda f: f
        self.wait: Callable[[Array], object] = lambda _: None
        self.module: Any = np
        if name == "PyTorch":
            torch = self.module = importlib.import_module("torch")
            self.put = lambda x: torch.from_numpy(x).to(device)
            if device == "cuda":
                self.wait = lambda _: torch.cuda.synchronize()
        elif name == "jax.jit":
            jax = importlib.import_module("jax")
            jax.config.update("jax_enable_x64", True)
            self.module = importlib.import_module("jax.numpy")
            self.put = lambda x: jax.device_put(x, jax.devices(device)[0])
            self.prepare = jax.jit
            self.wait = jax.block_until_ready

    def timer(self, program: Program, inputs: list[Array], seconds: float) -> Callable[[], float]:
        """Gives a function that times as main.cpp does."""
        function = self.prepare(functools.partial(program, self.module))
        arrays = [self.put(x) for x in inputs]

        def time_batch(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls):
                result = function(*arrays)
            self.wait(result)
            return (time.perf_counter() - start) / calls

        time_batch(1)
        calls = 1 + int(seconds / 5 / time_batch(2))
        return lambda: statistics.median(time_batch(calls) for _ in range(5))


def time_case(
    program: Program, inputs: list[Array], peers: list[Peer], args: argparse.Namespace
) -> list[float]:
    """The seconds of tessel's eager and compiled calls, and of each peer's."""
    timers = [peer.timer(program, inputs, args.seconds) for peer in peers]
    with tempfile.TemporaryDirectory() as folder:
        for i, x in enumerate(inputs):
            np.save(Path(folder) / f"{i}.npy", x)
        command = [*args.command, program.__name__, folder, str(args.seconds)]
        rounds = []
        for _ in range(args.rounds):
            time.sleep(0.2 if args.device == "cpu" else 0)  # OpenBLAS's threads stop spinning
            ours = [float(line) for line in subprocess.check_output(command).split()]
            rounds.append(ours + [timer() for timer in timers])
        expected = program(np, *(x.astype(np.float64) for x in inputs))
        allowed = 500 * np.finfo(inputs[0].dtype).eps * np.abs(expected).max()
        for name in ("eager", "compiled"):
            got = np.load(Path(folder) / f"{name}.npy")
            np.testing.assert_allclose(got, expected, rtol=0, atol=allowed, err_msg=name)
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def usable_peers(device: str) -> list[Peer]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # tessel needs the GPU too
    peers = []
    for name in ("NumPy" if device == "cpu" else "PyTorch", "jax.jit"):
        try:
            peer = Peer(name, device)
            peer.put(np.zeros(1))
            peers.append(peer)
        except (ImportError, RuntimeError, AssertionError) as cause:
            print(f"without {name} on {device}: {str(cause).splitlines()[0]}")
    return peers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="+", help="bench_arrays, and any launcher before it")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", default="", help="a regular expression on the programs' names")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each turn")
    parser.add_argument("--small", action="store_true", help="tiny arrays, to check the results")
    args = parser.parse_args()

    peers = usable_peers(args.device)
    # Eager calls have no counterpart in jax.jit.
    pairs = [(0, 2)] if peers and peers[0].name != "jax.jit" else []
    pairs += [(1, 2 + i) for i in range(len(peers))]
    names = ["Eager", "Compiled", *(peer.name for peer in peers)]
    heads = [f"{name}, µs" for name in names] + [f"{names[a]} vs {names[b]}" for a, b in pairs]
    print("| Program | " + " | ".join(heads) + " |\n|" + " --- |" * (1 + len(heads)))

    random = np.random.default_rng(1)
    speeds = []
    for program, kind, shapes in CASES:
        if not re.search(args.only, program.__name__):
            continue
        sizes = [tuple(min(n, 24) if args.small else n for n in shape) for shape in shapes]
        inputs = [random.uniform(0.05, 1, size).astype(kind) for size in sizes]
        if program is logistic_gradient:
            inputs[1] -= 0.5  # so that the probabilities are not all 1
        times = time_case(program, inputs, peers, args)
        speeds.append([times[b] / times[a] for a, b in pairs])
        cells = [f"{t * 1e6:.{0 if t > 1e-4 else 2}f}" for t in times]
        cells += [f"{speed:.2f}" for speed in speeds[-1]]
        label = f"{program.__name__}, {kind} {'x'.join(map(str, sizes[0]))}"
        print(f"| {label} | " + " | ".join(cells) + " |", flush=True)
    means = [math.prod(column) ** (1 / len(column)) for column in zip(*speeds, strict=True)]
    print("| Geometric mean |" + " |" * len(names) + "".join(f" {mean:.2f} |" for mean in means))


if __name__ == "__main__":
    main()
