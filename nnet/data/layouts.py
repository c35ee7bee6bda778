"""Recognises how a file or a folder of a classifier's data is laid out, and opens its splits."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nnet._support.errors import Error, printable, warn
from nnet._support.files import find, read_names
from nnet._support.system import real_path
from nnet.data.file_layouts import DataFiles, as_train, data_files, kind_of
from nnet.data.sources import Files, Stored, Unlabelled
from nnet.data.sources.class_folders import (
    has_classes,
    has_only_structure,
    is_structural,
    open_classes,
    warn_of_doubtful_classes,
)
from nnet.data.sources.columns import named_for_labels
from nnet.data.sources.darknet import open_darknet
from nnet.data.sources.folders import Folder
from nnet.data.sources.names import names_in
from nnet.data.sources.reading import Reading
from nnet.data.sources.splits import holds_no_class, pass_over_test, split_named
from nnet.data.sources.tables import NoImages, read_table

CLASS_FOLDERS = "class folders"
BY_FOLDER = "folder"  # as label_column=, where a table has other labels
EXPECTED = (
    "expected CLASS/*.jpg, perhaps in train/ beside valid/ or test/; or a .data, .txt, .csv, "
    ".jsonl, .npy, .npz, .tfrecord, uncompressed .tar, IDX or CIFAR .bin file"
)


@dataclass(frozen=True)
class Found:
    layout: str
    splits: Mapping[str, Stored]
    names: list[str] | None = None  # from a file of them
    states_splits: bool = False  # so that names of files and folders imply none
    all_names: list[str] | None = None  # with the categories that are no classes


def open_classes_data(path: Path, reading: Reading) -> Found:
    if reading.root:
        return _open_folder(reading.root, reading)
    return _open_file(path, reading)


def _open_file(path: Path, reading: Reading) -> Found:
    kind = kind_of(path.name)
    if kind is None:
        raise Error(f"{printable(path)}: cannot tell what it is from its name; {EXPECTED}")
    if kind == "Darknet lists":
        return Found(kind, *open_darknet(path, reading), states_splits=True)
    splits = DataFiles(kind, [path]).open(reading)
    names = names_in([reading.folder(path.parent)], reading) if kind == "CIFAR" else None
    if (own := path.with_suffix(".names")).is_file():
        names = read_names(own)
    return Found(kind, as_train(splits), names)


def _open_folder(folder: Folder, reading: Reading) -> Found:
    files, splits, doubt = data_files(folder), _split_folders(folder), None
    if files and files.kind == "Darknet lists":
        if len(files.paths) > 1:
            raise Error(
                f"{printable(folder.path)}: it has several .data files; name one as the data"
            )
        return _open_file(files.paths[0], reading)
    classes = _unwrapped(splits.get("train", folder))
    if files and files.sureness < 2 and has_classes(classes):
        files = data_files(folder, only_labels=True)  # a stray archive is no data
    try:
        if files and _are_the_data(files, classes, reading):
            return Found(files.kind, files.open(reading), names_in([folder], reading))
    except NoImages as error:
        doubt = error
    if found := _open_split_folders(folder, splits, reading) or _open_below(folder, reading):
        return found
    if inner := _wrapped_in(folder, reading):
        return _open_folder(inner, reading)
    source = open_classes(folder, reading)
    if not source or has_only_structure(folder):
        what = "nothing tells its images' classes" if folder.holds_images else "found no data"
        unread = "" if folder.holds_images else folder.unread()
        raise doubt or Error(f"{printable(folder.path)}: {what}; {unread or EXPECTED}")
    warn_of_doubtful_classes(folder)
    return Found(CLASS_FOLDERS, {"train": source})


def _are_the_data(files: DataFiles, classes: Folder, reading: Reading) -> bool:
    """A stray table beside class folders is no data, but files that set splits are."""
    if not (files.layout.names_images and has_classes(classes)):
        return True
    if (column := reading.key("label_column")) is not None:
        return column != BY_FOLDER
    if files.sureness > 1 or _overrules_folders(files, classes, reading):
        return True
    for path in files.paths:
        if files.kind != "list" or split_named(path.stem) == "train":
            warn(
                f"{printable(path)} is passed over, and folders are taken as classes; to use its "
                "labels, name it as the data"
            )
    return False


def _overrules_folders(files: DataFiles, classes: Folder, reading: Reading) -> bool:
    """Whether a table gives other labels than the folders, and those are only parts of the data."""
    pairs, home = set[tuple[str, int]](), f"{real_path(classes.path)}/"
    with suppress(Error), reading.on_trial() as trial:
        if isinstance(source := next(iter(files.open(trial).values())), Files):
            for name, label in zip(source.paths, source.labels.tolist(), strict=True):
                if (path := real_path(find(name, source.folders) or "")).startswith(home):
                    pairs.add((path.removeprefix(home).partition("/")[0], label))
    if all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True)):
        return False
    stems = {re.sub("[0-9]+", "", name) for name, _ in pairs}
    if len(stems) == 1 and re.search("part|image|img|batch|fold", stems.pop(), re.I):
        return True
    table = read_table(files.paths[0]) if files.kind in ("CSV", "JSON Lines") else None
    if table and (columns := named_for_labels(table)):
        name = printable(table.names[columns[0]])
        raise Error(
            f"{printable(table.path)}: its column '{name}' and the folders in "
            f"{printable(classes.path)} give different classes; choose with label_column={name} "
            f"or label_column={BY_FOLDER}"
        )
    return False


def _split_folders(folder: Folder) -> dict[str, Folder]:
    """Subfolders such as train/ are splits if they hold classes or labels, and else classes."""
    splits: dict[str, Folder] = {}
    named = {own: split_named(own.name) for own in folder.folders}
    are_splits = "train" in named.values() and len(set(named.values()) - {None}) > 1
    for own, loosely in named.items():
        # On its own, freight_train/ is a class.
        split = loosely if are_splits or holds_no_class(own.name) else None
        if not split or not (_split_files(own) or (own.folders and (are_splits or not own.images))):
            continue
        if splits.setdefault(split, own) is not own:
            splits[split] = _sole_split(folder, split, splits[split], own)
    return splits


def _sole_split(folder: Folder, split: str, first: Folder, second: Folder) -> Folder:
    if first.holds_images != second.holds_images:  # the other may have its labels
        return first if first.holds_images else second
    raise Error(
        f"{printable(folder.path)}: both {printable(first.name)}/ and {printable(second.name)}/ "
        f"look like the {split} split; keep one of them"
    )


def _split_files(folder: Folder) -> DataFiles | None:
    """Those in a split's own folder that may be its data."""
    files = data_files(folder)
    return files if files and (files.layout.is_sharded or files.layout.names_images) else None


