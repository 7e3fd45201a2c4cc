"""Runs generate as a user would: generate.py SCENARIO PROGRAM [OTHER PROGRAM]."""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from tiny_llama import LETTERS, Matrix, TinyLlama, softmax

PROMPT = "thequickbrownfoxjumps"
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
BYTE_DECODER: dict[str, Any] = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True}
# It strips the space before a text's first word, which a continuation must keep.
LLAMA2_DECODER: dict[str, Any] = {
    "type": "Sequence",
    "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
    ],
}


class Run:
    """What the program printed and recorded."""

    def __init__(self, folder: Path, program: str, *options: str, prompt: str = PROMPT) -> None:
        record = folder / "record"
        command = [program, f"--model={folder}", f"--prompt={prompt}", f"--record={record}"]
        done = subprocess.run([*command, "--tokens=8", *options], capture_output=True)
        assert done.returncode == 0, done.stderr
        self.text, self.report = done.stdout.removesuffix(b"\n").decode(), done.stderr.decode()
        first, *steps = [line.split() for line in record.read_text().splitlines()]
        self.prompt = [int(word) for word in first]
        self.tokens = [int(step[0]) for step in steps]
        self.logits = [[float(word) for word in step[1:]] for step in steps]

    def wanted_logits(self, model: TinyLlama) -> Matrix:
        return model.logits(self.prompt + self.tokens[:-1])[len(self.prompt) - 1 :]


def check_close(got: Matrix, want: Matrix, bound: float) -> None:
    gaps = [abs(a - b) for x, y in zip(got, want, strict=True) for a, b in zip(x, y, strict=True)]
    assert all(gap <= bound for gap in gaps), (max(gaps), bound)


def computes(folder: Path, program: str) -> None:
    """The logits are those of plain loops, and the same with the cache as in one pass."""
    tied = TinyLlama(tie_word_embeddings=True, rope_scaling=LLAMA3_ROPE)
    for model, dtype in [(tied, "F32"), (TinyLlama(), "BF16")]:
        model.write(folder, dtype)
        run = Run(folder, program)
        assert run.tokens == [row.index(max(row)) for row in run.logits]
        assert run.text == "".join(LETTERS[token] for token in run.tokens)
        check_close(run.logits, run.wanted_logits(model), 1e-4)
    for words in ["prompt: 21 tokens", "decode: 7 tokens", "memory bandwidth", "peak memory"]:
        assert words in run.report, run.report

    long_prompt = PROMPT * 24  # its continuation is more than the model takes at once
    run = Run(folder, program, "--tokens=12", prompt=long_prompt)
    at_once = Run(folder, program, "--tokens=1", prompt=long_prompt + run.text[:-1])
    check_close(at_once.logits, run.logits[-1:], 1e-4)


def formats(folder: Path, program: str) -> None:
    """Logits of about 1 move by a few times each format's step."""
    for model, dtype in [(TinyLlama(tie_word_embeddings=True), "F32"), (TinyLlama(), "BF16")]:
        model.write(folder, dtype)
        for weights, bound in [("bf16", 0.03), ("int8", 0.06), ("int4", 0.6)]:
            run = Run(folder, program, f"--weights={weights}")
            check_close(run.logits, run.wanted_logits(model), bound)


def follows(folder: Path, program: str, other: str) -> None:
    TinyLlama().write(folder)
    check_close(Run(folder, program).logits, Run(folder, other).logits, 1e-4)


def replays(folder: Path, program: str) -> None:
    """Between one token and the next there is one graph, and the copy that fetches its result."""
    TinyLlama().write(folder)
    trace = folder / "trace"
    for weights in ["f32", "int4"]:
        trace.unlink(missing_ok=True)
        subprocess.run(
            [program, f"--model={folder}", "--prompt=abc", "--tokens=5", f"--weights={weights}"],
            env=os.environ | {"GPUSIM_TRACE": str(trace)},
            check=True,
        )
        events = [json.loads(line) for line in trace.read_text().splitlines()]
        kinds = [e["kind"] for e in events if e["kind"] == "graph" or not e.get("graph")]
        steps = " ".join(kind for kind in kinds if kind != "sync").split("graph")[1:]
        assert len(steps) == 4, kinds
        assert all(step.split() == ["copy"] for step in steps[:-1]), steps


def samples(folder: Path, program: str) -> None:
    TinyLlama().write(folder)
    greedy = Run(folder, program)
    for narrowing in ["--top-k=1", "--top-p=0.001"]:
        assert Run(folder, program, "--temperature=2", narrowing).text == greedy.text
    drawn = [Run(folder, program, "--temperature=2", f"--seed={seed}").text for seed in [1, 1, 2]]
    assert drawn[0] == drawn[1] != drawn[2]

    end = greedy.tokens[3]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [99, end]}))
    assert Run(folder, program).text == greedy.text[: greedy.tokens.index(end)]


