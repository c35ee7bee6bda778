"""Chooses how a product is done: by which algorithm, and in floats or in 16-bit integers.

The method is the one that needs the fewest vector operations, by an estimate from the shapes.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from nnet._kernels._geometry import Grid
from nnet._kernels._kernel import LONGEST_ROUNDED_SUM, Machine
from nnet._support.arrays import Shape
from nnet.backends.cpu.cutting import column_of, pieces, window_grid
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

# What work on a vector costs, in multiplications of one.
TRANSFORM_TILE, TRANSFORM_FILTER, PACK_FILTER = 12, 8, 4
ROUND_ROW, ROUND_COLUMN, ROUND_FILTER, SCALE_SUM = 8, 6, 8, 3
FIND_SCALE = 10  # of one row
CACHED_WEIGHTS = 1 << 20  # more make several trips through memory to be rounded
DOUBT = 1.05  # rounding must be estimated to gain at least this

Pass = Literal["training", "prediction", "filter gradient"]  # a prediction keeps packed filters
Rounding = Literal["never", "if faster", "always"]


class Method(NamedTuple):
    algorithm: str
    rounded: bool = False


class Choices(NamedTuple):
    """What a back end allows. `algorithm` is forced on the convolutions that it can do."""

    algorithm: str | None
    rounding: Rounding


@dataclass(frozen=True)
class Problem:
    """A convolution as its kernel sees it. `inputs` and `outputs` count one group's channels."""

    grid: Grid
    source: Shape
    groups: int
    inputs: int
    outputs: int
    dense_window: bool  # square, with no stride or dilation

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
        return cls(grid, seen, groups, source[-1] // groups, result[-1] // groups, plain)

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
        elif choices.rounding == "never":
            names = [*(name for name in names if name not in TOO_COARSE_FOR_FLOAT32), "direct"]
        else:
            names.append("direct")

        costs: dict[Method, float] = {}
        if choices.rounding != "never" and self._window_can_be_rounded(machine):
            costs = {Method(n, True): DOUBT * self._rounded_cost(n, machine, use) for n in names}
        if choices.rounding != "always" or not costs:
            costs |= {Method(name): self._float_cost(name, machine) for name in names}
        return min(costs, key=costs.__getitem__)

    def _window_can_be_rounded(self, machine: Machine) -> bool:
        return self.grid.taps * min(self.inputs, machine.lanes) <= LONGEST_ROUNDED_SUM

    def _vectors(self, machine: Machine) -> tuple[int, int]:
        """Those of a pixel's inputs, and of its outputs."""
        return pieces(self.inputs, machine.lanes), pieces(self.outputs, machine.lanes)

    def _size(self, algorithm: str) -> tuple[int, int]:
        """The cells, and the products over channels that each needs: its taps or its planes."""
        if algorithm == "direct":
            return self.grid.cells, self.grid.taps
        grid = self.tiled(algorithm)
        return grid.cells, grid.vertical.span**2

    def _float_cost(self, algorithm: str, machine: Machine) -> float:
        (cells, parts), (reads, writes) = self._size(algorithm), self._vectors(machine)
        products = self.inputs * writes
        if algorithm == "direct":
            return parts * products * (cells + PACK_FILTER)
        per_cell = products + TRANSFORM_TILE * (reads + writes)
        return parts * (cells * per_cell + TRANSFORM_FILTER * products)

    def _rounded_cost(self, algorithm: str, machine: Machine, use: Pass) -> float:
        (cells, parts), (reads, writes) = self._size(algorithm), self._vectors(machine)
        weights = parts * self.inputs * writes
        if algorithm == "direct":  # a window is rounded as a whole, and its few channels in runs
            run = self.grid.horizontal.size * self.inputs
            in_runs = self.grid.vertical.size * pieces(run, machine.lanes)
            reads = in_runs if self.inputs < machine.lanes else parts * reads
            sums = self.grid.vertical.cell * self.grid.horizontal.cell
        else:
            reads, sums = parts * reads, parts

        if use == "filter gradient":
            rounding = cells * ROUND_COLUMN * (reads + sums * writes)
            rounding += SCALE_SUM * weights * pieces(cells, 64)
        else:
            rounding = cells * (ROUND_ROW * reads + sums * (FIND_SCALE + SCALE_SUM * writes))
        if use == "training":
            is_cached = algorithm != "direct" or weights * machine.lanes <= CACHED_WEIGHTS
            rounding += weights * (ROUND_FILTER if is_cached else 5 * machine.lanes)
        saved = cells * weights * (1 - 1 / machine.pair_speed)
        return self._float_cost(algorithm, machine) - saved + rounding


def rounds_matrices(operation: op.Multiply, machine: Machine, rounding: Rounding) -> bool:
    """Whether a product of matrices is done in 16 bits."""
    if rounding == "never" or 4 not in operation.a.array.strides[-2:]:
        return False
    rows, columns = min(operation.result.shape[-2], 192), min(operation.result.shape[-1], 256)
    depth, writes = min(operation.a.shape[-1], 256), pieces(columns, machine.lanes)
    per_row = ROUND_ROW * pieces(depth, machine.lanes) + FIND_SCALE + SCALE_SUM * writes
    cost = rows * per_row + depth * (
        FIND_SCALE + writes * (ROUND_FILTER + rows / machine.pair_speed)
    )
    return rounding == "always" or DOUBT * cost < rows * depth * writes
