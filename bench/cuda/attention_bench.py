"""Times the cases of attention_bench.cu in PyTorch, printing lines for `bench --merge=FILE`."""

import argparse
from functools import partial

import torch
from dense_bench import measure

HEADS, KEY_HEADS, HEAD_SIZE = 32, 8, 128
CASES = {
    "prompt-4096": (1, 4096, 4096),
    "decode-1x32768": (1, 1, 32768),
    "decode-32x2048": (32, 1, 2048),
}
SMALL_CASES = {"prompt-16": (1, 16, 16), "decode-1x128": (1, 1, 128)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only show that the cases work")
    parser.add_argument("--seconds", type=float, default=0.03, help="the length of a round")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()

    attend = partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=True)
    for name, (batch, queries, keys) in (SMALL_CASES if args.small else CASES).items():
        q, k, v = (
            torch.randn(batch, heads, tokens, HEAD_SIZE, dtype=torch.float16, device=args.device)
            for heads, tokens in [(HEADS, queries), (KEY_HEADS, keys), (KEY_HEADS, keys)]
        )
        # PyTorch's mask starts at the first key, so one query that sees all keys has none.
        job = partial(attend, q, k, v, is_causal=queries > 1)
        for seconds in measure(job, args.seconds, args.device):
            print(f"attention/{name}/PyTorch {seconds:.9f}")


if __name__ == "__main__":
    main()
