"""The order of the samples: every epoch's sequence of indices, joined into one stream.

Any stretch of a stream is found without replaying what came before it.
"""

import bisect
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array
from nnet._support.errors import Error, printable, suggest
from nnet._support.files import filled_lines
from nnet.data.sources import Source, column_of, describe, given_labels, labels_of
from nnet.data.sources.boxes import boxes_of

SAMPLERS = ("shuffle", "sequential", "class_aware", "weighted")
DRAWN_AT_ONCE = 1 << 14  # by the class-aware sampler, which works a class at a time


class Order(Protocol):
    def __call__(self, start: int, stop: int, /) -> Array:
        """The indices at these positions; fewer where the stream ends."""


@dataclass(frozen=True, eq=False)
class Cycle:
    """One sequence, again and again. `epoch` is how many draws count as one."""

    indices: Array
    epoch: int

    def __call__(self, start: int, stop: int) -> Array:
        return self.indices[np.arange(start, stop) % len(self.indices)]


Sampler = str | Cycle | Callable[[int], Sequence[int] | Array]


def order_of(
    sampler: Sampler, source: Source, seed: int, epochs: int | None, weights: Any = None
) -> Order:
    if not callable(sampler) and not (isinstance(sampler, str) and sampler in SAMPLERS):
        name = sampler if isinstance(sampler, str) else type(sampler).__name__
        raise Error(
            f"unknown sampler '{printable(name)}'; {suggest(name, SAMPLERS)}, or a function"
        )
    if weights is not None and sampler not in ("shuffle", "weighted"):
        raise Error("sample weights are for the weighted sampler; drop them, or the other sampler")
    order: Order
    count = len(source)
    if isinstance(sampler, Cycle):
        order, count = sampler, sampler.epoch
    elif callable(sampler):
        return _ByFunction(sampler, count, epochs)
    elif sampler == "weighted" or weights is not None:
        order = _weighted(_listed_weights(source) if weights is None else weights, count, seed)
    elif sampler == "class_aware":
        order = _ClassAware(class_members(source), seed)
    elif sampler == "sequential":
        order = Cycle(np.arange(count), count)
    else:
        order = _Shuffled(count, random.Stream.ORDER, seed)
    if epochs is None:
        return order
    end = epochs * count
    return lambda start, stop: order(start, min(stop, end)) if start < end else np.zeros(0, np.intp)


class _Shuffled:
    """The numbers below `count`, in a new order each time that they run out."""

    def __init__(self, count: int, *key: int) -> None:
        self._count, self._key = count, key
        self._latest = -1, np.zeros(0, np.intp)

    def __call__(self, start: int, stop: int) -> Array:
        first, last = start // self._count, (stop - 1) // self._count
        parts = [self._latest[1]] if self._latest[0] == first else []
        if len(epochs := np.arange(first + len(parts), last + 1)):
            parts += list(random.permutation(self._count, *self._key, epochs[:, None]))
            self._latest = last, parts[-1].copy()
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return joined[start - first * self._count : stop - first * self._count].copy()


class _ClassAware:
    """Takes the next class from a shuffled list, and the next image from that class's.

    A round through the classes draws from each once, so round r takes every class's r-th image.
    """

    def __init__(self, members: list[Array], seed: int) -> None:
        self._members = members
        self._classes = _Shuffled(len(members), random.Stream.CLASSES, seed)
        self._images = [
            _Shuffled(len(own), random.Stream.MEMBERS, seed, number)
            for number, own in enumerate(members)
        ]
        self._start, self._drawn = 0, np.zeros(0, np.intp)

    def __call__(self, start: int, stop: int) -> Array:
        if not self._start <= start <= stop <= self._start + len(self._drawn):
            count = len(self._members)
            first, last = start // count, max(stop, start + DRAWN_AT_ONCE) // count + 1
            pairs = zip(self._members, self._images, strict=True)
            images = np.stack([own[order(first, last)] for own, order in pairs], 1)
            classes = self._classes(first * count, last * count).reshape(images.shape)
            self._start, self._drawn = first * count, np.take_along_axis(images, classes, 1).ravel()
        return self._drawn[start - self._start : stop - self._start].copy()


def class_members(source: Source) -> list[Array]:
    """The images of each class that has any. Those with none are a class of their own."""
    images, classes = image_classes(source, "class-aware sampling")
    counts = np.unique_counts(classes)[1]
    return np.split(images[np.argsort(classes, kind="stable")], np.cumsum(counts)[:-1])


