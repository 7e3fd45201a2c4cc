"""Compares ids, masks and decoded text with those of the `tokenizers` library.

    compare_tokenizers.py PROGRAM --generated 300 --texts 50
    compare_tokenizers.py PROGRAM --texts 10000 openai-community/gpt2 FOLDER...

PROGRAM is tokenizer_calls. A model that is not a folder is downloaded from Hugging Face.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

try:
    from random_tokenizers import Fields, established, random_text, random_tokenizer
    from tokenizers import Tokenizer
except ImportError:
    print("skipped: python3 lacks tokenizers")
    sys.exit(77)

Case = tuple[Fields, Any]  # a call, and the result that `tokenizers` gives


def decodings(peer: Tokenizer, ids: list[int], skip: bool, streams: bool) -> Iterator[Case]:
    try:
        text = peer.decode(ids, skip_special_tokens=skip)
    except BaseException as error:  # some decoders panic on an empty text
        if type(error).__name__ != "PanicException":
            raise
        return
    yield {"ids": ids, "skip": skip}, text
    if streams:
        yield {"ids": ids, "skip": skip, "stream": True}, text


def batch(peer: Tokenizer, r: Random, texts: list[str]) -> Iterator[Case]:
    call: Fields = {"texts": texts[:2], "add": r.random() < 0.7}
    if r.random() < 0.7:
        call["seconds"] = texts[2:]
    inputs = list(zip(texts[:2], texts[2:], strict=True)) if "seconds" in call else texts[:2]
    try:
        rows = peer.encode_batch(inputs, add_special_tokens=call["add"])
    except Exception:  # the text that may be truncated is too short
        yield call, None
        return
    if len(rows[0]) == len(rows[1]):  # ours always have one length
        parts = ["ids", "type_ids", "attention_mask", "special_tokens_mask"]
        yield call, [getattr(rows[0], part) + getattr(rows[1], part) for part in parts]


def cases(path: Path, r: Random, count: int) -> Iterator[Case]:
    peer = Tokenizer.from_file(str(path))
    added = peer.get_added_tokens_decoder()
    spellings = [token.content for _, token in sorted(added.items())]
    special = {i for i, token in added.items() if token.special}
    size = peer.get_vocab_size()
    # A stream keeps the whole characters in a run of byte tokens that is broken elsewhere.
    streams = "ByteFallback" not in str(peer.decoder)
    texts = [random_text(r, spellings) for _ in range(count)]
    if path.name != "tokenizer.json":  # a generated one, whose patterns use many classes
        texts = [established(text) for text in texts]
    for i, text in enumerate(texts):
        call = {"text": text, "add": i % 3 != 0}
        try:
            ids = peer.encode(text, add_special_tokens=call["add"]).ids
        except Exception:
            yield call, None
            continue
        yield call, ids
        yield from decodings(peer, ids, i % 2 == 0, streams and i % 5 == 0)
        if i % 5 == 0:
            yield from decodings(peer, r.choices(range(size + 2), k=9), i % 2 == 0, streams)

    # Unlike `tokenizers`, we do not let the model itself match a special token in plain text.
    peer.encode_special_tokens = True
    is_shaped = peer.padding is not None or peer.truncation is not None
    for text in [] if is_shaped else texts[::5]:
        ids = peer.encode(text, add_special_tokens=False).ids
        if special.isdisjoint(ids):
            yield {"text": text, "add": False, "parse": False}, ids
    peer.encode_special_tokens = False

    if peer.padding is None:
        peer.enable_padding(pad_id=peer.token_to_id("[PAD]") or peer.token_to_id("<pad>") or 0)
    for _ in range(count // 10):
        yield from batch(peer, r, r.choices(texts, k=4))


def compare(program: str, paths: list[Path], count: int) -> int:
    """Prints the first difference for each tokenizer, and returns the number of all."""
    lines, expected = [], []
    for seed, path in enumerate(paths):
        lines.append(json.dumps({"load": str(path)}))
        for call, result in cases(path, Random(seed), count):
            lines.append(json.dumps(call))
            expected.append((path, call, result))
    done = subprocess.run([program], input="\n".join(lines).encode(), stdout=subprocess.PIPE)
    done.check_returncode()
    wrong: list[Path] = []
    for (path, call, result), line in zip(expected, done.stdout.splitlines(), strict=True):
        if json.loads(line) != result:
            if path not in wrong:
                print(f"{path}: {call!a}\n  gives {json.loads(line)!a}\n  not   {result!a}")
            wrong.append(path)
    print(f"{len(paths)} tokenizers, {len(expected)} calls, {len(wrong)} differences")
    return len(wrong)


def located(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model) / "tokenizer.json"
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, "tokenizer.json"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("models", nargs="*")
    parser.add_argument("--generated", type=int, default=0)
    parser.add_argument("--texts", type=int, default=50)
    parser.add_argument("--keep", type=Path, help="a folder for the generated files")
    arguments = parser.parse_intermixed_args()
    os.environ.update(TOKENIZERS_PARALLELISM="false", RUST_BACKTRACE="0")
    with tempfile.TemporaryDirectory() as scratch:
        paths = [located(model) for model in arguments.models]
        for seed in range(arguments.generated):
            paths.append((arguments.keep or Path(scratch)) / f"{seed}.json")
            paths[-1].write_text(json.dumps(random_tokenizer(Random(seed))))
        return int(compare(arguments.program, paths, arguments.texts) > 0)


if __name__ == "__main__":
    sys.exit(main())
