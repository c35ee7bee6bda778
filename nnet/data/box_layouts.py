"""Recognises how a file or a folder of detection data is laid out, and opens its splits."""

import itertools
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from nnet._support.errors import Error, printable, warn
from nnet._support.files import filled_lines, find
from nnet.data.file_layouts import MOST_JSON
from nnet.data.image_splits import Splits, image_splits, in_places, listed
from nnet.data.layouts import Found
from nnet.data.sources import Files, Unlabelled
from nnet.data.sources.box_tables import box_form, is_box_list, read_box_list, read_box_table
from nnet.data.sources.class_folders import has_classes
from nnet.data.sources.darknet import SPLITS, read_data_file
from nnet.data.sources.exports import (
    has_boxes_as_json,
    has_classes_as_json,
    is_cvats,
    read_cvat,
    read_json_sheet,
)
from nnet.data.sources.folders import Folder, is_visible
from nnet.data.sources.joining import search_folders
from nnet.data.sources.label_places import has_boxes, starts_as_boxes
from nnet.data.sources.labelled_images import LabelledImages
from nnet.data.sources.lists import LIST_SUFFIXES, list_entries
from nnet.data.sources.manifests import csv_errors
from nnet.data.sources.names import compare_with_files, names_in
from nnet.data.sources.reading import Reading, some_of
from nnet.data.sources.sheets import Sheet, join_sheets
from nnet.data.sources.splits import holds_no_class, opened_splits, split_named, split_within
from nnet.data.sources.tables import TABLE_SUFFIXES, read_table
from nnet.data.sources.ultralytics import read_yaml

PROBED = 50  # images, to tell whether data has boxes
SHEET_DEPTH = 3  # of folders
NAMED_AS_BOXES = re.compile("instances|coco|annotation|result|box|train", re.I)
NAMES_HOMES = ("labels", "images", "train", "labels/*", "*/labels")
EXPECTED = (
    "a detector needs images with .txt, .xml or .json files of boxes, as a folder, a list, a .data "
    "or a .yaml file; or one .json, .xml or .csv file of boxes"
)


def holds_boxes(path: Path, reading: Reading) -> bool:
    """A quick guess, for data that is opened without a network."""
    with suppress(Error):
        if folder := reading.root:
            sheets = _sheet_files(folder)
            if has_classes(folder.inner("train") or folder):  # then a stray table is no data
                sheets = [path for path in sheets if NAMED_AS_BOXES.search(path.name)]
            return bool(sheets) or _has_label_files(folder) or _has_labels_apart(folder)
        if path.suffix.lower() == ".data":
            path = next(iter(read_data_file(path, lambda _: None, quiet=True).lists.values()))
        if path.suffix.lower() in LIST_SUFFIXES and not is_box_list(path):
            entries, folders = itertools.islice(list_entries(path), PROBED), search_folders(path)
            return any(not label and has_boxes(find(p, folders) or p) for _, p, label in entries)
        if path.suffix.lower() == ".json":
            return not has_classes_as_json(path)
        return path.suffix.lower() in (".yaml", ".yml") or _is_sheet(path)
    return False


def _has_label_files(folder: Folder) -> bool:
    """In a usual place, for some of the first images of any of its first folders."""
    homes = itertools.islice((own for own in folder.walk() if own.images), PROBED)
    most = [(own, max(2, PROBED >> place)) for place, own in enumerate(homes)]
    return any(
        has_boxes(f"{own.path}/{name}") for own, count in most for name in own.images[:count]
    )


def _has_labels_apart(folder: Folder) -> bool:
    apart = (own for own in folder.walk(SHEET_DEPTH) if not own.images and len(own.others) > 2)
    has_labels = any(all(map(starts_as_boxes, own.files("")[:3])) for own in apart)
    return has_labels and all(
        holds_no_class(own.name) for own in folder.folders if own.holds_images
    )


def open_box_data(path: Path, reading: Reading) -> Found:
    return _open_folder(reading.root, reading) if reading.root else _open_file(path, reading)


def _open_file(path: Path, reading: Reading) -> Found:
    home = reading.folder(path.parent)
    match path.suffix.lower():
        case ".data":
            data = read_data_file(path, reading.report, reading.lists)
            lists = {split: partial(listed, file, reading) for split, file in data.lists.items()}
            return _labelled(lists, data.names, _joiner(home, reading, data.label_folder), True)
        case ".yaml" | ".yml":
            return _open_yaml(path, reading)
        case suffix if suffix in (".json", ".xml", *TABLE_SUFFIXES) or _is_sheet(path):
            return _open_sheets({"train": [path]}, home, reading)
        case suffix if suffix in LIST_SUFFIXES:
            images: Splits = {"train": partial(listed, path, reading)}
            return _labelled(images, _names_near(home, reading), _joiner(home, reading))
    raise Error(f"{printable(path)}: cannot tell what it is from its name; {EXPECTED}")


def _open_folder(folder: Folder, reading: Reading) -> Found:
    for files in (
        folder.files(".data"),
        list(filter(_names_splits, folder.files(".yaml", ".yml"))),
    ):
        if len(files) > 1:
            raise Error(
                f"{printable(folder.path)}: it has several {files[0].suffix} files; name one as "
                "the data"
            )
        if files:
            return _open_file(files[0], reading)
    has_own = folder.images or folder.files(".names", ".txt", ".json", ".xml", *TABLE_SUFFIXES)
    if len(folder.folders) == 1 and not has_own and not holds_no_class(folder.folders[0].name):
        return _open_folder(folder.folders[0], reading)  # as an archive unpacks
    if (sheets := _sheet_files(folder)) and not reading.keys.label_folder:
        if not _has_label_files(folder):
            return _open_sheets(_sheets_by_split(sheets, folder), folder, reading)
        named = some_of([printable(path.name) for path in sheets])
        reading.note(f"each image has its own file of boxes, so {named} is not read")
    given = reading.key("image_folder")
    images = reading.folder(given) if given else folder
    if not images.holds_images:
        raise Error(f"{printable(images.path)}: found no images; {images.unread() or EXPECTED}")
    is_apart = not images.path.resolve().is_relative_to(folder.path.resolve())
    joiner = _joiner(images, reading, folder.path) if is_apart else _joiner(folder, reading)
    return _labelled(image_splits(folder, images, reading), _names_near(folder, reading), joiner)


