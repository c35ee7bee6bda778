"""Recognises how a file or a folder of detection data is laid out, and opens its splits."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nnet._support.errors import Error, Report, located, printable
from nnet._support.files import filled_lines, find
from nnet.data.layouts import Found, names_in
from nnet.data.sources import Files, Unlabelled
from nnet.data.sources.box_files import IMAGE_FOLDERS, has_boxes, with_label_files
from nnet.data.sources.coco import open_coco
from nnet.data.sources.darknet import SPLITS, read_data_file
from nnet.data.sources.folders import (
    image_files,
    is_image_name,
    is_visible,
    subfolders,
    visible_files,
)
from nnet.data.sources.lists import LIST_SUFFIXES, list_entries, search_folders
from nnet.data.sources.splits import opened_splits, split_named
from nnet.data.sources.ultralytics import read_yaml

Splits = dict[str, Callable[[], Files]]  # each opens its images

PROBED = 50  # images, to tell whether data has boxes
MOST_JSON = 12  # beyond, they are a file for each image, and not COCO's
EXPECTED = (
    "a detector needs images with .txt or .xml files of boxes, as a folder, a list, a .data or a "
    ".yaml file; or COCO's .json"
)


def holds_boxes(path: Path) -> bool:
    """A quick guess, for data that is opened without a network."""
    with suppress(Error):
        if not path.is_dir():
            if path.suffix.lower() == ".data":
                path = next(iter(read_data_file(path, lambda _: None, quiet=True).lists.values()))
            if path.suffix.lower() not in LIST_SUFFIXES:
                return path.suffix.lower() in (".json", ".yaml", ".yml")
            entries, folders = itertools.islice(list_entries(path), PROBED), search_folders(path)
            return any(not label and has_boxes(find(p, folders) or p) for _, p, label in entries)
        return _has_label_files(path) or bool(_coco_files(path))
    return False


def _has_label_files(folder: Path, most: int | None = PROBED) -> bool:
    return any(map(has_boxes, itertools.islice(filter(is_image_name, visible_files(folder)), most)))


@dataclass(frozen=True)
class BoxOpener:
    """Opens data with boxes. `report` receives the faults after which reading can go on."""

    report: Report
    lists: Collection[str]  # those of a .data file that are wanted

    def open(self, path: Path) -> Found:
        if path.is_dir():
            return self._folder(path)
        match path.suffix.lower():
            case ".data":
                data = read_data_file(path, self.report, self.lists)
                lists = {split: partial(_listed, file) for split, file in data.lists.items()}
                return self._labelled(lists, data.names, data.label_folder)
            case ".json":
                return self._coco({"train": path})
            case ".yaml" | ".yml":
                return self._yaml(path)
            case suffix if suffix in LIST_SUFFIXES:
                return self._labelled({"train": partial(_listed, path)}, _names_near(path.parent))
        raise Error(f"{printable(path)}: cannot tell what it is from its name; {EXPECTED}")

    def _folder(self, folder: Path) -> Found:
        for files in (
            _matching(folder, "*.data"),
            list(filter(_names_splits, _matching(folder, "*.yaml", "*.yml"))),
        ):
            if len(files) > 1:
                raise Error(
                    f"{printable(folder)}: it has several {files[0].suffix} files; name one as the "
                    "data"
                )
            if files:
                return self.open(files[0])
        if (coco := _coco_files(folder)) and not _has_label_files(folder):
            return self._coco(
                _by_split(coco, lambda p: split_named(p.stem) or split_named(p.parent.name))
            )
        return self._labelled(_image_splits(folder), _names_near(folder))

    def _labelled(
        self,
        images: Mapping[str, Callable[[], Files]],
        names: list[str] | None,
        folder: Path | None = None,
    ) -> Found:
        splits = opened_splits(
            images, lambda open_images: with_label_files(open_images(), self.report, folder)
        )
        named = {name for source in splits.values() for name in source.boxes.classes or ()}
        return Found("Pascal VOC" if named else "YOLO labels", splits, names or sorted(named))

    def _coco(self, files: Mapping[str, Path]) -> Found:
        opened = opened_splits(files, lambda file: open_coco(file, self.report))
        names = dict.fromkeys(
            name for split in SPLITS if split in opened for name in opened[split][1]
        )
        return Found("COCO", {split: source for split, (source, _) in opened.items()}, list(names))

    def _yaml(self, path: Path) -> Found:
        places, names = read_yaml(path)
        return self._labelled(
            {split: partial(_in_places, path, own) for split, own in places.items()}, names
        )


def _in_places(origin: Path, places: list[Path]) -> Files:
    if absent := [place for place in places if not place.exists()]:
        raise Unlabelled(
            f"{printable(origin)}: there is no file or folder '{printable(absent[0])}'"
        )
    with located(printable(origin)):
        first, *others = (_in_folder(p) if p.is_dir() else _listed(p) for p in places)
    paths = [part.path(n) for part in (first, *others) for n in range(len(part))] if others else []
    return Files.unlabelled(paths) if others else first


def _names_splits(path: Path) -> bool:
    return any(line.startswith(("train:", "val:")) for _, line in filled_lines(path))


def _holds_an_object(path: Path) -> bool:
    """Results in COCO's format are a list."""
    with suppress(OSError), path.open("rb") as file:
        return b"{" in file.read(64).partition(b"[")[0]
    return False


