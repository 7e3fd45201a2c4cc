"""Times the example generate beside the same program of another release, on one model.

The two take turns, and each figure is a median. A prompt is timed cold, as a user meets it.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from generate_runs import TEXT, figures, output_of


def speeds(given: argparse.Namespace, program: Path, weights: str) -> list[float]:
    """The tokens a second of the prompt and of decoding, and the peak memory."""
    prompt = " ".join(TEXT.read_text(encoding="utf-8").split()[: given.words])
    options = [f"--prompt={prompt}", f"--tokens={given.tokens}", f"--weights={weights}"]
    output = output_of(program, f"--model={given.model}", *options, threads=given.threads)
    patterns = [r"prompt: \d+ tokens, # tokens", r"decode: \d+ tokens, # tokens", "peak memory: #"]
    return [figures(pattern, output)[0] for pattern in patterns]


def start_seconds(given: argparse.Namespace, program: Path, model: Path) -> float:
    start = time.perf_counter()
    options = [f"--model={model}", "--prompt=Hello", "--tokens=1", "--weights=int4"]
    output_of(program, *options, threads=given.threads)
    return time.perf_counter() - start


def compare_speeds(given: argparse.Namespace, weights: str) -> None:
    runs: dict[Path, list[list[float]]] = {given.program: [], given.other: []}
    for turn in range(given.rounds):
        for program in list(runs)[:: -1 if turn % 2 else 1]:
            runs[program].append(speeds(given, program, weights))
    for i, name in enumerate(["prompt, tokens/s", "decoding, tokens/s", "peak memory, MB"]):
        ours, theirs = (statistics.median(run[i] for run in found) for found in runs.values())
        print(f"{weights:5}{name:20}{ours:8.1f}{theirs:8.1f}{ours / theirs:6.2f} times", flush=True)


def compare_starts(given: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as saved:
        options = [f"--model={given.model}", "--weights=int4", f"--save={saved}"]
        output_of(given.program, *options, threads=given.threads)
        sides = [(given.program, Path(saved)), (given.other, given.model)]
        times = [[start_seconds(given, *side) for side in sides] for _ in range(given.rounds)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    print(f"{'start of saved int4, s':25}{ours:8.2f}{theirs:8.2f}{ours / theirs:6.2f} times")


def main() -> None:
    parts = ["f32", "bf16", "int8", "int4", "start"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--other", type=Path, required=True, help="the other release's generate")
    parser.add_argument("--model", type=Path, required=True, help="a Llama folder")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--words", type=int, default=100, help="of the prompt")
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    for part in given.only:
        if part == "start":
            compare_starts(given)
        else:
            compare_speeds(given, part)


if __name__ == "__main__":
    main()
