"""Tables and figures as plain text."""

from collections.abc import Iterable, Sequence


def table(alignment: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Plain columns that are never wrapped, so that logs can be searched. `alignment` has a
    "<" or a ">" for each."""
    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(alignment, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, formats)).rstrip() for line in lines)


def figure(value: float | None) -> str:
    return "n/a" if value is None or value != value else f"{value:.4f}"
