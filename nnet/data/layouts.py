"""Recognises what kind of data a file or a folder holds, and opens each of its splits."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error, Report, printable, warn
from nnet._support.files import read_names
from nnet.data.sources import Arrays, Stored
from nnet.data.sources.arrays import open_npy, open_npz, role_of
from nnet.data.sources.cifar import CIFAR_NAME, open_cifar
from nnet.data.sources.darknet import open_darknet
from nnet.data.sources.folders import (
    holds_images,
    is_image_name,
    is_visible,
    open_classes,
    subfolders,
)
from nnet.data.sources.idx import IMAGES_NAME, open_idx
from nnet.data.sources.lists import open_list
from nnet.data.sources.splits import holds_no_class, opened_splits, split_named
from nnet.data.sources.tables import open_table
from nnet.data.sources.tfrecord import RECORDS_NAME, open_records
from nnet.data.sources.webdataset import open_tars


def _suffix(pattern: str) -> re.Pattern[str]:
    return re.compile(rf".*\.({pattern})", re.I)


@dataclass(frozen=True)
class Layout:
    """A kind of file that holds data."""

    pattern: re.Pattern[str]  # of its name
    # Opens one split's files. It is None where one file sets several splits; see Opener.
    open: Callable[[list[Path], "Opener"], Stored] | None
    is_sharded: bool = False  # a split may be several files
    is_sure: bool = False  # such a file in a folder is surely the data
    prefers_split_names: bool = False  # files named like train or test put a folder's others aside


def _only_split(splits: Mapping[str, Stored]) -> Stored:
    return _as_train(splits)["train"]


# In the order in which a folder is searched for them.
LAYOUTS = {
    "Darknet lists": Layout(_suffix("data"), None, is_sure=True),
    "IDX": Layout(IMAGES_NAME, lambda files, _: open_idx(files[0]), is_sure=True),
    "CIFAR": Layout(CIFAR_NAME, lambda files, _: open_cifar(files), is_sharded=True, is_sure=True),
    "TFRecord": Layout(
        RECORDS_NAME, lambda files, by: open_records(files, by.report), is_sharded=True
    ),
    "tar shards": Layout(
        _suffix("tar"), lambda files, by: open_tars(files, by.report), is_sharded=True
    ),
    "npz": Layout(
        _suffix("npz"),
        lambda files, by: _only_split(open_npz(files[0], by.shape)),
        prefers_split_names=True,
    ),
    "npy": Layout(_suffix("npy"), None),
    "CSV": Layout(
        _suffix("csv|tsv"),
        lambda files, by: open_table(files[0], by.report, by.shape),
        prefers_split_names=True,
    ),
    "list": Layout(
        _suffix("txt|list"),
        lambda files, by: open_list(files[0], by.report),
        prefers_split_names=True,
    ),
}
SHARDED = [name for name, layout in LAYOUTS.items() if layout.is_sharded]
NAMES_FILES = (
    "*.names",
    "classes.txt",
    "_darknet.labels",
    "batches.meta.txt",
    "fine_label_names.txt",
)
EXPECTED = (
    "expected CLASS/*.jpg, perhaps in train/ beside valid/ or test/; or a .data, .txt, .csv, .npy, "
    ".npz, .tfrecord, uncompressed .tar, IDX or CIFAR .bin file"
)


@dataclass(frozen=True)
class Found:
    layout: str
    splits: Mapping[str, Stored]
    names: list[str] | None = None  # from a file of them


@dataclass(frozen=True)
class Opener:
    """Opens data without boxes. `report` receives the faults after which reading can go on. `shape`
    is a network's input."""

    report: Report
    shape: Shape | None
    lists: Collection[str]  # those of a .data file that are wanted

    def open(self, path: Path) -> Found:
        if path.is_dir():
            return self._folder(path)
        kind = _kind(path.name)
        if kind is None:
            raise Error(f"{printable(path)}: cannot tell what it is from its name; {EXPECTED}")
        if kind == "Darknet lists":
            return Found(kind, *open_darknet(path, self.report, self.lists))
        splits = self._files(kind, [path])
        names = names_in(path.parent) if kind == "CIFAR" else None
        if (own := path.with_suffix(".names")).is_file():
            names = read_names(own)
        return Found(kind, _as_train(splits), names)

    def _folder(self, folder: Path) -> Found:
        kind, files = _source_files(folder)
        if kind == "Darknet lists":
            if len(files) > 1:
                raise Error(
                    f"{printable(folder)}: it has several .data files; name one as the data"
                )
            return self.open(files[0])
        # A stray archive or table among class folders is no data, but files that set splits are.
        if kind and (_sureness(kind, files) > 1 or not _has_classes(folder)):
            return Found(kind, self._files(kind, files), names_in(folder))
        for table in filter(_may_hold_labels, sorted(folder.iterdir())):
            warn(
                f"{printable(table)} is passed over, and folders are taken as classes; to use "
                "its labels, name it as the data"
            )
        if split_folders := _split_folders(folder):
            layout, splits = "class folders", {}
            for split, path in split_folders.items():
                kind, files = _source_files(path)
                if kind in SHARDED:
                    layout, splits[split] = kind, self._split(kind, files)
                else:
                    splits[split] = open_classes(path)
            if any(splits.values()):
                _warn_of_unused(folder, split_folders.values())
                return Found(layout, splits, names_in(folder) if layout in SHARDED else None)
        inner = subfolders(folder)
        if len(inner) == 1 and _is_wrapper(inner[0]):
            return self._folder(inner[0])  # as an archive unpacks
        source = open_classes(folder)
        if not source or all(holds_no_class(path.name) for path in inner):
            what = "nothing tells its images' classes" if holds_images(folder) else "found no data"
            raise Error(f"{printable(folder)}: {what}; {EXPECTED}")
        _warn_of_equal_subfolders(inner)
        return Found("class folders", {"train": source})

    def _files(self, kind: str, files: list[Path]) -> Mapping[str, Stored]:
        if kind == "npy":
            return open_npy(files, self.shape)
        if kind == "npz" and len(files) == 1:
            return open_npz(files[0], self.shape)
        groups: dict[str, list[Path]] = {}
        for file in files:
            groups.setdefault(split_named(file.name) or "train", []).append(file)
        splits = opened_splits(groups, partial(self._split, kind))
        return _at_one_depth(splits) if kind == "CSV" else splits

    def _split(self, kind: str, files: list[Path]) -> Stored:
        first, *others = files
        rivals = [other for other in others if other.name != f"{first.name}.gz"]
        if rivals and kind not in SHARDED:
            raise Error(
                f"{printable(first.parent)}: both {printable(first.name)} and "
                f"{printable(rivals[0].name)} look like the same split; name one as the data, or "
                "keep each data set in its own folder"
            )
        open_split = LAYOUTS[kind].open
        assert open_split is not None
        return open_split(files, self)


