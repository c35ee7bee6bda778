"""Gives the classes of all splits their numbers: names match names, and numbers match numbers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nnet._support.errors import Fault, Place, Report, printable, suggest, warn
from nnet._support.files import class_name
from nnet.data.sources import Stored, as_whole_number
from nnet.data.sources.boxes import Boxes

MISSING = re.compile(r"n/?a|nan|null|<na>|[?-]|#.*", re.I)


def spelled(names: Sequence[str] | None) -> list[str]:
    return [class_name(str(name)) for name in names or ()]


def are_numbers(names: Iterable[str]) -> bool:
    return all(name.isascii() and name.isdecimal() and len(name) < 19 for name in names)


def sorted_names(splits: Mapping[str, Stored], as_text: bool) -> list[str]:
    """The training split's classes, or the boxes' of all splits. Numbers sort as numbers."""
    lead = splits.get("train") or next(iter(splits.values()))
    sources = splits.values() if isinstance(lead, Boxes) else [lead]
    names = sorted({name for source in sources for name in spelled(source.classes)})
    return sorted(names, key=int) if are_numbers(names) and not as_text else names


def numbered_alike(
    sources: Mapping[str, Stored],
    own: list[str],
    names: list[str],
    first_label: int,
    report: Report,
) -> dict[str, Stored]:
    """`own` are the data's names, and `names` those whose places become the numbers."""
    places = {name: number for number, name in reversed(list(enumerate(names)))}
    splits = {}
    for split, source in sources.items():
        labels, classes = source.labels, spelled(source.classes)
        if source.classes is None:
            labels = labels - first_label
            values, codes = np.unique_inverse(labels)
            texts = [own[n] if 0 <= n < len(own) else str(n + first_label) for n in values]
            renamed = own != names and (own or are_numbers(names))
            known = places | _by_value(own or texts, names)
            if renamed and len(places) == len(names) and known.keys() >= set(own or texts):
                labels = np.fromiter(map(known.get, texts, values), np.int64)[codes]
            elif renamed and own and split == next(iter(sources)):
                _report_disagreement(own, names, report)
        else:
            _report_gaps(source, classes, report)
            known = _by_value(classes, names) | places
            for code in np.unique(labels):
                if classes[code] not in known:
                    advice = "the training labels are numbers"
                    if names:
                        advice = suggest(classes[code], names)
                    first = Place(source.describe(int((labels == code).argmax())))
                    report(Fault(first, f"there is no class '{printable(classes[code])}'", advice))
            labels = np.array([known.get(name, 0) for name in classes], np.int64)[labels]
        splits[split] = replace(source, labels=labels, classes=None)
    return splits


def _by_value(classes: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The places of classes that are written with other zeros, as 7 and 007 are."""
    places = {int(name): place for place, name in enumerate(names)} if are_numbers(names) else {}
    if len(places) < len(names) or not are_numbers(classes):
        return {}
    return {name: places[int(name)] for name in classes if int(name) in places}


def warn_of_mixed_kinds(sources: Mapping[str, Stored], names: Sequence[str]) -> None:
    """For `names` that only their sorted order has numbered."""
    for split, source in sources.items():
        if source.classes is None and len(source) and not are_numbers(names):
            warn(
                f"{source.describe(0)}: the {split} labels are numbers and others are names, so 0 "
                f"is taken as '{printable(names[0])}' and so on in sorted order; to be sure, list "
                "the names in their numbers' order with --names"
            )


def _report_disagreement(own: list[str], names: list[str], report: Report) -> None:
    """Other words may mean the same classes, but one word cannot have two numbers."""
    moved = [n for n, name in enumerate(own) if name in names and names[n : n + 1] != [name]]
    number = (moved or [n for n, name in enumerate(own) if name not in names] or [0])[0]
    theirs = f"'{printable(names[number])}'" if number < len(names) else "absent"
    clash = f"class {number} is '{printable(own[number])}' in the data, and {theirs} in the model"
    if moved:
        report(Fault(None, clash, "name the classes alike, or train with --fit-classes"))
    else:
        warn(f"{clash}; the classes are matched by their numbers")


def _report_gaps(source: Stored, classes: list[str], report: Report) -> None:
    """Among numbers, a mark for a missing value would make names of them all."""
    words = [name for name in classes if as_whole_number(name) is None]
    if len(words) < len(classes) and all(map(MISSING.fullmatch, words)):
        for index in np.flatnonzero(np.isin(classes, words)[source.labels]).tolist():
            label = printable(classes[source.labels[index]])
            report(
                Fault(Place(source.describe(index)), f"its label is '{label}'", "give it a number")
            )