def _joiner(home: Folder, reading: Reading, labels: Path | None = None) -> LabelledImages:
    given = reading.key("label_folder")
    return LabelledImages(reading, home, Path(given) if given else labels)


def _labelled(
    images: Mapping[str, Callable[[], Files]],
    names: list[str] | None,
    joiner: LabelledImages,
    states_splits: bool = False,
) -> Found:
    layout, splits = joiner.open(opened_splits(images, lambda find: find(), joiner.reading))
    return Found(layout, splits, names, states_splits)


def _open_yaml(path: Path, reading: Reading) -> Found:
    description, home = read_yaml(path), reading.folder(path.parent)
    places = dict(description.places)
    if "train" in places and "valid" in places and not any(p.exists() for p in places["valid"]):
        absent = printable(places.pop("valid")[0])  # an export names all splits, even empty ones
        for own in home.walk(2):
            if own is not home and split_named(own.name) == "valid" and own.holds_images:
                raise Error(
                    f"{printable(path)}: there is no '{absent}'; is it meant to be "
                    f"{printable(own.path)}?"
                )
        warn(f"{printable(path)}: there is no '{absent}', so it has no validation split")
    images: Splits = {
        split: partial(in_places, path, own, reading) for split, own in places.items()
    }
    if description.names:
        compare_with_files(description.names, path, _names_homes(home, reading))
    joiner = _joiner(home, reading)
    joiner.has_keypoints = description.has_keypoints
    return _labelled(images, description.names, joiner, states_splits=True)


def _names_splits(path: Path) -> bool:
    return any(line.startswith(("train:", "val:")) for _, line in filled_lines(path))


def _is_sheet(path: Path) -> bool:
    if path.suffix.lower() in TABLE_SUFFIXES:
        with suppress(Error), csv_errors(path):
            return "submission" not in path.name.lower() and box_form(read_table(path)) is not None
        return False
    tests = {".json": has_boxes_as_json, ".xml": is_cvats, ".txt": is_box_list}
    return tests.get(path.suffix.lower(), lambda _: False)(path)


def _sheet_files(folder: Folder) -> list[Path]:
    """Those of the first format that it has any of."""
    for suffixes in ((".json",), (".xml",), TABLE_SUFFIXES, (".txt",)):
        paths = []
        for own in folder.walk(SHEET_DEPTH):
            names = [name for name in own.others if name.lower().endswith(suffixes)]
            if len(names) <= MOST_JSON or any(_is_sheet(own.path / name) for name in names[:2]):
                paths += [own.path / name for name in names]
        if sheets := list(filter(_is_sheet, paths)):
            # Beside its boxes, COCO has captions and keypoints.
            return [path for path in sheets if "instances" in path.name.lower()] or sheets
    return []


def _sheets_by_split(paths: list[Path], folder: Folder) -> dict[str, list[Path]]:
    splits = {path: split_within(path, folder.path) for path in paths}
    if "train" in splits.values() and (others := [printable(p) for p in paths if not splits[p]]):
        warn(f"{some_of(others)}: passed over, as other files of boxes are named for splits")
        paths = [path for path in paths if splits[path]]
    groups: dict[str, list[Path]] = {}
    for path in paths:
        groups.setdefault(splits[path] or "train", []).append(path)
    return groups


def _read_sheet(path: Path, reading: Reading) -> Sheet:
    readers = {".json": read_json_sheet, ".xml": read_cvat, ".txt": read_box_list}
    if not (sheet := readers.get(path.suffix.lower(), read_box_table)(path, reading)).images:
        raise Unlabelled(f"{printable(path)}: it lists no images")
    return sheet


def _open_sheets(files: Mapping[str, list[Path]], home: Folder, reading: Reading) -> Found:
    read = opened_splits(files, lambda paths: [_read_sheet(p, reading) for p in paths], reading)
    sheets = [sheet for split in SPLITS for sheet in read.get(split, ())]
    splits = {split: join_sheets(own, reading) for split, own in read.items()}
    names = list(dict.fromkeys(name for sheet in sheets for name in sheet.names))
    is_numbered = all(source.boxes.classes is None for source in splits.values())
    given = _names_near(home, reading) if is_numbered else names or None
    all_names = list(dict.fromkeys(name for sheet in sheets for name in sheet.all_names))
    return Found(sheets[0].layout, splits, given, all_names=all_names or None)


def _names_homes(folder: Folder, reading: Reading) -> list[Folder]:
    """Labelling tools leave classes.txt among the labels."""
    paths = (path for pattern in NAMES_HOMES for path in sorted(folder.path.glob(f"{pattern}/")))
    usual = [reading.folder(path) for path in paths if is_visible(path.name)]
    others = folder.walk(2) if reading.root else ()
    return list(dict.fromkeys((folder, *usual, *others)))


def _names_near(folder: Folder, reading: Reading) -> list[str] | None:
    return names_in(_names_homes(folder, reading), reading)
