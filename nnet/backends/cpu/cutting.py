"""Cuts a kernel's work into tasks.

The algorithm, the bands, the chunks and the blocks that a sum runs over fix the order of every
sum, so they depend on shapes alone. Cuts that only share out results may follow the threads.
"""

import math
from collections.abc import MutableMapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnet._kernels._geometry import Axis, Grid
from nnet._kernels._kernel import Machine
from nnet._support.arrays import Shape
from nnet.ir import operations as op

MANY_THREADS = 64  # bands and chunks are cut to leave work for this many
TASKS_PER_THREAD = 8  # so that a slow core delays a kernel little
USUAL_BATCH = 8  # images
WIDE_PANEL = 64  # channels; loads and stores of fewer waste much of memory's bandwidth

KeptFilters = MutableMapping[object, Any]


@dataclass(frozen=True)
class Plan:
    algorithm: str
    grid: Grid
    source_shape: Shape
    channel_block: int
    filter_block: int = 0
    packing: str = "shared"
    panel: int = WIDE_PANEL
    unloaded: bool = False  # the kernel reads the source where it lies
    stack: int = 1  # bands that a task multiplies at once
    chunks: int = 1
    tiles_ahead: bool = False
    gradients_ahead: bool = False
    bits: int = 32  # of the product's terms
    kept_filters: KeptFilters | None = None  # where "kept" ones are

    @property
    def is_rounded_by_band(self) -> bool:
        """Whether a patch has one scale, so that other bands would give other results."""
        return self.bits == 8 and self.grid.taps > 1


