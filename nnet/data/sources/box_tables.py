"""Tables with a row for each box, or with all of an image's boxes in one cell."""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nnet._support.errors import Error, Fault, Place, fault_of, printable
from nnet._support.files import class_name, filled_lines
from nnet.data.sources import Unlabelled
from nnet.data.sources.boxes import CROWD, DIFFICULT, PLAIN, Box, four_numbers
from nnet.data.sources.columns import (
    OTHER_COLUMNS,
    Labels,
    image_column,
    label_reader,
    named_for_labels,
)
from nnet.data.sources.folders import is_image_name
from nnet.data.sources.manifests import csv_errors
from nnet.data.sources.reading import Reading
from nnet.data.sources.sheets import Mark, Marked, Sheet, expecting
from nnet.data.sources.splits import SPLIT_CELLS, implied_by_columns
from nnet.data.sources.tables import (
    HEAD_LINES,
    NUMBER,
    Row,
    Table,
    not_a_table,
    plain_name,
    read_table,
)

ONLY_CLASS = "object"  # where a table has no column of classes
NO_COLUMN = "none"  # as label_column=
KINDS = {"iscrowd": CROWD, "isgroupof": CROWD, "difficult": DIFFICULT}
FORMS: dict[str, Callable[[float, float, float, float], Box]] = {
    "corners": lambda left, top, right, bottom: (left, top, right, bottom),
    "corner and size": lambda x, y, w, h: (x, y, x + w, y + h),
    "centre and size": lambda x, y, w, h: (x - w / 2, y - h / 2, x + w / 2, y + h / 2),
}
LEFT, TOP = "xmin|minx|x1|left|xtl", "ymin|miny|y1|top|ytl"
CENTRE = "{0}cent(er|re)|cent(er|re){0}|c{0}|{0}c"
WIDTH, HEIGHT = "w|width", "h|height"
# The headers of each form, without their signs, and perhaps after bbox, box or roi.
HEADERS = (
    ("corners", LEFT, TOP, "xmax|maxx|x2|right|xbr", "ymax|maxy|y2|bottom|ybr"),
    ("corners", "x0", "y0", "x1", "y1"),
    ("centre and size", CENTRE.format("x"), CENTRE.format("y"), WIDTH, HEIGHT),
    ("corner and size", f"{LEFT}|x", f"{TOP}|y", WIDTH, HEIGHT),
)  # fmt: skip
BOX_LINE = re.compile(r"(.+?)((?:\s+(?:-?[0-9]+(?:\.[0-9]+)?, ?){4}[0-9]+(?:\.0+)?,?)*)")
IN_ONE_CELL = {"bbox": None, "box": None, "bboxxywh": "corner and size", "bboxxyxy": "corners"}


class Written(NamedTuple):
    """A box with its numbers as they stand."""

    image: str
    line: int
    label: str
    numbers: Box
    kind: int = PLAIN


class Form(NamedTuple):
    name: str | None  # None where the numbers themselves must tell
    columns: list[int]


def box_form(table: Table) -> Form | None:
    """How the table gives its boxes, if it has any."""
    if not table.titles:
        # A file, four numbers, and a class's name before or after them.
        for row in table.sample:
            numbers = [n for n, cell in enumerate(row) if NUMBER.fullmatch(cell)]
            if len(row) == 6 and numbers in ([1, 2, 3, 4], [2, 3, 4, 5]):
                return Form(None, numbers)
        return None
    names = list(map(plain_name, table.titles))
    for name, *patterns in HEADERS:
        for prefix in ("b?box|roi", ""):
            found = [
                [n for n, own in enumerate(names) if re.fullmatch(f"({prefix})({p})", own)]
                for p in patterns
            ]
            if all(found):
                return Form(name, [columns[0] for columns in found])
    if (column := table.column(*IN_ONE_CELL, "objects")) is not None:
        return Form(IN_ONE_CELL.get(names[column]), [column])
    return None


def read_box_table(path: Path, reading: Reading) -> Sheet:
    with csv_errors(path):
        table = read_table(path)
        if (form := box_form(table)) is None:
            raise Unlabelled(
                f"{printable(path)}: it has no columns of boxes; head them xmin, ymin, xmax, ymax"
            )
        if (column := image_column(table, reading)) is None:
            raise not_a_table(path)
        rows = list(table.rows(reading.report))
    images = _images(table, column, form, rows, reading)
    is_nested = table.column("objects") in form.columns
    marks = list((_objects if is_nested else _boxes)(table, column, form, rows, reading))
    name = "corner and size" if is_nested else form.name or _form_of(table, marks)
    in_fractions = bool(marks) and max(max(mark.numbers) for mark in marks) <= 1
    if in_fractions and {plain_name(table.names[n]) for n in form.columns} >= {"x", "y"}:
        raise Error(
            f"{printable(path)}: x and y could be a box's corner or its centre; head them xmin and "
            "ymin, or xcenter and ycenter"
        )
    reading.note(f"boxes are given by their {name}, in {'fractions' if in_fractions else 'pixels'}")
    for image, line, label, numbers, kind in marks:
        images[image].marks.append(Mark(line, label, FORMS[name](*numbers), kind))
        images[image].in_fractions = in_fractions
    return Sheet(path, "table of boxes", "", list(images.values()), has_numbers=True)