def image_classes(source: Source, purpose: str) -> tuple[Array, Array]:
    """Each pair of an image and a class that it shows, or -1 if it shows none.

    An image's label is a class, a list of classes, a row of weights or booleans, or its boxes.
    """
    given, images = given_labels(source), np.arange(len(source))
    if given is None or len(given) != len(source):
        raise Error(f"{purpose} needs the source's `labels`, with one for each image")
    classes = labels_of(source)
    if classes is None:
        rows = [np.array(list(row) if np.iterable(row) else [row]) for row in given]
        are_boxes = boxes_of(source) or any(row.ndim == 2 for row in rows)
        is_table = not are_boxes and len({len(row) for row in rows}) == 1 and len(rows[0]) > 1
        rows = [row[:, 0].astype(np.int64) if row.ndim == 2 else row for row in rows]
        if is_table and (rows[0].dtype.kind in "fb" or np.isin(rows, (0, 1)).all()):
            rows = [np.flatnonzero(row) for row in rows]
        rows = [np.unique(row) if len(row) else np.array([-1]) for row in rows]
        classes, images = np.concatenate(rows), np.repeat(images, list(map(len, rows)))
    return images, classes


def _listed_weights(source: Source) -> list[Any]:
    column, weights = column_of(source, "weight"), []
    if column is None:
        raise Error("the weighted sampler needs sample weights, or a manifest's column 'weight'")
    for index, cell in enumerate(column):
        try:
            weights.append(_weight(cell) if isinstance(cell, str) else cell)
        except Error as error:
            raise Error(f"{describe(source, index)}: as its weight, {error}") from None
    return weights


def _weighted(weights: Any, count: int, seed: int) -> Order:
    """Each draw is independent, with chances in proportion to the weights."""
    try:
        values = np.array(weights, float)
    except (ValueError, TypeError) as error:
        raise Error(f"sample weights must be numbers: {error}") from None
    if values.shape != (count,):
        raise Error(f"there are {values.size:,} sample weights, for {count:,} images")
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise Error("sample weights must be finite and at least 0, and not all 0")
    bounds = np.cumsum(values / values.max())

    def draw(start: int, stop: int) -> Array:
        points = random.uniform(random.Stream.WEIGHTED, seed, np.arange(start, stop))
        return np.searchsorted(bounds, (1 - points) * bounds[-1])

    return draw


def _weight(text: str) -> float:
    """A comma is a decimal point, except where it might part thousands."""
    is_plain = not re.fullmatch(r"[1-9][0-9]{0,2},[0-9]{3}", text)
    with suppress(ValueError):
        if is_plain and 0 <= (weight := float(text.replace(",", "."))) < np.inf:
            return weight
    raise Error(f"expected one number of at least 0, not '{printable(text[:30])}'")


class _ByFunction:
    """A user's sequence for each epoch. Their lengths may differ, so each is asked for once."""

    def __init__(self, function: Callable[[int], Any], count: int, epochs: int | None) -> None:
        self._function, self._count, self._epochs = function, count, epochs
        self._starts = [0]
        self._latest = -1, np.zeros(0, np.intp)

    def __call__(self, start: int, stop: int) -> Array:
        parts = [np.zeros(0, np.intp)]
        while start < stop:
            while self._starts[-1] <= start and len(self._starts) - 1 != self._epochs:
                self._starts.append(self._starts[-1] + len(self._sequence(len(self._starts) - 1)))
            epoch = bisect.bisect_right(self._starts, start) - 1
            if epoch == self._epochs:
                break
            offset = start - self._starts[epoch]
            parts.append(self._sequence(epoch)[offset : offset + stop - start])
            start += len(parts[-1])
        return np.concatenate(parts)

    def _sequence(self, epoch: int) -> Array:
        if self._latest[0] != epoch:
            given = self._function(epoch)
            drawn = np.asarray(list(given) if isinstance(given, Iterator) else given)
            valid = drawn.ndim == 1 and drawn.size and drawn.dtype.kind in "iu"
            if not valid or drawn.min() < 0 or drawn.max() >= self._count:
                raise Error(
                    f"for epoch {epoch} the sampler must give one or more indices from 0 to "
                    f"{self._count - 1}"
                )
            self._latest = epoch, drawn.astype(np.intp)
        return self._latest[1]


def read_order(path: Path, count: int) -> tuple[Array, int]:
    """A file's indices and its number of epochs: one on each line, or with one index a line, 1."""
    epochs = []
    for number, line in filled_lines(path):
        words = re.findall(r"[^\s,;]+", line.partition("#")[0])
        for word in words:
            if not word.isdecimal() or len(word) > 18 or int(word) >= count:
                raise Error(
                    f"{printable(path)}:{number}: expected indices from 0 to {count - 1}, not "
                    f"'{printable(word[:30])}'"
                )
        epochs += [list(map(int, words))] * bool(words)
    if not epochs:
        raise Error(f"{printable(path)}: it is empty; write the indices of the images, in order")
    indices = np.array([index for epoch in epochs for index in epoch], np.intp)
    return indices, 1 if len(indices) == len(epochs) else len(epochs)


def read_weights(path: Path) -> Array:
    """One number on each line."""
    weights = []
    for number, line in filled_lines(path):
        try:
            if text := line.partition("#")[0].strip():
                weights.append(_weight(text))
        except Error as error:
            raise Error(f"{printable(path)}:{number}: {error}") from None
    return np.array(weights)
