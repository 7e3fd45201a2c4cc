"""Compares modules with PyTorch's: modules.py layers|resnet TEST_PROGRAM...

`modules.py record` writes the cases that tests/data holds for machines without PyTorch.
"""

import importlib
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


def needed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        print(f"skipped: python3 has no {module}")
        sys.exit(77)


torch = needed("torch")
files = needed("safetensors.torch")
torch.set_num_threads(1)
nn = torch.nn
pick = random.randint
BATCH = 2


@dataclass
class Case:
    recipe: dict[str, int]
    module: Any
    inputs: list[Any]
    call: Callable[..., Any] | None = None


def flags(*names: str) -> dict[str, int]:
    return {name: int(random.random() < 0.7) for name in names}


def lengths_up_to(most: int) -> Any:
    return torch.tensor([pick(1, most) for _ in range(BATCH)])


def padding_mask(lengths: Any, keys: Any) -> Any:
    return torch.arange(keys.shape[1]) >= lengths[:, None]


def table(kind: str) -> Case:
    r = {"in": pick(2, 7), "out": pick(1, 7), "padding": pick(-2, 1), **flags("bias")}
    if kind == "linear":
        return Case(r, nn.Linear(r["in"], r["out"], r["bias"]), [torch.randn(BATCH, 3, r["in"])])
    ids = torch.randint(r["in"], (BATCH, 5))
    return Case(r, nn.Embedding(r["in"], r["out"], r["padding"]), [ids])


def convolution(kind: str) -> Case:
    axes = int(kind[4])
    r = {name: pick(1, 2) for name in ("groups", "stride", "dilation")} | flags("bias")
    r |= {"in": r["groups"] * pick(1, 2), "out": r["groups"] * pick(1, 2), "padding": pick(0, 1)}
    r |= {"kernel": pick(1, 3 if axes < 3 else 2), "transposed": pick(0, 1), "output_padding": 0}
    names = ["groups", "stride", "dilation", "padding", "bias"]
    if r["transposed"]:
        r["output_padding"] = pick(0, r["stride"] - 1)
        names.append("output_padding")
    make = getattr(nn, f"Conv{'Transpose' * r['transposed']}{axes}d")
    module = make(r["in"], r["out"], r["kernel"], **{name: r[name] for name in names})
    return Case(r, module, [torch.randn(BATCH, r["in"], *[5 if axes < 3 else 3] * axes)])


def norm(kind: str) -> Case:
    width = 2 * pick(1, 3)
    r = {"width": width, **flags("affine", "bias", "tracks", "training")}
    affine = bool(r["affine"])
    module = {
        "layer_norm": nn.LayerNorm((2, width), 1e-3, affine, bool(r["bias"])),
        "rms_norm": nn.RMSNorm(width, 1e-3, affine),
        "group_norm": nn.GroupNorm(2, width, 1e-3, affine),
        "instance_norm": nn.InstanceNorm2d(width, 1e-3, affine=affine),
        "batch_norm": nn.BatchNorm2d(width, 1e-3, 0.3, affine, bool(r["tracks"])),
    }[kind]
    return Case(r, module.train(bool(r["training"])), [torch.randn(BATCH, width, 2, width)])


def recurrent(kind: str) -> Case:
    r = {"in": pick(1, 4), "out": pick(1, 4), "layers": pick(1, 2)} | flags("bias", "bidirectional")
    make = nn.LSTM if kind == "lstm" else nn.GRU
    both = bool(r["bidirectional"])
    module = make(r["in"], r["out"], r["layers"], bool(r["bias"]), True, bidirectional=both)
    steps = pick(2, 3)
    inputs = [torch.randn(BATCH, steps, r["in"])]
    if kind == "gru" or pick(0, 2):
        state = (r["layers"] * (1 + both), BATCH, r["out"])
        inputs += [lengths_up_to(steps), *(torch.randn(state) for _ in range(1 + (kind == "lstm")))]

    def call(x: Any, lengths: Any = None, *state: Any) -> Any:
        if lengths is None:
            y, last = module(x)
        else:
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
            y, last = module(packed, state if kind == "lstm" else state[0])
            y = nn.utils.rnn.pad_packed_sequence(y, True, total_length=steps)[0]
        return (y, *last) if kind == "lstm" else (y, last)

    return Case(r, module, inputs, call)


def attention(_: str) -> Case:
    heads = pick(1, 2)
    width = 4 * heads
    kdim, vdim = (width, width) if pick(0, 1) else (3, 5)
    r = {"width": width, "heads": heads, "kdim": kdim, "vdim": vdim, **flags("bias")}
    module = nn.MultiheadAttention(
        width, heads, 0, r["bias"], kdim=kdim, vdim=vdim, batch_first=True
    )
    inputs = [torch.randn(BATCH, tokens, w) for tokens, w in ((3, width), (4, kdim), (4, vdim))]

    def call(q: Any, k: Any, v: Any, lengths: Any) -> Any:
        return module(q, k, v, padding_mask(lengths, k))[0]

    return Case(r, module, [*inputs, lengths_up_to(4)], call)


