"""Recognises a data set's layout, and finds or makes its splits."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnet import random
from nnet.data.sources import Files, Source, Subset, labels_of
from nnet.data.sources.folders import class_files, label_files, subfolders
from nnet.data.sources.idx import find_idx, open_idx
from nnet.errors import Error, file_errors, printable
from nnet.files import PathLike, read_names

BUNDLED = {"fashion-sample": Path(__file__).with_name("fashion-sample")}
SPLIT_FOLDERS = {
    "train": "train",
    "training": "train",
    "valid": "valid",
    "val": "valid",
    "validation": "valid",
    "test": "test",
    "testing": "test",
}
HELD_OUT = 5  # one image in so many


@dataclass(frozen=True)
class Dataset:
    """`validation` says where `valid` came from. `location` opens the same data again.
    `unsplit` is all of the images, where the data has no splits of its own."""

    train: Source
    valid: Source | None = None
    test: Source | None = None
    names: list[str] | None = None
    validation: str = "the validation split"
    location: str | None = None
    unsplit: Source | None = None

    @property
    def by_name(self) -> bool:
        """Whether its classes are folders, whose numbers depend on the names given."""
        return isinstance(self.unsplit or self.train, Files)


def open_data(data: PathLike, names: Sequence[str] | None = None) -> Dataset:
    """Opens a bundled data set by name, a folder, or a file of IDX images.

    Class folders are numbered by their place in `names`, or else in sorted order.
    """
    path = BUNDLED.get(str(data), Path(data))
    with file_errors(data, "open the data"):
        if not path.exists():
            raise Error(
                f"{printable(data)}: there is no such file or folder; the bundled data is "
                f"{', '.join(BUNDLED)}"
            )
        splits: dict[str, Source]
        if idx_files := find_idx(path) if path.is_dir() else {"train": path}:
            splits = {split: open_idx(file) for split, file in idx_files.items()}
            lists = sorted(path.glob("*.names"))
            names = names or (read_names(lists[0]) if len(lists) == 1 else None)
        else:
            classes = {split: class_files(folder) for split, folder in _split_folders(path).items()}
            names = names or list(classes.get("train") or next(iter(classes.values())))
            splits = {split: label_files(files, names) for split, files in classes.items()}
    location = str(data) if str(data) in BUNDLED else str(path.resolve())
    return with_validation(splits, list(names) if names else None, location)


def _split_folders(folder: Path) -> dict[str, Path]:
    """Subfolders such as train/ are splits if they hold classes, and are otherwise classes."""
    splits: dict[str, Path] = {}
    for path in subfolders(folder):
        split = SPLIT_FOLDERS.get(path.name.lower())
        if split and subfolders(path) and splits.setdefault(split, path) != path:
            raise Error(
                f"{printable(folder)}: both {splits[split].name}/ and {path.name}/ look like the "
                f"{split} split; keep one of them"
            )
    if splits and "train" not in splits and len(subfolders(folder)) > len(splits):
        raise Error(
            f"{printable(folder)}: it has {next(iter(splits.values())).name}/ but no train/; put "
            "the training images' class folders in train/"
        )
    return splits or {"train": folder}


def with_validation(
    splits: dict[str, Source], names: list[str] | None = None, location: str | None = None
) -> Dataset:
    train, test = splits.get("train", ()), splits.get("test")
    if "valid" in splits:
        return Dataset(train, splits["valid"], test, names, location=location)
    if test is not None:
        return Dataset(train, test, test, names, "the test split", location)
    held = _held_out(train)
    if not held.any():
        return Dataset(train, None, None, names, "too few images to hold any out", location, train)
    kept, valid = (Subset(train, np.flatnonzero(mask)) for mask in (~held, held))
    return Dataset(kept, valid, None, names, "a fifth of the images, held out", location, train)


def _held_out(source: Source) -> np.ndarray:
    """A fifth of each class, the same whatever the run's seed."""
    labels = labels_of(source)
    classes = np.zeros(len(source), int) if labels is None else np.unique_inverse(labels)[1]
    order = np.lexsort((random.bits(random.Stream.HOLDOUT, np.arange(len(source))), classes))
    counts = np.bincount(classes)
    rank = np.arange(len(source)) - (np.cumsum(counts) - counts)[classes[order]]
    held = np.zeros(len(source), bool)
    held[order] = rank < np.round(counts / HELD_OUT)[classes[order]]
    return held
