"""Writes onnx/: small versions of real models, with ONNX Runtime's outputs and PyTorch's gradients.

It needs torch, onnx, onnxscript, onnxruntime and safetensors.
"""

import os
from collections.abc import Callable
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional

FOLDER = Path(__file__).parent / "onnx"
WIDTH = 16
Inputs = dict[str, Tensor]


def conv_and_norm(
    inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    norm = nn.BatchNorm2d(outputs)
    for numbers in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(numbers, 0.5, 1.5)
    nn.init.normal_(norm.running_mean, std=0.1)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), norm
    )


class ResNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv_and_norm(3, 8, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.branch = nn.Sequential(conv_and_norm(8, 16, 3, 2), nn.ReLU(), conv_and_norm(16, 16, 1))
        self.shortcut = conv_and_norm(8, 16, 1, 2)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10))

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        return self.head(torch.relu(self.branch(x) + self.shortcut(x)))


class MobileNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.expand = nn.Sequential(
            conv_and_norm(3, 16, 1), nn.Hardswish(), conv_and_norm(16, 16, 5, 2, 16), nn.ReLU6()
        )
        self.gate = nn.Sequential(
            nn.Conv2d(16, 4, 1), nn.SiLU(), nn.Conv2d(4, 16, 1), nn.Hardsigmoid()
        )
        self.project = conv_and_norm(16, 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.expand(x)
        return self.project(x * self.gate(x.mean((2, 3), keepdim=True)))


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.top = nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.LeakyReLU()
        )
        self.down = nn.Sequential(
            nn.AvgPool2d(2), nn.Conv2d(4, 8, 3, padding=1), nn.GroupNorm(2, 8)
        )
        self.up = nn.ConvTranspose2d(8, 4, 2, 2)
        self.head = nn.Conv2d(16, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        top = self.top(x)
        low = self.down(top)
        resized = functional.interpolate(low, size=top.shape[2:], mode="bilinear")
        return self.head(torch.cat([top, self.up(low), resized], 1))


class Attention(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(4))

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """Without a mask it is causal, and written out as GPT-2 has it."""
        shape = (x.shape[0], x.shape[1], 2, WIDTH // 2)
        q, k, v = (layer(x).view(shape).transpose(1, 2) for layer in (self.q, self.k, self.v))
        if mask is None:
            seen = torch.ones(x.shape[1], x.shape[1]).tril() > 0
            y = torch.where(seen, q @ k.transpose(2, 3) / 8**0.5, -1e30).softmax(-1) @ v
        else:
            y = functional.scaled_dot_product_attention(q, k, v, mask[:, None, None, :])
        return self.out(y.transpose(1, 2).reshape(x.shape))


class Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.attention = Attention()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        for numbers in self.norms.parameters():
            nn.init.uniform_(numbers, 0.5, 1.5)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.norms[0](x + self.attention(x, mask))
        return self.norms[1](x + self.mlp(x))


def cross_attention(h: Tensor, x: Tensor) -> Tensor:
    """As DETR has it, with the heads in the batch axis but for the sum with a bias."""
    batch = h.shape[0]
    q, k = (t.view(batch, -1, 2, 8).transpose(1, 2).reshape(2 * batch, -1, 8) for t in (h, x))
    scores = torch.bmm(q * 0.3, k.transpose(1, 2)).view(batch, 2, 4, -1) + x[:, None, None, :, 0]
    y = torch.bmm(scores.view(2 * batch, 4, -1).softmax(-1), k)
    return y.view(batch, 2, 4, 8).transpose(1, 2).reshape(h.shape)


class Decoder(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(20, WIDTH)
        self.attention = Attention()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU("tanh"))
        self.gain = nn.Parameter(torch.rand(WIDTH))

    def forward(self, x: Tensor, ids: Tensor) -> Tensor:
        h = self.tokens(ids)
        h = h + self.attention(h, None)
        h = h + self.mlp(cross_attention(h, x))
        h = self.gain * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6))
        return h @ self.tokens.weight.T


class Recurrent(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, 6, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(12, 5, batch_first=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.gru(self.lstm(x)[0])[0]


def images(batch: int, length: int) -> Inputs:
    return {"x": torch.randn(batch, 3, 2 * length, 8)}


def tokens(batch: int, length: int) -> Inputs:
    return {"x": torch.randn(batch, length, WIDTH)}


def masked(batch: int, length: int) -> Inputs:
    return tokens(batch, length) | {
        "mask": torch.arange(length) < length - torch.arange(batch)[:, None]
    }


def prompted(batch: int, length: int) -> Inputs:
    return tokens(batch, length) | {"ids": torch.randint(20, (batch, 4))}


def export(name: str, model: nn.Module, sample: Inputs) -> Path:
    path = FOLDER / f"{name}.onnx"
    axes = {key: (0, 2) if x.ndim == 4 else (0, 1) for key, x in sample.items()}
    # Opset 14 has no LayerNormalization, and without folding the batch norms stay.
    options = {
        "dynamo": False,
        "opset_version": 14,
        "do_constant_folding": name != "resnet",
        "dynamic_axes": {key: {i: f"{key}{i}" for i in axes[key]} for key in sample},
    }
    if name.endswith("-dynamo"):
        options = {
            "dynamic_shapes": [dict.fromkeys(axes[key], torch.export.Dim.DYNAMIC) for key in sample]
        }
    torch.onnx.export(
        model,
        tuple(sample.values()),
        path,
        input_names=list(sample),
        output_names=["y"],
        external_data=False,
        **options,
    )
    stored = onnx.load(path)
    for entry in (*stored.graph.node, *stored.graph.value_info, *stored.graph.input, stored.graph):
        del entry.metadata_props[:]  # which hold the exporter's stack traces
    onnx.save(stored, path)
    if name.endswith("-quantized"):
        quantize_dynamic(path, path, per_channel=True, reduce_range=True)
    return path


def write(name: str, kind: Callable[[], nn.Module], make: Callable[[int, int], Inputs]) -> None:
    torch.manual_seed(0)
    model = kind().eval()
    sets = {"a": make(2, 5), "b": make(1, 7)}
    session = onnxruntime.InferenceSession(export(name, model, sets["a"]))
    stored = {}
    for label, inputs in sets.items():
        y = session.run(["y"], {key: x.numpy() for key, x in inputs.items()})[0]
        stored |= {f"{label}.{key}": x for key, x in (inputs | {"y": torch.tensor(y)}).items()}
    x = sets["a"]["x"].clone().requires_grad_()
    (model(**sets["a"] | {"x": x}).square().sum() / 2).backward()
    save_file(stored | {"a.gradient": x.grad.contiguous()}, FOLDER / f"{name}.safetensors")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for exporter in ("", "-dynamo"):
        write(f"resnet{exporter}", ResNet, images)
        write(f"encoder{exporter}", Encoder, masked)
    write("encoder-quantized", Encoder, masked)
    write("mobilenet", MobileNet, images)
    write("unet", UNet, images)
    write("decoder", Decoder, prompted)
    write("recurrent", Recurrent, tokens)
    save_file({"x": torch.linspace(-1, 1, 192).view(1, 3, 8, 8)}, FOLDER / "image.safetensors")
