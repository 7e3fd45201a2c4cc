"""The models of train_cnn and train_gpt in PyTorch, under the same names, and their batches."""

import gzip
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEADS, CONTEXT = 128, 4, 128


class Cnn(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 3, padding=1)
        self.conv2 = nn.Conv2d(32, 64, 3, padding=1)
        self.fc1 = nn.Linear(64 * 7 * 7, 128)
        self.fc2 = nn.Linear(128, 10)
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        for conv in (self.conv1, self.conv2):
            x = functional.max_pool2d(functional.relu(conv(x)), 2)
        logits: Tensor = self.fc2(functional.relu(self.fc1(x.flatten(1))))
        return logits


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    if q.is_cpu and q.dtype == torch.bfloat16:
        # The fused backward pass is several times as slow as this on a CPU with AMX.
        hidden = torch.full((CONTEXT, CONTEXT), -torch.inf, dtype=q.dtype).triu(1)
        return torch.softmax(q @ k.mT * q.shape[-1] ** -0.5 + hidden, -1) @ v
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


class Block(nn.TransformerEncoderLayer):  # type: ignore[misc, unused-ignore]
    """The layer's own forward pass makes copies that this one avoids."""

    def __init__(self) -> None:
        super().__init__(WIDTH, HEADS, 4 * WIDTH, dropout=0)

    def __call__(self, x: Tensor) -> Tensor:
        attention = self.self_attn
        qkv = functional.linear(self.norm1(x), attention.in_proj_weight, attention.in_proj_bias)
        q, k, v = qkv.unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        y = attend(q, k, v)
        x = x + attention.out_proj(y.transpose(1, 2).flatten(2))
        result: Tensor = x + self.linear2(functional.gelu(self.linear1(self.norm2(x))))
        return result


class Gpt(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(4))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions.weight
        for block in self.blocks:
            x = block(x)
        logits: Tensor = self.head(self.norm(x))
        return logits


MODELS: dict[str, Callable[[], nn.Module]] = {"cnn": Cnn, "gpt": Gpt}


def loss_of(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return functional.cross_entropy(model(x).flatten(0, -2), y.flatten())


def load_batches(
    model: str, data: Path, text: Path, device: str
) -> Callable[[int], tuple[Tensor, Tensor]]:
    """The batch of each step, as the examples take them with --no-shuffle."""

    def as_tensor(content: bytes) -> Tensor:
        return torch.frombuffer(bytearray(content), dtype=torch.uint8).to(device)

    if model == "cnn":
        pixels, labels = (
            as_tensor(gzip.decompress((data / f"train-{name}-ubyte.gz").read_bytes())[header:])
            for name, header in [("images-idx3", 16), ("labels-idx1", 8)]
        )
        inputs, targets, size = pixels.view(-1, 1, 28, 28), labels, 128
    else:
        windows = as_tensor(text.read_bytes()).unfold(0, CONTEXT + 1, 1)
        inputs, targets, size = windows[:, :-1], windows[:, 1:], 16

    def batch(step: int) -> tuple[Tensor, Tensor]:
        rows = torch.arange(step * size, (step + 1) * size, device=device) % len(inputs)
        return inputs[rows] / 255 if model == "cnn" else inputs[rows].long(), targets[rows].long()

    return batch
