"""Opens a data set: numbers its classes, and finds or makes its splits."""

import numbers
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error, Report, file_errors, printable, refuse, warn, whole_number
from nnet._support.files import PathLike, beside, check_path
from nnet.data.copies import copy_groups
from nnet.data.fetching import PUBLIC, folder_of
from nnet.data.holdout import Groups, fingerprint, held_out
from nnet.data.numbering import spelled
from nnet.data.sources import Files, Source, Stored, Subset, column_of, describe
from nnet.data.sources.reading import (
    EVIDENT_KINDS,
    TARGET_KINDS,
    Account,
    Keys,
    MaskCoding,
    Reading,
)
from nnet.data.sources.splits import SPLIT_CELLS, implied_by_columns, implied_by_paths

if TYPE_CHECKING:
    from nnet.data.layouts import Found

BUNDLED = {"fashion-sample": Path(__file__).with_name("fashion-sample")}
VALID_FRACTION = 0.2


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
    _account: Account | None = field(default=None, repr=False, compare=False)


def splits_of(dataset: Dataset, *wanted: str) -> dict[str, Source]:
    """The splits that have images, or those of them that are wanted. One that serves as two is
    listed once."""
    splits = {"train": dataset.train, "valid": dataset.valid, "test": dataset.test}
    if wanted:
        splits = {split: splits[split] for split in wanted}
    elif dataset.valid is dataset.test:
        del splits["valid"]
    return {split: source for split, source in splits.items() if source}


def account_of(dataset: Dataset) -> Account:
    return dataset._account or Account()  # noqa: SLF001 (Dataset is public, and Account is not)


def open_data(
    data: PathLike,
    names: Sequence[str] | None = None,
    *,
    valid_fraction: float | None = None,
    valid_group: Groups = None,
    first_label: int = 0,
    shape: Shape | None = None,
    boxes: bool | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    label_separator: str | None = None,
    image_folder: PathLike | None = None,
    label_folder: PathLike | None = None,
    mask_folder: PathLike | None = None,
    ignore_label: int | None = None,
    targets: str | Collection[str] | None = None,
    _coding: MaskCoding = MaskCoding(),  # noqa: B008 (it is a tuple)
    _trained_on: str | None = None,
    _report: Report = refuse,
    _lists: Collection[str] = ("train", "valid", "test"),
) -> Dataset:
    """Opens a data set by its name, or a file or a folder of any layout in docs/data.md.

    Named classes are numbered by their place in `names`, or else in sorted order. Numbered ones
    count from `first_label`. Without a validation split, `valid_fraction` of each class is held
    out, keeping each `valid_group` whole. `shape` is that of an image stored as a flat row.
    `targets` says what to read: "classes", "boxes", "masks", "labels" for several of them, or
    "measurements". By default the files tell, but for the last; `boxes` chooses between the first
    two. The other arguments choose among a table's columns and the folders, as the keys of their
    names do.
    """
    from nnet.data.opening import find_splits  # its readers would slow every `import nnet`

    check_path("data", data)
    keys = Keys(
        image_column,
        label_column,
        label_separator,
        image_folder,
        label_folder,
        mask_folder,
        ignore_label,
    )
    with file_errors(data, "open the data"):
        location = location_of(data)
        path = _find(data, location)
        reading = Reading(
            _report, keys.found_from(path), shape, _lists, _wanted(targets, boxes), _coding
        )
        reading.given_names = spelled(names)
        reading.root = reading.folder(path) if path.is_dir() else None
        found = find_splits(path, reading)
    if location in PUBLIC:
        found = replace(found, names=PUBLIC[location].names.split(","))
    first_label = whole_number("first_label", first_label, least=0)
    assembled = partial(_assembled, found, spelled(names), first_label, valid_fraction, valid_group)
    dataset = assembled(reading)
    if _trained_on and _trained_on != fingerprint(dataset.train):
        with suppress(Error), reading.on_trial() as trial:
            trial.account = replace(reading.account, notes=[])
            trial.note("it is split as when the model was trained")
            if fingerprint((plain := assembled(trial, is_plain=True)).train) == _trained_on:
                dataset = plain
    return replace(dataset, location=location, layout=found.layout)


