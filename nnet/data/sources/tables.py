"""CSV files: manifests of image files, and rows of pixels."""

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, Fault, Place, Report, located, printable
from nnet._support.files import read_lines
from nnet.data.sources import Arrays, Files, Stored, Unlabelled, numbered
from nnet.data.sources.arrays import unflattened
from nnet.data.sources.folders import is_image_name
from nnet.data.sources.lists import Entry, label_entries

DELIMITERS = ",;\t|"
HEAD_LINES = 50  # that are looked at to tell the layout
BLOCK_LINES = 1000  # of pixels, parsed at a time
LABEL_COLUMNS = ("label", "labels", "class", "target", "category", "y")
OTHER_COLUMNS = ("", "id", "index", "unnamed: 0", "split", "group", "weight")
NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?", re.I)


def _cells(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _split(line: str, delimiter: str) -> list[str]:
    return _cells(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))


def _is_data(cells: list[str]) -> bool:
    if any(map(is_image_name, cells)):
        return True
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    counting = [str(number) for number in range(len(numbers) + 1)]
    # A header may number its columns, as pandas does.
    is_header = numbers in (counting[:-1], counting[1:]) and not len(cells) == len(numbers) < 256
    return len(numbers) >= max(4, len(cells) / 2) and not is_header


@dataclass(frozen=True)
class Table:
    """A file's layout. Above its data there may be titles, and then a header."""

    path: Path
    delimiter: str
    header: list[str]  # in lower case; empty if there is none
    first: list[str]  # the first row of data
    start: int  # the lines before it

    def place(self, line: int) -> Place:
        return Place(printable(self.path), line)

    def lines(self) -> Iterator[str]:
        return itertools.islice(read_lines(self.path), self.start, None)

    def label_column(self) -> int | None:
        named = [self.header.index(name) for name in LABEL_COLUMNS if name in self.header]
        return named[0] if named else None


def open_table(path: Path, report: Report, shape: Shape | None) -> Stored:
    """`shape` tells what a row of pixels is, where that is not a square."""
    try:
        table = _layout(path)
        if any(map(is_image_name, table.first)):
            return _manifest(table, report)
        return _pixel_rows(table, report, shape)
    except csv.Error as error:
        raise Error(f"{printable(path)}: {error}; look for a quote that is not closed") from None


def _layout(path: Path) -> Table:
    head = list(itertools.islice(read_lines(path), HEAD_LINES))

    def fit(delimiter: str) -> tuple[int, int]:
        widths = [len(row) for line in head if _is_data(row := _split(line, delimiter))]
        return len(widths), min(widths, default=0)

    delimiter = max(DELIMITERS, key=fit)
    rows = [_split(line, delimiter) for line in head]
    start = next((number for number, row in enumerate(rows) if _is_data(row)), None)
    if start is None:
        raise Error(
            f"{printable(path)}: expected rows of an image file and its label, or of a label and "
            "pixels"
        )
    above = [row for row in rows[:start] if len(row) >= max(2, len(rows[start]))]
    header = above[-1] if above else []
    first, data = rows[start], [row for row in rows if _is_data(row)]
    if header == ["0", "1"]:  # pandas's, for columns without names
        return Table(path, delimiter, [], first, start)
    # A first row whose path lacks its suffix must not pass for the header, and so be lost.
    echoes = any(a == b != "" for row in data for a, b in zip(header, row, strict=False))
    if any(map(is_image_name, first)) and (echoes or any(map(str.isdecimal, header))):
        return Table(path, delimiter, [], first, rows.index(header))
    return Table(path, delimiter, [cell.lower() for cell in header], first, start)


def _manifest(table: Table, report: Report) -> Files:
    names = table.header or [f"column {number + 1}" for number in range(len(table.first))]
    files = [number for number, cell in enumerate(table.first) if is_image_name(cell)]
    if len(files) > 1:
        raise Error(f"{table.place(table.start + 1)}: it names several images; keep one column")
    file, label = files[0], table.label_column()
    others = [n for n, name in enumerate(names) if n != file and name not in OTHER_COLUMNS]
    if label is None and len(others) > 1:
        raise Error(
            f"{printable(table.path)}: cannot tell which column has the labels, of "
            f"{printable(', '.join(names[n] for n in others))}; head it 'label'"
        )
    label = others[0] if label is None and others else label
    rows: dict[int, list[str]] = {}
    extra = [n for n, name in enumerate(names) if name and n not in (file, label)]

    def entries() -> Iterator[Entry]:
        reader = csv.reader(table.lines(), delimiter=table.delimiter, skipinitialspace=True)
        for cells in filter(None, map(_cells, reader)):
            line = table.start + reader.line_num
            cells += [""] * (len(names) - len(cells))
            if len(cells) > len(names):
                fix = f"put quotes around text with a '{printable(table.delimiter)}'"
                report(
                    Fault(table.place(line), f"it has {len(cells)} cells, not {len(names)}", fix)
                )
            elif [cell.lower() for cell in cells] == table.header:
                continue  # where two files were joined
            elif not cells[file] or (label is not None and not cells[label]):
                report(
                    Fault(table.place(line), f"the {'label' if cells[file] else 'path'} is missing")
                )
            else:
                if extra:
                    rows[line] = [cells[n] for n in extra]
                yield line, cells[file], None if label is None else cells[label]

    source = label_entries(table.path, entries(), report)
    columns = {names[n]: [rows[line][i] for line in source.lines] for i, n in enumerate(extra)}
    return replace(source, columns=columns)


