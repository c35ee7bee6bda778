"""Tells a split from the name of a file, a folder or an array."""

import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from nnet._support.errors import warn
from nnet.data.sources import Unlabelled

Given = TypeVar("Given")
Made = TypeVar("Made")

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "validation", "validate"), "valid"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
CONTAINERS = ("images", "image", "imgs", "img", "jpeg", "photos", "data")


def words_of(name: str) -> list[str]:
    """In lower case, parted at signs, at digits and where a capital starts one."""
    return [word.lower() for word in re.findall(r"t10k|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_named(name: str) -> str | None:
    """The last word that is a split's."""
    return next((SPLITS[word] for word in reversed(words_of(name)) if word in SPLITS), None)


def holds_no_class(folder: str) -> bool:
    """Whether a folder's name says no more than that it has images, as train_images does."""
    words = words_of(folder)
    return bool(words) and all(word in SPLITS or word in CONTAINERS for word in words)


def opened_splits(
    splits: Mapping[str, Given], open_split: Callable[[Given], Made]
) -> dict[str, Made]:
    """A test split often has no labels."""
    opened = {}
    for split, given in splits.items():
        try:
            opened[split] = open_split(given)
        except Unlabelled as error:
            if split != "test" or len(splits) == 1:
                raise
            warn(f"the test split is passed over: {error}")
    return opened
