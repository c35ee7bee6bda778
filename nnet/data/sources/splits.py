"""Tells a split from the name of a file, a folder or an array."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from nnet._support.errors import Error, printable
from nnet._support.system import relative_path
from nnet.data.sources import Unlabelled
from nnet.data.sources.reading import Reading

Given = TypeVar("Given")
Made = TypeVar("Made")

SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("valid", "val", "validation", "validate"), "valid"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
# In a table's cell, these say no less. The last two are FER2013's.
SPLIT_CELLS = SPLITS | {"dev": "valid", "publictest": "valid", "privatetest": "test"}
CONTAINERS = ("images", "image", "imgs", "img", "jpeg", "photos", "data")
MASK_WORDS = {
    "mask", "masks", "segmentation", "segmentations", "seg", "trimaps", "gt", "groundtruth",
    "labels", "annotations", "visualization",
}  # fmt: skip


@lru_cache(4096)
def words_of(name: str) -> tuple[str, ...]:
    """In lower case, parted at signs, at digits and where a capital starts one."""
    return tuple(word.lower() for word in re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def split_named(name: str) -> str | None:
    """The last word that is a split's."""
    return next((SPLITS[word] for word in reversed(words_of(name)) if word in SPLITS), None)


def split_within(path: Path, root: Path) -> str | None:
    """That of the innermost name that has one, from a file or a folder up to the root."""
    inner = Path(relative_path(path, root)).parts
    return next(filter(None, map(split_named, reversed(inner))), None)


def holds_no_class(folder: str) -> bool:
    """Whether a folder's name says no more than that it has images, as train_images does."""
    words = words_of(folder)
    return bool(words) and all(word in SPLITS or word in CONTAINERS for word in words)


def may_hold_masks(folder: Path, root: Path) -> bool:
    """Whether its name, or that of one above it in the root, is one that masks go by."""
    return not MASK_WORDS.isdisjoint(words_of(relative_path(folder, root)))


def by_split(paths: Iterable[Path], split_of: Callable[[Path], str | None]) -> dict[str, Path]:
    splits: dict[str, Path] = {}
    for path in paths:
        if splits.setdefault(split := split_of(path) or "train", path) != path:
            raise Error(
                f"both {printable(splits[split])} and {printable(path)} look like the {split} "
                "split; keep one, or name it as the data"
            )
    return splits


def implied_by_paths(paths: Sequence[str]) -> list[str] | None:
    """Each file's split, if all have one in a folder's name or else as their own first word, and
    those are training and more."""
    if not paths:
        return None
    first, last = (path.replace("\\", "/").split("/")[:-1] for path in (min(paths), max(paths)))
    shared = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    top = sum(len(folder) + 1 for folder, _ in shared)

    @lru_cache(4096)
    def of_folder(folder: str) -> str | None:
        return next(filter(None, map(split_named, filter(holds_no_class, folder.split("/")))), None)

    def in_folders(path: str) -> str | None:
        return of_folder(path[top:].replace("\\", "/").rpartition("/")[0])

    def in_name(path: str) -> str | None:
        return SPLITS.get((words_of(path.replace("\\", "/").rpartition("/")[2]) or [""])[0])

    return _all_named(map(in_folders, paths)) or _all_named(map(in_name, paths))


def implied_by_columns(columns: Mapping[str, Sequence[str]]) -> tuple[str, list[str]] | None:
    """A column whose cells all name splits, whatever its header, and those splits."""
    for name, cells in columns.items():
        if splits := _all_named(SPLIT_CELLS.get(cell.lower()) for cell in cells):
            return name, splits
    return None


def _all_named(splits: Iterable[str | None]) -> list[str] | None:
    named = []
    for split in splits:
        if split is None:
            return None
        named.append(split)
    return named if "train" in named and len(set(named)) > 1 else None


def opened_splits(
    splits: Mapping[str, Given], open_split: Callable[[Given], Made], reading: Reading
) -> dict[str, Made]:
    """A test split often has no labels."""
    opened = {}
    for split, given in splits.items():
        try:
            opened[split] = open_split(given)
        except Unlabelled as error:
            if split != "test" or len(splits) == 1:
                raise
            pass_over_test(error, reading)
    return opened


def pass_over_test(why: object, reading: Reading) -> None:
    reading.leave_out(
        "the test split, which has no labels", f"the test split is passed over: {why}"
    )
    reading.skips_test = True
