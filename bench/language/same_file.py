"""Times tessel beside llama.cpp on the same GGUF files, at batches of 1 and 8.

llama.cpp's programs must be on PATH. To convert a folder, it needs the packages torch and gguf.
"""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from generate_runs import figures, output_of

TARGET = 1.3
Timing = tuple[str, float, float]  # who, and the tokens a second of the prompts and of the steps


def timings(given: argparse.Namespace, file: Path, batch: int) -> Iterator[Timing]:
    """One turn each: ours, and llama.cpp's with and without flash attention."""
    prompt, steps, threads = str(given.prompt), str(given.steps), given.threads
    ours = output_of(given.program, file, prompt, steps, "1", str(batch), threads=threads)
    prompt_speed, step_speed = figures(f"batch {batch}: # #", ours)
    yield "tessel", prompt_speed, step_speed
    context = str(batch * (given.prompt + given.steps))
    sizes = ["-c", context, "-npp", prompt, "-ntg", steps, "-npl", str(batch), "-t", str(threads)]
    for flash in ["on", "off"]:
        options = ["-m", str(file), *sizes, "-fa", flash, "--output-format", "jsonl"]
        output = output_of("llama-batched-bench", *options, threads=threads)
        row = json.JSONDecoder().raw_decode(output, output.index('{"n_kv_max"'))[0]
        yield f"-fa {flash}", row["speed_pp"], row["speed_tg"]


def compare(given: argparse.Namespace, file: Path, batch: int) -> bool:
    """Each figure is a median, and llama.cpp's is that of its better setting."""
    speeds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(given.rounds):
        for who, prompt_speed, step_speed in timings(given, file, batch):
            speeds["prompt"][who].append(prompt_speed)
            speeds["decode"][who].append(step_speed)
    met = True
    for phase, by_program in speeds.items():
        own = statistics.median(by_program.pop("tessel"))
        best, flags = max((statistics.median(found), who) for who, found in by_program.items())
        print(
            f"{file.name} batch {batch} {phase}: {own:7.1f} {best:7.1f} ({flags})"
            f" {own / best:5.2f} times",
            flush=True,
        )
        met &= own >= TARGET * best
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--model", type=Path, required=True, help="a GGUF file, or a Llama folder")
    parser.add_argument("--store", type=Path, default=Path("gguf"), help="for converted files")
    parser.add_argument("--types", nargs="+", default=["Q8_0", "Q4_0", "Q4_K_M"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--prompt", type=int, default=128, help="tokens of each sequence")
    parser.add_argument("--steps", type=int, default=32)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    files = [given.model]
    if given.model.is_dir():
        from gguf_files import converted  # slow

        files = [converted(given.model, kind, given.store) for kind in given.types]
    results = [compare(given, file, batch) for file in files for batch in given.batches]
    if not all(results):
        raise SystemExit(f"some figures are under {TARGET} times llama.cpp's")


if __name__ == "__main__":
    main()
