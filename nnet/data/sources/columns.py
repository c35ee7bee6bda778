"""Tells which of a table's columns have its images and its labels."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from nnet._support.errors import Error, printable, warn
from nnet.data.sources.folders import is_image_name
from nnet.data.sources.joining import images_named
from nnet.data.sources.reading import Reading
from nnet.data.sources.splits import MASK_WORDS, SPLIT_CELLS, words_of
from nnet.data.sources.tables import Table, plain_name

LABEL_COLUMNS = ("label", "labels", "class", "target", "category", "y")
LABEL_WORDS = {
    "label",
    "labels",
    "class",
    "classid",
    "classname",
    "category",
    "target",
    "choice",
    "tags",
}
OTHER_COLUMNS = ("", "id", "index", "unnamed: 0", "split", "group", "weight")
# Beside other columns, these are not the labels either.
ABOUT_THE_FILE = {
    "width",
    "height",
    "imageid",
    "annotator",
    "annotationid",
    "createdat",
    "updatedat",
    "leadtime",
}
IMAGE_WORDS = {"image", "img", "file", "filename", "path", "filepath", "photo", "picture"}
MOST_COLUMNS_WITH_IDS = 256  # a wider table holds pixels
FLAGS = {
    "0": False,
    "0.0": False,
    "0,0": False,
    "false": False,
    "": False,
    "1": True,
    "1.0": True,
    "1,0": True,
    "true": True,
}


def image_column(table: Table, reading: Reading) -> int | None:
    """That of files, or else that whose cells are the stems of images."""
    if given := table.given(reading, "image_column"):
        return given[0]
    columns = [n for n, cell in enumerate(table.first) if is_image_name(cell)]
    if not columns and len(table.names) <= MOST_COLUMNS_WITH_IDS:
        columns = _columns_of_stems(table, reading)
    words = {n: set(words_of(table.names[n])) for n in columns}
    columns = [n for n in columns if not words[n] & (MASK_WORDS | {"label"})] or columns
    if not any(map(is_image_name, table.first)):
        columns = [n for n in columns if words[n] & IMAGE_WORDS] or columns
    if len(columns) > 1:
        raise Error(
            f"{printable(table.path)}: it names images in {_listed(table, columns)}; choose one "
            "with image_column="
        )
    return columns[0] if columns else None


def _columns_of_stems(table: Table, reading: Reading) -> list[int]:
    """Those with the most stems. Small numbers, such as labels, may be stems by chance."""
    counts = {}
    for number, name in enumerate(table.names):
        cells = {row[number] for row in table.sample if row[number:]}
        words = set(words_of(name))
        is_number = words & {"x", "y", "width", "height"} or plain_name(name)[1:] in ("min", "max")
        if not is_number and (words & IMAGE_WORDS or not words & LABEL_WORDS):
            known = images_named(cells, table.path, reading)
            if 2 * known > len(cells) and (
                known > 1 or len(table.sample) == 1 or words & IMAGE_WORDS
            ):
                counts[number] = known
    named = {
        n: c for n, c in counts.items() if table.names[n].lower() not in ("", "unnamed: 0", "index")
    } or counts
    hinted = {
        n: c for n, c in named.items() if set(words_of(table.names[n])) & (IMAGE_WORDS | {"id"})
    }
    if not hinted:  # then only a column with another image in every row will do
        named = {n: c for n, c in named.items() if c >= 0.9 * len(table.sample)}
    best = hinted or named
    return [number for number, count in best.items() if count == max(best.values())]


class Labels(NamedTuple):
    columns: list[int]
    label: Callable[[list[str]], str]  # of a row; it raises an Error if the row has not just one


def label_reader(
    table: Table, taken: Collection[int], rows: Sequence[list[str]], reading: Reading
) -> Labels | None:
    """None if no column is left for labels."""
    columns = table.given(reading, "label_column") or _label_columns(table, taken, rows)
    if not columns:
        return None
    if len(columns) > 1:
        if odd := [n for n in columns if not are_flags(rows, n)]:
            raise Error(
                f"{printable(table.path)}: several columns of labels must hold 0 and 1, and "
                f"{_listed(table, odd)} does not; name one with label_column="
            )
        reading.note(f"each class has a column of 0 and 1 in {printable(table.path.name)}")
        names = table.names
        return Labels(columns, lambda row: _only([names[n] for n in columns if _flag(row[n])]))
    (column,), separator = columns, reading.key("label_separator")
    if len(table.names) > 2:
        reading.note(f"the labels are in the column {_listed(table, columns)}")
    if separator is None:
        return Labels(columns, lambda row: row[column] or _only([]))
    return Labels(
        columns, lambda row: _only([*filter(None, map(str.strip, row[column].split(separator)))])
    )


def _flag(cell: str) -> bool:
    if cell.lower() not in FLAGS:
        raise Error(f"expected 0 or 1, not '{printable(cell)}'")
    return FLAGS[cell.lower()]


def _only(labels: list[str]) -> str:
    if not labels:
        raise Error("the label is missing")
    if len(set(labels)) > 1:
        both = " and ".join(f"'{printable(label)}'" for label in labels[:2])
        raise Error(
            f"it has both {both}, and a classifier learns one label for each image; keep one, "
            "or use --task multilabel"
        )
    return labels[0]


def named_for_labels(table: Table, taken: Collection[int] = ()) -> list[int]:
    """The columns whose headers say that they have labels."""
    if (usual := table.column(*LABEL_COLUMNS)) is not None and usual not in taken:
        return [usual]
    free = (n for n in range(len(table.titles)) if n not in taken)
    return [n for n in free if LABEL_WORDS.intersection(words_of(table.titles[n]))]


def free_columns(
    table: Table, taken: Collection[int], rows: Sequence[list[str]], unless: Collection[str] = ()
) -> list[int]:
    """Those that are not known to hold something else than targets, `unless` they are so called."""
    others = {*map(plain_name, OTHER_COLUMNS), *ABOUT_THE_FILE} - set(unless)
    return [
        n
        for n, name in enumerate(table.names)
        if n not in taken
        and plain_name(name) not in others
        and not all(row[n].lower() in SPLIT_CELLS for row in rows)
    ]


def _label_columns(table: Table, taken: Collection[int], rows: Sequence[list[str]]) -> list[int]:
    names = table.names
    others = [
        n for n, name in enumerate(names) if n not in taken and name.lower() not in OTHER_COLUMNS
    ]
    named = named_for_labels(table, taken)
    if len(named) == 1 and (
        plain_name(names[named[0]]) in LABEL_COLUMNS or not _is_one_hot(rows, others)
    ):
        if table.titles and _is_one_hot(rows, others) and named[0] in others:
            every = printable(",".join(names[n] for n in others))
            warn(
                f"{printable(table.path)}: '{printable(names[named[0]])}' is taken as the labels; "
                f"if each column is a class, set label_column={every}"
            )
        return named
    others = [
        n
        for n in others
        if not all(row[n].lower() in SPLIT_CELLS for row in rows)
        or len({row[n] for row in rows}) == 1
    ]
    if len(others) > 1:
        others = [n for n in others if plain_name(names[n]) not in ABOUT_THE_FILE]
    if len(others) <= 1 or (table.titles and _is_one_hot(rows, others)):
        return others
    flags = [n for n in others if are_flags(rows, n) and any(row[n] for row in rows)]
    if table.titles and not named and _is_one_hot(rows, flags):
        return flags
    if named and (as_text := _in_words(named, rows)) is not None:
        return [as_text]
    raise Error(
        f"{printable(table.path)}: cannot tell which column has the labels, of "
        f"{printable(', '.join(names[n] for n in named or others))}; choose with label_column="
    )


def _in_words(columns: list[int], rows: Sequence[list[str]]) -> int | None:
    """Of columns that part the rows alike, as class_id and class_name do, the one with names."""
    combinations = {tuple(row[n] for n in columns) for row in rows}
    if any(len(set(cells)) < len(combinations) for cells in zip(*combinations, strict=True)):
        return None
    return next((n for n in columns if not rows[0][n].isdecimal()), None)


def are_flags(rows: Sequence[list[str]], column: int) -> bool:
    """But for a few cells, which are then faults of their rows."""
    return sum(row[column].lower() in FLAGS for row in rows) >= 0.9 * len(rows)


def _is_one_hot(rows: Sequence[list[str]], columns: list[int]) -> bool:
    """Whether they are flags, of which nearly every row has exactly one."""
    if len(columns) < 2 or not all(are_flags(rows, n) for n in columns):
        return False
    return sum(
        sum(FLAGS.get(row[n].lower(), 0) for n in columns) == 1 for row in rows
    ) >= 0.9 * len(rows)


def _listed(table: Table, columns: list[int]) -> str:
    return " and ".join(f"'{printable(table.names[n])}'" for n in columns[:4])
