"""Draws the charts of the performance page from the benchmarks' tables that stand on it.

A comment `<!-- chart NAME: COLUMN; COLUMN -->` above a table asks for docs/charts/NAME.svg, with a
bar for each row and each of those columns. The columns hold multiples of a peer's speed.
"""

import argparse
import re
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

DOCS = Path(__file__).resolve().parent.parent / "docs"
CHART = re.compile(r"^<!-- chart ([\w-]+): (.*) -->\n((?:\|.*\n)+)", re.MULTILINE)
TICKS = [0.125, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20, 50]


def cells(line: str) -> list[str]:
    return [cell.strip(" *").replace("`", "") for cell in line.strip("|").split("|")]


def draw(table: str, columns: list[str], path: Path) -> None:
    header, _, *rows = map(cells, table.splitlines())
    figure = Figure(figsize=(7.5, 1.1 + len(rows) * (0.1 + 0.11 * len(columns))), layout="tight")
    axes = figure.subplots()
    thickness = 0.8 / len(columns)
    for index, column in enumerate(columns):
        ratios = [float(row[header.index(column)] or "nan") for row in rows]
        places = [row + (index + 0.5) * thickness - 0.4 for row in range(len(rows))]
        # The bars start at 1, so that a loss points to the left.
        axes.barh(places, [ratio - 1 for ratio in ratios], thickness, left=1, label=column)

    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    ticks = [tick for tick in TICKS if low <= tick <= high]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("tessel's speed as a multiple of the peer's")
    axes.set_yticks(range(len(rows)), [row[0] for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=len(columns), frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=["svg", "png"], default="svg")
    parser.add_argument("--into", type=Path, default=DOCS / "charts")
    args = parser.parse_args()

    # With a fixed salt, the same table always gives the same file.
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tessel", "font.size": 9})
    args.into.mkdir(exist_ok=True)
    for name, columns, table in CHART.findall((DOCS / "performance.md").read_text()):
        draw(table, columns.split("; "), args.into / f"{name}.{args.format}")


if __name__ == "__main__":
    main()
