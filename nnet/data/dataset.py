"""Opens a data set: numbers its classes, and finds or makes its splits."""

import numbers
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import (
    Error,
    Fault,
    Place,
    Report,
    file_errors,
    printable,
    refuse,
    suggest,
    warn,
    whole_number,
)
from nnet._support.files import PathLike, beside, check_path, class_name
from nnet.data.fetching import PUBLIC, folder_of
from nnet.data.holdout import Groups, held_out
from nnet.data.sources import Source, Stored, Subset, as_whole_number, column_of, describe
from nnet.data.sources.boxes import Boxed, Boxes
from nnet.data.sources.splits import SPLITS

if TYPE_CHECKING:
    from nnet.data.layouts import Found

BUNDLED = {"fashion-sample": Path(__file__).with_name("fashion-sample")}
VALID_FRACTION = 0.2
MISSING = re.compile(r"n/?a|nan|null|<na>|[?-]|#.*", re.I)


@dataclass(frozen=True)
class Dataset:
    """The splits of a data set, and its class names.

    `validation` says where `valid` came from. `location` opens the same data again. `unsplit` is
    all of the images, where the data has no splits of its own. Where images were held out, `train`
    and `valid` have their `indices` in `held_from`.
    """

    train: Source
    valid: Source | None = None
    test: Source | None = None
    names: list[str] | None = None
    validation: str = "the validation split"
    location: str | None = None
    unsplit: Source | None = None
    layout: str = "a source"
    held_from: Source | None = None


def open_data(
    data: PathLike,
    names: Sequence[str] | None = None,
    *,
    valid_fraction: float | None = None,
    valid_group: Groups = None,
    first_label: int = 0,
    shape: Shape | None = None,
    boxes: bool | None = None,
    _report: Report = refuse,
    _lists: Collection[str] = ("train", "valid", "test"),
) -> Dataset:
    """Opens a data set by its name, or a file or a folder of any layout in docs/data.md.

    Named classes are numbered by their place in `names`, or else in sorted order. Numbered ones
    count from `first_label`. Without a validation split, `valid_fraction` of each class is held
    out, keeping each `valid_group` whole. `shape` is that of an image stored as a flat row.
    `boxes` says whether images have boxes or classes; by default, their files tell.
    """
    # Their readers would slow every `import nnet`.
    from nnet.data.box_layouts import BoxOpener, holds_boxes
    from nnet.data.layouts import Opener

    check_path("data", data)
    with file_errors(data, "open the data"):
        location = location_of(data)
        path = _find(data, location)
        boxes = holds_boxes(path) if boxes is None else boxes
        found = (BoxOpener(_report, _lists) if boxes else Opener(_report, shape, _lists)).open(path)
    if location in PUBLIC:
        found = replace(found, names=PUBLIC[location].names.split(","))
    first_label = whole_number("first_label", first_label, least=0)
    boxed = {split: source for split, source in found.splits.items() if isinstance(source, Boxed)}
    labelled = replace(
        found, splits={k: source.boxes for k, source in boxed.items()} or found.splits
    )
    splits, names = _numbered(labelled, _spelled(names), first_label, _report)
    splits |= {
        split: source.with_boxes(cast(Boxes, splits[split])) for split, source in boxed.items()
    }
    dataset = with_validation(_parted(splits), valid_fraction, valid_group)
    return replace(dataset, names=names or None, location=location, layout=found.layout)


def data_beside(name: str, cfg: Path | None) -> PathLike:
    """The data that a cfg names."""
    return name if name in BUNDLED else beside(name, cfg)


def location_of(data: PathLike) -> str:
    """The text that finds the data again from any working directory. A folder that is named like a
    public data set goes before that."""
    path = Path(data)
    if str(data) in BUNDLED or (str(data) in PUBLIC and not path.exists()):
        return str(data)
    # A linked list's paths are beside the link.
    return str(path.resolve() if path.is_dir() else path.parent.resolve() / path.name)


