"""Folders of images, one for each class."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nnet.data.sources import Files
from nnet.errors import Error, printable, suggest
from nnet.preprocess import IMAGE_SUFFIXES


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and _visible(path.name))


def image_files(folder: Path) -> list[Path]:
    """The images at any depth, in the order of their paths."""

    def refuse(error: OSError) -> None:
        raise Error(f"{printable(error.filename)}: cannot read it: {error.strerror}")

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = filter(_visible, folders)
        found += [
            Path(parent, n) for n in names if _visible(n) and n.lower().endswith(IMAGE_SUFFIXES)
        ]
    return sorted(found)


def class_files(folder: Path) -> dict[str, list[Path]]:
    """The images of each subfolder. An empty class keeps its name, and so the others' numbers."""
    classes = {path.name: image_files(path) for path in subfolders(folder)}
    if not any(classes.values()):
        raise Error(
            f"{printable(folder)}: found no data; expected IDX files, CLASS/*.jpg, or "
            "train/CLASS/*.jpg beside valid/ or test/"
        )
    return classes


def label_files(classes: dict[str, list[Path]], names: Sequence[str]) -> Files:
    numbers = {name: number for number, name in enumerate(names)}
    for name, paths in classes.items():
        if paths and name not in numbers:
            folder = next(parent for parent in paths[0].parents if parent.name == name)
            advice = suggest(name, names, always=len(names) > 20)
            raise Error(f"{printable(folder)}: there is no class '{printable(name)}'; {advice}")
    labels = [numbers[name] for name, paths in classes.items() for _ in paths]
    return Files([path for paths in classes.values() for path in paths], np.array(labels, np.int64))
