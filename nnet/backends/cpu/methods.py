"""Chooses how a product is done: by which algorithm, and in floats or in integers of 16 or 8 bits.

The method is the one that needs the fewest vector operations, by an estimate from the shapes.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from nnet._kernels._geometry import Grid
from nnet._kernels._kernel import LONGEST_ROUNDED_SUM, Machine
from nnet._support.arrays import Shape
from nnet.backends.cpu.cutting import KeptFilters, column_of, pieces, window_grid
from nnet.ir import operations as op

# Winograd's algorithms, with the sides of their tiles and filters.
WINOGRAD = {
    "winograd 2x3": (2, 3),
    "winograd 4x3": (4, 3),
    "winograd 2x5": (2, 5),
    "winograd 4x5": (4, 5),
    "winograd 5x3": (5, 3),
}
TOO_COARSE_FOR_FLOAT32 = {"winograd 5x3"}
# A shorter sum stays wider than 8 bits. Its errors have too few terms to cancel among, and its
# time goes to loading and storing anyway.
LEAST_TERMS_IN_BYTES = 128
MOST_TERMS_IN_BYTES = 1 << 16  # that an int32 can sum

# What work on a vector costs, in multiplications of one.
TRANSFORM_TILE, TRANSFORM_FILTER, PACK_FILTER = 12, 8, 4
ROUND_ROW, ROUND_COLUMN, ROUND_FILTER, SCALE_SUM = 8, 6, 8, 3
FIND_SCALE = 10  # of one row
QUANTIZE_PIXEL = 6
QUANTIZE_FILTER, FETCH_FILTER, FETCH_CACHED_FILTER = 6, 2, 0.6  # for each of its lanes
CACHED_WEIGHTS = 1 << 20  # more make several trips through memory to be rounded
DOUBT = 1.05  # rounding must be estimated to gain at least this

Pass = Literal["training", "prediction", "filter gradient"]  # a prediction keeps packed filters


class Method(NamedTuple):
    algorithm: str
    bits: int = 32


class Choices(NamedTuple):
    """What a back end allows. `algorithm` is forced on the convolutions that it can do."""

    algorithm: str | None
    least_bits: int = 32
    always_rounds: bool = False  # to the fewest bits that are safe, even where that is slower
    as_for_one_image: bool = False  # so that an image's result is the same in every batch
    weights_are_cached: bool = False  # those of the whole model
    kept_filters: KeptFilters | None = None  # where packed ones outlast a call

    @property
    def keeps(self) -> bool:
        return self.kept_filters is not None


def rounded_terms(algorithm: str) -> int:
    """Those that share a scale in 16 bits. The error grows with their root, and with the tile."""
    return 48 if algorithm == "winograd 4x5" else 128


@dataclass(frozen=True)
class Problem:
    """A convolution as its kernel sees it. `inputs` and `outputs` count one group's channels."""

    grid: Grid
    source: Shape
    groups: int
    inputs: int
    outputs: int
    dense_window: bool  # square, with no stride or dilation
    backward: bool

    @classmethod
    def of(
        cls,
        window: op.Window,
        source: Shape,
        result: Shape,
        groups: int,
        backward: bool,
        by_image: bool = False,
    ) -> "Problem":
        seen: Shape
        plain = window.stride == window.dilation == (1, 1) and window.size[0] == window.size[1]
        if plain and window.size == (1, 1) and window.padding == (0, 0):
            grid = column_of(source, by_image)
            seen = grid.images, grid.vertical.length, 1, source[-1]
        else:
            grid, seen = window_grid(window, result, backward, by_image), op.image_shape(source)
        return cls(grid, seen, groups, source[-1] // groups, result[-1] // groups, plain, backward)

    def tiled(self, algorithm: str) -> Grid:
        grid, (tile, _) = self.grid, WINOGRAD[algorithm]
        return replace(
            grid, vertical=grid.vertical.tiled(tile), horizontal=grid.horizontal.tiled(tile)
        )

    def method(self, machine: Machine, choices: Choices, use: Pass) -> Method:
        if self.inputs == self.outputs == 1:
            return Method("depthwise")
        size = self.grid.vertical.size
        names = [name for name, (_, side) in WINOGRAD.items() if side == size and self.dense_window]
        if choices.algorithm:
            names = [choices.algorithm if choices.algorithm in names else "direct"]
        elif choices.least_bits == 32:
            names = [*(name for name in names if name not in TOO_COARSE_FOR_FLOAT32), "direct"]
        else:
            names.append("direct")

        methods = [Method(name) for name in names]
        if choices.least_bits <= 16 and self._can_take_16_bits(machine):
            methods += [Method(name, 16) for name in names]
        if choices.least_bits == 8 and "direct" in names and self._can_take_bytes(machine, use):
            methods.append(Method("direct", 8))
        if choices.always_rounds:
            methods = [method for method in methods if method.bits == methods[-1].bits]
        return min(methods, key=lambda method: self._cost(method, machine, choices, use))

    def _can_take_16_bits(self, machine: Machine) -> bool:
        return self.grid.taps * min(self.inputs, machine.lanes) <= LONGEST_ROUNDED_SUM

    def _can_take_bytes(self, machine: Machine, use: Pass) -> bool:
        fits = self.grid.taps * machine.lanes <= MOST_TERMS_IN_BYTES
        is_forward = not self.backward and use != "filter gradient"
        return fits and is_forward and self.grid.taps * self.inputs >= LEAST_TERMS_IN_BYTES

    def _vectors(self, machine: Machine) -> tuple[int, int]:
        """Those of a pixel's inputs, and of its outputs."""
        return pieces(self.inputs, machine.lanes), pieces(self.outputs, machine.lanes)

    def _size(self, algorithm: str) -> tuple[int, int]:
        """The cells, and the products over channels that each needs: its taps or its planes."""
        if algorithm == "direct":
            return self.grid.cells, self.grid.taps
        grid = self.tiled(algorithm)
        return grid.cells, grid.vertical.span**2

    def _cost(self, method: Method, machine: Machine, choices: Choices, use: Pass) -> float:
        algorithm, bits = method
        (cells, parts), (reads, writes) = self._size(algorithm), self._vectors(machine)
        weights = parts * self.inputs * writes
        cost = cells * weights / machine.speed(bits)
        if algorithm != "direct":
            cost += cells * parts * TRANSFORM_TILE * (reads + writes)
        if bits == 16:
            cost += self._rounding_cost(algorithm, machine, use)
        elif bits == 8:
            pixels = self.grid.vertical.advance * self.grid.horizontal.advance
            cost += cells * (QUANTIZE_PIXEL * pixels * reads + FIND_SCALE + SCALE_SUM * writes)
        if use == "prediction":  # filters are fetched while others are multiplied
            fetch = FETCH_CACHED_FILTER if choices.weights_are_cached else FETCH_FILTER
            cost = math.hypot(cost, weights * fetch * machine.lanes * bits / 32)
        else:
            cost += weights * self._packing_cost(method, machine, use)
        return cost if bits == 32 else DOUBT * cost

    def _packing_cost(self, method: Method, machine: Machine, use: Pass) -> float:
        """For a vector of filters."""
        is_direct = method.algorithm == "direct"
        cost = PACK_FILTER if is_direct else TRANSFORM_FILTER
        if method.bits == 8:
            return cost + QUANTIZE_FILTER * machine.lanes
        if method.bits == 16 and use == "training":
            weights = self.grid.taps * self.inputs * self._vectors(machine)[1] * machine.lanes
            return cost + (
                5 * machine.lanes if is_direct and weights > CACHED_WEIGHTS else ROUND_FILTER
            )
        return cost

    def _rounding_cost(self, algorithm: str, machine: Machine, use: Pass) -> float:
        """Of all but the filters, to 16 bits and back."""
        (cells, parts), (reads, writes) = self._size(algorithm), self._vectors(machine)
        if algorithm == "direct":  # a window is rounded as a whole, and its few channels in runs
            run = self.grid.horizontal.size * self.inputs
            in_runs = self.grid.vertical.size * pieces(run, machine.lanes)
            reads = in_runs if self.inputs < machine.lanes else parts * reads
            sums = self.grid.vertical.cell * self.grid.horizontal.cell
        else:
            reads, sums = parts * reads, parts
        if use == "filter gradient":
            scaling = SCALE_SUM * parts * self.inputs * writes * pieces(cells, 64)
            return cells * ROUND_COLUMN * (reads + sums * writes) + scaling
        return cells * (ROUND_ROW * reads + sums * (FIND_SCALE + SCALE_SUM * writes))


def rounds_matrices(operation: op.Multiply, machine: Machine, choices: Choices) -> bool:
    """Whether a product of matrices is done in 16 bits."""
    if choices.least_bits == 32 or 4 not in operation.a.array.strides[-2:]:
        return False
    rows, columns = min(operation.result.shape[-2], 192), min(operation.result.shape[-1], 256)
    depth, writes = min(operation.a.shape[-1], 256), pieces(columns, machine.lanes)
    per_row = ROUND_ROW * pieces(depth, machine.lanes) + FIND_SCALE + SCALE_SUM * writes
    cost = rows * per_row + depth * (
        FIND_SCALE + writes * (ROUND_FILTER + rows / machine.speed(16))
    )
    return choices.always_rounds or DOUBT * cost < rows * depth * writes