def _wanted(targets: str | Collection[str] | None, boxes: bool | None) -> Collection[str]:
    if targets is None:
        return EVIDENT_KINDS if boxes is None else ("boxes" if boxes else "classes",)
    kinds = tuple(targets) if isinstance(targets, tuple | list) else (targets,)
    if boxes is not None or not kinds or not all(kind in TARGET_KINDS for kind in kinds):
        raise Error(f"targets must be one of {', '.join(TARGET_KINDS)}, and comes without boxes=")
    return cast(tuple[str, ...], kinds)


def _assembled(
    found: "Found",
    given: list[str],
    first_label: int,
    fraction: float | None,
    groups: Groups,
    reading: Reading,
    is_plain: bool = False,
) -> Dataset:
    """Numbers the classes and settles the splits. The first release's runs need that done plainly:
    names sort as text, every category is a class, only a column called split sets splits, and
    copies may be parted."""
    from nnet.data.opening import with_numbered_classes

    splits, names = with_numbered_classes(found, given, first_label, reading, is_plain)
    parted: Mapping[str, Source] = splits
    if set(splits) == {"train"}:
        named = _stated_splits(whole := splits["train"])
        if not (named or is_plain or found.states_splits):
            named = _implied_splits(whole, reading, by_paths=fraction is None and groups is None)
        if named:
            parted = {k: Subset(whole, np.flatnonzero(np.equal(named, k))) for k in set(named)}
    dataset = with_validation(parted, fraction, groups, minds_copies=not is_plain)
    return replace(dataset, names=names or None, _account=reading.account)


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


def _stated_splits(source: Stored) -> list[str] | None:
    """Each image's split, if a table has a column called so."""
    if (column := column_of(source, "split")) is None:
        return None
    named = [SPLIT_CELLS.get(cell.lower(), "") for cell in column]
    if "" in named:
        raise Error(
            f"{describe(source, unknown := named.index(''))}: its split is "
            f"'{printable(column[unknown])}'; use train, valid or test"
        )
    return named


def _implied_splits(source: Stored, reading: Reading, by_paths: bool) -> list[str] | None:
    if implied := implied_by_columns(source.columns):
        reading.note(f"the column '{printable(implied[0])}' gives the splits")
        return implied[1]
    for name, cells in source.columns.items():
        odd = [n for n, cell in enumerate(cells) if cell.lower() not in SPLIT_CELLS]
        if 0 < 2 * len(odd) < len(cells):
            warn(
                f"{source.describe(odd[0])}: its {printable(name)} is '{printable(cells[odd[0]])}'"
                ", so that column does not give the splits; use train, valid or test in every row"
            )
    if by_paths and isinstance(source, Files) and (named := implied_by_paths(source.paths)):
        reading.note("the images' paths give the splits; valid_fraction= would overrule that")
        return named
    return None


def with_validation(
    splits: Mapping[str, Source],
    fraction: float | None = None,
    groups: Groups = None,
    minds_copies: bool = True,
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
    copies = copy_groups([train]) if fraction and minds_copies else []
    if not fraction or not train or not (held := held_out(train, fraction, groups, copies)).any():
        why = "too few images or groups to hold any out" if fraction else "valid_fraction=0"
        return Dataset(train, None, test, validation=why, unsplit=unsplit)
    kept, valid = (Subset(train, np.flatnonzero(mask)) for mask in (~held, held))
    grouped = groups is not None or column_of(train, "group") is not None
    how = f"{held.mean():.0%} of the images, held out" + " in whole groups" * grouped
    return Dataset(kept, valid, test, validation=how, unsplit=unsplit, held_from=train)
