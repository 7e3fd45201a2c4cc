"""Times the decoding of batches by ts::lm beside that of transformers.

The model has the shape of Llama 3.2 1B and random weights, so nothing is downloaded. transformers
runs it in bfloat16 with its default cache and attention, and is not compiled. Both sides decode
greedily and bring each step's tokens to the host, and neither counts the prompts.
"""

import argparse
import re
import tempfile
import time
from pathlib import Path

import torch
import transformers
from generate_peer import FORMATS, SMALL, Config, random_weights, run_program, write_model

BATCHES = [1, 8]


def transformers_speeds(folder: Path, device: str, length: int, steps: int) -> list[float]:
    """Tokens a second, for each batch."""
    model: torch.nn.Module = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.bfloat16
    )
    model.to(device)

    def speed(batch: int) -> float:
        output = model(torch.randint(26, (batch, length), device=device), logits_to_keep=1)
        output.logits[0, 0, 0].item()
        began = time.perf_counter()
        for _ in range(steps):
            tokens = output.logits.argmax(-1)
            tokens.tolist()
            output = model(tokens, past_key_values=output.past_key_values)
        output.logits[0, 0, 0].item()
        return batch * steps / (time.perf_counter() - began)

    with torch.inference_mode():
        return [max(speed(batch) for _ in range(2)) for batch in BATCHES]


def tessel_speeds(
    command: list[str], folder: Path, weights: str, length: int, steps: int
) -> list[float]:
    sizes = map(str, [length, steps, 2, *BATCHES])
    output = run_program(command, f"--weights={weights}", str(folder), *sizes).stdout
    return [max(map(float, re.findall(rf"batch {batch}: \S+ (\S+)", output))) for batch in BATCHES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "command", nargs="+", help="bench_language, behind a launcher if it needs one"
    )
    parser.add_argument("--small", action="store_true", help="only show that this works")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="PyTorch's")
    args = parser.parse_args()
    config, length, steps = (SMALL, 4, 2) if args.small else (Config(), 512, 64)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with torch.device(args.device):
            write_model(folder, config, random_weights(config))
        peer = transformers_speeds(folder, args.device, length, steps)
        print(
            f"Tokens a second in batches of {BATCHES}, for {steps} steps after prompts of {length}:"
        )
        print("transformers bf16", *(f"{speed:9.1f}{'':9}" for speed in peer), flush=True)
        for weights in FORMATS:
            speeds = zip(
                tessel_speeds(args.command, folder, weights, length, steps), peer, strict=True
            )
            print(
                f"tessel       {weights}",
                *(f"{a:9.1f} ({a / b:5.2f}x)" for a, b in speeds),
                flush=True,
            )


if __name__ == "__main__":
    main()
