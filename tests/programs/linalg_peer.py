"""Compares solves, factorisations and norms with NumPy and SciPy, on random sizes and layouts.

Usage: linalg_peer.py ROUNDS LARGEST COMMAND..., where the command runs linalg_calls.
"""

import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

try:
    import numpy as np
    import scipy.linalg
except ImportError:
    print("skipped: python3 has no SciPy")
    sys.exit(77)


@dataclass
class Case:
    name: str
    a: Any
    wanted: list[Any]
    b: Any = 0
    options: tuple[float, float] = (0, 0)


def draw_cases(seed: int, largest: int) -> Iterator[Case]:
    """The peers compute in double, from the same rounded inputs."""
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    dtype = (np.float64, np.float32)[seed % 2]
    m, n, sides = (round(largest ** draw.random()) for _ in range(3))
    batch = draw.choice([(), (), (2,), (3, 2)])
    flag, other = draw.randint(0, 1), draw.randint(0, 1)

    def rounded(x: Any) -> Any:
        return x.astype(dtype).astype(np.float64)

    def conditioned(rows: int, columns: int) -> Any:
        """Singular values near 1, so that one tolerance serves all sizes."""
        u, s, vt = np.linalg.svd(rng.normal(size=(*batch, rows, columns)), full_matrices=False)
        return rounded(u * 2 ** rng.uniform(-1, 1, s.shape)[..., None, :] @ vt)

    def case(name: str, a: Any, wanted: list[Any], b: Any = 0, *options: float) -> Case:
        padded = (*options, 0, 0)
        return Case(name, a.astype(dtype), wanted, np.asarray(b, dtype), (padded[0], padded[1]))

    a, x = conditioned(n, n), conditioned(m, n)
    b = rounded(rng.normal(size=draw.choice([(n,), (n, sides), (*batch, n, sides)])))
    yield case("solve", a, [np.linalg.solve(a, b)], b)
    yield case("lu_solve", a, [np.linalg.solve(a, b)], b)
    yield case("inv", a, [np.linalg.inv(a)])
    yield case("det", a, [np.linalg.det(a), *np.linalg.slogdet(a)])
    dominant = rounded(a / 4 + np.eye(n))
    triangle = np.triu(dominant) if flag else np.tril(dominant)
    triangle = np.where(np.eye(n) * other > 0, 1, triangle)
    yield case("triangular", dominant, [np.linalg.solve(triangle, b)], b, flag, other)
    definite = rounded(a @ a.mT)
    yield case("cholesky", definite, [np.linalg.cholesky(definite, upper=bool(flag))], 0, flag)
    yield case("lu", x, list(scipy.linalg.lu(x)))
    yield case("qr", x, list(np.linalg.qr(x, "complete" if flag else "reduced")), 0, flag)

    values, vectors = np.linalg.eigh(a)  # of the lower triangle
    yield case("eigh", a, [values, values, vectors * np.sin(values)[..., None, :] @ vectors.mT])
    left, values, right = np.linalg.svd(x, full_matrices=False)
    yield case("svd", x, [values, values, left @ right])
    twice = np.concatenate([x, x], axis=-1 - flag)  # of lower rank, for half the shapes
    rank = np.linalg.matrix_rank(twice, rtol=1e-6)
    yield case("pinv", twice, [np.linalg.pinv(twice, rtol=1e-6), rank])
    one = twice.reshape(-1, *twice.shape[-2:])[0]
    targets = rounded(rng.normal(size=(len(one), sides)))
    yield case("lstsq", one, [np.linalg.lstsq(one, targets, rcond=1e-6)[0]], targets)

    power, offset, axis = draw.randint(-3, 4), draw.randint(-m, n), draw.choice([0, -1])
    yield case("matrix_power", a, [np.linalg.matrix_power(a, power)], 0, power)
    diagonal = np.linalg.diagonal(x, offset=offset)
    yield case("diagonal", x, [diagonal, diagonal.sum(-1)], 0, offset)
    order = draw.choice([0, 1, 2, 3, 0.5, -1, -2, np.inf, -np.inf])
    yield case("vector_norm", x, [np.linalg.vector_norm(x, axis=axis, ord=order)], 0, order, axis)
    order = draw.choice([1, 2, np.inf]) * draw.choice([1, -1])
    norms = [np.linalg.matrix_norm(x, ord=order), np.linalg.matrix_norm(x)]
    yield case("matrix_norm", x, norms, 0, order)
    u, v = rounded(rng.normal(size=(*batch, 3, n))), rounded(rng.normal(size=(3, 1)))
    yield case("cross", u, [np.linalg.cross(u, v, axis=-2)], v, -2)


def agrees(got: Any, wanted: Any, a: Any) -> bool:
    scale = max(float(np.abs(wanted).max(initial=0)), 1)
    allowed = 30 * max(a.shape[-2:]) * np.finfo(a.dtype).eps * scale
    if got.dtype != a.dtype or got.shape != np.shape(wanted):
        return False
    return bool(np.all(np.abs(got - wanted) <= allowed))


def main() -> None:
    rounds, largest, command = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    cases = [case for seed in range(rounds) for case in draw_cases(seed, largest)]
    with tempfile.TemporaryDirectory() as folder:
        for k, case in enumerate(cases):
            np.save(f"{folder}/{k}-a.npy", case.a)
            np.save(f"{folder}/{k}-b.npy", case.b)
        lines = "".join(f"{case.name} {case.options[0]} {case.options[1]}\n" for case in cases)
        status = subprocess.run([*command, folder], input=lines, text=True, check=False).returncode
        if status != 0:
            sys.exit(status)
        failures = [
            f"{k}: result {i} of {case.name}{case.options} of {case.a.dtype} {case.a.shape}"
            for k, case in enumerate(cases)
            for i, wanted in enumerate(case.wanted)
            if not agrees(np.load(f"{folder}/{k}-{i}.npy"), wanted, case.a)
        ]
    print(*failures, f"{len(failures)} results of {len(cases)} calls differ", sep="\n")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
