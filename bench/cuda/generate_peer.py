"""Times the decoding of the example generate beside the same model in PyTorch.

The model has the shape of Llama 3.2 1B and random weights, so nothing is downloaded. PyTorch runs
it in bfloat16 with a static cache, eagerly and as a CUDA graph. Both sides decode greedily, and
bring each token to the host. Their logits after the prompt must agree.
"""

import argparse
import json
import re
import string
import subprocess
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from pytorch_peer import Job, as_graph, leave_default_stream, rotate
from safetensors.torch import save_file
from torch import Tensor

LETTERS = string.ascii_lowercase
FORMATS = ["bf16", "int8", "int4"]


@dataclass
class Config:
    """The keys of config.json."""

    vocab_size: int = 128256
    hidden_size: int = 2048
    intermediate_size: int = 8192
    num_hidden_layers: int = 16
    num_attention_heads: int = 32
    num_key_value_heads: int = 8
    head_dim: int = 64
    rope_theta: float = 500000
    rms_norm_eps: float = 1e-5
    tie_word_embeddings: bool = True
    model_type: str = "llama"


SMALL = Config(96, 64, 128, 2, 4, 2, 16)


def random_weights(c: Config) -> dict[str, Tensor]:
    width, hidden = c.hidden_size, c.intermediate_size
    queries, keys = c.num_attention_heads * c.head_dim, c.num_key_value_heads * c.head_dim
    layer = {
        "input_layernorm": [width],
        "self_attn.q_proj": [queries, width],
        "self_attn.k_proj": [keys, width],
        "self_attn.v_proj": [keys, width],
        "self_attn.o_proj": [width, queries],
        "post_attention_layernorm": [width],
        "mlp.gate_proj": [hidden, width],
        "mlp.up_proj": [hidden, width],
        "mlp.down_proj": [width, hidden],
    }
    shapes = {"embed_tokens": [c.vocab_size, width], "norm": [width]} | {
        f"layers.{i}.{name}": shape
        for i in range(c.num_hidden_layers)
        for name, shape in layer.items()
    }
    torch.manual_seed(0)
    return {
        f"model.{name}.weight": (
            torch.ones(shape) if len(shape) == 1 else torch.randn(shape) * shape[1] ** -0.5
        ).bfloat16()
        for name, shape in shapes.items()
    }


def write_model(folder: Path, config: Config, weights: dict[str, Tensor]) -> None:
    """Each letter is a token. With no end token, generate decodes as many as it is asked for."""
    tokenizer = {"type": "BPE", "vocab": {c: i for i, c in enumerate(LETTERS)}, "merges": []}
    (folder / "tokenizer.json").write_text(json.dumps({"model": tokenizer}))
    (folder / "config.json").write_text(json.dumps(asdict(config)))
    save_file(weights, folder / "model.safetensors")


