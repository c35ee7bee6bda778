"""The kinds of file that hold a classifier's data, and how those in a folder make its splits."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nnet._support.errors import Error, printable
from nnet.data.sources import Arrays, Stored, Unlabelled
from nnet.data.sources.arrays import open_npy, open_npz, role_of
from nnet.data.sources.cifar import CIFAR_NAME, open_cifar
from nnet.data.sources.exports import has_classes_as_json, open_json_classes
from nnet.data.sources.folders import Folder
from nnet.data.sources.idx import IMAGES_NAME, open_idx
from nnet.data.sources.lists import open_list
from nnet.data.sources.manifests import open_table
from nnet.data.sources.reading import Reading
from nnet.data.sources.splits import opened_splits, split_named
from nnet.data.sources.tfrecord import RECORDS_NAME, open_records
from nnet.data.sources.webdataset import open_tars

MOST_JSON = 12  # in a folder; beyond, they are a file for each image


def _suffix(pattern: str) -> re.Pattern[str]:
    return re.compile(rf".*\.({pattern})", re.I)


@dataclass(frozen=True)
class Layout:
    """A kind of file that holds data."""

    pattern: re.Pattern[str]  # of its name
    # Opens one split's files. It is None where one file sets several splits.
    open: Callable[[list[Path], Reading], Stored] | None
    is_sharded: bool = False  # a split may be several files
    is_sure: bool = False  # such a file in a folder is surely the data
    prefers_split_names: bool = False  # files named like train or test put a folder's others aside
    names_images: bool = False  # it may only label image files


def _labelling(suffixes: str, open_file: Callable[[Path, Reading], Stored]) -> Layout:
    return Layout(
        _suffix(suffixes),
        lambda files, reading: open_file(files[0], reading),
        prefers_split_names=True,
        names_images=True,
    )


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
        lambda files, by: as_train(open_npz(files[0], by.shape))["train"],
        prefers_split_names=True,
    ),
    "npy": Layout(_suffix("npy"), None),
    "CSV": _labelling("csv|tsv", open_table),
    "list": _labelling("txt|list", open_list),
    "JSON Lines": _labelling("jsonl", open_table),
    "JSON labels": _labelling("json", open_json_classes),
}


def kind_of(name: str) -> str | None:
    return next((kind for kind, layout in LAYOUTS.items() if layout.pattern.fullmatch(name)), None)


def as_train(splits: Mapping[str, Stored]) -> Mapping[str, Stored]:
    """One file that is named as the data is all of it, whatever it is called."""
    return {"train": next(iter(splits.values()))} if len(splits) == 1 else splits


@dataclass(frozen=True)
class DataFiles:
    """Files of one kind."""

    kind: str
    paths: list[Path]

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.kind]

    @property
    def sureness(self) -> int:
        """How surely they are the data: the splits that they name, up to two."""
        if self.layout.is_sure:
            return 2
        return min(2, len({split_named(path.stem) for path in self.paths} - {None}))

    def open(self, reading: Reading) -> Mapping[str, Stored]:
        if self.kind == "npy":
            return open_npy(self.paths, reading.shape)
        if self.kind == "npz" and len(self.paths) == 1:
            return open_npz(self.paths[0], reading.shape)
        groups: dict[str, list[Path]] = {}
        for path in self.paths:
            groups.setdefault(split_named(path.name) or "train", []).append(path)
        splits = opened_splits(
            groups, lambda own: replace(self, paths=own).open_split(reading), reading
        )
        return _at_one_depth(splits) if self.kind == "CSV" else splits

    def open_split(self, reading: Reading) -> Stored:
        """All of them as one."""
        paths, open_files = self.paths, self.layout.open
        assert open_files is not None
        if len(paths) > 1 and self.layout.names_images:
            paths = [path for path in paths if self._may_be_data(path, reading)] or paths[:1]
        first, *others = paths
        rivals = [other for other in others if other.name != f"{first.name}.gz"]
        if rivals and not self.layout.is_sharded:
            raise Error(
                f"{printable(first.parent)}: both {printable(first.name)} and "
                f"{printable(rivals[0].name)} look like the same split; name one as the data, or "
                "keep each data set in its own folder"
            )
        return open_files(paths, reading)

    def _may_be_data(self, path: Path, reading: Reading) -> bool:
        try:
            with reading.on_trial() as trial:
                replace(self, paths=[path]).open_split(trial)
        except Error as error:
            return not isinstance(error, Unlabelled)
        return True


def data_files(folder: Folder, only_labels: bool = False) -> DataFiles | None:
    """Its own files of the kind that is likeliest to be the data, or to label its images."""
    found: dict[str | None, list[Path]] = {}
    for name in folder.others:
        if "submission" not in name.lower():  # a competition's, with made-up labels
            found.setdefault(kind_of(name), []).append(folder.path / name)
    choices = []
    for kind, layout in LAYOUTS.items():
        paths = found.get(kind, [])
        if kind == "npy":
            paths = [path for path in paths if role_of(path.stem)]
        if kind == "JSON labels":
            paths = list(filter(has_classes_as_json, paths)) if len(paths) <= MOST_JSON else []
        if layout.prefers_split_names:
            named = [path for path in paths if split_named(path.stem)]
            paths = named if named or kind == "list" else paths
        if paths and (layout.names_images or not only_labels):
            choices.append(DataFiles(kind, paths))
    return max(choices, key=lambda choice: choice.sureness, default=None)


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
