"""Checks that each header compiles alone, and that it has an include guard.

One compilation can check a chain of headers, each of which includes the one before it. Every header
in the chain then sees exactly what it would see alone, and the shared part is parsed only once.
"""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

INCLUDE = Path("include")
WORK = Path("build/headers")
NVCC = shutil.which("nvcc")
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
# Most of the time goes to headers that many others include, so these are precompiled.
COMMON = [
    f"tessel/{name}.hpp"
    for name in (
        "nn/module",
        "ndarray/impl/common",
        "ndarray/array",
        "nn/sequential",
        "io/state",
        "runtime/rows",
        "backend/cpu/system/queue",
    )
]


@cache
def included_by(header: str) -> frozenset[str]:
    """The library's headers that this one always brings in, itself among them."""
    text = (INCLUDE / header).read_text()
    unconditional = re.sub(r"^#if.*?^#endif", "", text, flags=re.MULTILINE | re.DOTALL)
    direct = re.findall(r"^#include <(tessel/.*)>", unconditional, re.MULTILINE)
    return frozenset({header}).union(*map(included_by, direct))


def needs_cuda(header: str) -> bool:
    return any(part in header for part in (".cuh", "/backend/cuda/", "/dist/nccl", "/cudnn"))


def compiler_of(header: str) -> str:
    return "nvcc" if header.endswith(".cuh") else "g++ with CUDA" if needs_cuda(header) else "g++"


def macros_of(header: str) -> list[str]:
    """Array functions would each instantiate their kernels again, so they get the library's."""
    return ["-DTESSEL_COMPILED"] if "tessel/ndarray/array.hpp" in included_by(header) else []


def can_follow(first: str, header: str) -> bool:
    same_command = all(of(first) == of(header) for of in (compiler_of, macros_of))
    return first != header and first in included_by(header) and same_command


def chains(headers: list[str]) -> list[list[str]]:
    """Puts each header after the largest one that it includes and that nothing follows yet."""
    found: list[list[str]] = []
    for header in sorted(headers, key=lambda h: len(included_by(h))):
        fitting = [chain for chain in found if can_follow(chain[-1], header)]
        if fitting:
            max(fitting, key=lambda chain: len(included_by(chain[-1]))).append(header)
        else:
            found.append([header])
    return found


def compile_chain(chain: list[str], flags: list[str]) -> bool:
    source = WORK / (chain[-1].replace("/", "_") + ".cpp")
    source.write_text("".join(f"#include <{header}>\n" for header in chain))
    flags = [*flags, *macros_of(chain[0])]
    if needs_cuda(chain[0]):
        if NVCC is None:
            return True
        flags = [*flags, "-DTESSEL_BACKEND_CUDA", "-isystem", f"{Path(NVCC).parent}/../include"]
    elif common := next((h for h in COMMON if can_follow(h, chain[0])), None):
        flags = [*flags, "-include", str(WORK / Path(common).name)]

    if compiler_of(chain[0]) == "nvcc":
        # The device pass parses the host's code too, and is a fraction of a whole compilation.
        command = ["nvcc", "--extended-lambda", "-Werror", "all-warnings", "-x", "cu", "-ptx"]
        command += ["-o", "/dev/null"]
    else:
        command = ["g++", *WARNINGS, "-fsyntax-only"]
    return subprocess.run([*command, *flags, source], check=False).returncode == 0


def precompile(header: str, flags: list[str]) -> None:
    source = WORK / Path(header).name
    source.write_text(f"#include <{header}>\n")
    subprocess.run(["g++", *WARNINGS, *flags, *macros_of(header), source], check=True)


def main() -> None:
    jobs, flags = int(sys.argv[1]), sys.argv[2:]
    headers = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.*"))
    headers = [h for h in headers if not h.endswith(".inc")]  # these are included many times
    for header in headers:
        if "\n#pragma once\n" not in (INCLUDE / header).read_text():
            sys.exit(f"{header} lacks #pragma once")
    headers.remove("tessel/implementation.hpp")  # the compiled library's files include it alone

    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir(parents=True)
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda header: precompile(header, flags), COMMON))
        results = list(pool.map(lambda chain: compile_chain(chain, flags), chains(headers)))
    print(f"{len(headers)} headers in {len(results)} compilations")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
