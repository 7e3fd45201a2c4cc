"""Writes GGUF files with the gguf package.

blocks.gguf has random blocks of each type, and what the package decodes from them. seed.gguf is
short enough for the fuzzer to start from.
"""

from pathlib import Path

import gguf
import numpy as np

TYPES = ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]


def random_rows(kind: gguf.GGMLQuantizationType, random: np.random.Generator) -> np.ndarray:
    """Two rows of two blocks or 128 weights, whichever is more. Every value is finite."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    while True:
        rows = random.integers(0, 256, (2, max(2, 128 // weights) * size), dtype=np.uint8)
        with np.errstate(invalid="ignore"):
            if np.isfinite(gguf.dequantize(rows, kind)).all():
                return rows


def write(file: str, types: list[str], with_values: bool) -> None:
    random = np.random.default_rng(19)
    writer = gguf.GGUFWriter(Path(__file__).with_name(file), "none")
    writer.add_int8("small", -3)
    writer.add_uint64("large", 1 << 40)
    writer.add_float32("half", 0.5)
    writer.add_bool("flag", True)
    writer.add_array("words", ["a", "", "東京"])
    writer.add_array("counts", [1, -2, 3])
    writer.add_array("scores", [0.25, -1.0])
    writer.add_array("nested", [[1, 2], [3]])
    for name in types:
        kind = gguf.GGMLQuantizationType[name]
        rows = random_rows(kind, random)
        writer.add_tensor(name, rows, raw_dtype=kind)
        if with_values:
            writer.add_tensor(f"{name} decoded", gguf.dequantize(rows, kind))
    writer.add_tensor("Q2_K", np.zeros((1, 84), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q2_K)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    write("blocks.gguf", TYPES, with_values=True)
    write("seed.gguf", ["F16", "Q5_1", "Q4_K", "Q6_K"], with_values=False)
