"""Checks that each header compiles alone, and that it has an include guard.

A header is compiled on top of the largest header that it includes anyway, so it sees exactly what
it would see alone. Clang can precompile one header on top of another (though Clang 14 crashes on
that), so the part that they share is parsed only once. nvcc cannot, and instead compiles a chain of
such headers in one file.
"""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

INCLUDE = Path("include")
WORK = Path("build/headers")
NVCC = shutil.which("nvcc")
CUDA_FLAGS = ("-DTESSEL_BACKEND_CUDA", "-isystem", f"{Path(NVCC or '').parent}/../include")
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


class Unit(NamedTuple):
    """A header, with the flags of the header that is being checked on top of it."""

    header: str
    flags: tuple[str, ...]

    def path(self, suffix: str) -> str:
        macros = "".join(flag for flag in self.flags if flag.startswith("-D"))
        return str(WORK / (self.header.replace("/", "_") + macros + suffix))


@cache
def included_by(header: str) -> frozenset[str]:
    """The library's headers that this one always brings in, itself among them."""
    text = (INCLUDE / header).read_text()
    unconditional = re.sub(r"^#if.*?^#endif", "", text, flags=re.MULTILINE | re.DOTALL)
    direct = re.findall(r"^#include <(tessel/.*\.(?:hpp|cuh))>", unconditional, re.MULTILINE)
    return frozenset({header}).union(*map(included_by, direct))


def size_of(header: str) -> tuple[int, str]:
    return len(included_by(header)), header


def needs_cuda(header: str) -> bool:
    return any(part in header for part in (".cuh", "/backend/cuda/", "/dist/nccl", "/cudnn"))


def unit_of(header: str) -> Unit:
    """Array functions would each instantiate their kernels again, so they get the library's."""
    library = ("-DTESSEL_COMPILED",) if "tessel/ndarray/array.hpp" in included_by(header) else ()
    return Unit(header, library + (CUDA_FLAGS if needs_cuda(header) else ()))


def base_of(unit: Unit) -> Unit | None:
    included = included_by(unit.header) - {unit.header}
    return Unit(max(included, key=size_of), unit.flags) if included else None


def with_bases(unit: Unit | None) -> list[Unit]:
    return [*with_bases(base_of(unit)), unit] if unit else []


def compile_unit(unit: Unit, is_base: bool, flags: list[str]) -> bool:
    Path(unit.path(".hpp")).write_text(f"#include <{unit.header}>\n")
    command = ["clang++-22", *WARNINGS, *flags, *unit.flags, unit.path(".hpp")]
    if base := base_of(unit):
        command += ["-include-pch", base.path(".pch")]
    if is_base:
        command += ["-fpch-instantiate-templates", "-o", unit.path(".pch")]
    else:
        command += ["-fsyntax-only"]
    return subprocess.run(command, check=False).returncode == 0


def check_with_clang(pool: ThreadPoolExecutor, headers: list[str], flags: list[str]) -> bool:
    units = {unit for header in headers for unit in with_bases(unit_of(header))}
    bases = set(map(base_of, units))
    passed: set[Unit] = set()
    level = [unit for unit in units if base_of(unit) is None]
    while level:
        results = pool.map(lambda unit: compile_unit(unit, unit in bases, flags), level)
        compiled = {unit for unit, is_fine in zip(level, results, strict=True) if is_fine}
        passed |= compiled
        level = [unit for unit in units if base_of(unit) in compiled]
    return passed == units


def chains(headers: list[str]) -> list[list[str]]:
    """Puts each header after the largest one that it includes and that nothing follows yet."""
    found: list[list[str]] = []
    for header in sorted(headers, key=size_of):
        if fitting := [chain for chain in found if chain[-1] in included_by(header)]:
            max(fitting, key=lambda chain: size_of(chain[-1])).append(header)
        else:
            found.append([header])
    return found


def compile_chain(chain: list[str], flags: list[str]) -> bool:
    unit = unit_of(chain[-1])
    Path(unit.path(".cu")).write_text("".join(f"#include <{header}>\n" for header in chain))
    # The device pass parses the host's code too, and is a fraction of a whole compilation.
    command = ["nvcc", "--extended-lambda", "-Werror", "all-warnings", "-ptx", "-o", "/dev/null"]
    command += [*flags, *unit.flags, unit.path(".cu")]
    return subprocess.run(command, check=False).returncode == 0


def main() -> None:
    jobs, flags = int(sys.argv[1]), sys.argv[2:]
    headers = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.*"))
    headers = [h for h in headers if not h.endswith(".inc")]  # these are included many times
    for header in headers:
        if "\n#pragma once\n" not in (INCLUDE / header).read_text():
            sys.exit(f"{header} lacks #pragma once")
    headers.remove("tessel/implementation.hpp")  # the compiled library's files include it alone
    headers = [h for h in headers if NVCC or not needs_cuda(h)]

    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir(parents=True)
    with ThreadPoolExecutor(jobs) as pool:
        passed = [check_with_clang(pool, [h for h in headers if h.endswith(".hpp")], flags)]
        for_nvcc = chains([h for h in headers if h.endswith(".cuh")])
        passed += pool.map(lambda chain: compile_chain(chain, flags), for_nvcc)
    for precompiled in WORK.glob("*.pch"):  # they take gigabytes
        precompiled.unlink()
    print(f"{len(headers)} headers")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
