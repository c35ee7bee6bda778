"""Works out which class each value or colour in a data set's masks stands for."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from nnet._support.errors import Error, Fault, Place, printable
from nnet._support.files import class_name, filled_lines
from nnet.data.sources.folders import Folder
from nnet.data.sources.mask_files import WHITE, Seen
from nnet.data.sources.masked import check_class_count
from nnet.data.sources.reading import MaskCoding, Reading
from nnet.vision.masks import IGNORED, colour_of

TABLE_NAME = re.compile(
    r"(_?class(es|_dict.*|_map)|label_?(map|colou?rs)|colou?r_?map)\.(csv|txt)", re.I
)
MOST_NOTED = 12  # classes


class Legend(NamedTuple):
    """A file that names the masks' values or colours."""

    coding: MaskCoding
    names: list[str]


class Classes(NamedTuple):
    coding: MaskCoding
    number: int
    of_masks: list[list[int]]  # for each mask, the class of each of its values


def legend_in(folders: Iterable[Folder]) -> Legend | None:
    paths = (
        own.path / name for own in folders for name in own.others if TABLE_NAME.fullmatch(name)
    )
    return next(filter(None, map(read_legend, paths)), None)


def read_legend(path: Path) -> Legend | None:
    """Lines of a name and a value, or of a name and a colour's red, green and blue. None for any
    other file, such as one of names alone."""
    rows: dict[int, tuple[str, list[int]]] = {}
    for line, text in filled_lines(path):
        spaced = re.sub(r"^([0-9]+)\s+([0-9]+)\s+([0-9]+)\s", r"\1,\2,\3,", text)  # CamVid's
        cells = [c.strip() for c in next(csv.reader([re.sub(r"[;:\t]", ",", spaced)])) if c.strip()]
        numbers = [int(cell) for cell in cells if re.fullmatch("[0-9]{1,5}", cell)]
        words = [cell for cell in cells if not cell.isdecimal()]
        if hexes := [word for word in words if re.fullmatch("#[0-9a-fA-F]{6}", word)]:
            numbers, words = list(bytes.fromhex(hexes[0][1:])), [w for w in words if w not in hexes]
        if words and numbers and not words[0].startswith("#"):
            rows[line] = class_name(words[0]), numbers[-3:]
        elif rows and cells and not text.startswith("#"):
            raise Error(
                Fault(Place(printable(path), line), "expected a name, and a value or a colour")
            )
    if len(rows) < 2:
        return None
    width, codes = len(next(iter(rows.values()))[1]), dict[int, str]()
    for line, (name, numbers) in rows.items():
        if len(numbers) != width or width == 2 or (width == 3 and max(numbers) > 255):
            text = "expected one value in every row, or red, green and blue from 0 to 255"
            raise Error(Fault(Place(printable(path), line), text))
        if codes.setdefault(int.from_bytes(numbers) if width == 3 else numbers[0], name) != name:
            raise Error(
                Fault(Place(printable(path), line), "an earlier class has this value or colour")
            )
    coding = MaskCoding((), tuple(codes)) if width == 3 else MaskCoding(tuple(codes))
    return Legend(coding, list(codes.values()))


def classes_of(masks: Sequence[Seen], known: MaskCoding, reading: Reading) -> Classes:
    """`known` is a trained model's coding or a legend's, if there is either."""
    reading.used_keys.add("ignore_label")
    ignored, numbers = reading.keys.ignore_label, _numbers_in(masks)
    coding = known if any(known) else _coding_for(masks, numbers, ignored)
    readings = []  # each as what the masks hold, and the class of each such code
    if numbers is not None and coding.values:
        readings.append((numbers, {IGNORED: IGNORED} | _places(coding.values) | {ignored: IGNORED}))
    if coding.colours:
        blank = None if ignored is None else ignored * WHITE
        readings.append(([m.colours for m in masks], _places(coding.colours) | {blank: IGNORED}))
    if not readings:
        raise Error(
            f"{printable(masks[0].path)}: it is in colour, but the classes are known by numbers"
        )
    fitting = (pair for pair in readings if set().union(*pair[0]) <= pair[1].keys())
    codes, classes = next(fitting, readings[0])
    for mask, own in zip(masks, codes, strict=True):
        if unknown := [code for code in own if code not in classes]:
            what = f"value {unknown[0]}" if codes is numbers else f"colour #{unknown[0]:06x}"
            fix = "correct the mask, or train for these classes with --fit-classes"
            reading.report(Fault(Place(printable(mask.path)), f"no class has its {what}", fix))
    _note(
        coding,
        codes is numbers and ignored is None and any(IGNORED in own for own in codes),
        reading,
    )
    check_class_count(count := max(map(len, coding)))
    return Classes(coding, count, [[classes.get(code, IGNORED) for code in own] for own in codes])


def _places(codes: Sequence[int]) -> dict[int | None, int]:
    return {code: place for place, code in enumerate(codes)}


def _numbers_in(masks: Sequence[Seen]) -> list[list[int]] | None:
    """Each mask's values as numbers, unless only their colours can tell the classes."""
    entries = {
        pair for m in masks if m.has_palette for pair in zip(m.values, m.colours, strict=True)
    }
    share_a_palette = len(dict(entries)) == len(entries)
    if share_a_palette and all(mask.has_palette for mask in masks):
        return [mask.values for mask in masks]
    if all(colour % WHITE == 0 for mask in masks for colour in mask.colours):
        return [[colour // WHITE for colour in mask.colours] for mask in masks]
    is_numbered = share_a_palette and not any(mask.is_colour for mask in masks)
    return [mask.values for mask in masks] if is_numbered else None


def _coding_for(
    masks: Sequence[Seen], numbers: list[list[int]] | None, ignored: int | None
) -> MaskCoding:
    if numbers is None:
        colours = {colour for mask in masks for colour in mask.colours}
        return MaskCoding((), tuple(sorted(colours - {-1 if ignored is None else ignored * WHITE})))
    found = set().union(*numbers) - {ignored}
    small = found - {IGNORED} if ignored is None and found - {0, IGNORED} else found
    if min(found, default=0) < 0:
        raise Error(f"the masks have the value {min(found)}; set ignore_label={min(found)}")
    # Class numbers may have gaps, but not such as 0, 128 and 255 have.
    are_class_numbers = max(small, default=0) < min(IGNORED, 4 * len(small) + 32)
    values = tuple(range(max(small, default=0) + 1) if are_class_numbers else sorted(found))
    if all(mask.has_palette for mask in masks):
        palette = {
            v: c
            for m, own in zip(masks, numbers, strict=True)
            for v, c in zip(own, m.colours, strict=True)
        }
        return MaskCoding(values, tuple(palette.get(value, _drawn(value)) for value in values))
    is_visible = not are_class_numbers and values[-1] <= 255
    return MaskCoding(values, tuple(value * WHITE for value in values) if is_visible else ())


def _drawn(number: int) -> int:
    return int.from_bytes(colour_of(number))


def _note(coding: MaskCoding, has_255: bool, reading: Reading) -> None:
    codes = list(map(str, coding.values)) or [f"#{colour:06x}" for colour in coding.colours]
    if codes != list(map(str, range(len(codes)))):
        listed = ", ".join(f"{code} as {number}" for number, code in enumerate(codes[:MOST_NOTED]))
        reading.note(f"the masks' classes are {listed}" + " and so on" * (len(codes) > MOST_NOTED))
    if has_255 and IGNORED not in coding.values:
        reading.note(f"mask pixels of {IGNORED} do not count")
