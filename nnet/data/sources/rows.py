"""Images with a row of numbers each: a 0 or 1 for every class, or measurements."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, Fault, Place, printable, suggest, warn
from nnet._support.files import class_name
from nnet.data.sources import Source, Stored, whole
from nnet.data.sources.reading import Reading, counted

SEPARATORS = "|;,"  # between the labels in a cell, where none is stated
MISSING = re.compile(r"|n/?a|nan|null|none|<na>|#n/a|[?-]", re.I)
PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?", re.I)
THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}([., '\u00a0\u202f])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?"
)


class Rows(NamedTuple):
    names: list[str]  # of the columns
    values: Array
    is_complete: bool  # its file has a column for each name, so any other name is unknown to it


class Cells(NamedTuple):
    """A column's texts, and where each stands."""

    texts: Sequence[str]
    places: Sequence[Place]


def label_lists(cells: Cells, reading: Reading) -> Rows:
    """From cells that each name any number of classes."""
    separator = reading.key("label_separator") or _separator_in(cells)

    def labels_in(text: str) -> list[str]:
        is_list = text.startswith("[") and text.endswith("]")  # as JSON or Python writes one
        parts = text[1:-1].split(",") if is_list else text.split(separator)
        return [name for part in parts if (name := class_name(part.strip(" '\"" * is_list)))]

    if marks := {text for text in cells.texts if text and MISSING.fullmatch(text)}:
        reading.note(f"a cell of '{printable(min(marks))}' has no label")
    each = [[] if text in marks else labels_in(text) for text in cells.texts]
    places = {name: n for n, name in enumerate(dict.fromkeys(name for own in each for name in own))}
    values = np.zeros((len(each), len(places)), np.float32)
    for row, own in zip(values, each, strict=True):
        row[[places[name] for name in own]] = 1
    return Rows(list(places), values, is_complete=False)


def _separator_in(cells: Cells) -> str:
    texts = {text for text in cells.texts if not text.startswith("[")}
    signs = [sign for sign in SEPARATORS if any(sign in text for text in texts)]
    words = Counter(word for text in texts for word in set(text.split()))
    if len(signs) == 1 or not (signs or max(words.values(), default=0) > 1):
        return (signs or SEPARATORS)[0]
    doubtful = min(t for t in texts if (signs[-1] in t if signs else " " in t))
    fix = "name the sign between labels with label_separator=, such as | or space"
    text = f"cannot tell whether '{printable(doubtful)}' is one label or several"
    raise Error(Fault(cells.places[cells.texts.index(doubtful)], text, fix))


def measurements(
    cells: Cells, name: str, reading: Reading, commas_are_decimal: bool = False
) -> Array:
    """A column's numbers, with NaN for an empty cell."""
    texts = [text.replace("\u2212", "-") for text in cells.texts]
    # 1,234 and 1.234 are told only by the company that they keep.
    shown = {sign for sign in ",." if any(_shows_decimals(text, sign) for text in texts)}
    decimals = shown or ({","} if commas_are_decimal else {"."})
    values = np.full(len(texts), np.nan)
    for number, (text, place) in enumerate(zip(texts, cells.places, strict=True)):
        try:
            values[number] = np.nan if MISSING.fullmatch(text) else _number(text, decimals, shown)
        except Error as error:
            reading.report(
                Fault(place, f"its {printable(name)} is '{printable(text[:40])}'", str(error))
            )
    if empty := sum(map(bool, map(MISSING.fullmatch, texts))):
        file = cells.places[0].file.rpartition("/")[2]
        reading.note(
            f"{counted(empty, 'empty cell')} of '{printable(name)}' in {file} left out of the loss"
        )
    return values


def _shows_decimals(text: str, sign: str) -> bool:
    is_last = re.fullmatch(rf"[^{sign}]*[{sign}][0-9]+(e.*)?", text, re.I)
    return bool(is_last) and not THOUSANDS.fullmatch(text)


def _number(text: str, decimals: set[str], shown: set[str]) -> float:
    """`decimals` are the signs that can be taken for decimal ones, and `shown` those that are."""
    if (doubtful := THOUSANDS.fullmatch(text)) and doubtful[1] not in decimals:
        if shown != {","}:
            raise Error(
                f"'{doubtful[1]}' may part thousands or decimals; write the number without it"
            )
        text = text.replace(".", "")
    if not PLAIN_NUMBER.fullmatch(text.replace(",", ".")) and (grouped := GROUPED.fullmatch(text)):
        text = text.replace(grouped[1], "")
    if not PLAIN_NUMBER.fullmatch(text := text.replace(",", ".")) or np.isinf(float(text)):
        raise Error("write a number without its unit, or leave the cell empty")
    return float(text)


def rows_in(source: Stored, reading: Reading) -> Rows:
    """A source's rows. One that has a single label for each image, as a list does, is read anew."""
    if source.labels.ndim == 2:
        return Rows(source.classes or [], source.labels, source.has_columns_of_targets)
    texts = [source.classes[n] if source.classes else str(n) for n in source.labels.tolist()]
    cells = Cells(texts, [Place(source.describe(index)) for index in range(len(texts))])
    if reading.targets == "labels":
        return label_lists(cells, reading)
    return Rows(["value"], measurements(cells, "label", reading)[:, None], True)


def in_one_order(
    splits: Mapping[str, Stored], given: Sequence[str], reading: Reading
) -> tuple[dict[str, Stored], list[str]]:
    """Gives all splits the same columns: those that are `given` by name, or else their own."""
    rows = {split: rows_in(source, reading) for split, source in splits.items()}
    lead = rows.get("train") or next(iter(rows.values()))
    found = sorted({name for own in rows.values() for name in own.names}, key=_by_value)
    names, ordered = list(given) or (lead.names if lead.is_complete else found), {}
    if len(names) == len(found) == 1:  # nothing can be mixed up
        if lead.is_complete and names != found != ["value"]:
            warn(
                f"the column '{printable(found[0])}' is taken for the model's "
                f"'{printable(names[0])}'"
            )
        rows = {
            split: own._replace(names=names) if reading.targets != "labels" else own
            for split, own in rows.items()
        }
    if not names:
        raise Error(
            f"{next(iter(splits.values())).describe(0)}: neither it nor any other has a label"
        )
    for split, own in rows.items():
        values, place = (
            np.zeros((len(own.values), len(names)), own.values.dtype),
            splits[split].describe,
        )
        for name, column in zip(own.names, own.values.T, strict=True):
            if name in names:
                values[:, names.index(name)] = column
            else:
                text = (
                    f"there is no {'column' if own.is_complete else 'class'} "
                    f"'{printable(name)}' in the model"
                )
                reading.report(
                    Fault(Place(place(int(column.argmax()))), text, suggest(name, names))
                )
        if own.is_complete and (absent := [name for name in names if name not in own.names]):
            text = f"its table gives no column '{printable(absent[0])}'"
            reading.report(Fault(Place(place(0)), text, "name all with label_column="))
        ordered[split] = replace(splits[split], labels=values, classes=None)
    return ordered, names


def _by_value(name: str) -> tuple[float, str]:
    return int(name) if name.isdecimal() and len(name) < 19 else np.inf, name


def target_rows(source: Source) -> Array | None:
    """The targets, if one of nnet's own sources has a row of numbers for each image."""
    base, picks = whole(source, np.arange(len(source)))
    return base.labels[picks] if isinstance(base, Stored) and base.labels.ndim == 2 else None