def _kind(name: str) -> str | None:
    return next((kind for kind, layout in LAYOUTS.items() if layout.pattern.fullmatch(name)), None)


def _as_train(splits: Mapping[str, Stored]) -> Mapping[str, Stored]:
    """One file that is named as the data is all of it, whatever it is called."""
    return {"train": next(iter(splits.values()))} if len(splits) == 1 else splits


def _source_files(folder: Path) -> tuple[str | None, list[Path]]:
    """A folder's files of one kind. Those that are named for splits put others aside."""
    found: dict[str | None, list[Path]] = {}
    for path in sorted(folder.iterdir()):
        if is_visible(path.name) and not is_image_name(path.name) and path.is_file():
            found.setdefault(_kind(path.name), []).append(path)
    choices = []
    for kind, layout in LAYOUTS.items():
        files = found.get(kind, [])
        if kind == "npy":
            files = [file for file in files if role_of(file.stem)]
        elif layout.prefers_split_names:
            named = [file for file in files if split_named(file.stem)]
            files = named if named or kind == "list" else files
        if files:
            choices.append((kind, files))
    return max(choices, key=lambda choice: _sureness(*choice), default=(None, []))


def _sureness(kind: str | None, files: list[Path]) -> int:
    """How surely these files are the data: the splits that they name, up to two."""
    if kind and LAYOUTS[kind].is_sure:
        return 2
    return min(2, len({split_named(file.stem) for file in files} - {None}))


