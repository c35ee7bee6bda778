"""Folders of images, one for each class."""

import re

import numpy as np

from nnet._support.errors import printable, warn
from nnet._support.system import slashed
from nnet.data.sources import Files
from nnet.data.sources.folders import Folder, stem_of
from nnet.data.sources.masks import look_like_masks
from nnet.data.sources.reading import Reading
from nnet.data.sources.splits import MASK_WORDS, holds_no_class, split_named, words_of

MASK_FILE = re.compile(r"(.+)_(?:mask|segmentation)(?:_[0-9]+)?")


def open_classes(folder: Folder, reading: Reading) -> Files:
    """The images of each subfolder. An empty class keeps its name, and so the others' numbers."""
    inner = [own for own in folder.folders if not reading.has_masks_in(own)]
    classes = {own.name: _photographs(own, reading) for own in inner}
    labels = np.repeat(np.arange(len(classes)), [len(paths) for paths in classes.values()])
    paths = [path for paths in classes.values() for path in paths]
    return Files(paths, labels=labels, classes=list(classes))


def _photographs(folder: Folder, reading: Reading) -> list[str]:
    """A class may have its images' masks beside them, or in a folder of their own."""
    paths, masks = folder.image_paths(), set[str]()
    for own in folder.walk():
        home, twins = f"{slashed(own.path)}/", list[str]()
        if own is not folder and set(words_of(own.name)) & MASK_WORDS:
            others = {stem_of(p.rpartition("/")[2]) for p in paths if not p.startswith(home)}
            twins = own.images if all(_masked(name) in others for name in own.images) else []
        if not twins and re.search("_(mask|segmentation)", "/".join(own.images)):
            stems = set(map(stem_of, own.images))
            twins = [
                n for n in own.images if MASK_FILE.fullmatch(stem_of(n)) and _masked(n) in stems
            ]
        if twins and look_like_masks([home + name for name in twins]):
            masks.update(home + name for name in twins)
    reading.masks |= masks
    return [path for path in paths if path not in masks] if masks else paths


def _masked(name: str) -> str:
    """The stem of the image that a mask of this name belongs to."""
    return match[1] if (match := MASK_FILE.fullmatch(stem_of(name))) else stem_of(name)


def has_classes(folder: Folder) -> bool:
    classes = [own for own in folder.folders if not is_structural(own.name)]
    return len(classes) > 1 and any(own.holds_images for own in classes)


def has_only_structure(folder: Folder) -> bool:
    """As with images/ and masks/. Without the former, masks/ may well be a class."""
    names = [own.name for own in folder.folders]
    return all(map(is_structural, names)) and (not names or any(map(holds_no_class, names)))


def is_structural(name: str) -> bool:
    """Whether a folder's name tells what kind of files it has, and so not their class."""
    return holds_no_class(name) or name.lower() in ("annotations", "labels", "masks", "meta")


def warn_of_doubtful_classes(folder: Folder) -> None:
    inner, place = folder.folders, printable(folder.path)
    # A train is a thing too.
    if odd := [
        own.name for own in inner if is_structural(own.name) and own.name.lower() != "train"
    ]:
        warn(
            f"{place}: {printable(odd[0])}/ is taken as a class, though its name is not that of "
            "one; if it is none, move it away"
        )
    insides = {tuple(own.name for own in each.folders) for each in inner}
    names = insides.pop() if len(inner) > 1 and len(insides) == 1 else ()
    if len(names) > 1 and not all(is_structural(name) or split_named(name) for name in names):
        warn(
            f"{place}: {printable(inner[0].name)}/ and the folders beside it are taken as "
            f"classes, though each holds {printable('/, '.join(names[:2]))}/; if they are "
            "splits, call them train, valid and test"
        )
