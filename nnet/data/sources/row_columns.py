"""Reads several labels, or measurements, from a table's columns."""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, Fault, printable
from nnet._support.files import class_name
from nnet.data.sources import Unlabelled
from nnet.data.sources.columns import FLAGS, are_flags, free_columns, named_for_labels
from nnet.data.sources.reading import Reading
from nnet.data.sources.rows import Cells, Rows, label_lists, measurements
from nnet.data.sources.tables import NUMBER, Table

Lines = Mapping[int, list[str]]  # the cells of each


class SeveralLabels(Exception):
    """A table that was being read for classes has rows with several, and those are welcome."""


def has_several_labels(
    table: Table, taken: Collection[int], lines: Lines, reading: Reading
) -> bool:
    """Whether it leaves no doubt: all of its labels are flags, or their separator is stated."""
    given, rows = table.given(reading, "label_column"), list(lines.values())
    columns = given or free_columns(table, taken, rows)
    is_doubtful = not (given or table.titles) or (
        not given and set(columns) & set(named_for_labels(table, taken))
    )
    if len(columns) > 1 and all(are_flags(rows, n) for n in columns) and not is_doubtful:
        return any(sum(FLAGS.get(row[n].lower(), 0) for n in columns) > 1 for row in rows)
    columns, separator = (
        given or named_for_labels(table, taken) or columns,
        reading.keys.label_separator,
    )
    return (
        bool(separator)
        and len(columns) == 1
        and any(str(separator) in row[columns[0]] for row in rows)
    )


def read_rows(
    table: Table, taken: Collection[int], lines: Lines, reading: Reading
) -> tuple[list[int], Rows]:
    """The columns that have the targets, and those."""
    rows, are_labels = list(lines.values()), reading.targets == "labels"
    columns = table.given(reading, "label_column") or _likely(table, taken, rows, are_labels)
    names, places = [class_name(table.names[n]) for n in columns], list(map(table.place, lines))
    if len(set(names)) < len(names):
        raise Error(f"{printable(table.path)}: two of its columns of targets have the same name")
    cells = [Cells([row[n] for row in rows], places) for n in columns]
    if len(table.names) > 2:
        reading.note(f"the targets are in {', '.join(repr(printable(name)) for name in names)}")
    if not are_labels:
        values = [
            measurements(own, name, reading, table.delimiter == ";")
            for own, name in zip(cells, names, strict=True)
        ]
    elif len(columns) == 1 and (reading.keys.label_separator or not _has_flag_cells(cells[0])):
        return columns, label_lists(cells[0], reading)
    else:
        values = [_flags(own, name, reading) for own, name in zip(cells, names, strict=True)]
    return columns, Rows(names, np.column_stack(values), is_complete=True)


def _has_flag_cells(cells: Cells) -> bool:
    """A column of names may be nearly all empty, and empty cells pass for flags."""
    filled = [text.lower() in FLAGS for text in cells.texts if text]
    has_lists = any(sign in text for text in cells.texts for sign in "|;[")
    return 2 * sum(filled) > len(filled) and not has_lists


def _flags(cells: Cells, name: str, reading: Reading) -> Array:
    for text, place in zip(*cells, strict=True):
        if text.lower() not in FLAGS:
            reading.report(
                Fault(place, f"its {printable(name)} is '{printable(text[:40])}'", "write 0 or 1")
            )
    return np.array([FLAGS.get(text.lower(), 0) for text in cells.texts], np.float32)


def _likely(
    table: Table, taken: Collection[int], rows: list[list[str]], are_labels: bool
) -> list[int]:
    """The only columns that can be meant. Among others, a column of numbers could be anything."""
    free = free_columns(
        table, taken, rows, unless=() if are_labels else ("weight", "width", "height")
    )
    named = named_for_labels(table, taken)

    def mostly(column: int, fits: Callable[[str], object]) -> bool:
        filled = [row[column].lower() for row in rows if row[column]]
        return 2 * sum(map(bool, map(fits, filled))) >= len(filled)

    if are_labels:
        fitting = [n for n in free if mostly(n, FLAGS.__contains__)]
        is_sure = len(fitting) > 1 and fitting == free
    else:
        fitting = [n for n in free if mostly(n, NUMBER.match)]
        is_sure = len(fitting) == 1
    if is_sure or len(free) == 1 or (len(named) == 1 and are_labels):
        return fitting if is_sure else named or free
    if not free:
        raise Unlabelled(f"{printable(table.path)}: it has no column of targets")
    listed = ",".join(table.names[n] for n in fitting or free)
    raise Error(
        f"{printable(table.path)}: cannot tell which columns have the targets; choose one or "
        f"several, as in label_column={printable(listed)}"
    )
