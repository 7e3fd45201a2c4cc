"""Compares sparse products, solvers and files with SciPy, on random matrices.

Usage: sparse_peer.py ROUNDS COMMAND..., where the command runs sparse_calls.
"""

import gzip
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

try:
    import numpy as np
    from scipy import io, sparse
    from scipy.sparse import linalg
except ImportError:
    print("skipped: python3 has no SciPy")
    sys.exit(77)

FORMS = ["csr", "csc", "coo", "dia", "bsr", "mtx", "mtx.gz", "array.mtx"]

# Changes that spoil an archive, and what the refusal must mention.
DAMAGE: list[tuple[dict[str, Any], str]] = [
    ({"indices": [0, 2]}, "outside [0, 2)"),
    ({"indptr": [0, 3, 2]}, "must rise"),
    ({"indptr": [0, 2]}, "3 integers"),
    ({"shape": [2, 2**40]}, "limit"),
    ({"data": [1j, 2]}, "complex"),
    ({"format": b"lil"}, "unknown"),
]


@dataclass
class Case:
    file: Path
    matrix: Any = None
    x: Any = None
    method: str = "none"
    refusal: str = ""


def draw_case(number: int, prefix: str) -> Case:
    random = np.random.default_rng(number)
    form = FORMS[number % len(FORMS)]
    method = ["none", "cg", "none", "bicgstab", "gmres"][number % 5]
    rows, columns = 6 * random.integers(1, 9, 2)
    a = sparse.random_array(
        (rows, columns if method == "none" else rows), density=random.uniform(0, 0.3), rng=random
    )
    if method == "cg":
        a = a + a.T
    if method != "none":
        a = a + sparse.diags_array(a.sum(axis=1) + random.uniform(0.5, 3, rows))
    elif number % 3 == 0 and "mtx" not in form:
        a = a.astype(np.float32)
    shape = [a.shape[1], random.integers(1, 40)][: 1 if method != "none" else random.integers(1, 3)]
    x = np.asarray(random.normal(size=shape), a.dtype, order="F")
    np.save(f"{prefix}x.npy", x)

    file = Path(f"{prefix}{form}" if "mtx" in form else f"{prefix}{form}.npz")
    if "mtx" in form:
        with gzip.open(file, "wb") if form.endswith("gz") else open(file, "wb") as target:
            symmetry = "symmetric" if method == "cg" else "general"
            io.mmwrite(target, a.toarray() if "array" in form else a, symmetry=symmetry)
    else:
        stored = a.tobsr(blocksize=(2, 3)) if form == "bsr" else a.asformat(form)
        sparse.save_npz(file, stored, compressed=bool(random.integers(2)))
    return Case(file, sparse.csr_array(a), x, method)


def damaged_case(changes: dict[str, Any], refusal: str, prefix: str) -> Case:
    whole = {"format": b"csr", "shape": [2, 2], "indptr": [0, 1, 2], "indices": [0, 1]}
    members: dict[str, Any] = {**whole, "data": [1.0, 2.0], **changes}
    np.savez(f"{prefix}damaged.npz", **members)
    return Case(Path(f"{prefix}damaged.npz"), refusal=refusal)


def check(case: Case, prefix: str, answer: str) -> None:
    if case.refusal:
        assert case.refusal in answer, answer
        return
    a, x = case.matrix, case.x
    assert answer == "read" or answer.isdigit(), answer
    y = np.load(f"{prefix}y.npy")
    assert y.dtype == a.dtype
    assert np.all(abs(y - a @ x) <= 8 * np.finfo(a.dtype).eps * (abs(a) @ abs(x)))
    assert np.array_equal(io.mmread(f"{prefix}copy.mtx").toarray().astype(a.dtype), a.toarray())
    assert np.array_equal(sparse.load_npz(f"{prefix}transposed.npz").toarray(), a.toarray().T)
    if case.method == "none":
        return
    steps: list[object] = []
    options = {"restart": 7, "callback_type": "pr_norm"} if case.method == "gmres" else {}
    want, status = getattr(linalg, case.method)(a, x, rtol=1e-9, callback=steps.append, **options)
    assert status == 0
    # SciPy does not report an iteration of BiCGSTAB that converges half way.
    assert abs(int(answer) - len(steps)) <= 1, (answer, len(steps))
    assert np.allclose(np.load(f"{prefix}solution.npy"), want, rtol=0, atol=1e-7)


def main() -> None:
    rounds = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        prefixes = [f"{folder}/{i}-" for i in range(rounds + len(DAMAGE))]
        cases = [draw_case(i, prefixes[i]) for i in range(rounds)]
        cases += [damaged_case(*each, prefixes[rounds + i]) for i, each in enumerate(DAMAGE)]
        pairs = list(zip(cases, prefixes, strict=True))
        requests = "".join(f'"{case.file}" {case.method} "{prefix}"\n' for case, prefix in pairs)
        answers = subprocess.check_output(sys.argv[2:], input=requests, text=True).splitlines()
        for (case, prefix), answer in zip(pairs, answers, strict=True):
            try:
                check(case, prefix, answer)
            except AssertionError:
                print(f"{case.file.name} with the solver {case.method} differs", file=sys.stderr)
                raise
    print(f"{len(cases)} cases agree with SciPy")


if __name__ == "__main__":
    main()
