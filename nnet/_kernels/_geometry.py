"""Sliding windows as tables of offsets, so that kernels know nothing of strides or padding.

A kernel's result is a grid of *cells*: a pixel in a forward pass, a stride's worth of pixels in an
input gradient, a tile in Winograd's algorithm. All cells read their source alike. A task computes
a *band* of cells from a *patch* of the source, both held in scratch memory.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Table = NDArray[np.intp]


class Tap(NamedTuple):
    number: int  # in the filter
    offset: int  # from the first source pixel that the cell reads


@dataclass(frozen=True)
class Axis:
    """One direction of the grid."""

    length: int  # result pixels
    cell: int  # result pixels in a cell
    origin: int  # the source pixel where the first cell starts; negative in padding
    advance: int  # patch pixels from one cell to the next
    span: int  # patch pixels that a cell reads
    size: int  # of the filter
    phases: tuple[tuple[Tap, ...], ...]  # the taps of each pixel of a cell, by offset
    skip: int = 1  # source pixels from one patch pixel to the next

    @classmethod
    def forward(cls, length: int, size: int, stride: int, padding: int, dilation: int) -> Axis:
        taps = tuple(Tap(k, k * dilation) for k in range(size))
        advance, skip = (1, stride) if size == 1 else (stride, 1)
        return cls(length, 1, -padding, advance, taps[-1].offset + 1, size, (taps,), skip)

    @classmethod
    def backward(cls, length: int, size: int, stride: int, padding: int, dilation: int) -> Axis:
        """Pixel i of an input gradient meets tap k at (i + padding - k * dilation) / stride."""
        phases: list[list[Tap]] = [[] for _ in range(stride)]
        for k in reversed(range(size)):
            cells, phase = divmod(k * dilation - padding, stride)
            phases[phase].append(Tap(k, -cells))
        offsets = [tap.offset for phase in phases for tap in phase]
        first, last = min(offsets), max(offsets)
        moved = tuple(tuple(Tap(k, offset - first) for k, offset in phase) for phase in phases)
        return cls(length, stride, first, 1, last - first + 1, size, moved)

    def tiled(self, side: int) -> Axis:
        """An axis of stride 1, with cells of `side` pixels."""
        return replace(self, cell=side, advance=side, span=self.span + side - 1)

    @property
    def cells(self) -> int:
        return -(-self.length // self.cell)

    def reach(self, cells: int) -> int:
        """The patch pixels that so many cells read."""
        return (cells - 1) * self.advance + self.span


class Phase(NamedTuple):
    """One pixel of a cell. Positions count pixels."""

    band_offset: int
    tap_numbers: Table
    tap_offsets: Table


@dataclass(frozen=True)
class Grid:
    """The cells of a whole result, and the size of the bands that it is cut into.

    A band of several images holds all of their rows.
    """

    images: int
    vertical: Axis
    horizontal: Axis
    band: tuple[int, int, int] = (1, 1, 1)  # images, rows of cells, columns of cells
    keeps_images_apart: bool = False  # no band may hold several

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.images, self.vertical.cells, self.horizontal.cells

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @property
    def taps(self) -> int:
        return self.vertical.size * self.horizontal.size

    @property
    def bands(self) -> int:
        return math.prod(-(-all_ // some) for all_, some in zip(self.shape, self.band, strict=True))

    @property
    def band_cells(self) -> int:
        return math.prod(self.band)

    @property
    def band_shape(self) -> tuple[int, int, int]:
        images, rows, columns = self.band
        return images, rows * self.vertical.cell, columns * self.horizontal.cell

    @property
    def patch_shape(self) -> tuple[int, int, int]:
        images, rows, columns = self.band
        return images, self.vertical.reach(rows), self.horizontal.reach(columns)

    @property
    def band_pixels(self) -> int:
        return math.prod(self.band_shape)

    @property
    def patch_pixels(self) -> int:
        return math.prod(self.patch_shape)

    def cells_in_band(self) -> Table:
        """The pixel at which each cell starts."""
        return self._starts(self.band_shape, self.vertical.cell, self.horizontal.cell)

    def cells_in_patch(self) -> Table:
        return self._starts(self.patch_shape, self.vertical.advance, self.horizontal.advance)

    def phases(self) -> list[Phase]:
        band_width, patch_width = self.band_shape[2], self.patch_shape[2]
        return [
            Phase(
                row * band_width + column,
                _table([i.number * self.horizontal.size + j.number for i in down for j in across]),
                _table([i.offset * patch_width + j.offset for i in down for j in across]),
            )
            for row, down in enumerate(self.vertical.phases)
            for column, across in enumerate(self.horizontal.phases)
        ]

    def _starts(self, shape: tuple[int, int, int], row_step: int, column_step: int) -> Table:
        image, row, column = np.indices(self.band, np.intp).reshape(3, -1)
        starts: Table = (image * shape[1] + row * row_step) * shape[2] + column * column_step
        return starts


def _table(values: list[int]) -> Table:
    return np.array(values, np.intp)
