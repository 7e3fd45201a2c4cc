"""Runs plan as a user would: plan.py SCENARIO PROGRAM."""

import json
import math
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

CPU = {
    "name": "A <plain> CPU & no more",
    "kind": "cpu",
    "source": "measured",
    "memory_bytes": 64e9,
    "workspace_bytes": 0,
    "lanes": 8,
    "sum_seconds": 0,
    "pinned_rate": 0,
    "pageable_rate": 0,
    "launch_seconds": 1e-6,
    "flops": {"f32": 1e12, "bf16": 1e12, "int4": 2e12},
    "bandwidths": [{"bytes": 1e9, "rate": 1e11}],
}
LLAMA3_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}


class Plan:
    """The program, in a scratch folder, with a profile of round figures."""

    def __init__(self, program: str, folder: Path) -> None:
        self.program, self.folder = program, folder
        profile = {"format": "tessel-profile", "version": 1, "devices": [CPU]}
        (folder / "cpu.json").write_text(json.dumps(profile))
        (folder / "config.json").write_text(json.dumps(LLAMA3_8B))

    def run(self, line: str, status: int = 0) -> str:
        profile = [] if "--small" in line else ["--profile=cpu.json"]
        command = [self.program, *profile, *shlex.split(line)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=self.folder)
        assert done.returncode == status, (line, done.returncode, done.stderr)
        return done.stderr.splitlines()[0] if status else done.stdout

    def json(self, line: str) -> Any:
        return json.loads(self.run(line + " --json"))


def words_after(start: str, text: str) -> list[str]:
    line = next(line for line in map(str.strip, text.splitlines()) if line.startswith(start))
    return line.removeprefix(start).split()


def answers(plan: Plan) -> None:
    assert words_after("weights", plan.run("--params 70B --dtype bf16"))[0] == "140"
    for recipe, total in ("lean", "840"), ("master", "1,120"):
        text = plan.run(f"--params 70B --task training --recipe {recipe}")
        assert words_after("total", text)[0] == total
        assert words_after("used:", text)[:2] == [recipe, total]
        assert "activations," in words_after("Left out:", text)
    assert "capped at 4 times" in plan.run("--params 7B --host-share 25%")
    held_up = plan.json("--params 7B --host-share .25 --gpu h100")["job"]
    assert 3 < held_up["speed_up"] < 4
    # The CPU reads 14 GB for each of 1M tokens, and the host's share is a third as much again.
    assert math.isclose(held_up["host_seconds"], 1e6 * 14 / 100 / 3, rel_tol=1e-3)
    assert "For 13 h of that" in plan.run("--params 7B --host-share .25")

    for job, needed, scale, least in (
        ("--params 7B", 1, "one GPU", "a CPU"),
        ("--params 35B", 1, "one GPU", "one GPU"),
        ("--params 70B", 2, "one host", "one host"),
        ("--params 70B --task training", 15, "a cluster", "a cluster"),
    ):
        got = plan.json(job + " --gpu H100")
        assert (got["chosen"]["needed"], got["chosen"]["scale"]) == (needed, scale)
        assert got["scale"] == least
    assert plan.json("--params 7B --gpu T4")["chosen"]["obstacle"] == "has no bf16"
    too_long = plan.json("--config . --task training --context 1M")
    assert (too_long["scale"], too_long["chosen"]["name"]) == ("none of these devices", "B200 SXM")
    assert too_long["chosen"]["obstacle"].endswith("because of the activations")
    copied = plan.json("--params 70B --gpu H100 --shard batch")
    assert copied["chosen"]["obstacle"].endswith("because of the weights")
    for unfit in "--params 70B --gpu H100 --devices 1", "--params 70B --gpu T4":
        got = plan.json(unfit)
        assert (got["chosen"]["fits"], got["scale"]) == (False, "one GPU")
        assert "It runs on 1 x H200 SXM." in plan.run(unfit)

    got = plan.json("--params 70B --gpu H100 --tokens 1M --price-per-hour 2.50")
    assert [got[key]["source"] for key in ("cpu", "chosen")] == ["measured", "data sheet"]
    assert got["chosen"]["bound"] == "memory"
    assert math.isclose(got["job"]["decode_ceiling"], 2 * 3350 / 140)
    gpu_hours = 2 * 1e6 * 70 / 3350 / 3600
    assert math.isclose(got["job"]["cost"], 2.5 * gpu_hours, rel_tol=1e-3)
    assert math.isclose(got["job"]["kilowatt_hours"], 0.7 * gpu_hours, rel_tol=1e-3)
    assert plan.json("--params 70B")["job"]["cost"] is None
    # The CPU takes 1 us, and 0.2 us for each row; the GPU 5 us, and 0.0003 us for each.
    assert plan.json("--params 100K --gpu H100")["job"]["break_even_batch"] == 21


