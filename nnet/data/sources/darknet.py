"""Darknet's .data files, which name the lists of each split and of the classes."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnet._support.errors import Error, Fault, Place, Report, printable, refuse, suggest, warn
from nnet._support.files import filled_lines, find, find_by_tail, read_names
from nnet.data.sources import Stored, as_whole_number
from nnet.data.sources.lists import open_list
from nnet.data.sources.reading import Reading
from nnet.data.sources.splits import pass_over_test

SPLITS = ("train", "valid", "test")
KEYS = (*SPLITS, "classes", "labels", "names", "backup", "top", "results", "eval", "map", "tree")


def read_settings(
    path: Path, report: Report, warn: Callable[[str], None]
) -> dict[str, tuple[str, Place]]:
    """Each key's value and place. Only the ends of a value are trimmed."""
    settings: dict[str, tuple[str, Place]] = {}
    for number, line in filled_lines(path):
        place, line = Place(printable(path), number), re.split(r"(?:^|\s)[#;]", line)[0]
        key, equals, value = (part.strip() for part in line.partition("="))
        if line and not equals:
            report(Fault(place, f"expected key=value, not '{printable(line[:60])}'"))
        elif key in settings:
            warn(f"{place}: '{key}' is ignored, as an earlier line sets it first")
        elif line and key not in KEYS:
            warn(f"{place}: nothing uses '{printable(key)}'; {suggest(key, KEYS)}")
        elif value:
            settings[key] = value.strip("\"'"), place
    return settings


def written_in(data_file: Path, name: str) -> Path:
    """Darknet's own files lie in cfg/, and count from the folder above; others' have
    paths of another machine."""
    home = data_file.absolute().parent
    return Path(
        find(name, [str(data_file.parent), "", str(home.parent)])
        or find_by_tail(name, home)
        or name
    )


@dataclass(frozen=True)
class DataFile:
    lists: dict[str, Path]  # by split
    names: list[str] | None  # to show
    classes: list[str] | None  # as a classifier's paths have them
    label_folder: Path | None  # of a detector's boxes


def read_data_file(
    path: Path, report: Report, wanted: Collection[str] = SPLITS, quiet: bool = False
) -> DataFile:
    """`labels` is a file of classes or a folder of boxes. It and `names` default to each other."""
    settings, files, folder = (
        read_settings(path, report, (lambda _: None) if quiet else warn),
        {},
        None,
    )
    for key in (key for key in settings if key in (*wanted, "labels", "names")):
        value, place = settings[key]
        if (file := written_in(path, value)).is_file():
            files[key] = file
        elif key == "labels" and file.is_dir():
            folder = file
        else:
            where = "beside this one or in the working directory"
            report(Fault(place, f"there is no file '{printable(value)}', {where}"))
    if not files.keys() & SPLITS:
        raise Error(f"{printable(path)}: it needs a list of images; add {next(iter(wanted))}=")
    lists = {key: read_names(files[key]) for key in ("labels", "names") if key in files}
    classes = lists.get("labels", lists.get("names"))
    counts = {f"{printable(files[key])} has": len(names) for key, names in lists.items()}
    if "classes" in settings:
        value, place = settings["classes"]
        if (count := as_whole_number(value)) is not None:
            counts[f"{place} says"] = count
        else:
            report(Fault(place, f"classes={printable(value)}: expected a whole number"))
    if len(set(counts.values())) > 1:
        report(Fault(None, " and ".join(f"{who} {count} classes" for who, count in counts.items())))
    splits = {split: files[split] for split in SPLITS if split in files}
    return DataFile(splits, lists.get("names", classes), classes, folder)


def open_darknet(path: Path, reading: Reading) -> tuple[dict[str, Stored], list[str] | None]:
    """A classifier's splits, and the names to show."""
    report = reading.report
    data = read_data_file(path, report, reading.lists)
    classes, splits = data.classes, dict[str, Stored]()
    for split, listing in data.lists.items():
        try:
            source = open_list(
                listing, replace(reading, report=refuse) if split == "test" else reading, classes
            )
        except Error as error:
            if split != "test":
                raise
            pass_over_test(error, reading)  # Darknet's test lists have no labels
            continue
        if classes and source.classes:
            for name in sorted(set(source.classes) - set(classes)):
                first = int((source.labels == source.classes.index(name)).argmax())
                advice = suggest(name, classes)
                report(
                    Fault(
                        Place(source.describe(first)),
                        f"there is no class '{printable(name)}'",
                        advice,
                    )
                )
            numbers = {name: number for number, name in enumerate(classes)}
            labels = np.array([numbers.get(name, 0) for name in source.classes])[source.labels]
            source = replace(source, labels=labels, classes=None)
        splits[split] = source
    return splits, data.names
