"""Times the cases of bench_sparse in PyTorch.

    bench_sparse --benchmark_list_tests | sparse_torch.py > times.txt
    bench_sparse --merge=times.txt

The matrices are those of bench/sparse.hpp, but the uneven ones come from other random numbers.
"""

import argparse
import itertools
import sys

import torch
from pytorch_peer import Job, measure
from torch import Tensor

CG_ITERATIONS = 50


def grid_edges(side: int, axes: int) -> Tensor:
    """The neighbours of a five-point stencil on a square, or of a 27-point one on a cube."""
    nodes = torch.arange(side**axes).reshape([side] * axes)
    pairs = []
    for shift in itertools.product((-1, 0, 1), repeat=axes):
        if any(shift) and (axes == 3 or 0 in shift):
            here = tuple(slice(max(0, -d), side - max(0, d)) for d in shift)
            there = tuple(slice(max(0, d), side - max(0, -d)) for d in shift)
            pairs.append(torch.stack([nodes[here].flatten(), nodes[there].flatten()]))
    return torch.cat(pairs, 1)


def uneven_edges(n: int) -> Tensor:
    counts = torch.rand(n).pow(-1 / 1.2).clamp(max=n / 4).long()
    starts = torch.arange(n).repeat_interleave(counts)
    edges = torch.stack([starts, torch.randint_like(starts, n)])
    edges = edges[:, edges[0] != edges[1]]
    return torch.cat([edges, edges.flip(0)], 1)


def laplacian(kind: str, size: int) -> tuple[Tensor, Tensor]:
    """The matrix with 32-bit indices, and its diagonal."""
    axes = {"uneven": 1, "square": 2, "cube": 3}[kind]
    n = size**axes
    edges = uneven_edges(n) if kind == "uneven" else grid_edges(size, axes)
    keys = torch.cat([edges[0] * n + edges[1], torch.arange(n) * (n + 1)]).unique()
    rows, columns = keys // n, keys % n
    counts = rows.bincount()
    diagonal = counts.double() - 0.99
    offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    values = torch.where(rows == columns, diagonal[rows], -1)
    return torch.sparse_csr_tensor(offsets.int(), columns.int(), values, (n, n)), diagonal


def conjugate_gradients(a: Tensor, b: Tensor, inverse_diagonal: Tensor | None) -> Tensor:
    """Its scalars stay on the device, and it never checks for convergence."""
    x, r = torch.zeros_like(b), b.clone()
    p = b.clone() if inverse_diagonal is None else inverse_diagonal * b
    rho = r @ p
    for _ in range(CG_ITERATIONS):
        q = a @ p
        alpha = rho / (p @ q)
        x.addcmul_(alpha, p)
        r.addcmul_(alpha, q, value=-1)
        z = r if inverse_diagonal is None else inverse_diagonal * r
        rho, previous = r @ z, rho
        p = torch.addcmul(z, rho / previous, p)
    return x


def job_for(group: str, case: str) -> Job:
    kind, size = case.split("-")
    a, diagonal = laplacian(kind, int(size))
    x = torch.rand_like(diagonal)
    if group == "sparse-product":
        return lambda: a @ x
    inverse = 1 / diagonal if kind == "uneven" else None
    return lambda: conjugate_gradients(a, x, inverse)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    for group, case in dict.fromkeys(tuple(n.split("/")[:2]) for n in sys.stdin if "/" in n):
        with torch.device(device):
            job = job_for(group, case)
        for seconds in measure(job, 0.02, device):
            print(f"{group}/{case}/PyTorch {seconds:.9f}", flush=True)


if __name__ == "__main__":
    main()
