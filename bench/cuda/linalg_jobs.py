"""PyTorch's side of linalg_bench.cu, for pytorch_peer.py. No call waits to check its matrices."""

from collections.abc import Callable

import torch


def linalg_job(op: str, dtype: torch.dtype, batch: int, n: int) -> Callable[[], object]:
    x = torch.empty(batch, n, n, dtype=dtype).uniform_(-1, 1)
    a = x @ x.mT + torch.eye(n, dtype=dtype)
    b = x[..., :1].contiguous()
    jobs: dict[str, Callable[[], object]] = {
        "solve": lambda: torch.linalg.solve_ex(a, b),
        "cholesky": lambda: torch.linalg.cholesky_ex(a),
        "lu": lambda: torch.linalg.lu_factor_ex(a),
        "qr": lambda: torch.linalg.qr(a),
        "eigh": lambda: torch.linalg.eigh(a),
        "svd": lambda: torch.linalg.svd(a),
    }
    return jobs[op]