def reads_sizes(plan: Plan) -> None:
    seventy = ["70B", "70b", "7e10", "7E+10", " 70 B", "70\u00a0billion", "70,000,000,000", ".07T"]
    counts = dict.fromkeys(seventy, 70e9) | {"1.5B": 1.5e9, "135M": 135e6, "1_500_000": 1.5e6}
    for typed, count in counts.items():
        assert plan.json(f"--params '{typed}'")["parameters"] == count, typed
    for typed, size in {"80GB": 80e9, "80gb": 80e9, "80 GiB": 80 << 30, "1.5 TB": 1.5e12}.items():
        assert plan.json(f"--params 7B --memory '{typed}'")["given_memory"]["bytes"] == size, typed
    assert plan.json("--params 80B --memory 80GB")["given_memory"]["needed"] == 3
    assert plan.json("--params 80B --memory 80GiB")["given_memory"]["needed"] == 2
    assert plan.json("--params 7B --context 8k")["context"] == 8192
    assert plan.json("--params 7B --dtype BFloat16 --task LoRA")["task"] == "lora"
    for name, spellings in {
        "H100 SXM": ["h100", "H100-SXM5", "NVIDIA H100 80GB HBM3"],
        "RTX 4090": ["4090", "rtx4090", "GeForce RTX 4090"],
        "MI300X": ["mi300x"],
    }.items():
        for typed in spellings:
            assert plan.json(f"--params 7B --gpu '{typed}'")["chosen"]["name"] == name, typed


def reads_configs(plan: Plan) -> None:
    job = "--context 8192 --requests 4"
    want = plan.json(f"--config config.json {job}")
    assert want["parameters"] == 8_030_261_248
    assert want["memory"]["kv_cache"] == 4 << 30
    text = json.dumps(LLAMA3_8B | {"unheard_of": {"list": [1, None]}}, indent=2)
    saved = (text + "\n\n").replace("\n", "\r\n")
    (plan.folder / "saved.json").write_bytes(saved.encode("utf-8-sig"))
    for given in "saved.json", ".", "config.json --params 8B":
        assert plan.json(f"--config {given} {job}") == want
    adapters = plan.json("--config . --task lora --rank 16")["memory"]["gradients"] / 2
    assert adapters == 41_943_040

    windows: list[tuple[dict[str, Any], int]] = [
        ({"sliding_window": None}, 32768),
        ({"sliding_window": 1024}, 1024),
        ({}, 4096),
    ]
    for window, tokens in windows:
        mistral = LLAMA3_8B | {"model_type": "mistral", "max_position_embeddings": 32768} | window
        (plan.folder / "mistral.json").write_text(json.dumps(mistral))
        got = plan.json("--config mistral.json --context 32K")
        assert got["memory"]["kv_cache"] == tokens << 17, window


