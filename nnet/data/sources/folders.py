"""Folders of images, one for each class."""

import os
from pathlib import Path

import numpy as np

from nnet.data.sources import Files
from nnet.errors import Error, printable
from nnet.images import IMAGE_SUFFIXES

SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in SYSTEM_FOLDERS


def is_image_name(name: str) -> bool:
    return name[-5:].lower().endswith(IMAGE_SUFFIXES)


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if is_visible(path.name) and path.is_dir())


def image_files(folder: Path) -> list[str]:
    """The images at any depth, in the order of their paths."""

    def refuse(error: OSError) -> None:
        raise Error(f"{printable(error.filename)}: cannot read it: {error.strerror}")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = filter(is_visible, folders)
        found += [f"{parent}/{name}" for name in names if is_visible(name) and is_image_name(name)]
    return sorted(found, key=lambda path: path.split("/"))


def open_classes(folder: Path) -> Files:
    """The images of each subfolder. An empty class keeps its name, and so the others' numbers."""
    classes = {path.name: image_files(path) for path in subfolders(folder)}
    labels = np.repeat(np.arange(len(classes)), [len(paths) for paths in classes.values()])
    paths = [path for paths in classes.values() for path in paths]
    return Files(paths, labels=labels, classes=list(classes))
