"""Compares ts::fft with NumPy, SciPy and Whisper: fft_cases.py ROUNDS PROGRAM...

The cases of SciPy, and of Whisper in transformers, are left out if that package is missing.
"""

import importlib.util
import random
import subprocess
import sys
import tempfile
from typing import Any

try:
    import numpy as np
except ImportError:
    print("skipped: NumPy is not installed")
    sys.exit(77)

# The line for fft_calls, its inputs, the peer's result, and the allowed error as a fraction of it.
Case = tuple[list[Any], dict[str, Any], Any, float]
NORMS = ["backward", "ortho", "forward"]


def noise(draw: random.Random, shape: list[int], is_complex: bool) -> Any:
    """The values are floats, in either precision and either order."""
    parts = np.random.default_rng(draw.getrandbits(32)).standard_normal([2, *shape], np.float32)
    x = parts[0] + 1j * parts[1] if is_complex else parts[0]
    return np.array(widened(x) if draw.random() < 0.5 else x, order=draw.choice("CF"))


def widened(x: Any) -> Any:
    return x.astype(np.result_type(x, np.float64))


def transform(draw: random.Random) -> Case:
    name = draw.choice("fft ifft rfft irfft hfft ihfft fftn ifftn rfftn irfftn".split())
    shape = [draw.randint(1, 20), draw.randint(1, 4), draw.randint(2, 400)]
    draw.shuffle(shape)
    x = noise(draw, shape, name not in ("rfft", "ihfft", "rfftn"))
    axes = draw.sample(range(3), 2 if name.endswith("n") else 1)
    lengths = [draw.choice([shape[axis], draw.randint(1, 2 * shape[axis])]) for axis in axes]
    norm = draw.randrange(3)
    where = (lengths, axes) if name.endswith("n") else (lengths[0], axes[0])
    want = getattr(np.fft, name)(widened(x), *where, NORMS[norm])
    words = [name, norm, *(number for pair in zip(lengths, axes, strict=True) for number in pair)]
    return words, {"x": x}, want, 4 * len(axes) * np.finfo(x.dtype).eps


def convolution(draw: random.Random) -> Case:
    from scipy import signal

    name, mode = draw.choice(["convolve", "correlate"]), draw.randrange(3)
    x = noise(draw, [draw.randint(1, draw.choice([50, 5000]))], draw.random() < 0.3)
    w = noise(draw, [draw.randint(1, 150)], draw.random() < 0.3)
    want = getattr(signal, name)(widened(x), widened(w), ["full", "same", "valid"][mode], "direct")
    allowed = 16 * np.finfo(np.result_type(x, w)).eps
    return [name, mode, draw.randrange(3)], {"x": x, "w": w}, want, allowed


def short_time(draw: random.Random) -> Case:
    from scipy import signal

    size = draw.randint(8, 100)
    hop, w = draw.randint(1, size // 2), signal.get_window("hamming", size)
    options = {"window": w, "nperseg": size, "noverlap": size - hop}
    if draw.random() < 0.5:
        x = noise(draw, [2, 300], False)
        want = signal.stft(widened(x), boundary=None, padded=False, **options)[2] * w.sum()
        return ["stft", size, hop], {"x": x, "w": w}, want, 4 * np.finfo(x.dtype).eps
    x = noise(draw, [2, size // 2 + 1, 9], True)
    want = signal.istft(widened(x), boundary=False, **options)[1] / w.sum()
    return ["istft", size, hop], {"x": x, "w": w}, want, 8 * np.finfo(x.dtype).eps


def whisper() -> Case:
    from transformers import WhisperFeatureExtractor

    seconds = np.arange(32000) / 16000
    chirp = np.sin(2 * np.pi * (100 + 1500 * seconds) * seconds)
    x = (0.3 * chirp + np.random.default_rng(0).normal(0, 0.01, 32000)).astype(np.float32)
    want = WhisperFeatureExtractor(chunk_length=2)(x, sampling_rate=16000).input_features[0]
    return ["whisper"], {"x": x}, want, 1e-5


def main() -> int:
    has_scipy = importlib.util.find_spec("scipy") is not None
    kinds = [transform, convolution, transform, short_time] if has_scipy else [transform]
    cases = [kinds[k % len(kinds)](random.Random(k)) for k in range(int(sys.argv[1]))]
    if importlib.util.find_spec("transformers") is not None:
        cases.append(whisper())
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for k, (_, inputs, _, _) in enumerate(cases):
            for name, x in inputs.items():
                np.save(f"{folder}/{k}-{name}.npy", x)
        lines = "".join(" ".join(map(str, words)) + "\n" for words, *_ in cases)
        subprocess.run([*sys.argv[2:], folder], input=lines, text=True, check=True)
        for k, (words, _, want, allowed) in enumerate(cases):
            got = np.load(f"{folder}/{k}-y.npy")
            fits = got.shape == want.shape
            error = np.linalg.norm(got - want) / np.linalg.norm(want) if fits else np.inf
            failures += not error <= allowed
            if not error <= allowed or words == ["whisper"]:
                print(f"case {k}, {words}: the error is {error:.2g}, and may be {allowed:.2g}")
    print(f"{len(cases)} cases, {failures} differences")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