def _has_classes(folder: Path) -> bool:
    inner = _split_folders(folder).get("train", folder)
    classes = [path for path in subfolders(inner) if not holds_no_class(path.name)]
    return len(classes) > 1 and any(map(holds_images, classes))


def _split_folders(folder: Path) -> dict[str, Path]:
    """Subfolders such as train/ are splits if they hold classes or shards, and else classes."""
    splits: dict[str, Path] = {}
    named = {path: split_named(path.name) for path in subfolders(folder)}
    are_splits = "train" in named.values() and len(set(named.values()) - {None}) > 1
    for path, loosely in named.items():
        # On its own, freight_train/ is a class.
        split = loosely if are_splits or holds_no_class(path.name) else None
        has_classes = subfolders(path) and (are_splits or not _has_own_images(path))
        if not split or not (has_classes or _source_files(path)[0] in SHARDED):
            continue
        if splits.setdefault(split, path) != path:
            raise Error(
                f"{printable(folder)}: both {splits[split].name}/ and {path.name}/ look like the "
                f"{split} split; keep one of them"
            )
    if splits and "train" not in splits and len(subfolders(folder)) > len(splits):
        raise Error(
            f"{printable(folder)}: it has {next(iter(splits.values())).name}/ but no train/; put "
            "the training images' class folders in train/"
        )
    return splits


def _may_hold_labels(path: Path) -> bool:
    kind = _kind(path.name) if is_visible(path.name) and path.is_file() else None
    return kind == "CSV" or (kind == "list" and split_named(path.stem) == "train")


def _has_own_images(folder: Path) -> bool:
    return any(is_visible(path.name) and is_image_name(path.name) for path in folder.iterdir())


def _is_wrapper(folder: Path) -> bool:
    """Whether a lone subfolder is the data itself, and not its only class."""
    if _source_files(folder)[0] in ("IDX", "CIFAR"):
        return True
    return not _has_own_images(folder) and bool(subfolders(folder) or _source_files(folder)[0])


def _warn_of_unused(folder: Path, used: Collection[Path]) -> None:
    unused = [path for path in subfolders(folder) if path not in used]
    if names := [f"{path.name}/" for path in unused if holds_images(path)]:
        warn(
            f"{printable(folder)}: the images in {printable(', '.join(names))} are passed over; a "
            "split is train/, valid/ or test/, with a folder for each class"
        )


def _warn_of_equal_subfolders(classes: list[Path]) -> None:
    insides = {tuple(path.name for path in subfolders(folder)) for folder in classes}
    if len(classes) > 1 and len(insides) == 1 and len(names := insides.pop()) > 1:
        warn(
            f"{printable(classes[0].parent)}: {printable(classes[0].name)}/ and the folders beside "
            f"it are taken as classes, though each holds {printable('/, '.join(names[:2]))}/; if "
            "they are splits, call them train, valid and test"
        )


def _at_one_depth(splits: dict[str, Stored]) -> dict[str, Stored]:
    """Gives all tables' pixels one type, since the type sets their scale."""
    pixels = {
        split: source
        for split, source in splits.items()
        if isinstance(source, Arrays) and source.images.dtype.kind == "u"
    }
    dtype = np.result_type(np.uint8, *(source.images.dtype for source in pixels.values()))
    return splits | {
        split: replace(source, images=np.asarray(source.images, dtype))
        for split, source in pixels.items()
    }


def names_in(folder: Path) -> list[str] | None:
    for pattern in NAMES_FILES:
        files = [path for path in folder.glob(pattern) if is_visible(path.name)]
        if len(files) == 1:
            return read_names(files[0])
    return None