class Llama:
    """One sequence, with the projections that share an input joined into one GEMM."""

    def __init__(self, c: Config, weights: dict[str, Tensor], capacity: int) -> None:
        def joined(layer: int, *names: str) -> Tensor:
            return torch.cat([weights[f"model.layers.{layer}.{name}.weight"] for name in names])

        parts = [
            ["input_layernorm"],
            ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            ["self_attn.o_proj"],
            ["post_attention_layernorm"],
            ["mlp.gate_proj", "mlp.up_proj"],
            ["mlp.down_proj"],
        ]
        self.config = c
        self.table, self.norm = weights["model.embed_tokens.weight"], weights["model.norm.weight"]
        self.layers = [[joined(i, *names) for names in parts] for i in range(c.num_hidden_layers)]
        self.cache = self.table.new_zeros(
            c.num_hidden_layers, 2, 1, c.num_key_value_heads, capacity, c.head_dim
        )
        self.slots = torch.arange(capacity)
        frequencies = c.rope_theta ** -(torch.arange(0, c.head_dim, 2) / c.head_dim)
        angles = (self.slots[:, None] * frequencies).repeat(1, 2)
        self.cos, self.sin = angles.cos().bfloat16(), angles.sin().bfloat16()

    def logits(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Adds the tokens to the cache, and gives the logits after the last."""
        c, count = self.config, len(tokens)
        heads, key_heads = c.num_attention_heads, c.num_key_value_heads
        cos, sin = self.cos[positions], self.sin[positions]
        # The query heads of a group stand as its queries, as the fused kernels that take a mask
        # do not all take grouped heads.
        mask = (self.slots <= positions[:, None]).repeat(heads // key_heads, 1)

        def normed(x: Tensor, gain: Tensor) -> Tensor:
            return F.rms_norm(x, [c.hidden_size], gain, c.rms_norm_eps)

        x = self.table[tokens]
        for layer, (keys, values) in zip(self.layers, self.cache, strict=True):
            first_norm, w_qkv, w_out, second_norm, w_gate_up, w_down = layer
            qkv = F.linear(normed(x, first_norm), w_qkv).view(1, count, -1, c.head_dim)
            qk, v = qkv.transpose(1, 2).split([heads + key_heads, key_heads], 1)
            q, k = rotate(qk, cos, sin).split([heads, key_heads], 1)
            keys.index_copy_(2, positions, k)
            values.index_copy_(2, positions, v)
            folded = q.reshape(1, key_heads, -1, c.head_dim)
            y = F.scaled_dot_product_attention(folded, keys, values, mask)
            x = x.addmm(y.reshape(heads, count, -1).transpose(0, 1).reshape(count, -1), w_out.T)
            gate, up = F.linear(normed(x, second_norm), w_gate_up).chunk(2, -1)
            x = x.addmm(F.silu(gate).mul_(up), w_down.T)
        return F.linear(normed(x[-1:], self.norm), self.table)


def pytorch_speed(model: Llama, first: Tensor, start: int, steps: int, graph: bool) -> float:
    """Tokens a second, from the token `first` at the position `start`."""
    token, position = first.clone(), torch.full_like(first, start)

    def step() -> None:
        token.copy_(model.logits(token, position).argmax(-1))
        position.add_(1)

    job: Job = as_graph(step) if graph else step
    job()
    position.fill_(start)
    token.item()
    began = time.perf_counter()
    for _ in range(steps):
        job()
        token.item()
    return steps / (time.perf_counter() - began)


def run_program(command: list[str], *options: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([*command, *options], capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise SystemExit(f"{command[-1]} failed:\n{done.stderr}")
    return done


def tessel_speed(command: list[str], weights: str, steps: int) -> float:
    report = run_program(command, f"--weights={weights}", f"--tokens={steps + 1}").stderr
    found = re.search(rf"decode: {steps} tokens, ([0-9.]+)", report)
    if found is None:
        raise SystemExit(f"generate did not decode {steps} tokens:\n{report}")
    return float(found[1])


def check_logits(command: list[str], record: Path, expected: Tensor) -> None:
    """The error of bfloat16 is a few hundredths, and that of a different model is above 1."""
    run_program(command, "--weights=bf16", "--tokens=1", f"--record={record}")
    logits = torch.tensor([float(word) for word in record.read_text().splitlines()[1].split()[1:]])
    error = float((logits - expected.cpu()).norm() / logits.norm())
    print(f"The logits after the prompt differ by {error:.4f} of their norm.", flush=True)
    if not error < 0.2:
        raise SystemExit("generate and PyTorch do not compute the same model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="+", help="generate, behind a launcher if it needs one")
    parser.add_argument("--small", action="store_true", help="only show that this works")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="PyTorch's")
    args = parser.parse_args()
    config, length, steps = (SMALL, 8, 4) if args.small else (Config(), 512, 128)
    prompt = [i * i % len(LETTERS) for i in range(length)]

    leave_default_stream(args.device)
    with torch.device(args.device):
        weights = random_weights(config)
        model = Llama(config, weights, length + steps)
        logits = model.logits(torch.tensor(prompt), torch.arange(length))
    peer = max(
        pytorch_speed(model, logits.argmax(-1), length, steps, graph)
        for graph in {False, args.device == "cuda"}
    )

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_model(folder, config, weights)
        text = "".join(LETTERS[token] for token in prompt)
        command = [*args.command, f"--model={folder}", f"--prompt={text}"]
        check_logits(command, folder / "record.txt", logits[0])
        print(f"Tokens a second, for {steps} tokens after a prompt of {length}:")
        print(f"PyTorch bf16 {peer:9.1f}", flush=True)
        for each in FORMATS:
            speed = tessel_speed(command, each, steps)
            print(f"tessel  {each} {speed:9.1f} ({speed / peer:.2f}x)", flush=True)


if __name__ == "__main__":
    main()
