"""Objects' shapes as polygons or as run lengths, and the pixels that they cover."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error

Window = tuple[slice, slice]
FARTHEST = 1e12  # beyond any image, and far from overflowing


@dataclass(frozen=True)
class Polygons:
    """An object's parts, each as rows of x and y."""

    parts: Sequence[Array]

    @classmethod
    def of(cls, parts: Sequence[Sequence[Any]]) -> Self:
        """From lists of x and y in turn, or of pairs."""
        points = [np.array(part, float).reshape(-1, 2) for part in parts if len(part)]
        if not all((abs(part) < FARTHEST).all() for part in points):
            raise Error("the outline has a number that is not finite, or far too large")
        return cls(points)

    def in_fractions(self, size: Sequence[float]) -> Self:
        """From pixels of an image of this (height, width)."""
        return type(self)([part / (size[1], size[0]) for part in self.parts])

    def covered(self, shape: Shape) -> Iterator[tuple[Window, Array]]:
        """For fractions: the pixels whose centres lie inside, each part in a window of its own."""
        for part in self.parts:
            points = part * shape[::-1] - 0.5
            left, top = np.ceil(points.min(0)).clip(0, shape[::-1]).astype(int)
            right, bottom = np.ceil(points.max(0)).clip(0, shape[::-1]).astype(int)
            (x, y), (next_x, next_y) = points.T, np.roll(points, -1, 0).T
            heights = np.arange(top, bottom)[:, None]
            rows, edges = np.nonzero((y <= heights) != (next_y <= heights))
            along = (top + rows - y[edges]) / (next_y - y)[edges]
            crossings = np.ceil(x[edges] + along * (next_x - x)[edges]).clip(left, right)
            # A pixel is inside if an odd number of edges cross its row to the left of it.
            flips = np.zeros((bottom - top, right - left + 1), bool)
            np.logical_xor.at(flips, (rows, crossings.astype(int) - left), True)
            inside = np.logical_xor.accumulate(flips, 1)[:, :-1]
            yield (slice(top, bottom), slice(left, right)), inside


@dataclass(frozen=True)
class Runs:
    """COCO's run lengths: outside and inside in turn, column by column."""

    shape: Shape
    lengths: Array

    @classmethod
    def of(cls, size: Sequence[int], counts: str | Sequence[int]) -> Self:
        height, width = map(int, size)
        lengths = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64)
        if lengths.ndim != 1 or (lengths < 0).any() or lengths.sum() != height * width:
            raise Error(
                f"its run lengths do not add up to the {width}x{height} pixels that it states"
            )
        return cls((height, width), lengths)

    def in_fractions(self, size: Sequence[float]) -> Self:
        return self

    def covered(self, shape: Shape) -> Iterator[tuple[Window, Array]]:
        if shape != self.shape:
            raise Error(
                f"its run lengths are for {self.shape[1]}x{self.shape[0]} pixels, and the "
                f"image has {shape[1]}x{shape[0]}"
            )
        inside = np.repeat(np.arange(len(self.lengths)) % 2 == 1, self.lengths)
        yield (slice(None), slice(None)), inside.reshape(shape[::-1]).T


Outline = Polygons | Runs


def _unpacked(text: str) -> list[int]:
    """Each letter has five bits of a signed number, and a sixth if more follow. From the fourth on,
    a number is the difference from the last but one."""
    lengths: list[int] = []
    number = bits = 0
    for code in (ord(letter) - ord("0") for letter in text):
        number, bits = number | (code & 31) << bits, bits + 5
        if not code & 32:
            number -= bool(code & 16) << bits
            lengths.append(number + (lengths[-2] if len(lengths) > 2 else 0))
            number = bits = 0
    return lengths


def painted(shape: Shape, outlines: Sequence[Outline], classes: Sequence[int]) -> Array:
    """A mask on class 0. Smaller objects lie on top, so that none is hidden by one around it."""
    mask = np.zeros(shape, np.uint8)
    areas = [sum(inside.sum() for _, inside in outline.covered(shape)) for outline in outlines]
    for number in np.argsort(np.negative(areas), kind="stable"):
        for window, inside in outlines[number].covered(shape):
            mask[window][inside] = classes[number]
    return mask
