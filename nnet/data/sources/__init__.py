"""Sources: anything with a length whose items are (image, target)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nnet.errors import Error, printable
from nnet.preprocess import decode
from nnet.tensor import Array


class Source(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> tuple[Any, Any]: ...


@dataclass(frozen=True, eq=False, repr=False)
class Arrays:
    """Images of one size, (N, H, W, C), in memory."""

    images: Array
    labels: Array
    origin: str  # where the labels came from

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Array, int]:
        return self.images[index], int(self.labels[index])

    def describe(self, index: int) -> str:
        return f"{printable(self.origin)}: item {index}"


@dataclass(frozen=True, eq=False, repr=False)
class Files:
    """Image files, decoded when they are asked for."""

    paths: Sequence[Path]
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Array, int]:
        return decode(self.paths[index]), int(self.labels[index])

    def describe(self, index: int) -> str:
        return printable(self.paths[index])


@dataclass(frozen=True, eq=False, repr=False)
class Subset:
    source: Source
    indices: Array

    @property
    def labels(self) -> Array | None:
        labels = labels_of(self.source)
        return None if labels is None else labels[self.indices]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.source[int(self.indices[index])]

    def describe(self, index: int) -> str:
        return describe(self.source, int(self.indices[index]))


def check_is_source(source: Any) -> None:
    sized = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if not sized or isinstance(source, str | bytes | dict):
        raise Error(
            f"expected a source of (image, target) items, such as open_data(path).train, "
            f"not a {type(source).__name__}"
        )
    if not len(source):
        raise Error("the source holds no images")
    if not isinstance(source, Arrays | Files | Subset):
        as_pair(source[0], "each item of a source")


def as_pair(item: Any, what: str) -> tuple[Any, Any]:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise Error(
            f"{what} must be (image, target); for two arrays, use list(zip(images, targets))"
        )
    return item[0], item[1]


def labels_of(source: Source) -> Array | None:
    """Each item's class, if the source can tell without reading its images."""
    labels = np.asarray(getattr(source, "labels", None))
    return labels if labels.shape == (len(source),) else None


def describe(source: Source, index: int) -> str:
    """An item, as a message should name it."""
    return (
        source.describe(index) if isinstance(source, Arrays | Files | Subset) else f"item {index}"
    )


def whole(source: Source, indices: Array) -> tuple[Source, Array]:
    """The source behind any subsets, and these items' indices in it."""
    return (
        whole(source.source, source.indices[indices])
        if isinstance(source, Subset)
        else (source, indices)
    )