def pieces(total: int, size: int) -> int:
    return -(-total // size)


def clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def even_block(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal blocks of about `most` or less, rounded up to a multiple."""
    size = pieces(total, pieces(total, max(most, multiple)))
    return min(total, pieces(size, multiple) * multiple)


def shared_out(total: int, most: int, panel: int, other_tasks: int, machine: Machine) -> int:
    """A block of at most `most`, made smaller where that gives the threads enough tasks.

    It is narrower than a panel only if some threads would otherwise have none.
    """
    if other_tasks * pieces(total, panel) < machine.threads:
        while panel > machine.lanes and other_tasks * pieces(total, panel) < machine.threads:
            panel //= 2
        return min(total, panel)
    wanted = TASKS_PER_THREAD * machine.threads if machine.threads > 1 else 1
    return even_block(total, min(most, pieces(total, pieces(wanted, other_tasks))), panel)


def cut(grid: Grid, cells: int, whole_rows: bool = False) -> Grid:
    """Cuts a grid into bands of about so many cells."""
    images, rows, columns = grid.shape
    if cells >= rows * columns:
        together = 1 if grid.keeps_images_apart else cells // (rows * columns)
        band = even_block(images, together), rows, columns
    elif columns == 1:
        band = 1, even_block(rows, cells, 6 if cells >= 6 else 1), 1  # whole register tiles
    elif whole_rows or 2 * columns <= 3 * cells:
        band = 1, even_block(rows, max(1, round(cells / columns))), columns
    else:
        band = 1, 1, even_block(columns, cells)
    return replace(grid, band=band)


def cells_to_share(grid: Grid) -> int:
    """The cells that bands are cut for. An image's own sums must not depend on the batch's size."""
    return grid.cells // grid.images * USUAL_BATCH if grid.keeps_images_apart else grid.cells


def column_of(shape: Shape, by_image: bool = False) -> Grid:
    """For work without a window, whose bands need not respect rows, or even images."""
    images = shape[0] if by_image else 1
    rows = Axis.forward(math.prod(shape[:-1]) // images, 1, 1, 0, 1)
    return Grid(images, rows, Axis.forward(1, 1, 1, 0, 1), keeps_images_apart=by_image)


def window_grid(window: op.Window, result: Shape, backward: bool, by_image: bool = False) -> Grid:
    images, *sides, _ = op.image_shape(result)
    axis = Axis.backward if backward else Axis.forward
    settings = zip(sides, window.size, window.stride, window.padding, window.dilation, strict=True)
    vertical, horizontal = (axis(*setting) for setting in settings)
    return Grid(images, vertical, horizontal, keeps_images_apart=by_image)


def pointwise(shape: Shape, by_image: bool = False) -> Grid:
    least, most = pieces(4096, shape[-1]), pieces(65536, shape[-1])
    grid = column_of(shape, by_image)
    cells = clamp(cells_to_share(grid) // (2 * MANY_THREADS), max(8, least), min(most, 1024))
    return cut(grid, cells)


def whole_pixels(shape: Shape) -> Grid:
    """For kernels that go over each pixel's channels several times, in the first-level cache."""
    return cut(column_of(shape), pieces(6144, shape[-1]))


def channelwise(
    algorithm: str,
    grid: Grid,
    source: Shape,
    machine: Machine,
    whole_rows: bool = False,
    tasks: int = MANY_THREADS,
) -> Plan:
    """For kernels that do little but load and store: long runs of memory, and few rows twice."""
    channels, rows, columns = source[-1], grid.vertical, grid.horizontal
    pixels = max(rows.cell, rows.advance) * max(columns.cell, columns.advance)
    block = even_block(channels, 256, machine.lanes)
    cells = 49152 // (max(block, machine.lanes) * pixels)
    if rows.span > rows.advance:
        cells = max(cells, 4 * columns.cells // rows.advance)
    for_many = max(cells_to_share(grid) * pieces(channels, 64) // tasks, 2048 // (block * pixels))
    grid = cut(grid, max(1, min(cells, for_many)), whole_rows)
    block = min(block, max(64, 131072 // grid.patch_pixels))
    return Plan(
        algorithm, grid, source, shared_out(channels, block, WIDE_PANEL, grid.bands, machine)
    )


def is_plain(source: op.Load) -> bool:
    """Whether a load would only copy it."""
    return source.stage == op.Stage() and source.tensor.root.dtype == np.float32


def can_walk(source: op.Load, machine: Machine) -> bool:
    """Whether windows that keep to their channels can read it where it lies."""
    return is_plain(source) and source.tensor.shape[-1] % machine.lanes == 0


def pooling(operation: op.Pool | op.Unpool, machine: Machine) -> Plan:
    result, backward = operation.result, isinstance(operation, op.Unpool)
    grid = window_grid(operation.window, result.shape, backward, result.stage.sums_by_image)
    plan = channelwise("pool", grid, operation.source.tensor.shape, machine, whole_rows=True)
    return replace(
        plan, unloaded=not (backward or operation.winners) and can_walk(operation.source, machine)
    )


def resizing(operation: op.Resize, machine: Machine) -> Plan:
    source, (images, height, width, channels) = (
        operation.source.tensor.shape,
        operation.result.shape,
    )
    block = even_block(channels, WIDE_PANEL, machine.lanes)
    line = max(width, source[1] * source[2] // height) * max(block, machine.lanes)
    rows = even_block(height, max(4, 65536 // line))
    grid = window_grid(op.Window((1, 1)), (images, height, width, channels), backward=False)
    return Plan("resize", replace(grid, band=(1, rows, width)), source, block)


def matrix_blocks(operation: op.Multiply, rounded: bool, machine: Machine) -> tuple[int, int, int]:
    """The rows, depth and columns of a block of a product."""
    *leading, rows, columns = operation.result.shape
    row_block = even_block(rows, 192, 6)
    others = math.prod(leading) * pieces(rows, row_block)
    if rounded:  # a block's columns decide how it is rounded, so they cannot follow the threads
        return (
            row_block,
            even_block(operation.a.shape[-1], 256),
            even_block(columns, 256, WIDE_PANEL),
        )
    column_block = shared_out(columns, 256, machine.panel, others, machine)
    return row_block, even_block(operation.a.shape[-1], 256), column_block


def attention_blocks(inputs: op.Attending, machine: Machine) -> tuple[int, int]:
    """The queries and the keys of a block of scores."""
    queries = even_block(inputs.q.shape[2], WIDE_PANEL, max(16, machine.lanes))
    return queries, even_block(inputs.k.shape[2], 128, 6)
