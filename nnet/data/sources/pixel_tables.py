"""Tables that hold the pixels themselves: one in each cell, or an image's in one cell."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, Fault, Place, Report, fault_of, located, printable
from nnet.data.sources import Arrays, Unlabelled, numbered
from nnet.data.sources.arrays import unflattened
from nnet.data.sources.columns import LABEL_COLUMNS, OTHER_COLUMNS, label_reader
from nnet.data.sources.reading import Reading
from nnet.data.sources.tables import NUMBER, Table, cells_of

BLOCK_LINES = 1000  # of pixels, parsed at a time


def open_pixel_rows(table: Table, reading: Reading) -> Arrays:
    report, shape = reading.report, reading.shape
    width, label = len(table.header or table.first), _named_label(table, reading)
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
        if is_guessed and (len(columns) + 1) ** 0.5 % 1 == 0:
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
            "changes; put the labels first, or name their column with label_column="
        )
    return _as_images(table, np.concatenate(blocks), shape, labels, report)


def _named_label(table: Table, reading: Reading) -> int | None:
    if given := table.given(reading, "label_column"):
        return given[0]
    return table.column(*LABEL_COLUMNS)


def open_pixel_texts(table: Table, column: int, reading: Reading) -> Arrays:
    """For a table with all of an image's pixels in one cell, with spaces between them."""
    count, rows = len(table.first[column].split()), list(table.rows(reading.report))
    with located(table.place(table.start + 1)):
        shape = unflattened(count, reading.shape)
    labels_in = label_reader(table, {column}, [cells for _, cells in rows], reading)
    if labels_in is None:
        raise Unlabelled(f"{printable(table.path)}: its rows have pixels, and no label")
    images, labels, kept = [np.zeros((0, count), np.uint8)], [], []
    for line, cells in rows:
        try:
            pixels, label = _numbers_in(cells[column], count), labels_in.label(cells)
        except Error as error:
            reading.report(fault_of(error).at(table.place(line)))
        else:
            images.append(_smallest(pixels[None]))
            labels.append(label)
            kept.append(cells)
    others = {
        name: [cells[n] for cells in kept]
        for n, name in enumerate(table.header)
        if name and n != column and n not in labels_in.columns
    }
    return replace(
        _as_images(table, np.concatenate(images), shape, labels, reading.report), columns=others
    )


def _numbers_in(text: str, count: int) -> Array:
    try:
        pixels = np.array(text.split(), np.float32)
    except ValueError:
        raise Error("one of its pixels is not a number") from None
    if len(pixels) != count or not np.isfinite(pixels).all():
        raise Error(f"it has {np.isfinite(pixels).sum():,} pixels, and the first row {count:,}")
    return pixels


def _smallest(pixels: Array) -> Array:
    is_whole = pixels.min() >= 0 and pixels.max() < 2**16 and not (pixels % 1).any()
    return pixels.astype(np.min_scalar_type(int(pixels.max()))) if is_whole else pixels


def _as_images(
    table: Table, pixels: Array, shape: Shape, labels: list[str], report: Report
) -> Arrays:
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
            cells = cells_of(line, table.delimiter)
            if len(rows) > 1:
                yield from _parse_pixels(table, {number: line}, label, columns, labels, report)
            elif [cell.lower() for cell in cells] != table.header:
                bad = [n for n in columns if not NUMBER.fullmatch("".join(cells[n : n + 1]))]
                what = f"column {bad[0] + 1} is not a number" if bad else "the label is missing"
                report(Fault(table.place(number), what))
        return
    labels += [text.strip() for text in found]
    yield _smallest(pixels)
