"""Files of rows, CSV or JSON Lines: where their header is, and what their cells are."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nnet._support.errors import Error, Fault, Place, Report, printable, suggest
from nnet._support.files import filled_lines, read_lines
from nnet.data.sources import Unlabelled
from nnet.data.sources.folders import is_image_name
from nnet.data.sources.reading import Reading

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
DELIMITERS = ",;\t|"
HEAD_LINES = 50  # that are looked at to tell the layout
NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?", re.I)
PIXEL_TEXT = re.compile(r"([0-9.]+ +){15}")
HEADER_WORDS = re.compile(r"label|class|target|categ|file|path|image|split|(\b|_)id(\b|_)", re.I)

Row = tuple[int, list[str]]  # its line, and its cells


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def cells_of(line: str, delimiter: str) -> list[str]:
    return _trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))


@dataclass(frozen=True)
class Table:
    """A file's layout. Above its data there may be titles, and then a header."""

    path: Path
    delimiter: str
    titles: list[str]  # of the columns; empty if there is no header
    sample: list[list[str]]  # the first rows of data
    start: int  # the lines before them

    @property
    def header(self) -> list[str]:
        return [title.lower() for title in self.titles]

    @property
    def first(self) -> list[str]:
        return self.sample[0]

    @property
    def names(self) -> list[str]:
        """Of the columns, for messages and keys."""
        width = max(map(len, self.sample))
        return self.titles or [f"column {number + 1}" for number in range(width)]

    def place(self, line: int) -> Place:
        return Place(printable(self.path), line)

    def column(self, *names: str) -> int | None:
        """The first that has one of these names, whatever its case and its signs."""
        plain = [plain_name(name) for name in self.titles]
        return next((plain.index(name) for name in names if name in plain), None)

    def given(self, reading: Reading, key: str) -> list[int]:
        """The columns that a key names."""
        value, names = reading.key(key), [name.lower() for name in self.names]
        if value is None:
            return []
        wanted = [value] if value.lower() in names else [part.strip() for part in value.split(",")]
        for name in wanted:
            if name.lower() not in names:
                raise Error(
                    f"{printable(self.path)}: it has no column '{printable(name)}' for {key}=; "
                    + suggest(name, filter(None, self.names))
                )
        return [names.index(name.lower()) for name in wanted]

    def lines(self) -> Iterator[str]:
        return itertools.islice(read_lines(self.path), self.start, None)

    def rows(self, report: Report) -> Iterator[Row]:
        """Each with a cell for every column."""
        width, header = len(self.names), self.header
        reader = csv.reader(self.lines(), delimiter=self.delimiter, skipinitialspace=True)
        for cells in filter(None, map(_trimmed, reader)):
            line = self.start + reader.line_num
            if len(cells) > width:
                fix = f"put quotes around text with a '{printable(self.delimiter)}'"
                report(Fault(self.place(line), f"it has {len(cells)} cells, not {width}", fix))
            # The header comes again where two files were joined.
            elif (
                not header
                or cells[-1].lower() != header[-1]
                or [c.lower() for c in cells] != header
            ):
                yield line, cells + [""] * (width - len(cells))


class JsonLines(Table):
    """An object on each line, whose keys are the columns. A list or an object in it stays JSON."""

    def rows(self, report: Report) -> Iterator[Row]:
        for line, record in json_records(self.path, report):
            yield line, [_as_cell(record.get(title)) for title in self.titles]


def json_records(path: Path, report: Report) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in filled_lines(path):
        try:
            record = json.loads(text)
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict):
            yield line, record
        else:
            report(Fault(Place(printable(path), line), "expected a JSON object on each line"))


def _as_cell(value: object) -> str:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str | int):
        value = value[0]
    return (
        ""
        if value is None
        else value.strip()
        if isinstance(value, str)
        else json.dumps(value, ensure_ascii=False)
    )


