"""Converts a Llama folder with a byte-level tokenizer into the files that llama.cpp reads."""

import json
import subprocess
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file


def interleave_halves(weight: torch.Tensor, heads: int) -> torch.Tensor:
    """llama.cpp rotates neighbouring elements, where the folder's RoPE pairs a head's halves."""
    halves = weight.reshape(heads, 2, -1, weight.shape[-1])
    return halves.swapaxes(1, 2).reshape(weight.shape)


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    steps = [step["type"] for step in (tokenizer["pre_tokenizer"] or {}).get("pretokenizers", [])]
    names = {("Digits", "ByteLevel"): "smollm", ("Split", "ByteLevel"): "llama-bpe"}
    if tuple(steps) not in names:
        raise SystemExit(f"{folder}: only SmolLM's and Llama 3's tokenizers can be converted")
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(names[steps[0], steps[1]])
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens]
    )
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_add_bos_token(tokenizer["post_processor"] is not None)
    settings = folder / "tokenizer_config.json"
    if settings.exists() and (template := json.loads(settings.read_text()).get("chat_template")):
        writer.add_chat_template(template)


def write_f32(folder: Path, path: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "llama" or config.get("rope_scaling"):
        raise SystemExit(f"{folder}: only a plain Llama can be converted")
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_bos_token_id(config["bos_token_id"])
    if isinstance(config["eos_token_id"], int):
        writer.add_eos_token_id(config["eos_token_id"])
    add_tokenizer(writer, folder)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for shard in sorted(folder.glob("*.safetensors")):
        for name, weight in load_file(shard).items():
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                weight = interleave_halves(weight, heads if "q_proj" in name else key_heads)
            writer.add_tensor(names.get_name(name, [".weight"]), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def converted(folder: Path, kind: str, store: Path) -> Path:
    """The model as F32 or a type of llama-quantize, made at first use and kept in `store`."""
    path = store / f"{folder.resolve().name}-{kind}.gguf"
    if not path.exists():
        store.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if kind == "F32":
            write_f32(folder, partial)
        else:
            source = converted(folder, "F32", store)
            subprocess.run(
                ["llama-quantize", source, partial, kind], check=True, capture_output=True
            )
        partial.rename(path)
    return path