def _pixel_rows(table: Table, report: Report, shape: Shape | None) -> Arrays:
    width, label = len(table.header or table.first), table.label_column()
    skipped = {n for n, name in enumerate(table.header) if name in OTHER_COLUMNS}
    is_guessed = label is None
    if label is None:
        stems = [name.strip("0123456789") for name in table.header]
        odd = [n for n, stem in enumerate(stems) if n not in skipped and stems.count(stem) == 1]
        label = odd[0] if len(odd) == 1 else min(set(range(width)) - skipped)
    columns = [n for n in range(width) if n != label and n not in skipped]
    try:
        with located(table.place(table.start + 1)):
            shape = unflattened(len(columns), shape)
    except Error as error:
        if table.label_column() is None and (len(columns) + 1) ** 0.5 % 1 == 0:
            raise Unlabelled(f"{printable(table.path)}: its rows have no label first") from error
        raise
    labels: list[str] = []
    blocks = [np.zeros((0, len(columns)), np.uint8)]
    numbered_lines = enumerate(table.lines(), table.start + 1)
    while block := list(itertools.islice(numbered_lines, BLOCK_LINES)):
        rows = {}
        for number, line in block:
            if not (line := line.strip().rstrip(table.delimiter)):
                continue
            if (cells := line.count(table.delimiter) + 1) == width or '"' in line:
                rows[number] = line
            else:
                report(Fault(table.place(number), f"it has {cells} cells, not {width}"))
        blocks += _parse_pixels(table, rows, label, columns, labels, report)
    if is_guessed and len(labels) >= 10 and len(set(labels)) == 1:
        raise Error(
            f"{printable(table.path)}: column {label + 1} is taken as the labels, but never "
            "changes; put the labels first, or head their column 'label'"
        )
    pixels = np.concatenate(blocks)
    if pixels.max(initial=0) > 1 and pixels.dtype.kind == "f":
        text = (
            "pixels must be whole numbers up to 65535, or fractions from 0 to 1, but these have "
            f"fractions and reach {pixels.max():g}"
        )
        report(Fault(Place(printable(table.path)), text))
    pixels = pixels.astype(np.float32, copy=False) if pixels.max(initial=0) <= 1 else pixels
    return Arrays(pixels.reshape(-1, *shape), origin=str(table.path), **numbered(labels))


def _parse_pixels(
    table: Table,
    rows: dict[int, str],
    label: int,
    columns: list[int],
    labels: list[str],
    report: Report,
) -> Iterator[Array]:
    """Yields the rows' pixels in their smallest type, and adds their labels to `labels`."""
    if not rows:
        return
    options: Any = {"delimiter": table.delimiter, "quotechar": '"', "comments": None}
    lines = [line if table.delimiter == "," else line.replace(",", ".") for line in rows.values()]
    try:
        pixels = np.loadtxt(lines, np.float32, usecols=columns, ndmin=2, **options)
        found = np.loadtxt(list(rows.values()), object, usecols=label, ndmin=1, **options)
        if not np.isfinite(pixels).all() or not all(text.strip() for text in found):
            raise ValueError
    except ValueError:
        for number, line in rows.items():
            cells = _split(line, table.delimiter)
            if len(rows) > 1:
                yield from _parse_pixels(table, {number: line}, label, columns, labels, report)
            elif [cell.lower() for cell in cells] != table.header:
                bad = [n for n in columns if not NUMBER.fullmatch("".join(cells[n : n + 1]))]
                what = f"column {bad[0] + 1} is not a number" if bad else "the label is missing"
                report(Fault(table.place(number), what))
        return
    labels += [text.strip() for text in found]
    is_whole = pixels.min() >= 0 and pixels.max() < 2**16 and not (pixels % 1).any()
    yield pixels.astype(np.min_scalar_type(int(pixels.max()))) if is_whole else pixels
