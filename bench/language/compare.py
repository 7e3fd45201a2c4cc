"""Compares the example generate with transformers and llama.cpp, on one model.

It needs the Python packages torch, transformers and gguf, and llama.cpp's programs on PATH.
"""

import argparse
import json
import shutil
import statistics
from collections import defaultdict
from pathlib import Path

from generate_runs import TEXT, Setup, figures, output_of
from gguf_files import converted

PEERS = {"int8": "Q8_0", "int4": "Q4_0"}
PROMPTS = [
    "The capital of France is",
    "<|im_start|>user\nWhy's the sky blue?<|im_end|>\n<|im_start|>assistant\n",
    "Grüße aus Köln! 你好，世界。 Привет, мир 🙂👩‍👩‍👧 ١٢٣ ½ नमस्ते",  # noqa: RUF001
    "def mean(xs):\r\n\t  return  sum(xs) / 1234.5e-6   \n\n\n#\u00a0\u2003 \x04it'S",
]


def compare_tokens(setup: Setup) -> bool:
    from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast  # slow

    # Not AutoTokenizer, which in version 5 drops the tokenizer's step that splits digits.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(setup.model)
    model = AutoModelForCausalLM.from_pretrained(setup.model, dtype="float32")
    all_equal = True
    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt", return_token_type_ids=False)
        wanted = model.generate(**inputs, max_new_tokens=32, do_sample=False)[0].tolist()
        ids, new = setup.tokens(prompt, 32)
        equal = ids == inputs["input_ids"][0].tolist() and ids + new == wanted
        verdict = "equal" if equal else "DIFFER from"
        print(f"{len(ids)} ids and {len(new)} greedy tokens {verdict} transformers': {prompt!r}")
        all_equal &= equal
    return all_equal


def compare_perplexity(setup: Setup) -> bool:
    def ours(weights: str) -> float:
        output = setup.generate(f"--perplexity={TEXT}", f"--weights={weights}")
        return figures("# over the second halves", output)[0]

    def theirs(kind: str) -> float:
        file = converted(setup.model, kind, setup.store)
        options = ["-m", str(file), "-f", str(TEXT), "-c", "512", "-t", str(setup.threads)]
        return figures("PPL = #", output_of("llama-perplexity", *options, threads=setup.threads))[0]

    our_base, their_base = ours("f32"), theirs("F32")
    print(f"perplexity: f32 {our_base:.3f}, llama.cpp F32 {their_base:.3f}")
    met = True
    for weights, kind in PEERS.items():
        our_rise, their_rise = ours(weights) / our_base - 1, theirs(kind) / their_base - 1
        print(f"perplexity: {weights} {our_rise:+.2%}, llama.cpp {kind} {their_rise:+.2%}")
        met &= our_rise < 0.01 if weights == "int8" else our_rise <= their_rise
    return met


def llama_speeds(setup: Setup, kind: str, prompt: int, steps: int) -> dict[tuple[str, str], float]:
    """By phase and setting: with and without flash attention, and BLAS for the prompt."""
    file = converted(setup.model, kind, setup.store)
    common = ["-m", str(file), "-t", str(setup.threads), "-r", "1", "-fa", "0,1", "-o", "json"]
    speeds = {}
    for phase, options in [
        ("prompt", f"-p {prompt} -n 0"),
        ("decode", f"-p 0 -n {steps}"),
        ("decode after the prompt", f"-p 0 -n {steps} -d {prompt}"),
    ]:
        output = output_of("llama-bench", *common, *options.split(), threads=setup.threads)
        for row in json.JSONDecoder().raw_decode(output)[0]:
            speeds[phase, f"-fa {int(row['flash_attn'])}"] = row["avg_ts"]
    return speeds


def compare_speed(setup: Setup) -> bool:
    """The two take turns. Each figure is a median, and llama.cpp's is that of its best setting."""
    text, steps, met = TEXT.read_text(), 64, True
    for weights, kind in PEERS.items():
        ours, theirs = defaultdict(list), defaultdict(list)
        for _ in range(setup.rounds):
            options = [f"--weights={weights}", f"--tokens={steps + 1}"]
            short = setup.generate(f"--prompt={text[:10]}", *options)
            long = setup.generate(f"--prompt={text[:2150]}", *options)
            prompt, prompt_speed = figures("prompt: # tokens, #", long)
            ours["prompt"].append(prompt_speed)
            ours["decode"] += figures(f"decode: {steps} tokens, #", short)
            ours["decode after the prompt"] += figures(f"decode: {steps} tokens, #", long)
            for setting, speed in llama_speeds(setup, kind, int(prompt), steps).items():
                theirs[setting].append(speed)
        print(f"{weights} beside {kind}, tokens a second: {prompt:.0f} of prompt, {steps} decoded")
        for phase, speeds in ours.items():
            own = statistics.median(speeds)
            best, flags = max(
                (statistics.median(v), f) for (p, f), v in theirs.items() if p == phase
            )
            print(f"  {phase:24} {own:7.1f} {best:7.1f} ({flags}) {own / best:5.2f} times")
            met &= own >= best
        used, held, cache = figures("# MB while decoding, for # MB of weights and # MB", long)
        ratio = used / (held + cache)
        print(f"  memory while decoding    {used} MB, {ratio:.2f} times weights and cache")
        met &= ratio < 1.2
    return met


def main() -> None:
    parts = {"tokens": compare_tokens, "perplexity": compare_perplexity, "speed": compare_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--store", type=Path, required=True, help="a folder for llama.cpp's files")
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if given.only != "tokens" and shutil.which("llama-bench") is None:
        raise SystemExit("llama.cpp's programs are not on PATH")
    setup = Setup(given.program, given.model, given.store, given.threads, given.rounds)
    missed = [name for name in parts if given.only in (None, name) and not parts[name](setup)]
    if missed:
        raise SystemExit(f"targets missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
