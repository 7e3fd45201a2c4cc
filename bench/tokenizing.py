"""Times the example tokenize beside the `tokenizers` library, on one thread.

    tokenizing.py PROGRAM [MODEL...]

A model is a folder, or a name on Hugging Face. The texts are the paragraphs of the manual, the
same with other scripts mixed in, one long text and one long word. The best of three runs counts.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from random import Random

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
]
FOREIGN = ["привет", "東京都に住む", "한국어", "नमस्ते", "مرحبا", "Straße", "naïve", "🙂"]


def workloads() -> dict[str, list[str]]:
    pages = sorted((Path(__file__).parent.parent / "docs").glob("*.md"))
    manual = "\n\n".join(page.read_text("utf-8") for page in pages)[:200_000]
    r = Random(0)
    mixed = " ".join(r.choice([word, r.choice(FOREIGN)]) for word in manual.split(" "))
    return {
        "paragraphs": manual.split("\n\n"),
        "mixed scripts": mixed.split("\n\n"),
        "one text": [manual],
        "one word": ["".join(r.choices("etaoinshr", k=100_000))],
    }


def time_ours(program: str, path: Path, texts: list[str]) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "texts.json"
        file.write_text(json.dumps(texts))
        command = [program, f"--model={path}", f"--texts={file}", "--time"]
        words = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()
    return float(words[3]), int(words[0])


def time_peer(peer: Tokenizer, texts: list[str]) -> tuple[float, int]:
    """By its fastest call, which computes no offsets, and with its cache of words warm."""
    best = float("inf")
    for _ in range(3):
        start = time.perf_counter()
        rows = peer.encode_batch_fast(texts)
        best = min(best, time.perf_counter() - start)
    return best, sum(len(row) for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("models", nargs="*", default=MODELS)
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    print(f"{'MB/s':44}{'tessel':>8}{'tokenizers':>12}{'ratio':>8}")
    for model in arguments.models:
        path = Path(model) / "tokenizer.json"
        if not path.exists():
            path = Path(hf_hub_download(model, "tokenizer.json"))
        peer = Tokenizer.from_file(str(path))
        for name, texts in workloads().items():
            ours, count = time_ours(arguments.program, path, texts)
            theirs, expected = time_peer(peer, texts)
            if count != expected:
                raise SystemExit(f"{model}, {name}: {count} tokens, not {expected}")
            size = sum(len(text.encode()) for text in texts) / 1e6
            label = f"{Path(model).name}, {name}"
            print(f"{label:44}{size / ours:8.1f}{size / theirs:12.1f}{theirs / ours:8.1f}")


if __name__ == "__main__":
    main()
