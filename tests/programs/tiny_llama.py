"""A tiny random Llama: its folder as Hugging Face would ship it, and its logits by plain loops."""

import json
import math
import random
import struct
from pathlib import Path
from typing import Any

Vector = list[float]
Matrix = list[Vector]

LETTERS = "abcdefghijklmnopqrstuvwxyz"
WIDTH, HIDDEN_WIDTH, HEADS, KEY_HEADS, HEAD_SIZE, LAYERS, VOCABULARY = 40, 72, 4, 2, 12, 2, 26


def dot(a: Vector, b: Vector) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


def softmax(scores: Vector) -> Vector:
    weights = [math.exp(score - max(scores)) for score in scores]
    return [weight / sum(weights) for weight in weights]


def write_safetensors(path: Path, tensors: dict[str, Matrix], dtype: str) -> None:
    header, data = {}, b""
    for name, rows in tensors.items():
        raw = b"".join(
            struct.pack("<f", x)[2 if dtype == "BF16" else 0 :] for row in rows for x in row
        )
        shape = [len(rows[0])] if "norm" in name else [len(rows), len(rows[0])]
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


class TinyLlama:
    def __init__(self, **config: Any) -> None:
        self.config: dict[str, Any] = {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "vocab_size": VOCABULARY,
            "hidden_size": WIDTH,
            "intermediate_size": HIDDEN_WIDTH,
            "num_hidden_layers": LAYERS,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KEY_HEADS,
            "head_dim": HEAD_SIZE,
            "rope_theta": 100,
            "rms_norm_eps": 1e-5,
            "rope_scaling": None,
            "a_later_version's_key": {"with": ["anything"]},
        } | config
        self.tokenizer: dict[str, Any] = {
            "model": {"type": "BPE", "vocab": {c: i for i, c in enumerate(LETTERS)}, "merges": []},
            "decoder": {"type": "Fuse"},
        }
        shapes = {"model.embed_tokens": (VOCABULARY, WIDTH), "model.norm": (1, WIDTH)}
        if not self.config.get("tie_word_embeddings"):
            shapes["lm_head"] = (VOCABULARY, WIDTH)
        for layer in range(LAYERS):
            for name, shape in {
                "input_layernorm": (1, WIDTH),
                "self_attn.q_proj": (HEADS * HEAD_SIZE, WIDTH),
                "self_attn.k_proj": (KEY_HEADS * HEAD_SIZE, WIDTH),
                "self_attn.v_proj": (KEY_HEADS * HEAD_SIZE, WIDTH),
                "self_attn.o_proj": (WIDTH, HEADS * HEAD_SIZE),
                "post_attention_layernorm": (1, WIDTH),
                "mlp.gate_proj": (HIDDEN_WIDTH, WIDTH),
                "mlp.up_proj": (HIDDEN_WIDTH, WIDTH),
                "mlp.down_proj": (WIDTH, HIDDEN_WIDTH),
            }.items():
                shapes[f"model.layers.{layer}.{name}"] = shape
        dice = random.Random(6)
        self.tensors = {  # bfloat16 holds these multiples of 1/256 exactly
            f"{name}.weight": [
                [dice.randint(-50, 50) / 256 + (0.75 if rows == 1 else 0) for _ in range(columns)]
                for _ in range(rows)
            ]
            for name, (rows, columns) in shapes.items()
        }

    def write(self, folder: Path, dtype: str = "BF16") -> None:
        """In two shards, and with config.json as an editor on Windows would leave it."""
        config = json.dumps(self.config, indent=2)
        (folder / "config.json").write_text(config, encoding="utf-8-sig", newline="\r\n")
        (folder / "tokenizer.json").write_text(json.dumps(self.tokenizer))
        places: dict[str, str] = {}
        for shard in range(2):
            tensors = dict(list(self.tensors.items())[shard::2])
            name = f"model-{shard + 1}-of-2.safetensors"
            write_safetensors(folder / name, tensors, dtype)
            places |= dict.fromkeys(tensors, name)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))

    def times(self, name: str, x: Vector) -> Vector:
        return [dot(row, x) for row in self.tensors[f"{name}.weight"]]

    def normed(self, name: str, x: Vector) -> Vector:
        root = math.sqrt(dot(x, x) / len(x) + self.config["rms_norm_eps"])
        return [a / root * g for a, g in zip(x, self.tensors[f"{name}.weight"][0], strict=True)]

    def frequency(self, pair: int) -> float:
        plain = float(self.config["rope_theta"] ** (-2 * pair / HEAD_SIZE))
        if not (scaling := self.config["rope_scaling"]):
            return plain
        waves = scaling["original_max_position_embeddings"] / (2 * math.pi / plain)
        low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
        kept = 0 if waves < low else 1 if waves > high else (waves - low) / (high - low)
        return float(kept * plain + (1 - kept) * plain / scaling["factor"])

    def heads(self, x: Vector, position: int) -> Matrix:
        """Cuts x into heads, and turns them as RoPE does."""
        half, turned = HEAD_SIZE // 2, []
        for start in range(0, len(x), HEAD_SIZE):
            angles = [position * self.frequency(i) for i in range(half)]
            pairs = [
                complex(x[start + i], x[start + half + i]) * complex(math.cos(a), math.sin(a))
                for i, a in enumerate(angles)
            ]
            turned.append([z.real for z in pairs] + [z.imag for z in pairs])
        return turned

    def attention(self, name: str, xs: Matrix) -> Matrix:
        keys = [self.heads(self.times(f"{name}.k_proj", x), t) for t, x in enumerate(xs)]
        values = [self.heads(self.times(f"{name}.v_proj", x), 0) for x in xs]
        ys = []
        for t, x in enumerate(xs):
            mixed = []
            for head, query in enumerate(self.heads(self.times(f"{name}.q_proj", x), t)):
                own = head // (HEADS // KEY_HEADS)
                weights = softmax([dot(query, k[own]) / HEAD_SIZE**0.5 for k in keys[: t + 1]])
                seen = zip(*(v[own] for v in values[: t + 1]), strict=True)
                mixed += [dot(weights, list(column)) for column in seen]
            ys.append(self.times(f"{name}.o_proj", mixed))
        return ys

    def network(self, name: str, x: Vector) -> Vector:
        pairs = zip(
            self.times(f"{name}.gate_proj", x), self.times(f"{name}.up_proj", x), strict=True
        )
        return self.times(f"{name}.down_proj", [g / (1 + math.exp(-g)) * u for g, u in pairs])

    def logits(self, tokens: list[int]) -> Matrix:
        """After each of the tokens, with no cache."""

        def added(xs: Matrix, ys: Matrix) -> Matrix:
            return [list(map(sum, zip(x, y, strict=True))) for x, y in zip(xs, ys, strict=True)]

        xs = [self.tensors["model.embed_tokens.weight"][token] for token in tokens]
        for layer in range(LAYERS):
            name = f"model.layers.{layer}"
            inputs = [self.normed(f"{name}.input_layernorm", x) for x in xs]
            xs = added(xs, self.attention(f"{name}.self_attn", inputs))
            inputs = [self.normed(f"{name}.post_attention_layernorm", x) for x in xs]
            xs = added(xs, [self.network(f"{name}.mlp", x) for x in inputs])
        head = "lm_head" if "lm_head.weight" in self.tensors else "model.embed_tokens"
        return [self.times(head, self.normed("model.norm", x)) for x in xs]
