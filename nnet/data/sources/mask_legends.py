"""Files that name the values or the colours in a data set's masks."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nnet._support.errors import Error, Fault, Place, printable
from nnet._support.files import class_name, filled_lines
from nnet.data.sources import as_whole_number
from nnet.data.sources.folders import Folder
from nnet.data.sources.reading import MaskCoding

FILE_NAME = re.compile(
    r"(_?class(es|_dict.*|_map)|label_?(map|colou?rs)|colou?r_?map)\.(csv|txt)", re.I
)
HEX_COLOUR = re.compile("#[0-9a-fA-F]{6}")


class Legend(NamedTuple):
    """With colours, `coding` has values too, for masks of class numbers: their ids or their
    places."""

    coding: MaskCoding
    names: list[str]


class Entry(NamedTuple):
    name: str
    value: int | None
    colour: int | None


def legend_files(folders: Iterable[Folder]) -> list[Path]:
    return [own.path / name for own in folders for name in own.others if FILE_NAME.fullmatch(name)]


def legend_in(folders: Iterable[Folder]) -> Legend | None:
    return next(filter(None, map(read_legend, legend_files(folders))), None)


def read_legend(path: Path) -> Legend | None:
    """None for another kind of file, such as one of names alone."""
    entries, header = list[Entry](), list[str]()
    for line, text in filled_lines(path):
        place, cells = Place(printable(path), line), _cells_of(text)
        if not any(cells) or (text.startswith("#") and not HEX_COLOUR.match(text)):
            continue
        if not entries and not any(
            as_whole_number(c) is not None or HEX_COLOUR.fullmatch(c) for c in cells
        ):
            header = [cell.lower() for cell in cells]
        elif not (entry := _entry(cells, header)) or (
            entries and _form(entry) != _form(entries[0])
        ):
            if not entries:
                return None
            raise Error(
                Fault(
                    place,
                    "expected a name, and a value or red, green and blue, as in the rows above",
                )
            )
        elif any(
            a == b is not None
            for other in entries
            for a, b in zip(entry[1:], other[1:], strict=True)
        ):
            raise Error(Fault(place, "an earlier class has this value or colour"))
        else:
            entries.append(entry)
    if len(entries) < 2:
        return None
    values = tuple(n if entry.value is None else entry.value for n, entry in enumerate(entries))
    colours = tuple(entry.colour for entry in entries if entry.colour is not None)
    return Legend(MaskCoding(values, colours), [entry.name for entry in entries])


def _cells_of(text: str) -> list[str]:
    text = re.sub(r"^([0-9]+)\s+([0-9]+)\s+([0-9]+)\s", r"\1,\2,\3,", text)  # as CamVid has them
    return [
        cell.strip()
        for cell in next(csv.reader([re.sub(r"[;:\t]", ",", text[:1000])], skipinitialspace=True))
    ]


def _form(entry: Entry) -> list[bool]:
    return [part is None for part in entry]


def _entry(cells: list[str], header: list[str]) -> Entry | None:
    """A header tells red, green and blue; without one, they are the last three numbers."""
    numbers = {n: own for n, cell in enumerate(cells) if (own := as_whole_number(cell)) is not None}
    hexes = [int(cell[1:], 16) for cell in cells if HEX_COLOUR.fullmatch(cell)]
    words = [
        c for n, c in enumerate(cells) if c and n not in numbers and not HEX_COLOUR.fullmatch(c)
    ]
    titled = [
        n
        for own in ("red", "green", "blue")
        for n, title in enumerate(header)
        if title in (own, own[0])
    ]
    places = (
        [] if hexes else titled if len(titled) == 3 else list(numbers)[-3:] * (len(numbers) > 2)
    )
    parts = [numbers.pop(place, -1) for place in places]
    if not words or not all(0 <= part <= 255 for part in parts) or not (numbers or parts or hexes):
        return None
    if len(numbers) > 1 and not (parts or hexes):
        return None
    colour = hexes[0] if hexes else int.from_bytes(parts) if parts else None
    return Entry(class_name(words[0]), next(iter(numbers.values()), None), colour)