def _images(
    table: Table, column: int, form: Form, rows: Sequence[Row], reading: Reading
) -> dict[str, Marked]:
    sides = [table.column(f"image{side}", f"img{side}", side) for side in ("height", "width")]
    cells = {name: [row[n] for _, row in rows] for n, name in enumerate(table.header)}
    implied = implied_by_columns(cells)
    splits: Sequence[str | None] = implied[1] if implied else [None] * len(rows)
    images: dict[str, Marked] = {}
    for (line, row), split in zip(rows, splits, strict=True):
        stated = [row[n] for n in sides if n is not None and n not in form.columns]
        is_stated = len(stated) == 2 and all(map(NUMBER.fullmatch, stated))
        size = [float(side.replace(",", ".")) for side in stated] if is_stated else (0, 0)
        if not row[column]:
            raise Error(f"{table.place(line)}: the path is missing")
        image = images.setdefault(row[column], Marked(row[column], size, split=split))
        own = {name: row[n] for n, name in enumerate(table.header) if n not in form.columns}
        image.cells = image.cells or own
        if image.split != split or image.cells.get("split") != own.get("split"):
            raise Error(f"{table.place(line)}: an earlier row has this image in another split")
    return images


def _boxes(
    table: Table, column: int, form: Form, rows: Sequence[Row], reading: Reading
) -> Iterator[Written]:
    """A row without any numbers is an image without boxes."""
    rows = [(line, row) for line, row in rows if any(row[n].strip("[]") for n in form.columns)]
    labels = _box_labels(table, {column, *form.columns}, [row for _, row in rows], reading)
    kinds = {n: KINDS[plain_name(t)] for n, t in enumerate(table.titles) if plain_name(t) in KINDS}
    for line, row in rows:
        try:
            texts = [row[n].replace(",", ".") for n in form.columns]
            numbers = four_numbers(
                texts if texts[1:] else re.split(r"[\s,]+", row[form.columns[0]].strip("[]() "))
            )
            label = class_name(labels.label(row)) if labels else ONLY_CLASS
        except Error as error:
            reading.report(fault_of(error).at(table.place(line)))
        else:
            kind = next((kind for n, kind in kinds.items() if row[n] == "1"), PLAIN)
            yield Written(row[column], line, label, numbers, kind)


def _box_labels(
    table: Table, taken: set[int], rows: list[list[str]], reading: Reading
) -> Labels | None:
    """None where all boxes have one class."""
    if not rows or (given := reading.key("label_column")) == NO_COLUMN:
        return None
    if given or named_for_labels(table, taken) or not table.titles:
        return label_reader(table, taken, rows, reading)
    if (named := table.column("name", "object", "species", "type")) not in (None, *taken):
        return label_reader(table, set(range(len(table.names))) - {named}, rows, reading)
    for number, name in enumerate(table.names):
        cells = {row[number] for row in rows}
        is_text = not all(NUMBER.fullmatch(cell) or cell.lower() in SPLIT_CELLS for cell in cells)
        if number not in taken and name.lower() not in OTHER_COLUMNS and is_text and len(cells) > 1:
            raise Error(
                f"{printable(table.path)}: its column '{printable(name)}' may have the classes; "
                f"choose with label_column={printable(name)}, or label_column={NO_COLUMN} for one "
                "class"
            )
    reading.note(f"no column has classes, so all boxes are '{ONLY_CLASS}'; label_column= names one")
    return None


def _objects(
    table: Table, column: int, form: Form, rows: Sequence[Row], reading: Reading
) -> Iterator[Written]:
    """Hugging Face's: a list of boxes as COCO has them, and a list of their classes."""
    for line, row in rows:
        with expecting(str(table.place(line)), "objects with a list 'bbox' and a list 'category'"):
            objects = json.loads(row[form.columns[0]] or "[]")
            if isinstance(objects, list):
                objects = {
                    key: [each[key] for each in objects] for key in (objects or [["bbox"]])[0]
                }
            key = next(
                (k for k in ("categories", "category_id", "label", "labels") if k in objects),
                "category",
            )
            for box, label in zip(
                objects["bbox"], objects[key] if objects["bbox"] else (), strict=True
            ):
                if label is None:
                    raise ValueError("a category is null")
                yield Written(row[column], line, class_name(str(label)), four_numbers(box))


def _form_of(table: Table, marks: Sequence[Written]) -> str:
    """Tables without a header have corners, and a bbox is COCO's, unless the numbers cast doubt."""
    beyond = [box[2] > box[0] and box[3] > box[1] for box in (mark.numbers for mark in marks)]
    if all(beyond) and not (table.titles and marks):
        return "corners"
    if table.titles and not all(beyond) and max(max(mark.numbers) for mark in marks) > 1:
        return "corner and size"
    fix = (
        "head the column bbox_xywh or bbox_xyxy"
        if table.titles
        else "add a header, such as file,xmin,ymin,xmax,ymax,class"
    )
    raise Error(
        f"{printable(table.path)}: its boxes could be two corners, or a corner and a size; {fix}"
    )


def is_box_list(path: Path) -> bool:
    with suppress(Error):
        lines = itertools.islice(filled_lines(path), HEAD_LINES)
        return any((match := BOX_LINE.fullmatch(line)) and match[2] for _, line in lines)
    return False


def read_box_list(path: Path, reading: Reading) -> Sheet:
    """On each line a path, and then left,top,right,bottom,class for each box."""
    images = []
    for number, line in filled_lines(path):
        match = BOX_LINE.fullmatch(line)
        if not match or not is_image_name(match[1]):
            text = "expected an image's path, and left,top,right,bottom,class for each box"
            reading.report(Fault(Place(printable(path), number), text))
            continue
        boxes = (box.split(",") for box in re.sub(", (?=[0-9])", ",", match[2]).split())
        images.append(
            Marked(match[1], marks=[Mark(number, box[4], four_numbers(box[:4])) for box in boxes])
        )
    return Sheet(path, "list of boxes", "", images, has_numbers=True)
