"""Recognises how a file or a folder of detection data is laid out, and opens its splits."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nnet.data.layouts import Found, names_in
from nnet.data.sources import Files
from nnet.data.sources.box_files import IMAGE_FOLDERS, NoBoxes, has_boxes, with_label_files
from nnet.data.sources.boxes import Boxed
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
from nnet.data.sources.splits import split_named
from nnet.errors import Error, Report, printable, warn
from nnet.files import beside, filled_lines, find, read_text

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
    """`report` receives the faults after which reading can go on."""

    report: Report

    def open(self, path: Path) -> Found:
        if path.is_dir():
            return self._folder(path)
        match path.suffix.lower():
            case ".data":
                data = read_data_file(path, self.report)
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
        for patterns in (("*.data",), ("data.yaml", "data.yml", "dataset.yaml")):
            files = _matching(folder, *patterns)
            if len(files) > 1:
                raise Error(
                    f"{printable(folder)}: it has several {patterns[0]}; name one as the data"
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
        splits: dict[str, Boxed] = {}
        for split, open_images in images.items():
            try:
                splits[split] = with_label_files(open_images(), self.report, folder)
            except NoBoxes as error:
                if split != "test" or len(images) == 1:
                    raise
                warn(f"the test split is passed over: {error}")
        named = {name for source in splits.values() for name in source.boxes.classes or ()}
        return Found("Pascal VOC" if named else "YOLO labels", splits, names or sorted(named))

    def _coco(self, files: Mapping[str, Path]) -> Found:
        opened = {split: open_coco(file, self.report) for split, file in files.items()}
        names = dict.fromkeys(
            name for split in SPLITS if split in opened for name in opened[split][1]
        )
        return Found("COCO", {split: source for split, (source, _) in opened.items()}, list(names))

    def _yaml(self, path: Path) -> Found:
        """As Ultralytics and Roboflow write it."""
        import yaml

        try:
            keys: Any = yaml.load(
                read_text(path), yaml.BaseLoader
            )  # so that a class "no" stays text
            root, names = beside(keys.get("path") or ".", path), keys.get("names")
            if isinstance(names, dict):
                names = [names[str(number)] for number in range(len(names))]
            names = names and [name.strip() for name in names]
            places = {
                split_named(k): v.strip() for k, v in keys.items() if k in (*SPLITS, "val") and v
            }
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, RecursionError) as error:
            raise Error(
                f"{printable(path)}: expected a path each for train and val, and names numbered "
                f"from 0 ({printable(str(error))})"
            ) from None

        def images(place: str) -> Files:
            folders = [str(root), str(path.parent), ""]
            # Roboflow starts its paths with a ../ that is not meant.
            if not (found := find(place.removeprefix("../"), folders) or find(place, folders)):
                raise Error(f"{printable(path)}: there is no file or folder '{printable(place)}'")
            return _in_folder(Path(found)) if Path(found).is_dir() else _listed(Path(found))

        if not places:
            raise Error(f"{printable(path)}: it needs some images; add train:")
        return self._labelled({str(k): partial(images, v) for k, v in places.items()}, names)


def _matching(folder: Path, *patterns: str) -> list[Path]:
    found = {path for pattern in patterns for path in folder.glob(pattern)}
    return sorted(p for p in found if all(map(is_visible, p.relative_to(folder).parts)))


def _coco_files(folder: Path) -> list[Path]:
    files = _matching(folder, "*.json", "*/*.json")
    for word in ("instances", "coco", "annotation"):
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


def _image_splits(folder: Path) -> dict[str, Callable[[], Files]]:
    """By Pascal VOC's sets, by lists, or by folders; or else all images are one split."""
    sets = _matching(folder, *(f"{'*/' * depth}ImageSets/Main" for depth in range(3)))
    if len(sets) == 1:
        files = {name: sets[0] / f"{name}.txt" for name in ("trainval", "train", "val", "test")}
        found = {split_named(n) or "train": path for n, path in files.items() if path.is_file()}
        if found.get("train") == files["trainval"]:
            found.pop("valid", None)
        if found:
            return {split: partial(_voc_set, path) for split, path in found.items()}
    lists = [
        path for path in _matching(folder, "*.txt") if split_named(path.stem) and _is_list(path)
    ]
    if lists:
        return {
            s: partial(_listed, p)
            for s, p in _by_split(lists, lambda p: split_named(p.stem)).items()
        }
    for home in (folder, *(p for p in subfolders(folder) if p.name.lower() in IMAGE_FOLDERS)):
        if named := [path for path in subfolders(home) if split_named(path.name)]:
            parts = _by_split(named, lambda path: split_named(path.name))
            return {split: partial(_in_folder, path) for split, path in parts.items()}
    return {"train": partial(_in_folder, folder)}


def _is_list(path: Path) -> bool:
    """A photograph of a train has its boxes in train.txt too."""
    return is_image_name(next(list_entries(path), (0, "", None))[1])


def _in_folder(folder: Path) -> Files:
    if not (paths := image_files(folder)):
        raise NoBoxes(f"{printable(folder)}: found no images; {EXPECTED}")
    return Files(paths, labels=np.zeros(len(paths)))


def _listed(listing: Path) -> Files:
    entries = list(list_entries(listing))
    if not entries:
        raise Error(f"{printable(listing)}: it lists no images")
    lines, paths, _ = zip(*entries, strict=True)
    return Files(paths, search_folders(listing), str(listing), lines, labels=np.zeros(len(paths)))


def _voc_set(listing: Path) -> Files:
    """Its lines are images' names without their suffixes."""
    home = listing.parents[2] / "JPEGImages"
    by_stem = {Path(path).stem: Path(path).name for path in image_files(home)}
    entries = [(n, by_stem.get(stem, f"{stem}.jpg")) for n, stem in filled_lines(listing)]
    if not entries:
        raise NoBoxes(f"{printable(listing)}: it lists no images")
    files = Files([name for _, name in entries], [str(home)], labels=np.zeros(len(entries)))
    return replace(files, listing=str(listing), lines=[number for number, _ in entries])


def _names_near(folder: Path) -> list[str] | None:
    """Labelling tools leave classes.txt among the labels."""
    homes = (
        folder,
        *_matching(folder, "labels", "images", "train", "labels/train", "train/labels"),
    )
    return next(filter(None, map(names_in, homes)), None)
