"""The cases of fft_ops_bench.cu in PyTorch, for pytorch_peer.py."""

from collections.abc import Callable

import torch


def fft_job(case: str) -> Callable[[], object]:
    """`case` is such as rfft-f32-3000x400."""
    op, type_name, shape = case.split("-")
    dtype = {"f32": torch.float32, "f64": torch.float64}[type_name]
    x = torch.rand([int(extent) for extent in shape.split("x")], dtype=dtype)
    z = torch.complex(x, x)
    window = torch.hann_window(32, dtype=dtype) if x.shape[1] < 400 else torch.hann_window(400)
    size = len(window)
    jobs: dict[str, Callable[[], object]] = {
        "fft": lambda: torch.fft.fft(z),
        "fft_columns": lambda: torch.fft.fft(z, dim=0),
        "fft2": lambda: torch.fft.fftn(z),
        "rfft": lambda: torch.fft.rfft(x),
        "irfft": lambda: torch.fft.irfft(z),
        "irfft2": lambda: torch.fft.irfftn(z),
        "stft": lambda: torch.stft(x, size, size // 4, window=window, return_complex=True),
    }
    return jobs[op]