def plain_name(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def read_table(path: Path) -> Table:
    if path.suffix.lower() == ".jsonl":
        records = [r for _, r in itertools.islice(json_records(path, lambda _: None), HEAD_LINES)]
        if not (titles := list(dict.fromkeys(key for record in records for key in record))):
            raise Error(f"{printable(path)}: expected a JSON object on each line")
        return JsonLines(
            path, "", titles, [[_as_cell(r.get(t)) for t in titles] for r in records], 0
        )
    head = list(itertools.islice(read_lines(path), HEAD_LINES))
    parted = {mark: [cells_of(line, mark) for line in head] for mark in DELIMITERS}

    def fit(delimiter: str) -> tuple[int, int]:
        widths = [len(row) for row in parted[delimiter] if _is_data(row)]
        return len(widths), min(widths, default=0)

    delimiter = max(DELIMITERS, key=fit)
    rows = parted[delimiter]
    has_names = any(is_image_name(cell) for row in rows for cell in row)
    start = next((number for number, row in enumerate(rows) if _is_data(row)), None)
    if start is not None and (
        has_names or all(_is_data(row) for row in rows[start:] if row) or len(rows[start]) > 64
    ):
        return _below_header(path, delimiter, rows, start)
    return _by_width(path, parted)


def _is_data(cells: list[str]) -> bool:
    """Whether it has an image's name, or what may be pixels."""
    if any(is_image_name(cell) or PIXEL_TEXT.match(cell) for cell in cells):
        return True
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    counting = [str(number) for number in range(len(numbers) + 1)]
    # A header may number its columns, as pandas does.
    is_header = numbers in (counting[:-1], counting[1:]) and not len(cells) == len(numbers) < 256
    return len(numbers) >= max(4, len(cells) / 2) and not is_header


def _header_among(rows: list[list[str]]) -> list[str]:
    """Above it there may be titles, and below it units or explanations."""
    return max(
        reversed(rows),
        key=lambda row: (sum(map(bool, row)), sum(bool(HEADER_WORDS.search(c)) for c in row)),
        default=[],
    )


def _below_header(path: Path, delimiter: str, rows: list[list[str]], start: int) -> Table:
    first, data = rows[start], [row for row in rows if _is_data(row)]
    header = _header_among([row for row in rows[:start] if len(row) >= max(2, len(first))])
    if header == ["0", "1"]:  # pandas's, for columns without names
        return Table(path, delimiter, [], data, start)
    if any(map(is_image_name, first)):
        # A row whose path lacks its suffix must not pass for a header or for units, and be lost.
        for number, row in enumerate(rows[:start]):
            echoes = any(a == b != "" for other in data for a, b in zip(row, other, strict=False))
            if len(row) == len(first) > 1 and all(row) and (echoes or any(map(str.isdecimal, row))):
                above = [each for each in rows[:number] if len(each) >= len(first)]
                return Table(path, delimiter, _header_among(above), data, number)
    return Table(path, delimiter, header, data, start)


def _by_width(path: Path, parted: dict[str, list[list[str]]]) -> Table:
    """For a table in which nothing looks like an image: most of its rows are equally wide."""

    def usual_width(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in parted[delimiter] if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 1))

    delimiter = max(DELIMITERS, key=usual_width)
    rows, width = parted[delimiter], usual_width(delimiter)[1]
    start = next((n for n, row in enumerate(rows) if len(row) >= width), len(rows))
    has_header = (
        any(HEADER_WORDS.search(c) and not re.search("[0-9]", c) for c in rows[start])
        if rows[start:]
        else False
    )
    titles = rows[start] if has_header else []
    start += has_header
    while has_header and rows[start:] and not "".join(rows[start][:1]) and titles[0]:  # units
        start += 1
    if not (sample := [row for row in rows[start:] if row]):
        raise NoImages(f"{printable(path)}: it has no rows")
    return Table(path, delimiter, titles, sample, start)


def not_a_table(path: Path) -> Error:
    return NoImages(
        f"{printable(path)}: expected rows of an image file and its label, or of a label and "
        "pixels; if its images lie elsewhere, set image_folder="
    )


class NoImages(Unlabelled):
    """A table that neither names images nor holds any."""
