"""Sources: anything with a length whose items are (image, target)."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Protocol, Self, cast

import numpy as np

from nnet._support.arrays import Array, as_array, on_host
from nnet._support.errors import DamagedImage, Error, located, printable
from nnet._support.files import find
from nnet.data.sources.array_files import FileRows
from nnet.vision.images import decode, read_image


class Source(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> tuple[Any, Any]: ...


class Unlabelled(Error):
    """Images without classes or boxes, as a competition's test split is."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stored:
    """One of nnet's own sources."""

    labels: Array
    classes: list[str] | None = None  # the labels' names, where the files gave names for numbers
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # more about each image
    has_columns_of_targets: bool = False  # its file has one for each number in a row of `labels`

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Array, Any]:
        raise NotImplementedError

    def target(self, index: int) -> Any:
        return self.labels[index].item() if self.labels.ndim == 1 else self.labels[index]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} images>"

    @property
    def files(self) -> Sequence[str] | None:
        """The images' own names, if they have any."""
        return self.columns.get("file")

    def describe(self, index: int) -> str:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Arrays(Stored):
    """Images of one size, (N, H, W, C), in memory or in one file."""

    images: Array | FileRows
    origin: str  # where the labels came from

    def __getitem__(self, index: int) -> tuple[Array, int]:
        return self.images[index], self.target(index)

    def describe(self, index: int) -> str:
        return f"{printable(self.origin)}: item {index}"


class Encoded(Stored):
    """Images that are decoded when they are asked for."""

    def __getitem__(self, index: int) -> tuple[Array, Any]:
        label = self.target(index)
        with located(self.describe(index)):
            return decode(self.read(index)), label

    def read(self, index: int) -> bytes:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Files(Encoded):
    """Image files, which are looked for in each of `folders`. A list may have named them."""

    paths: Sequence[str]
    folders: Sequence[str] = field(default_factory=lambda: (os.getcwd(),))  # noqa: PTH109
    listing: str | None = None
    lines: Sequence[int] = ()

    @classmethod
    def unlabelled(cls, paths: Sequence[str], *where: Any) -> Self:
        return cls(paths, *where, labels=np.zeros(len(paths)))

    @property
    def files(self) -> Sequence[str]:
        return self.paths

    def path(self, index: int) -> str:
        if not self.listing and os.path.isabs(self.paths[index]):  # noqa: PTH117 (it is quicker)
            return self.paths[index]
        path = find(self.paths[index], self.folders)
        if path is None:
            where = ", beside the list or in the working directory" * bool(self.listing)
            raise DamagedImage(f"there is no such file{where}")
        return path

    def read(self, index: int) -> bytes:
        return read_image(self.path(index))

    def describe(self, index: int) -> str:
        line = f":{self.lines[index]}" if len(self.lines) else ""
        listing = f"{printable(self.listing)}{line}: " if self.listing else ""
        return listing + printable(self.paths[index])


@dataclass(frozen=True, eq=False, repr=False)
class Subset:
    source: Source
    indices: Array

    @property
    def labels(self) -> Array | None:
        labels = self.source.labels if isinstance(self.source, Stored) else labels_of(self.source)
        return None if labels is None else labels[self.indices]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.source[int(self.indices[index])]

    def __repr__(self) -> str:
        return f"<Subset: {len(self):,} of {len(self.source):,} images>"

    def describe(self, index: int) -> str:
        return describe(self.source, int(self.indices[index]))


def as_whole_number(text: str) -> int | None:
    """Also as floats are written: 3.0, 3,0 or 3.000e+00."""
    if not re.fullmatch(r"[+-]?[0-9]{1,18}([.,]0*|\.[0-9]+e[+-][01][0-9])?", text, re.I):
        return None
    number = Decimal(text.replace(",", "."))
    return int(number) if number == int(number) and abs(number) < 2**63 else None


def numbered(
    texts: Iterable[str], as_names: bool = False, known: Iterable[str] = ()
) -> dict[str, Any]:
    """A source's `labels` and `classes`, from labels that are all whole numbers, or else names."""
    codes: dict[str, int] = defaultdict(itertools.count().__next__)
    labels = np.fromiter(map(codes.__getitem__, texts), np.int64)
    numbers = list(map(as_whole_number, codes))
    if None not in numbers and not as_names and not (codes and codes.keys() <= set(known)):
        return {"labels": np.array(numbers, np.int64)[labels], "classes": None}
    return {"labels": labels, "classes": list(codes)}


def as_source(data: Any) -> Source:
    """A source as it is, or one of a pair of arrays: images or flat rows, and their targets."""
    is_pair = isinstance(data, tuple | list) and len(data) == 2
    if not (is_pair and isinstance(on_host(data[0]), np.ndarray)):
        _check_is_source(data)
        return cast(Source, data)
    images, targets = map(on_host, data)
    count = len(targets) if hasattr(targets, "__len__") else 0
    if images.ndim not in (2, 3, 4) or not images.size or len(images) != count:
        raise Error(
            "expected images of shape (N, height, width, channels) and N targets, not shape "
            f"{images.shape} and {count} targets"
        )
    images = images[:, None, None] if images.ndim == 2 else images.reshape(*images.shape[:3], -1)
    if np.shape(targets[0])[1:] == (5,) or not np.size(targets[0]):  # boxes
        return list(zip(images, targets, strict=True))
    if (labels := as_array(targets)).dtype.kind not in "fiub":
        raise Error(f"targets must be numbers, not {labels.dtype}; number the classes from 0")
    return Arrays(images, "the arrays", labels=labels)


def _check_is_source(source: Any) -> None:
    sized = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if not sized or isinstance(source, str | bytes | dict):
        raise Error(
            f"expected a source of (image, target) items, such as open_data(path).train, "
            f"not a {type(source).__name__}"
        )
    if not len(source):
        raise Error("the source holds no images")
    if isinstance(source, list | tuple | np.ndarray):
        as_pair(source[0], "each item of a source")


def as_pair(item: Any, what: str) -> tuple[Any, Any]:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise Error(f"{what} must be (image, target)")
    return item[0], item[1]


def given_labels(source: Source) -> Any:
    """What a source tells of its items' classes without reading their images, or None."""
    if isinstance(source, list | tuple) and not hasattr(source, "labels"):
        return [as_pair(item, "each item of a source")[1] for item in source]
    return getattr(source, "labels", None)


def labels_of(source: Source) -> Array | None:
    """Each item's class, if it has just one."""
    try:
        labels = np.asarray(given_labels(source))
    except ValueError:
        return None
    return labels if labels.shape == (len(source),) and labels.dtype != object else None


def column_of(source: Source, name: str) -> Any:
    """A manifest's column, such as "weight", or a user's source's attribute in the plural."""
    base, picks = whole(source, np.arange(len(source)))
    column = base.columns.get(name) if isinstance(base, Stored) else getattr(base, f"{name}s", None)
    if column is not None and len(column) != len(base):
        raise Error(f"the source has {len(base):,} images, but {len(column):,} {name}s")
    return column if column is None or base is source else [column[pick] for pick in picks]


def describe(source: Source, index: int) -> str:
    """An item, as a message should name it."""
    return source.describe(index) if isinstance(source, Stored | Subset) else f"item {index}"


def whole(source: Source, indices: Array) -> tuple[Source, Array]:
    """The source behind any subsets, and these items' indices in it."""
    return (
        whole(source.source, source.indices[indices])
        if isinstance(source, Subset)
        else (source, indices)
    )
