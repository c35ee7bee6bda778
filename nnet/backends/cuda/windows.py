"""Describes sliding windows to the kernels."""

import itertools
import math
from dataclasses import dataclass, fields

from nnet._support.arrays import Shape
from nnet.backends.cuda.arguments import Struct, divisor
from nnet.backends.cuda.launches import pixels_of
from nnet.ir import operations as op


@dataclass(frozen=True)
class Axis:
    """As in kernels/arguments.cuh."""

    cells: int
    taps: int
    origin: int
    stride: int
    dilation: int
    length: int
    size: int
    extent: int
    first_tap: int = 0
    tap_step: int = 1
    first_cell: int = 0
    cell_step: int = 1

    @property
    def struct(self) -> Struct:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return Struct("Axis", **values | {"cells": divisor(self.cells), "taps": divisor(self.taps)})

    def phases(self) -> list["Axis"]:
        """The transposed walk, from the cells back to the source. The source's places that are a
        stride apart meet the same taps, so each such phase is a small convolution at stride 1."""
        common, phases = math.gcd(self.stride, self.dilation), []
        for first in range(min(self.stride, self.length)):
            reaches = [first - self.origin - tap * self.dilation for tap in range(self.taps)]
            taps = [tap for tap, reach in enumerate(reaches) if reach % self.stride == 0]
            phase = Axis(
                cells=len(range(first, self.length, self.stride)),
                taps=len(taps),
                origin=reaches[taps[0]] // self.stride if taps else 0,
                stride=1,
                dilation=-self.dilation // common,
                length=self.cells,
                size=self.size,
                extent=self.length,
                first_tap=taps[0] if taps else 0,
                tap_step=self.stride // common,
                first_cell=first,
                cell_step=self.stride,
            )
            phases.append(phase)
        return phases


@dataclass(frozen=True)
class Walk:
    images: int
    down: Axis
    across: Axis

    @classmethod
    def of(cls, window: op.Window, full: Shape, small: Shape) -> "Walk":
        """From a source of the `full` shape to a cell for each pixel of the `small` one."""
        full, small = op.image_shape(full), op.image_shape(small)
        pixels_of(full), pixels_of(small)
        axes = (
            Axis(cells, size, -padding, stride, dilation, length, size, cells)
            for cells, length, size, stride, padding, dilation in zip(
                small[1:3], full[1:3], *vars(window).values(), strict=True
            )
        )
        return cls(full[0], *axes)

    @property
    def cells(self) -> int:
        return self.images * self.down.cells * self.across.cells

    @property
    def taps(self) -> int:
        return self.down.taps * self.across.taps

    @property
    def struct(self) -> Struct:
        return Struct("Window", down=self.down.struct, across=self.across.struct)

    def phases(self) -> list["Walk"]:
        pairs = itertools.product(self.down.phases(), self.across.phases())
        return [Walk(self.images, *pair) for pair in pairs]
