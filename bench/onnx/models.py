"""Writes real models as ONNX files, with inputs of several sizes.

usage: models.py FOLDER [NAME...]

FOLDER/NAME gets model.onnx, and SIZE.npz for the sizes "1" and "8", which are batches, and "odd".
A name that ends in "-dynamo" goes through PyTorch's default exporter, and any other through the
TorchScript one. The weights come from Hugging Face where it has them, and are otherwise random.
"""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

Inputs = dict[str, torch.Tensor]


@dataclass
class Model:
    source: nn.Module | tuple[str, str]  # or a repository and a file in it
    inputs: Callable[[int, bool], Inputs]  # for a batch size, and whether the other sizes are odd
    dynamic: tuple[int, ...] = (0,)  # the axes of each input that may change
    opset: int = 17


class Named(nn.Module):  # type: ignore[misc]
    """Calls a model of transformers with keywords, and keeps its first outputs."""

    def __init__(self, inner: nn.Module, names: list[str], outputs: int = 1) -> None:
        super().__init__()
        self.inner, self.names, self.outputs = inner, names, outputs

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.inner(**dict(zip(self.names, inputs, strict=True)))[: self.outputs]


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def block(a: int, b: int) -> nn.Module:
            pairs = [(nn.Conv2d(c, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU()) for c in (a, b)]
            return nn.Sequential(*pairs[0], *pairs[1])

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.join = nn.ModuleList(block(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, join, skip in zip(self.up, self.join, skips[-2::-1], strict=True):
            x = join(torch.cat([skip, up(x)], 1))
        return self.head(x)


class Tagger(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int = 256) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width // 2, width, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * width, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(x)[0])


def images(side: int, odd_side: int) -> Callable[[int, bool], Inputs]:
    return lambda n, odd: {"x": torch.randn(n, 3, odd_side if odd else side, side)}


def tokens(*others: str) -> Callable[[int, bool], Inputs]:
    def make(n: int, odd: bool) -> Inputs:
        ids = torch.randint(1000, 20000, (n, 37 if odd else 128))
        mask = torch.ones_like(ids)
        mask[1:, -9:] = 0
        known = {"attention_mask": mask, "token_type_ids": torch.zeros_like(ids)}
        return {"input_ids": ids} | {name: known[name] for name in others}

    return make


def phonemes(n: int, odd: bool) -> Inputs:
    hello_world = [20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17, 10]
    sounds = [1, *hello_world * (1 if odd else 2)]
    ids = torch.tensor([*(x for sound in sounds for x in (sound, 0)), 2]).repeat(n, 1)
    lengths = torch.full((n,), ids.shape[1])
    return {"input": ids, "input_lengths": lengths, "scales": torch.tensor([0.0, 1.0, 0.0])}


def from_timm(name: str, pretrained: bool = True, dynamic: tuple[int, ...] = (0, 2)) -> Model:
    import timm

    model = timm.create_model(name, pretrained=pretrained)
    with torch.no_grad():  # random weights need statistics that fit them
        for _ in range(0 if pretrained else 1):
            for norm in model.modules():
                norm.momentum = 1.0
            model.train()(torch.randn(4, 3, 224, 224))
    return Model(model, images(224, 160 if 2 in dynamic else 224), dynamic)


def pretrained(kind: str, name: str, **options: Any) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(name, **options)


def text_model(kind: str, name: str, opset: int = 17, **options: Any) -> Model:
    model = Named(pretrained(kind, name, **options), ["input_ids", "attention_mask"])
    return Model(model, tokens("attention_mask"), (0, 1), opset)


def image_model(kind: str, name: str, outputs: int = 1, odd_side: int = 224) -> Model:
    model = Named(pretrained(kind, name), ["pixel_values"], outputs)
    return Model(model, images(224, odd_side), (0,) if odd_side == 224 else (0, 2))


def whisper_encoder() -> Model:
    model = Named(pretrained("WhisperModel", "openai/whisper-tiny").encoder, ["input_features"])
    return Model(model, lambda n, _: {"mel": torch.randn(n, 80, 3000)})


def whisper_decoder() -> Model:
    decoder = pretrained("WhisperModel", "openai/whisper-tiny", use_cache=False).decoder

    def make(n: int, odd: bool) -> Inputs:
        ids = torch.randint(0, 50000, (n, 7 if odd else 32))
        return {"ids": ids, "audio": torch.randn(n, 1500, 384)}

    return Model(Named(decoder, ["input_ids", "encoder_hidden_states"]), make, (0, 1))


def wav2vec2() -> Model:
    model = Named(pretrained("Wav2Vec2ForCTC", "facebook/wav2vec2-base-960h"), ["input_values"])
    return Model(model, lambda n, odd: {"x": torch.randn(n, 9000 if odd else 16000)}, (0, 1))


MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = tokens("attention_mask", "token_type_ids")
MODELS: dict[str, Callable[[], Model]] = {
    "resnet18-dynamo": lambda: from_timm("resnet18.a1_in1k"),
    "resnet50": lambda: from_timm("resnet50.a1_in1k"),
    "mobilenetv3": lambda: from_timm("mobilenetv3_large_100", pretrained=False),
    "vit-dynamo": lambda: image_model("ViTForImageClassification", "google/vit-base-patch16-224"),
    "detr": lambda: image_model("DetrForObjectDetection", "facebook/detr-resnet-50", 2, 320),
    "minilm": lambda: Model((MINILM, "onnx/model.onnx"), SENTENCES),
    "minilm-quantized": lambda: Model((MINILM, "onnx/model_quantized.onnx"), SENTENCES),
    "whisper-encoder-dynamo": whisper_encoder,
    "whisper-decoder-dynamo": whisper_decoder,
    "gpt2": lambda: text_model("GPT2LMHeadModel", "openai-community/gpt2", 14, use_cache=False),
    "unet": lambda: Model(UNet(), images(128, 72), (0, 2)),
    "lstm": lambda: Model(
        Tagger(), lambda n, odd: {"x": torch.randn(n, 100 - 63 * odd, 128)}, (0, 1)
    ),
    "piper": lambda: Model(("rhasspy/piper-voices", VOICE), phonemes),
}
# These check that nothing is fitted to the models above.
OTHERS: dict[str, Callable[[], Model]] = {
    "t5-encoder": lambda: text_model("T5EncoderModel", "google/flan-t5-small"),
    "mpnet": lambda: text_model("MPNetModel", "sentence-transformers/all-mpnet-base-v2", 14),
    "dinov2": lambda: image_model("Dinov2Model", "facebook/dinov2-small", odd_side=154),
    "swin": lambda: from_timm("swin_tiny_patch4_window7_224", pretrained=False, dynamic=(0,)),
    "wav2vec2": wav2vec2,
}


def export(model: Model, path: Path, dynamo: bool) -> None:
    if isinstance(model.source, tuple):
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(*model.source), path)
        return
    sample = model.inputs(2, False)
    options: dict[str, Any] = {"input_names": list(sample), "dynamo": dynamo}
    if dynamo:
        axes = tuple(dict.fromkeys(model.dynamic, torch.export.Dim.DYNAMIC) for _ in sample)
        options["dynamic_shapes"] = (axes,) if isinstance(model.source, Named) else axes
    else:
        options["opset_version"] = model.opset
        options["dynamic_axes"] = {
            name: {i: f"{name}{i}" for i in model.dynamic} for name in sample
        }
    with torch.no_grad():
        torch.onnx.export(model.source.eval(), tuple(sample.values()), path, **options)


def main() -> None:
    for name in sys.argv[2:] or MODELS:
        folder = Path(sys.argv[1], name)
        if (folder / "odd.npz").exists():
            continue
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        model = (MODELS | OTHERS)[name]()
        export(model, folder / "model.onnx", name.endswith("-dynamo"))
        for size, batch in (("1", 1), ("8", 8), ("odd", 2)):
            inputs = model.inputs(batch, size == "odd")
            np.savez(folder / f"{size}.npz", **{key: x.numpy() for key, x in inputs.items()})


if __name__ == "__main__":
    main()