def transformer(kind: str) -> Case:
    r = {"width": 8, "heads": pick(1, 2), "hidden": pick(3, 6), "norm_first": pick(0, 1)}
    r |= flags("bias", "causal")
    make = getattr(nn, f"Transformer{kind.title()}Layer")
    module = make(8, r["heads"], r["hidden"], 0, "gelu", 1e-5, True, r["norm_first"], r["bias"])
    future = torch.ones(3, 3, dtype=torch.bool).triu(1) if r["causal"] else None
    x = torch.randn(BATCH, 3, 8)

    def encode(x: Any, lengths: Any) -> Any:
        return module(x, future, padding_mask(lengths, x))

    def decode(x: Any, memory: Any, lengths: Any) -> Any:
        return module(x, memory, future, memory_key_padding_mask=padding_mask(lengths, memory))

    if kind == "encoder":
        return Case(r, module, [x, lengths_up_to(3)], encode)
    return Case(r, module, [x, torch.randn(BATCH, 4, 8), lengths_up_to(4)], decode)


KINDS: dict[str, Callable[[str], Case]] = {
    **dict.fromkeys(["linear", "embedding"], table),
    **dict.fromkeys(["conv1d", "conv2d", "conv3d"], convolution),
    **{f"{name}_norm": norm for name in ("layer", "rms", "group", "instance", "batch")},
    **dict.fromkeys(["lstm", "gru"], recurrent),
    "attention": attention,
    **dict.fromkeys(["encoder", "decoder"], transformer),
}


def results_of(case: Case) -> dict[str, Any]:
    """One pass in double, through a random direction for each output."""
    results = {f"input{i}": x for i, x in enumerate(case.inputs)}
    inputs = [x.double().requires_grad_() if x.is_floating_point() else x for x in case.inputs]
    outputs = (case.call or case.module)(*inputs)
    loss = torch.zeros(())
    for i, y in enumerate(outputs if isinstance(outputs, tuple) else [outputs]):
        results |= {f"output{i}": y, f"direction{i}": torch.randn(y.shape)}
        loss = loss + (y * results[f"direction{i}"]).sum()
    loss.backward()
    if inputs[0].requires_grad:
        results["slope"] = inputs[0].grad
    results |= {f"{name}.gradient": p.grad for name, p in case.module.named_parameters()}
    return results | dict(case.module.named_buffers())


def record(folder: Path, rounds: int) -> Any:
    """Writes `rounds` cases of each kind, and gives their modules."""
    random.seed(rounds)
    torch.manual_seed(rounds)
    cases = {f"{kind}-{i}": make(kind) for kind, make in KINDS.items() for i in range(rounds)}
    modules = nn.ModuleDict({name: case.module for name, case in cases.items()})
    for value in modules.state_dict().values():
        if value.is_floating_point() and value.dim() == 1:  # so that none is all ones or zeros
            value += torch.rand_like(value) / 2
    files.save_file(modules.state_dict(), folder / "modules.safetensors")

    modules.double()
    expected, recipes = {}, {}
    for name, case in cases.items():
        for key, value in results_of(case).items():
            stored = value.float() if value.is_floating_point() else value
            expected[f"{name}.{key}"] = stored.detach().contiguous()
        settings = (f"{key}={value}" for key, value in case.recipe.items())
        recipes[name] = " ".join([name.split("-")[0], *settings])
    files.save_file(expected, folder / "modules-expected.safetensors", recipes)
    return modules.float()


def run_cases(folder: Path, tag: str) -> None:
    environment = os.environ | {"TESSEL_MODULE_CASES": str(folder)}
    subprocess.check_call([*sys.argv[2:], tag], env=environment)


def layers(folder: Path) -> None:
    modules = record(folder, 12)
    run_cases(folder, "[pytorch]")
    modules.load_state_dict(files.load_file(folder / "saved.safetensors"))
    for name, value in files.load_file(folder / "modules.safetensors").items():
        assert torch.equal(modules.state_dict()[name], value), name


def resnet(folder: Path) -> None:
    try:
        weights = needed("huggingface_hub").hf_hub_download(
            "timm/resnet18.a1_in1k", "model.safetensors"
        )
    except OSError as failure:
        print(f"skipped: the weights cannot be downloaded: {failure}")
        sys.exit(77)
    model = needed("timm").create_model("resnet18").eval()
    model.load_state_dict(files.load_file(weights))
    images = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(1))
    expected = {"images": images, "logits": model(images).detach()}
    files.save_file(expected, folder / "expected.safetensors")
    (folder / "resnet18.safetensors").symlink_to(weights)
    run_cases(folder, "[resnet]")


if sys.argv[1] == "record":
    record(Path(__file__).parent.parent / "data", 2)
else:
    with tempfile.TemporaryDirectory() as scratch:
        {"layers": layers, "resnet": resnet}[sys.argv[1]](Path(scratch))
