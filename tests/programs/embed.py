"""Checks embed's ranking against plain loops, with an encoder of two tables: embed.py PROGRAM."""

import json
import math
import random
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"cat dog sleeps runs rain falls on the roof".split()]
WIDTH = 6
DICE = random.Random(19)
TABLES = {
    name: [[DICE.randint(-64, 64) / 64 for _ in range(WIDTH)] for _ in range(rows)]
    for name, rows in [("words", len(WORDS)), ("types", 2)]
}


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """Protocol Buffers, from each field's number and value."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


def onnx_model() -> bytes:
    """A token's vector is the sum of its word's and its type's. The numbers are onnx.proto's."""
    float32, int64 = 1, 7

    def node(operator: str, first: str, second: str, result: str) -> tuple[int, bytes]:
        return 1, message((1, first), (1, second), (2, result), (4, operator))

    def table(name: str, rows: list[list[float]]) -> tuple[int, bytes]:
        data = b"".join(struct.pack(f"<{WIDTH}f", *row) for row in rows)
        return 5, message((1, len(rows)), (1, WIDTH), (2, float32), (8, name), (9, data))

    def value(name: str, element: int, *axes: str) -> bytes:
        shape = message(*[(1, message((2, axis))) for axis in axes])
        return message((1, name), (2, message((1, message((1, element), (2, shape))))))

    inputs = ["input_ids", "attention_mask", "token_type_ids"]
    graph = message(
        node("Gather", "words", "input_ids", "of_words"),
        node("Gather", "types", "token_type_ids", "of_types"),
        node("Add", "of_words", "of_types", "vectors"),
        *[table(name, rows) for name, rows in TABLES.items()],
        *[(11, value(name, int64, "batch", "tokens")) for name in inputs],
        (12, value("vectors", float32, "batch", "tokens", "width")),
    )
    return message((1, 8), (7, graph), (8, message((2, 17))))


def write_encoder(folder: Path) -> None:
    (folder / "onnx").mkdir()
    (folder / "onnx/model.onnx").write_bytes(onnx_model())
    tokenizer = {
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {word: i for i, word in enumerate(WORDS)},
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def direction(text: str, max_tokens: int) -> list[float]:
    words = ["[CLS]", *text.split()[: max_tokens - 2], "[SEP]"]
    rows = [TABLES["words"][WORDS.index(word)] for word in words]
    total = [sum(row[i] + TABLES["types"][0][i] for row in rows) for i in range(WIDTH)]
    return [x / math.hypot(*total) for x in total]


def embed(folder: Path, *options: str) -> subprocess.CompletedProcess[str]:
    command = [*sys.argv[1:], f"--model={folder}", f"--lines={folder}/lines.txt", *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def check_ranking(folder: Path, lines: list[str], top: int, max_tokens: int) -> None:
    query = "the cat sleeps"
    done = embed(folder, f"--query={query}", f"--top={top}", f"--max-tokens={max_tokens}")
    assert done.returncode == 0, done.stderr
    target = direction(query, max_tokens)
    cosines = {
        line: sum(a * b for a, b in zip(direction(line, max_tokens), target, strict=True))
        for line in lines
    }
    best = sorted((cosines[line] for line in lines), reverse=True)[:top]
    for row, wanted in zip(done.stdout.splitlines(), best, strict=True):
        score, line = row.split(maxsplit=1)
        # Four decimals are printed, and lines that tie may come in either order.
        assert max(abs(float(score) - wanted), abs(cosines[line] - wanted)) < 1e-4, (row, wanted)


def main() -> None:
    # Two batches of lines of unequal lengths, in a file as an editor on Windows would leave it.
    lines = [" ".join(DICE.choices(WORDS[4:], k=DICE.randint(1, 7))) for _ in range(35)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_encoder(folder)
        (folder / "lines.txt").write_text("\n\n".join(lines), encoding="utf-8-sig", newline="\r\n")
        check_ranking(folder, lines, top=100, max_tokens=256)
        check_ranking(folder, lines, top=3, max_tokens=4)

        (folder / "lines.txt").write_text("\n")
        for options, status, cause in [(["--query=cat"], 1, "no lines"), ([], 2, "--query")]:
            done = embed(folder, *options)
            assert done.returncode == status and cause in done.stderr, done.stderr


if __name__ == "__main__":
    main()