def _unwrapped(folder: Folder) -> Folder:
    """A split's archive may have been unpacked into a folder of its own name."""
    filled = [own for own in folder.folders if own.holds_images]
    if len(filled) == 1 and not (folder.images or filled[0].images):
        (inner,) = filled
        if inner.name == folder.name or is_structural(inner.name) or split_named(inner.name):
            return _unwrapped(inner)
    return folder


def _open_split_folders(
    folder: Folder, splits: Mapping[str, Folder], reading: Reading
) -> Found | None:
    if splits and "train" not in splits and len(folder.folders) > len(splits):
        raise Error(
            f"{printable(folder.path)}: it has {next(iter(splits.values())).name}/ but no train/; "
            "put the training images' class folders in train/"
        )
    layouts, sources = dict[str, str](), dict[str, Stored]()
    for split, own in splits.items():
        try:
            layouts[split], sources[split] = _open_split_folder(own, reading)
        except Unlabelled as error:
            if split != "test":
                raise
            pass_over_test(error, reading)
    if not any(sources.values()):
        return None
    layout = layouts.get("train") or next(iter(layouts.values()))
    return Found(layout, sources, None if layout == CLASS_FOLDERS else names_in([folder], reading))


def _open_split_folder(folder: Folder, reading: Reading) -> tuple[str, Stored]:
    inner = _unwrapped(folder)
    files = _split_files(folder) or _split_files(inner)
    with suppress(NoImages):
        if files and _are_the_data(files, inner, reading):
            return files.kind, files.open_split(reading)
    if inner.holds_images and has_only_structure(inner):
        raise Unlabelled(f"{printable(inner.path)}: nothing tells its images' classes; {EXPECTED}")
    if split_named(folder.name) == "train":
        warn_of_doubtful_classes(inner)
    return CLASS_FOLDERS, open_classes(inner, reading)


def _open_below(folder: Folder, reading: Reading) -> Found | None:
    """Tables or lists that have a folder to themselves, beside that of the images."""
    filled = [own for own in folder.folders if own.holds_images]
    if not filled or not (len(filled) == 1 or all(is_structural(own.name) for own in filled)):
        return None
    apart = (own for beside in folder.folders if beside not in filled for own in beside.walk(1))
    choices = [files for own in apart if (files := data_files(own, only_labels=True))]
    for files in sorted(choices, key=lambda files: -files.sureness):
        with suppress(Unlabelled):
            if _are_the_data(files, filled[0] if len(filled) == 1 else folder, reading):
                names = names_in([folder, reading.folder(files.paths[0].parent)], reading)
                splits = files.open(reading)
                # Beside lists, such a file may only spell out the classes that the paths give.
                is_numbered = any(source.classes is None for source in splits.values())
                return Found(files.kind, splits, names if is_numbered else None)
    return None


def _wrapped_in(folder: Folder, reading: Reading) -> Folder | None:
    """A subfolder that is the data itself, as when an archive unpacks, and not its only class."""
    inner = [own for own in folder.folders if not reading.has_masks_in(own)]
    if folder is reading.root and (given := reading.key("image_folder")):
        inner = [own for own in [reading.folder(given)] if own is not folder] or inner
    filled = [own for own in inner if own.holds_images and own.name.lower() != "masks"]
    has_empty_class = any(not (own.holds_images or own.others or own.folders) for own in inner)
    if len(filled) == 1 and (is_structural(filled[0].name) or not has_empty_class):
        inner = filled
    if len(inner) != 1:
        return None
    files = data_files(inner[0])
    has_table = files and files.layout.names_images and is_structural(inner[0].name)
    if has_table or (files and files.kind in ("IDX", "CIFAR")):
        return inner[0]
    return inner[0] if not inner[0].images and (inner[0].folders or files) else None
