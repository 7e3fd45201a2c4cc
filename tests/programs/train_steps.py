"""Runs train_cnn, train_gpt and train_vae: train_steps.py SCENARIO CNN GPT VAE [ARGUMENT...]."""

import itertools
import json
import math
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

TEXT = Path(__file__).parents[2] / "bench" / "language" / "opticks.txt"


def run(
    examples: list[str], model: str, folder: Path, *arguments: str, limit: int = 512
) -> list[str]:
    """The lines that the example prints."""
    own = {
        "cnn": [f"--limit={limit}"],
        "gpt": [f"--text={TEXT}", "--sample=1"],
        "vae": [f"--limit={limit}", f"--samples={folder / 'samples.png'}"],
    }
    command = [examples[list(own).index(model)], *own[model], *arguments]
    return subprocess.check_output(command, text=True).splitlines()


def losses_in(checkpoint: Path) -> list[float]:
    content = checkpoint.read_bytes()
    size = int.from_bytes(content[:8], "little")
    begin, end = json.loads(content[8 : 8 + size])["losses"]["data_offsets"]
    return [loss for (loss,) in struct.iter_unpack("<f", content[8 + size :][begin:end])]


def learns(folder: Path, examples: list[str]) -> None:
    """A few steps take each model well past chance, or past the bytes' frequencies alone."""
    curve = folder / "curve.svg"
    for model, steps, name, low, high in [
        ("cnn", 40, "accuracy", 0.65, 1),
        ("gpt", 40, "loss", 0, 2.8),
        ("vae", 100, "loss", 0, 330),
    ]:
        for precision in ["f32", "bf16"]:
            job = [f"--steps={steps}", f"--precision={precision}", f"--curve={curve}"]
            lines = run(examples, model, folder, *job, f"--batch={4 if model == 'gpt' else 64}")
            score, step = (line.split() for line in lines[-2:])
            assert score[0] == name and low < float(score[1]) < high, (model, precision, lines)
            assert step[::2] == ["step", "ms"] and float(step[1]) > 0, lines
            assert "<polyline" in curve.read_text()
            curve.unlink()
    assert (folder / "samples.png").read_bytes().startswith(b"\x89PNG")


def resumes(folder: Path, examples: list[str]) -> None:
    """Two runs with a checkpoint between them give the same bits as one."""
    for model in ["cnn", "gpt", "vae"]:
        job = ["--precision=bf16", "--batch=2"]
        checkpoint = f"--checkpoint={folder / model}"
        run(examples, model, folder, *job, "--steps=2", checkpoint)
        run(examples, model, folder, *job, "--steps=4", checkpoint, f"--save={folder / 'resumed'}")
        run(examples, model, folder, *job, "--steps=4", f"--save={folder / 'whole'}")
        assert (folder / "resumed").read_bytes() == (folder / "whole").read_bytes(), model


def follows(folder: Path, examples: list[str], *other: str) -> None:
    """A GPU gives the CPU's losses. In a simulator's trace, each step is one graph."""
    trace = folder / "trace"
    os.environ["GPUSIM_TRACE"] = str(trace)
    for model in ["cnn", "gpt"]:
        job = ["--precision=bf16", "--batch=1", "--steps=2", *["--sample=0"] * (model == "gpt")]
        run(list(other), model, folder, *job, f"--checkpoint={folder / model}.want", limit=2)
        run(examples, model, folder, *job, f"--checkpoint={folder / model}.got", limit=2)
        got, want = (losses_in(folder / f"{model}.{name}") for name in ["got", "want"])
        assert all(abs(a - b) < 2e-2 for a, b in zip(got, want, strict=True)), (model, got, want)
        if os.environ.get("GPUSIM") == "1":
            check_one_graph([json.loads(line) for line in trace.read_text().splitlines()])
            trace.unlink()


def check_one_graph(events: list[dict[str, object]]) -> None:
    """Between two launches, all that is outside the graph is the example's look at the loss."""
    first, second = (i for i, event in enumerate(events) if event["kind"] == "graph")
    step = events[first + 1 : second]
    inside = list(itertools.takewhile(lambda event: event.get("graph"), step))
    assert len(inside) > 20 and not {"sync", "alloc", "free"} & {event["kind"] for event in inside}
    after = [event for event in step[len(inside) :] if event["kind"] != "sync"]
    assert [(event["kind"], event["bytes"]) for event in after] == [("copy", 4)], after


def pytorch(folder: Path, examples: list[str], data: str) -> None:
    """From the same weights and batches, 50 steps give PyTorch's losses."""
    try:
        import pytorch_models
        import torch
        from safetensors.torch import load_file
    except ImportError as error:
        print(f"skipped: python3 has no {error.name}")
        sys.exit(77)

    # A ReLU or a pooling window that tips the other way changes Adam's steps. At a rate of 1e-3,
    # PyTorch's own CNN drifts by 6e-3 when its weights change in the last bit.
    for name, rate, scheduled_steps in [("cnn", 1e-4, 2500), ("gpt", 1e-3, 1000)]:
        start, checkpoint = folder / f"{name}.start", folder / f"{name}.checkpoint"
        run(examples, name, folder, "--steps=0", f"--save={start}")
        job = [
            "--steps=50",
            "--no-shuffle",
            f"--learning-rate={rate}",
            f"--checkpoint={checkpoint}",
        ]
        run(examples, name, folder, *job, limit=50 * 128)

        model = pytorch_models.MODELS[name]()
        model.load_state_dict(load_file(start))
        optimizer = torch.optim.AdamW(model.parameters())
        batch = pytorch_models.load_batches(name, Path(data), TEXT, "cpu")
        gaps = []
        for step, got in enumerate(losses_in(checkpoint)):
            fall = (1 + math.cos(math.pi * step / scheduled_steps)) / 2
            optimizer.param_groups[0]["lr"] = rate * (0.05 + 0.95 * fall)
            optimizer.zero_grad()
            loss = pytorch_models.loss_of(model, *batch(step))
            loss.backward()
            optimizer.step()
            gaps.append(abs(loss.item() - got))
        print(f"{name}: the losses of {len(gaps)} steps differ by at most {max(gaps):.2g}")
        assert len(gaps) == 50 and all(gap <= 1e-3 for gap in gaps), gaps


def main() -> None:
    scenario, *arguments = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        globals()[scenario](Path(folder), arguments[:3], *arguments[3:])


if __name__ == "__main__":
    main()
