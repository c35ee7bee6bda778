"""Results go to standard output; progress and warnings to standard error."""

import sys
from collections.abc import Iterable, Sequence


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def table(alignment: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Plain columns that are never wrapped, so that logs can be searched. `alignment` has a
    "<" or a ">" for each."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignment, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


def scores(metrics: dict[str, float]) -> str:
    return (
        f"top-1 {metrics['top1']:.4f}  top-5 {metrics['top5']:.4f}  "
        f"balanced accuracy {metrics['balanced_accuracy']:.4f}  loss {metrics['loss']:.4f}"
    ) + (f"  ({metrics['skipped']} damaged, left out)" if "skipped" in metrics else "")