def _find(data: PathLike, location: str) -> Path:
    if location in BUNDLED or location in PUBLIC:
        return BUNDLED.get(location) or folder_of(location)
    if not Path(data).exists():
        raise Error(
            f"{printable(data)}: there is no such file or folder; the data sets known by name are "
            f"{', '.join([*BUNDLED, *PUBLIC])}"
        )
    return Path(data)


def _spelled(names: Sequence[str] | None) -> list[str]:
    return [class_name(str(name)) for name in names or ()]


def _numbered(
    found: "Found", given: list[str], first_label: int, report: Report
) -> tuple[dict[str, Stored], list[str]]:
    """Numbers all splits alike, by name wherever names allow."""
    lead = found.splits.get("train") or next(iter(found.splits.values()))
    own = _spelled(found.names) or sorted(set(_spelled(lead.classes)))
    names = given or own
    places = {name: number for number, name in reversed(list(enumerate(names)))}
    splits = {}
    for split, source in found.splits.items():
        labels, classes = source.labels, _spelled(source.classes)
        if source.classes is None:
            labels = labels - first_label
            values, codes = np.unique_inverse(labels)
            texts = [own[n] if 0 <= n < len(own) else str(n + first_label) for n in values]
            renamed = own != names and (own or all(map(str.isdecimal, names)))
            if renamed and len(places) == len(names) and places.keys() >= set(own or texts):
                labels = np.fromiter(map(places.get, texts, values), np.int64)[codes]
            elif renamed and own and split == next(iter(found.splits)):
                _report_disagreement(own, names, report)
        else:
            _report_gaps(source, classes, report)
            for code in np.unique(labels):
                if classes[code] not in places:
                    advice = "the training labels are numbers"
                    if names:
                        advice = suggest(classes[code], names)
                    first = source.describe(int((labels == code).argmax()))
                    report(
                        Fault(
                            Place(first), f"there is no class '{printable(classes[code])}'", advice
                        )
                    )
            labels = np.array([places.get(name, 0) for name in classes], np.int64)[labels]
        splits[split] = replace(source, labels=labels, classes=None)
    return splits, names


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


def _parted(splits: Mapping[str, Source]) -> Mapping[str, Source]:
    """One manifest may set the splits in a column."""
    column = column_of(splits["train"], "split") if set(splits) == {"train"} else None
    if column is None:
        return splits
    source, named = splits["train"], np.array([SPLITS.get(cell.lower(), "") for cell in column])
    if len(unknown := np.flatnonzero(named == "")):
        raise Error(
            f"{describe(source, unknown[0])}: its split is '{printable(column[unknown[0]])}'; use "
            "train, valid or test"
        )
    return {split: Subset(source, np.flatnonzero(named == split)) for split in set(named.tolist())}


def with_validation(
    splits: Mapping[str, Source], fraction: float | None = None, groups: Groups = None
) -> Dataset:
    if fraction is not None and not (isinstance(fraction, numbers.Real) and 0 <= fraction < 1):
        raise Error(f"valid_fraction must be at least 0 and below 1, not {fraction!r}")
    train, test = splits.get("train", ()), splits.get("test") or None
    asked = fraction is not None or groups is not None
    if splits.get("valid"):
        if asked:
            warn("the data has a validation split, so nothing is held out")
        return Dataset(train, splits["valid"], test)
    if test and not (asked and train):
        return Dataset(train, test, test, validation="the test split")
    fraction, unsplit = VALID_FRACTION if fraction is None else fraction, None if test else train
    if not fraction or not train or not (held := held_out(train, fraction, groups)).any():
        why = "too few images or groups to hold any out" if fraction else "valid_fraction=0"
        return Dataset(train, None, test, validation=why, unsplit=unsplit)
    kept, valid = (Subset(train, np.flatnonzero(mask)) for mask in (~held, held))
    grouped = groups is not None or column_of(train, "group") is not None
    how = f"{held.mean():.0%} of the images, held out" + " in whole groups" * grouped
    return Dataset(kept, valid, test, validation=how, unsplit=unsplit, held_from=train)
