"""Compares run_onnx with ONNX Runtime and OpenVINO, on the folders that models.py writes.

usage: compare_runtimes.py RUN_ONNX FOLDER... [--measure error|speed|load]
                           [--sizes 1,8] [--precision bf16]

An error is the largest difference from ONNX Runtime in float, over its largest output. For speed,
the three take turns, and each one's best median counts. For loading, each starts in a new process.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
THREADS = 2
os.environ["TESSEL_NUM_THREADS"] = str(THREADS)

Arrays = dict[str, Any]
Engine = Callable[[Arrays], Arrays]


def onnx_runtime(folder: Path) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows the next
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def open_vino(folder: Path, precision: str) -> Engine:
    import openvino

    options = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": THREADS}
    options["ENABLE_HYPER_THREADING"] = True  # or it leaves a thread out on a virtual machine
    model = openvino.Core().compile_model(folder / "model.onnx", "CPU", options)
    request = model.create_infer_request()

    def run(inputs: Arrays) -> Arrays:
        outputs = request.infer(inputs, share_inputs=True, share_outputs=True)
        return {name: y for port, y in outputs.items() for name in port.get_names()}

    return run


def error_of(got: Arrays, want: Arrays) -> float:
    if any(got[name].shape != y.shape for name, y in want.items()):
        return float("inf")
    return float(np.max([abs(got[name] - y).max() / abs(y).max() for name, y in want.items()]))


def median_ms(engine: Engine, inputs: Arrays, count: int) -> float:
    times = []
    for _ in range(count):
        start = time.perf_counter()
        engine(inputs)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def peak_mb(command: list[str]) -> tuple[str, float]:
    """What a command prints, and the most memory that it has held."""
    done = subprocess.run(
        ["/usr/bin/time", "-f%M", *command], capture_output=True, text=True, check=True
    )
    return done.stdout, int(done.stderr.split()[-1]) / 1024


def figure(text: str, label: str) -> float:
    return float(re.findall(rf"{label} ([\d.]+)", text)[0])


class Comparison:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder = arguments, folder
        self.engines: dict[str, Engine] = {}

    def engine(self, name: str) -> Engine:
        if name not in self.engines:
            precision = self.arguments.precision
            self.engines[name] = (
                onnx_runtime(self.folder) if name == "ort" else open_vino(self.folder, precision)
            )
        return self.engines[name]

    def command(self, size: str, *flags: str) -> list[str]:
        files = [str(self.folder / "model.onnx"), "--inputs", str(self.folder / f"{size}.npz")]
        return [self.arguments.program, *files, "--precision", self.arguments.precision, *flags]

    def inputs(self, size: str) -> Arrays:
        return dict(np.load(self.folder / f"{size}.npz"))

    def error(self, size: str) -> dict[str, float]:
        want = self.engine("ort")(self.inputs(size))
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            subprocess.run(
                self.command(size, "--outputs", file.name), stdout=subprocess.DEVNULL, check=True
            )
            found = {"tessel": error_of(dict(np.load(file.name)), want)}
        if self.arguments.precision == "bf16":
            found["openvino"] = error_of(self.engine("openvino")(self.inputs(size)), want)
        return found

    def speed(self, size: str) -> dict[str, float]:
        peers = ["ort", "openvino"] if self.arguments.precision == "f32" else ["openvino"]
        peers = ["ort"] if "quantized" in self.folder.name else peers
        inputs = self.inputs(size)
        once = min(median_ms(self.engine(name), inputs, 1) for name in peers)
        count = min(max(int(1e3 * self.arguments.seconds / once), 1), 100)
        times: dict[str, list[float]] = {name: [] for name in ["tessel", *peers]}
        for _ in range(self.arguments.rounds):
            text = subprocess.check_output(self.command(size, "--repeat", str(count)), text=True)
            times["tessel"].append(figure(text, "median"))
            for name in peers:
                times[name].append(median_ms(self.engine(name), inputs, count))
        best = {name: min(all_times) for name, all_times in times.items()}
        return best | {"ratio": min(best[name] for name in peers) / best["tessel"]}

    def load(self, size: str) -> dict[str, float]:
        ours, our_peak = peak_mb(self.command(size, "--repeat", "1"))
        our_rise = our_peak - peak_mb([self.arguments.program, "--help"])[1]
        start = [sys.executable, __file__, "", str(self.folder), "--sizes", size]
        theirs, _ = peak_mb([*start, "--measure", "start_onnx_runtime"])
        our_ms = figure(ours, "load") + figure(ours, "first run")
        their_ms, their_rise = figure(theirs, "ms"), figure(theirs, "MB")
        return {
            "tessel ms": our_ms,
            "ort ms": their_ms,
            "time ratio": our_ms / their_ms,
            "tessel MB": our_rise,
            "ort MB": their_rise,
            "memory ratio": our_rise / their_rise,
        }

    def start_onnx_runtime(self, size: str) -> dict[str, float]:
        import onnxruntime  # noqa: F401 (its own start does not count)

        inputs = self.inputs(size)
        before = figure(" ".join(Path("/proc/self/status").read_text().split()), "VmRSS:")
        taken = median_ms(lambda x: self.engine("ort")(x), inputs, 1)
        self.engine("ort")(inputs)
        peak = figure(" ".join(Path("/proc/self/status").read_text().split()), "VmHWM:")
        return {"ms": taken, "MB": (peak - before) / 1024}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("program")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--measure", default="speed")
    parser.add_argument("--sizes", default="1,8")
    parser.add_argument("--precision", default="f32")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    ratios = []
    for folder in arguments.folders:
        comparison = Comparison(arguments, folder)
        for size in arguments.sizes.split(","):
            found = getattr(comparison, arguments.measure)(size)
            cells = "  ".join(f"{label} {number:.4g}" for label, number in found.items())
            print(f"{folder.name:24}{size:5}{cells}", flush=True)
            ratios += [found["ratio"]] if "ratio" in found else []
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.3g}, least {min(ratios):.3g}")


if __name__ == "__main__":
    main()
