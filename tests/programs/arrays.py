"""Compares every array function with NumPy: arrays.py SEED ROUNDS ARRAY_CALLS [FUNCTION...].

Each function gets ROUNDS calls on random types, shapes and strides. array_cases.py draws them.
"""

import re
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

SKIPPED = 77  # the exit status that tells CTest so

try:
    import numpy as np
    from array_cases import CASES, Array, Case, Draw
    from numpy import cumulative_sum  # noqa: F401
except ImportError:
    print("skipped: python3 has no NumPy 2.1 or later")
    sys.exit(SKIPPED)

MANUAL = Path(__file__).parents[2] / "docs" / "array-functions.md"


def joined(numbers: Any) -> str:
    return ",".join(map(repr, numbers))


def encode_array(x: Array) -> str:
    """Sends all the memory under the array, so that tessel sees the same strides."""
    whole = x
    while whole.base is not None:
        whole = whole.base
    offset = x.ctypes.data - whole.ctypes.data if x.size else 0
    strides = (stride // x.itemsize for stride in x.strides)
    return (
        f"a:{x.dtype.name}:{joined(x.shape)}:{joined(strides)}:{offset}:{whole.tobytes('A').hex()}"
    )


def encode(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        x = np.asarray(value)
        owner = x if x.base is None else x.base
        is_dense = owner.flags.c_contiguous or owner.flags.f_contiguous
        return encode_array(x if is_dense else x.copy())
    match value:
        case None:
            return "n"
        case bool():
            return f"b:{int(value)}"
        case int():
            return f"i:{value}"
        case float():
            return f"f:{value!r}"
        case complex():
            return f"c:{value.real!r},{value.imag!r}"
        case tuple():
            return f"l:{joined(value)}"
        case str():
            return f"s:{value}"
        case slice():
            return f"r:{joined([value.start, value.stop, value.step])}"
        case np.dtype():
            return f"t:{value.name}"
    assert value is ...
    return "e"


def decode(word: str) -> Array:
    dtype, shape, data = word.split(":")
    return np.frombuffer(bytes.fromhex(data), dtype).reshape(
        [int(n) for n in shape.split(",")[:-1]]
    )


def mismatch(case: Case, got: Array, want: Array) -> str | None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"it gave {got.dtype} {got.shape}, not {want.dtype} {want.shape}"
    if case.only_layout:
        return None
    agrees = got == want
    if want.dtype.kind in "fc":
        info = np.finfo(want.dtype)
        error, size = abs(got.astype(complex) - want), abs(want.astype(complex))
        floor = max(case.scale, float(info.smallest_normal))
        agrees |= np.isfinite(want) & (
            error <= case.ulps * float(info.eps) * np.maximum(size, floor)
        )
        if case.signed_zeros and want.dtype.kind == "f":
            agrees &= np.signbit(got) == np.signbit(want)
        agrees |= np.isnan(got) & np.isnan(want)
    if np.all(agrees):
        return None
    at = tuple(np.argwhere(~agrees)[0].tolist())
    inputs = [x for x in case.arguments if isinstance(x, np.ndarray) and x.shape == got.shape]
    return f"element {at} is {got[at]}, not {want[at]}; the inputs there: {[x[at] for x in inputs]}"


def problem_with(case: Case, answer: str) -> str | None:
    try:
        expected = case.expected()
    except (ValueError, TypeError, IndexError, OverflowError) as refusal:
        return None if answer.startswith("error") else f"NumPy refuses it: {refusal}"
    if answer.startswith("error"):
        return answer
    wanted = expected if isinstance(expected, tuple | list) else [expected]
    words = answer.split()
    if len(words) != len(wanted):
        return f"it gave {len(words)} arrays, not {len(wanted)}"
    found = (mismatch(case, decode(w), np.asarray(x)) for w, x in zip(words, wanted, strict=True))
    return next(filter(None, found), None)


def described(value: Any) -> str:
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, np.ndarray) else repr(value)


def check_manual() -> None:
    """The manual's table has each function that is compared, and none of its rows is untested."""
    rows = [line for line in MANUAL.read_text().splitlines() if line.startswith("| `")]
    listed = {
        name for row in rows for name in re.findall(r"`(?:x\.)?(\w+)[`(]", row.split(" | ")[0])
    }
    in_other_tests = {
        "from_dlpack",
        "clone",
        "make_complex",
        "uniform",
        "normal",
        "randint",
        "permutation",
    }
    different = listed ^ (set(CASES) - {"getitem", "setitem"} | in_other_tests)
    assert not different, f"in only one of {MANUAL.name} and the tests: {sorted(different)}"


def main(seed: str, rounds: str, program: str, *names: str) -> int:
    warnings.simplefilter("ignore")
    calls = [
        (name, CASES[name](Draw(f"{seed} {name} {i}")))
        for name in names or CASES
        for i in range(int(rounds))
    ]
    lines = "".join("\t".join([name, *map(encode, case.arguments)]) + "\n" for name, case in calls)
    run = subprocess.run([program], input=lines, stdout=subprocess.PIPE, text=True, check=False)
    if run.returncode == SKIPPED:
        print(run.stdout)
        return SKIPPED
    answers = run.stdout.splitlines()
    if run.returncode != 0:
        answers.append(f"error: the program ended with status {run.returncode}")
    failures = 0
    for (name, case), answer in zip(calls, answers, strict=run.returncode == 0):
        if problem := problem_with(case, answer):
            failures += 1
            print(f"{name}({', '.join(map(described, case.arguments))}): {problem}")
    refused = sum(answer.startswith("error") for answer in answers)
    print(f"{failures} of {len(answers)} calls differ from NumPy; {refused} were refused")
    check_manual()
    return 1 if failures or run.returncode else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