def chats(folder: Path, program: str) -> None:
    """Only a chat samples by generation_config.json, and each turn reads only what is new."""
    TinyLlama().write(folder)
    template = "{% for m in messages %}{{ m.role[0] + m.content }}{% endfor %}a"
    (folder / "chat_template.jinja").write_text(template)
    greedy = Run(folder, program, prompt="sbeuhia")
    (folder / "generation_config.json").write_text('{"do_sample": true, "temperature": 50}')
    assert Run(folder, program, prompt="sbeuhia").text == greedy.text
    drawn = Run(folder, program, "--chat", "--system=be", prompt="hi")
    assert drawn.prompt == greedy.prompt and drawn.text != greedy.text

    command = [program, f"--model={folder}", "--chat", "--system=be", "--tokens=8"]
    done = subprocess.run([*command, "--temperature=0"], input=b"hi\r\nwhy\n", capture_output=True)
    second = Run(folder, program, prompt=f"sbeuhia{greedy.text}uwhya")
    assert done.stdout.decode().split() == [greedy.text, second.text], done
    assert f"prompt: {len('sbeuhia') + 1 + len('uwhya')} tokens" in done.stderr.decode()


def scores(folder: Path, program: str) -> None:
    model = TinyLlama()
    model.write(folder)
    (folder / "text").write_text(PROMPT)
    command = [program, f"--model={folder}", f"--perplexity={folder / 'text'}", "--context=9"]
    words = subprocess.check_output(command, text=True).split()
    losses = []
    for window in [PROMPT[:9], PROMPT[9:18]]:
        tokens = [LETTERS.index(letter) for letter in window]
        pairs = zip(model.logits(tokens[:-1]), tokens[1:], strict=True)
        losses.append([-math.log(softmax(logits)[token]) for logits, token in pairs])
    want = [math.exp(sum(sum(row[skip:]) for row in losses) / (16 - 2 * skip)) for skip in [0, 4]]
    check_close([[float(words[1]), float(words[5])]], [want], 1e-3)
    assert words[3] == "16"


def tokenizes(folder: Path, program: str) -> None:
    """The cases' ids are those that the `tokenizers` library gives."""
    model = TinyLlama()
    cases = json.loads((Path(__file__).parent / "../data/tokenizers.json").read_text("utf-8"))
    for case in cases:
        has_fallback = case["tokenizer"]["model"]["byte_fallback"]
        model.tokenizer = case["tokenizer"] | {
            "decoder": LLAMA2_DECODER if has_fallback else BYTE_DECODER
        }
        model.write(folder)
        for text, ids in case["ids"].items():
            assert Run(folder, program, prompt=text).prompt == ids, (case["name"], text)
        # Random tokens are seldom UTF-8 as a whole, so this takes many short continuations.
        spellings, whole = dict(enumerate(case["bytes"])), 0
        for seed in range(12):
            options = ["--tokens=2", "--temperature=100", f"--seed={seed}"]
            run = Run(folder, program, *options, prompt="the")
            wanted = bytes.fromhex("".join(spellings.get(token, "") for token in run.tokens))
            if "\ufffd" not in wanted.decode(errors="replace"):
                assert run.text == wanted.decode(), (case["name"], run.tokens)
                whole += 1
        assert whole > 0, case["name"]


def refuses(folder: Path, program: str) -> None:
    def check(model: TinyLlama, words: list[str], *options: str) -> None:
        model.write(folder)
        command = [program, f"--model={folder}", f"--prompt={PROMPT}", "--tokens=8", *options]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 1 and all(word in done.stderr for word in words), done

    check(TinyLlama(), ["the prompt has 21 tokens", "context is 20"], "--context=20")
    check(TinyLlama(max_position_embeddings=24), ["the cache is full", "24"])
    check(TinyLlama(), ["no tokens"], "--prompt=")
    configs: list[tuple[dict[str, Any], list[str]]] = [
        ({"architectures": ["GPT2LMHeadModel"]}, ["unknown architecture", "GPT2LMHeadModel"]),
        ({"model_type": "mamba"}, ["unknown architecture", "mamba"]),
        ({"rope_scaling": {"type": "longrope"}}, ["RoPE", "longrope"]),
        ({"hidden_size": None}, ["config.json", "hidden_size must be a whole number"]),
        ({"intermediate_size": 64}, ["gate_proj", "[72, 40]", "[64, 40]"]),
    ]
    for config, words in configs:
        check(TinyLlama(**config), words)

    stages: list[tuple[dict[str, Any], str]] = [
        ({"model": {"vocab": {"a": "0"}}}, "vocab.a must be a whole number"),
        ({"model": {"vocab": {"a": 0}, "merges": [["a"]]}}, "merges[0] must be two tokens"),
        ({"added_tokens": [{"content": 7, "id": 0}]}, "content must be a string, not 7"),
        ({"normalizer": "NFC"}, "normalizer must be an object"),
    ]
    for stage, cause in stages:
        model = TinyLlama()
        model.tokenizer |= stage
        check(model, ["tokenizer.json", cause])

    name = "model.layers.1.mlp.up_proj.weight"
    model = TinyLlama()
    for value, word, weights in [(math.nan, "NaN", "f32"), (-math.inf, "infinite", "int4")]:
        model.tensors[name][3][5] = value
        check(model, [name, word], f"--weights={weights}")
    del model.tensors[name]
    check(model, [name, "there is no tensor"])


def main() -> None:
    scenario, *programs = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        globals()[scenario](Path(folder), *programs)


if __name__ == "__main__":
    main()