def _matching(folder: Path, *patterns: str) -> list[Path]:
    found = {path for pattern in patterns for path in folder.glob(pattern)}
    return sorted(p for p in found if all(map(is_visible, p.relative_to(folder).parts)))


def _coco_files(folder: Path) -> list[Path]:
    files = list(filter(_holds_an_object, _matching(folder, "*.json", "*/*.json")[:1000]))
    for word in ("instances", "coco", "annotation", "result"):
        if named := [path for path in files if word in str(path.relative_to(folder)).lower()]:
            return named if len(named) <= MOST_JSON else []
    return [path for path in files if split_named(path.stem)]


def _by_split(paths: Iterable[Path], split_of: Callable[[Path], str | None]) -> dict[str, Path]:
    splits: dict[str, Path] = {}
    for path in paths:
        if splits.setdefault(split := split_of(path) or "train", path) != path:
            raise Error(
                f"both {printable(splits[split])} and {printable(path)} look like the {split} "
                "split; keep one, or name it as the data"
            )
    return splits


def _image_splits(folder: Path) -> Splits:
    found = _voc_splits(folder) or _listed_splits(folder) or _folder_splits(folder)
    return found or {"train": partial(_in_folder, folder)}


def _voc_splits(folder: Path) -> Splits:
    homes = _matching(folder, *(f"{'*/' * depth}ImageSets/Main" for depth in range(3)))
    if len(homes) != 1:
        return {}
    sets = {"train": "train.txt", "valid": "val.txt", "test": "test.txt"}
    if not (homes[0] / "train.txt").is_file() and (homes[0] / "trainval.txt").is_file():
        sets = {"train": "trainval.txt", "test": "test.txt"}  # it holds the validation images too
    paths = {split: homes[0] / name for split, name in sets.items()}
    return {split: partial(_voc_set, path) for split, path in paths.items() if path.is_file()}


def _listed_splits(folder: Path) -> Splits:
    lists = (p for p in _matching(folder, "*.txt") if split_named(p.stem) and _is_list(p))
    paths = _by_split(lists, lambda path: split_named(path.stem))
    return {split: partial(_listed, path) for split, path in paths.items()}


def _folder_splits(folder: Path) -> Splits:
    """Without a folder for training, all images outside the others serve."""
    for home in (folder, *(p for p in subfolders(folder) if p.name.lower() in IMAGE_FOLDERS)):
        if named := [path for path in subfolders(home) if split_named(path.name)]:
            paths = _by_split(named, lambda path: split_named(path.name))
            splits: Splits = {split: partial(_in_folder, path) for split, path in paths.items()}
            if "train" not in splits:
                rest = [p for p in image_files(home) if not any(map(Path(p).is_relative_to, named))]
                splits |= {"train": partial(Files.unlabelled, rest)} if rest else {}
            return splits
    return {}


def _is_list(path: Path) -> bool:
    """A photograph of a train has its boxes in train.txt too."""
    return is_image_name(next(list_entries(path), (0, "", None))[1])


def _in_folder(folder: Path) -> Files:
    if not (paths := image_files(folder)):
        raise Unlabelled(f"{printable(folder)}: found no images; {EXPECTED}")
    return Files.unlabelled(paths)


def _listed(listing: Path) -> Files:
    entries = list(list_entries(listing))
    if not entries:
        raise Error(f"{printable(listing)}: it lists no images")
    (lines, paths, _), folders = zip(*entries, strict=True), search_folders(listing)
    is_cvats = not find(paths[0], folders) and find(paths[0].removeprefix("data/"), folders)
    if is_cvats:
        paths = tuple(path.removeprefix("data/") for path in paths)
    return Files.unlabelled(paths, folders, str(listing), lines)


def _voc_set(listing: Path) -> Files:
    """Its lines are images' names without their suffixes."""
    home = listing.parents[2] / "JPEGImages"
    by_stem = {Path(path).stem: Path(path).name for path in image_files(home)}
    entries = [(n, by_stem.get(stem, f"{stem}.jpg")) for n, stem in filled_lines(listing)]
    if not entries:
        raise Unlabelled(f"{printable(listing)}: it lists no images")
    lines, names = zip(*entries, strict=True)
    return Files.unlabelled(names, [str(home)], str(listing), lines)


def _names_near(folder: Path) -> list[str] | None:
    """Labelling tools leave classes.txt among the labels."""
    homes = (folder, *_matching(folder, "labels", "images", "train", "labels/*", "*/labels"))
    return next(filter(None, map(names_in, homes)), None)
