"""Passes LoRA adapters from PEFT to tessel and back, and compares logits and a training step.

compare_peft.py COMMAND...

COMMAND runs peft_calls.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

try:
    import numpy as np
    import peft
    import torch
    import transformers
except ImportError:
    print("skipped: transformers or peft is not installed")
    sys.exit(77)

SIZES = {"vocab_size": 40, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
LLAMA = {**SIZES, "intermediate_size": 24, "num_key_value_heads": 1, "head_dim": 8}
MODELS: dict[str, dict[str, Any]] = {
    "llama": {**LLAMA, "tie_word_embeddings": True},
    "qwen2": LLAMA,
    "qwen3": LLAMA,
    "gpt2": {**SIZES, "bos_token_id": 0, "eos_token_id": 0},
}

# The family, the adapter's config, and what tessel's error must name if it refuses the adapter.
CASES: list[tuple[str, dict[str, Any], str]] = [
    ("llama", {"task_type": "CAUSAL_LM", "lora_dropout": 0.1}, ""),
    ("llama", {"modules_to_save": ["lm_head", "input_layernorm"], "use_rslora": True}, ""),
    ("llama", {"modules_to_save": ["embed_tokens", "mlp"]}, ""),
    ("qwen3", {"target_modules": "all-linear", "exclude_modules": ["k_proj"]}, ""),
    ("qwen3", {"target_modules": ["up_proj", "q_proj"], "layers_to_transform": [1]}, ""),
    ("qwen2", {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"layers\.0\..*": 3}}, ""),
    ("qwen2", {"target_modules": r".*\.1\.(self_attn|mlp)\.[kd]\w+"}, ""),
    ("gpt2", {"target_modules": ["c_attn", "c_proj"], "modules_to_save": ["wpe", "ln_f"]}, ""),
    ("qwen2", {"bias": "all"}, ""),
    ("gpt2", {"bias": "lora_only"}, ""),
    ("qwen2", {"target_modules": ["lm_head"]}, ""),
    ("llama", {"use_dora": True}, "use_dora"),
    ("qwen2", {"lora_bias": True}, "lora_bias"),
    ("llama", {"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
    ("qwen2", {"target_modules": ["embed_tokens"]}, "lora_embedding_A"),
]
IDS = torch.arange(7)[None]


def differs(model: Any, path: Path) -> bool:
    wanted = model(IDS).logits.detach().numpy()
    return not np.allclose(np.load(path), wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())


def fault_in(folder: Path, family: str, settings: dict[str, Any], refusal: str) -> str:
    def base() -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(folder / "model")

    config = transformers.AutoConfig.for_model(family, initializer_range=0.3, **MODELS[family])
    fresh: Any = transformers.AutoModelForCausalLM
    fresh.from_config(config).save_pretrained(folder / "model")
    model = peft.get_peft_model(base(), peft.LoraConfig(r=4, lora_alpha=6, **settings)).eval()
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    for parameter in trained.values():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(str(folder / "theirs"))

    ours = folder / "ours"
    ours.mkdir()
    command = [*sys.argv[1:], str(folder / "model"), str(folder / "theirs"), str(ours)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0 or refusal:
        return "" if refusal and refusal in run.stderr else run.stderr or "it was not refused"
    if differs(model, ours / "loaded.npy"):
        return "the logits differ after loading"
    if differs(peft.PeftModel.from_pretrained(base(), ours), ours / "trained.npy"):
        return "the logits differ after PEFT has loaded our adapter"
    if peft.LoraConfig.from_pretrained(str(ours)).lora_dropout != settings.get("lora_dropout", 0):
        return "our adapter has another lora_dropout"
    # tessel does not train the biases of a language model's linear layers, and it does train the
    # head if the folder holds one.
    if "bias" in settings or settings.get("target_modules") == ["lm_head"]:
        return ""
    torch.nn.functional.cross_entropy(model(IDS).logits[0], IDS[0] + 1).backward()
    torch.optim.SGD(trained.values(), lr=0.1).step()
    return "the logits differ after a step" if differs(model, ours / "trained.npy") else ""


def main() -> int:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    faults = 0
    for family, settings, refusal in CASES:
        with tempfile.TemporaryDirectory() as folder:
            fault = fault_in(Path(folder), family, settings, refusal)
        print(family, settings, fault or "ok")
        faults += bool(fault)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
