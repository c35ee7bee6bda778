"""Opens a table of classes: one that names each image and its label, or one of pixels."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from nnet._support.errors import Error, fault_of, printable
from nnet._support.files import find
from nnet.data.sources import Files, Stored
from nnet.data.sources.columns import Labels, image_column, label_reader
from nnet.data.sources.joining import search_folders
from nnet.data.sources.lists import Entry, label_entries
from nnet.data.sources.pixel_tables import open_pixel_rows, open_pixel_texts
from nnet.data.sources.reading import Reading
from nnet.data.sources.row_columns import SeveralLabels, has_several_labels, read_rows
from nnet.data.sources.splits import implied_by_columns
from nnet.data.sources.tables import NUMBER, PIXEL_TEXT, Table, not_a_table, read_table


@contextmanager
def csv_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise Error(f"{printable(path)}: {error}; look for a quote that is not closed") from None


def open_table(path: Path, reading: Reading) -> Stored:
    with csv_errors(path):
        table = read_table(path)
        texts = [n for n, cell in enumerate(table.first) if PIXEL_TEXT.match(cell)]
        images, first = image_column(table, reading), table.first + [""] * len(table.names)
        has_files = images is not None and find(first[images], search_folders(path, reading))
        if texts and (images in (None, *texts) or not has_files):
            return open_pixel_texts(table, texts[0], reading)
        if images is not None:
            return _manifest(table, images, reading)
        if sum(bool(NUMBER.fullmatch(cell)) for cell in table.first) < 4 or not table.delimiter:
            raise not_a_table(path)
        return open_pixel_rows(table, reading)


def _manifest(table: Table, images: int, reading: Reading) -> Files:
    rows = dict(table.rows(reading.report))
    targets = None
    if reading.targets in ("labels", "measurements"):
        columns_read, targets = read_rows(table, {images}, rows, reading)
        labels: Labels | None = Labels(columns_read, lambda _: "0")  # replaced below
    elif "labels" in reading.wanted and has_several_labels(table, {images}, rows, reading):
        raise SeveralLabels
    else:
        labels = label_reader(table, {images}, list(rows.values()), reading)
    taken = {images, *(labels.columns if labels else ())}
    others = {name.lower(): n for n, name in enumerate(table.names) if name and n not in taken}

    def entries() -> Iterator[Entry]:
        for line, cells in rows.items():
            try:
                if not cells[images]:
                    raise Error("the path is missing")
                yield line, cells[images], labels.label(cells) if labels else None
            except Error as error:
                reading.report(fault_of(error).at(table.place(line)))

    def columns(lines: Sequence[int]) -> dict[str, list[str]]:
        return {name: [rows[line][n] for line in lines] for name, n in others.items()}

    def splits(lines: Sequence[int]) -> list[str] | None:
        return (implied_by_columns(columns(lines)) or (None, None))[1]

    source = label_entries(table.path, entries(), reading, splits=splits)
    if targets:
        values = targets.values[np.isin(list(rows), source.lines)]
        source = replace(
            source, labels=values, classes=targets.names, has_columns_of_targets=targets.is_complete
        )
    return replace(source, columns=columns(source.lines))
