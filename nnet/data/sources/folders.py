"""Folders of images, one for each class."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nnet._support.errors import Error, printable, warn
from nnet.data.sources import Files
from nnet.vision.images import IMAGE_SUFFIXES

SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")
UNREAD_SUFFIXES = ("", ".avif", ".cr2", ".dcm", ".dng", ".heic", ".heif", ".jp2", ".jxl", ".nef")


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in SYSTEM_FOLDERS


def is_image_name(name: str) -> bool:
    return name[-5:].lower().endswith(IMAGE_SUFFIXES)


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_visible(path.name) and path.is_dir())


def visible_files(folder: Path) -> Iterator[str]:
    """At any depth. Links are followed, except back up."""

    def refuse(error: OSError) -> None:
        raise Error(f"{printable(error.filename)}: cannot read it: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        above = {p.resolve() for p in (Path(parent), *Path(parent).parents)} if folders else ()
        folders[:] = [
            n for n in folders if is_visible(n) and Path(parent, n).resolve() not in above
        ]
        yield from (f"{parent}/{name}" for name in names if is_visible(name))


def holds_images(folder: Path) -> bool:
    return any(map(is_image_name, visible_files(folder)))


def image_files(folder: Path) -> list[str]:
    """The images at any depth, in the order of their paths."""
    found, others = [], Counter[str]()
    for path in visible_files(folder):
        if is_image_name(path):
            found.append(path)
        else:
            others[Path(path).suffix.lower()] += 1
    if unread := [f"{others[s]:,} with {s or 'no suffix'}" for s in UNREAD_SUFFIXES if others[s]]:
        warn(
            f"{printable(folder)}: files are passed over ({', '.join(unread)}); if they are "
            "images, save them as .jpg or .png"
        )
    return sorted(found, key=lambda path: path.split("/"))


def open_classes(folder: Path) -> Files:
    """The images of each subfolder. An empty class keeps its name, and so the others' numbers."""
    classes = {path.name: image_files(path) for path in subfolders(folder)}
    labels = np.repeat(np.arange(len(classes)), [len(paths) for paths in classes.values()])
    paths = [path for paths in classes.values() for path in paths]
    return Files(paths, labels=labels, classes=list(classes))
