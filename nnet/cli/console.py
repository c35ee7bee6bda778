"""Results go to standard output; progress and warnings to standard error."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from nnet.errors import printable

TITLES = {
    "top1": "top-1",
    "top5": "top-5",
    "balanced_accuracy": "balanced accuracy",
    "loss": "loss",
}
TITLES |= {"map50": "mAP50", "map": "mAP50:95"}
CLASS_TITLES = {"ap50": "AP50", "ap": "AP50:95"}


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def table(alignment: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Plain columns that are never wrapped, so that logs can be searched. `alignment` has a
    "<" or a ">" for each."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignment, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


def figure(value: float | None) -> str:
    return "n/a" if value is None or value != value else f"{value:.4f}"


def scores(metrics: dict[str, Any]) -> str:
    shown = [f"{TITLES[key]} {figure(metrics[key])}" for key in TITLES if key in metrics]
    skipped = [f"({metrics['skipped']} damaged, left out)"] if "skipped" in metrics else []
    return "  ".join(shown + skipped)


def class_table(metrics: dict[str, Any]) -> list[str]:
    """Its lines, if the metrics have each class's."""
    if not (rows := metrics.get("per_class")):
        return []
    _, _, count, *keys = rows[0]
    cells = (
        (row["class"], printable(row["name"]), f"{row[count]:,}", *(figure(row[k]) for k in keys))
        for row in rows
    )
    header = "", "class", count, *(CLASS_TITLES.get(key, key) for key in keys)
    return table("><>" + ">" * len(keys), header, cells).split("\n")
