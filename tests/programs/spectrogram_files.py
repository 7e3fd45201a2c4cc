"""Runs the example spectrogram on WAV files of each kind: spectrogram_files.py PROGRAM..."""

import math
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

RATE = 8000
TONE = [0.5 * math.sin(2 * math.pi * 1000 * i / RATE) for i in range(800)]
HEARD = "0.10 s at 8000 Hz; the strongest frequency is 1000 Hz"


def chunk(name: bytes, body: bytes) -> bytes:
    return name + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


def wav(kind: int, size: int, channels: int = 1, extensible: bool = False) -> bytes:
    def sample(x: float) -> bytes:
        if kind == 3:
            return struct.pack("<f" if size == 4 else "<d", x)
        whole = round(x * 2 ** (8 * size - 1)) + (128 if size == 1 else 0)
        return int(whole).to_bytes(size, "little", signed=size > 1)

    frame, tag = size * channels, 0xFFFE if extensible else kind
    header = struct.pack("<HHIIHH", tag, channels, RATE, RATE * frame, frame, 8 * size)
    if extensible:
        header += struct.pack("<HHIH14x", 22, 8 * size, 0, kind)
    data = b"".join(sample(x) * channels for x in TONE)
    chunks = chunk(b"fmt ", header) + chunk(b"LIST", b"odd") + chunk(b"data", data)
    return chunk(b"RIFF", b"WAVE" + chunks)


def main() -> int:
    cases = [
        (wav(1, 1), HEARD),
        (wav(1, 2, channels=2), HEARD),
        (wav(1, 3, extensible=True), HEARD),
        (wav(3, 4).replace(b"data" + struct.pack("<I", 3200), b"data\xff\xff\xff\xff"), HEARD),
        (wav(7, 1), "not compressed"),
        (wav(1, 2)[:30], "no format chunk"),
        (b"ID3", "not a WAV file"),
    ]
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for k, (contents, expected) in enumerate(cases):
            sound, picture = Path(folder, f"{k}.wav"), Path(folder, f"{k}.png")
            sound.write_bytes(contents)
            options = ["--n-fft=64", "--width=20", *(["--mels=8"] if k == 1 else [])]
            command = [*sys.argv[1:], str(sound), str(picture), *options]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            output, works = done.stdout + done.stderr, expected == HEARD
            if expected not in output or (done.returncode == 0, picture.exists()) != (works, works):
                print(f"file {k} should give '{expected}', but gives: {output}")
                failures += 1
    print(f"{len(cases)} files, {failures} failures")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
