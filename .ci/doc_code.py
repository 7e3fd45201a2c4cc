"""Prints the code in the documentation as one translation unit.

A block that starts a program is kept as it is. Any other becomes the body of a function, after the
declarations in a `<!-- given ... -->` comment just above it, and may use tests/docs/names.hpp.
"""

import argparse
import re
from pathlib import Path

BLOCK = re.compile(
    r"(?:^<!-- given (?P<given>(?:(?!-->).)*)-->\n)?^```(?P<language>cpp|cuda)\n(?P<code>.*?)^```",
    re.MULTILINE | re.DOTALL,
)
INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
DEFINES_FUNCTIONS = re.compile(r"^(__global__ )?(void|int) \w+\(", re.MULTILINE)


def as_source(page: Path, block: re.Match[str], name: str) -> str:
    line = block.string.count("\n", 0, block.start("code")) + 1
    code = INCLUDE.sub("", block["code"]).replace("int main(", "void program(")
    located = f'{block["given"] or ""}\n#line {line} "{page}"\n{code}'
    if DEFINES_FUNCTIONS.search(code):
        return f"namespace {name} {{\n{located}}}\n"
    return f"void {name}() {{\n{located}}}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="include the blocks marked cuda")
    parser.add_argument("pages", type=Path, nargs="+")
    args = parser.parse_args()

    blocks = [
        (page, block)
        for page in args.pages
        for block in BLOCK.finditer(page.read_text())
        if args.cuda or block["language"] == "cpp"
    ]
    print(*dict.fromkeys(line for _, b in blocks for line in INCLUDE.findall(b["code"])), sep="\n")
    print('#include "docs/names.hpp"')
    for index, (page, block) in enumerate(blocks):
        print(as_source(page, block, f"block_{index}"))


if __name__ == "__main__":
    main()