def refuses_configs(plan: Plan) -> None:
    def changed(**keys: Any) -> bytes:
        return json.dumps(LLAMA3_8B | keys).encode()

    for contents, cause in (
        (changed(hidden_size="4096"), 'hidden_size must be a whole number from 1 to 2^30, not "4'),
        (changed(rms_norm_eps="1e-5"), 'rms_norm_eps must be a number, not "1e-5"'),
        (changed(rope_theta=0), "rope_theta must be a positive number"),
        (changed(rope_scaling="linear"), "rope_scaling must be an object"),
        (changed(tie_word_embeddings=1), "tie_word_embeddings must be true or false, not 1"),
        (changed(eos_token_id=[2, 2.5]), "eos_token_id[1] must be a whole number"),
        (changed(eos_token_id=1 << 32), "eos_token_id must be a whole number"),
        (changed(quantization_config={"ignore": ["layer"] * 1000}), "quantization_config"),
        (b'{"vocab_size": 5, "use_cache": True}', "invalid JSON at use_cache"),
        (b"[]", "must be an object"),
        ("{}".encode("utf-16"), "UTF-16"),
    ):
        (plan.folder / "bad.json").write_bytes(contents)
        message = plan.run("--config bad.json", status=1)
        assert "bad.json" in message and cause in message and len(message) < 400, message


def refuses(plan: Plan) -> None:
    for option, accepted, cases in (
        ("--params", "70B", {"-7B": "negative", "1e999": "range", "9e30": "large", "0": "below"}),
        ("--params", "70B", {"1,5B": "ambiguous", "1,500B": "ambiguous", "70": "ambiguous"}),
        ("--params", "70B", {"70GB": "unit", "8x7B": "unit", "nan": "number", "": "number"}),
        ("--context", "8K", {"4.096": "ambiguous", "2.5": "whole", "99999999999": "large"}),
        ("--memory", "80GB", {"80": "ambiguous", "80G": "ambiguous", "80Gb": "bits"}),
        ("--host-share", "25%", {"25": "large"}),
        ("--price-per-hour", "2.50", {"2,50": "ambiguous", "-1": "negative"}),
        ("--gpu", "H100 SXM", {"H1000": "unknown", "A100 40GB": "unknown", "H100 PCIe": "unknown"}),
    ):
        for typed, cause in cases.items():
            message = plan.run(f"--params 7B {option} '{typed}'", status=2)
            assert all(word in message for word in (option, f'"{typed}"', cause, accepted)), message
    assert "8.03" in plan.run("--params 70B --config config.json", status=2)
    assert "LoRA" in plan.run("--params 7B --task training --dtype int4", status=1)
    assert "not a profile" in plan.run("--params 7B --profile config.json", status=1)
    refuses_configs(plan)


def plots(plan: Plan) -> None:
    for batch, is_under_flat_roof in (1, False), (4096, True):
        plan.run(f"--params 7B --gpu H100 --batch {batch} --plot roofline.svg")
        picture = ElementTree.parse(plan.folder / "roofline.svg")
        texts = " ".join(text.text or "" for text in picture.findall("{*}text"))
        assert str(CPU["name"]) in texts and "989 TFLOP/s" in texts
        flat_roof = picture.findall("{*}line")[-1].attrib
        job = picture.findall("{*}circle")[-2].attrib
        assert (float(job["cx"]) > float(flat_roof["x1"])) == is_under_flat_roof
        assert (abs(float(job["cy"]) - float(flat_roof["y1"])) < 1) == is_under_flat_roof


def probed(plan: Plan) -> Any:
    plan.run("--probe here.json --small")
    devices = json.loads((plan.folder / "here.json").read_text())["devices"]
    for device in devices:
        assert device["source"] == "measured" and device["launch_seconds"] > 0
        assert {"f64", "f32", "f16", "bf16", "fp8", "int8", "int4"} <= device["flops"].keys()
    return devices


def probes_cpu(plan: Plan) -> None:
    (cpu,) = probed(plan)
    assert plan.json("--params 1M --profile here.json")["cpu"]["name"] == cpu["name"]
    assert plan.json("--params 1M --small")["cpu"]["name"] == cpu["name"]


def probes_gpu(plan: Plan) -> None:
    _, gpu = probed(plan)
    assert gpu["pinned_rate"] > 0 and gpu["pageable_rate"] > 0 and "tf32" in gpu["flops"]
    chosen = plan.json("--params 1M --profile here.json")["chosen"]
    assert (chosen["name"], chosen["source"]) == (gpu["name"], "measured")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        globals()[sys.argv[1]](Plan(sys.argv[2], Path(scratch)))
