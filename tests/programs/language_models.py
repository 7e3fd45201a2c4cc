"""Compares the logits of the example generate with those of transformers.

    language_models.py PROGRAM [FOLDER...]

Small random models of each family are written by save_pretrained, with its various options. Each
FOLDER is a real model, whose prompt and greedy tokens are compared too.
"""

import json
import string
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

try:
    import torch
    import transformers
except ImportError as missing:
    print(f"skipped: {missing}")
    sys.exit(77)

LLAMA: dict[str, Any] = {
    "vocab_size": 26,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
GPT2: dict[str, Any] = {
    "vocab_size": 26,
    "n_embd": 32,
    "n_layer": 2,
    "n_head": 4,
    "n_positions": 64,
}
SLIDING: dict[str, Any] = {"use_sliding_window": True, "sliding_window": 6}


def rope(kind: str, **settings: float) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, **settings}}


ORIGINAL: dict[str, float] = {"factor": 4.0, "original_max_position_embeddings": 32}
# The family, its config, the type in the file, and whether the file is sharded.
CASES: list[tuple[str, dict[str, Any], torch.dtype, bool]] = [
    ("llama", {}, torch.float32, False),
    ("llama", {"tie_word_embeddings": True, "head_dim": 16}, torch.bfloat16, True),
    ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}, torch.half, False),
    ("llama", rope("linear", factor=3.0) | {"num_key_value_heads": 1}, torch.float32, True),
    ("llama", rope("dynamic", factor=2.0) | {"hidden_act": "relu"}, torch.float32, False),
    (
        "llama",
        rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL),
        torch.float32,
        False,
    ),
    ("mistral", {"sliding_window": 5}, torch.bfloat16, False),
    ("mistral", {"sliding_window": None, "rms_norm_eps": 0.01}, torch.float32, False),
    ("qwen2", {"tie_word_embeddings": True} | rope("yarn", **ORIGINAL), torch.float32, False),
    ("qwen2", SLIDING | {"max_window_layers": 1}, torch.half, True),
    (
        "qwen3",
        rope("yarn", beta_fast=2, truncate=False, attention_factor=1.3, **ORIGINAL),
        torch.float32,
        False,
    ),
    (
        "qwen3",
        {"head_dim": 16} | rope("yarn", mscale=2.0, mscale_all_dim=0.5, **ORIGINAL),
        torch.float32,
        False,
    ),
    (
        "qwen3",
        SLIDING | {"attention_bias": True, "layer_types": ["sliding_attention", "full_attention"]},
        torch.bfloat16,
        False,
    ),
    ("gpt2", {}, torch.float32, False),
    (
        "gpt2",
        {"n_inner": 40, "tie_word_embeddings": False, "activation_function": "gelu"},
        torch.half,
        True,
    ),
    (
        "gpt2",
        {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True},
        torch.bfloat16,
        False,
    ),
]


def write_random(
    folder: Path, family: str, settings: dict[str, Any], dtype: torch.dtype, is_sharded: bool
) -> None:
    sizes = GPT2 if family == "gpt2" else LLAMA
    config = transformers.AutoConfig.for_model(
        family, **sizes | settings, bos_token_id=None, eos_token_id=None
    )
    model = transformers.AutoModelForCausalLM.from_config(config)  # type: ignore[no-untyped-call,unused-ignore]
    for name, parameter in model.named_parameters():
        is_gain = parameter.dim() == 1 and name.endswith("weight")
        parameter.normal_(1.0 if is_gain else 0.0, 0.2)
    model.to(dtype).save_pretrained(folder, max_shard_size="8KB" if is_sharded else "1GB")
    letters = {letter: i for i, letter in enumerate(string.ascii_lowercase)}
    tokenizer = {"model": {"type": "BPE", "vocab": letters, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def compare(program: str, folder: Path, prompt: str, record: Path, bound: float) -> list[int]:
    """Checks the logits of the prompt and of 12 steps, and gives the prompt's tokens."""
    command = [program, f"--model={folder}", f"--prompt={prompt}", "--tokens=13"]
    done = subprocess.run([*command, f"--record={record}"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    first, *steps = [line.split() for line in record.read_text().splitlines()]
    given, drawn = [int(word) for word in first], [int(step[0]) for step in steps]
    logits = torch.tensor([[float(word) for word in step[1:]] for step in steps])
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    wanted = model(torch.tensor([given + drawn[:-1]])).logits[0, len(given) - 1 :]
    error = float((logits - wanted).abs().max() / wanted.abs().max())
    print(f"{model.config.model_type:8} {folder.name:12} {error:.1e} of the largest logit")
    assert error < bound and drawn == wanted.argmax(-1).tolist(), folder
    return given


def main() -> None:
    program, *real_folders = sys.argv[1:]
    torch.manual_seed(19)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call,unused-ignore]
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch) / "record"
        for number, case in enumerate(CASES):
            folder = Path(scratch) / f"case-{number}"
            write_random(folder, *case)
            compare(program, folder, "thequickbrownfoxjumps", record, 2e-5)
        text = "The capital of France is Paris, and 東京 is the capital of"
        for real in map(Path, real_folders):
            tokenizer = transformers.PreTrainedTokenizerFast(
                tokenizer_file=str(real / "tokenizer.json")
            )  # type: ignore[no-untyped-call,unused-ignore]
            assert compare(program, real, text, record, 2e-5) == tokenizer.encode(text)


if __name__ == "__main__":
    main()
