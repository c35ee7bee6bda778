"""Rules on shapes that choose each kernel's algorithm and blocking.

The algorithm, the bands and the chunks fix the order of every sum, so they never depend on the
number of threads. Blocks of channels and filters only share out results, and may.
"""

import math
from dataclasses import dataclass, replace

from nnet import operations as op
from nnet._geometry import Axis, Grid
from nnet._kernel import Machine
from nnet.tensor import Shape

MANY_THREADS = 64  # bands and chunks are cut to leave work for this many
TASKS_PER_THREAD = 8  # so that a slow core delays a kernel little

# Winograd's algorithms, by the filter's side and the tile's.
WINOGRAD = {"winograd 2x3": (3, 2), "winograd 4x3": (3, 4), "winograd 2x5": (5, 2)}


@dataclass(frozen=True)
class Plan:
    algorithm: str
    grid: Grid
    source_shape: Shape
    channel_block: int
    filter_block: int = 0
    panel: int = 0
    packing: str = "shared"
    chunks: int = 1
    tiles_ahead: bool = False
    gradients_ahead: bool = False


def pieces(total: int, size: int) -> int:
    return -(-total // size)


def clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))


def even_block(total: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal blocks of about `most` or less, rounded up to a multiple."""
    size = pieces(total, pieces(total, max(most, multiple)))
    return min(total, pieces(size, multiple) * multiple)


def cut(grid: Grid, cells: int, whole_rows: bool = False) -> Grid:
    """Cuts a grid into bands of about so many cells."""
    images, rows, columns = grid.shape
    if cells >= rows * columns:
        band = even_block(images, cells // (rows * columns)), rows, columns
    elif columns == 1:
        band = 1, even_block(rows, cells, 6 if cells >= 6 else 1), 1
    elif whole_rows or 2 * columns <= 3 * cells:
        band = 1, even_block(rows, max(1, round(cells / columns))), columns
    else:
        band = 1, 1, even_block(columns, cells)
    return replace(grid, band=band)


def _column(pixels: int) -> Grid:
    return Grid(1, Axis.forward(pixels, 1, 1, 0, 1), Axis.forward(1, 1, 1, 0, 1))


def _grid(window: op.Window, source: Shape, result: Shape, backward: bool) -> tuple[Grid, Shape]:
    """The result's grid, and the shape to see the source in."""
    source, result = op.image_shape(source), op.image_shape(result)
    axis = Axis.backward if backward else Axis.forward
    settings = zip(window.size, window.stride, window.padding, window.dilation, strict=True)
    vertical, horizontal = (axis(n, *s) for n, s in zip(result[1:3], settings, strict=True))
    return Grid(result[0], vertical, horizontal), source


def _filter_grid(
    window: op.Window, source: Shape, result: Shape, backward: bool
) -> tuple[Grid, Shape]:
    if window.size == window.stride == (1, 1) and window.padding == (0, 0):
        # Without a window, bands need not respect rows or images.
        pixels = math.prod(source[:-1])
        return _column(pixels), (1, pixels, 1, source[-1])
    return _grid(window, source, result, backward)


def _shape(result: op.Store) -> Shape:
    assert result.tensor is not None
    return result.tensor.shape


def pointwise(shape: Shape) -> Grid:
    pixels = math.prod(shape[:-1])
    least, most = pieces(4096, shape[-1]), pieces(65536, shape[-1])
    return cut(_column(pixels), clamp(pixels // (2 * MANY_THREADS), max(8, least), min(most, 1024)))


def _channelwise(
    algorithm: str, grid: Grid, source: Shape, machine: Machine, whole_rows: bool = False
) -> Plan:
    """For kernels that do little but load and store: long runs of memory, and few rows twice."""
    channels = source[-1]
    rows, columns = grid.vertical, grid.horizontal
    pixels = max(rows.cell, rows.advance) * max(columns.cell, columns.advance)
    block = even_block(channels, 256, machine.lanes)
    cells = 49152 // (max(block, machine.lanes) * pixels)
    if rows.span > rows.advance:
        cells = max(cells, 4 * columns.cells // rows.advance)
    cells = min(cells, max(columns.cells, grid.cells * pieces(channels, 64) // MANY_THREADS))
    grid = cut(grid, max(1, cells), whole_rows)
    block = min(block, max(64, 131072 // grid.patch_pixels))
    block = _shared_out(channels, block, machine.panel, grid.bands, machine)
    return Plan(algorithm, grid, source, block)


def _shared_out(total: int, most: int, multiple: int, other_tasks: int, machine: Machine) -> int:
    """A block of at most `most`, made smaller where that gives the threads enough tasks."""
    wanted = TASKS_PER_THREAD * machine.threads if machine.threads > 1 else 1
    return even_block(total, min(most, pieces(total, pieces(wanted, other_tasks))), multiple)


def pooling(operation: op.Pool | op.Unpool, machine: Machine) -> Plan:
    shapes = operation.source.tensor.shape, _shape(operation.result)
    grid, source = _grid(operation.window, *shapes, isinstance(operation, op.Unpool))
    return _channelwise("pool", grid, source, machine, whole_rows=True)


def _algorithm(window: op.Window, grid: Grid, inputs: int, outputs: int, forced: str | None) -> str:
    if inputs == outputs == 1:
        return "depthwise"
    size = window.size[0]
    if window.size[1] != size or window.stride != (1, 1) or window.dilation != (1, 1):
        return "direct"
    possible = {name: tile for name, (side, tile) in WINOGRAD.items() if side == size}
    if forced:
        return forced if forced in possible else "direct"

    # Cost per pair of channels, in multiplications; transforms cost a few for each number.
    def winograd_cost(tile: int) -> float:
        tiles = _tiled(grid, tile).cells
        return (tile + size - 1) ** 2 * (tiles * (1 + 14 / inputs + 14 / outputs) + 8)

    costs = {name: winograd_cost(tile) for name, tile in possible.items()}
    costs["direct"] = size**2 * (grid.cells + 4)
    return min(costs, key=costs.__getitem__)


def _tiled(grid: Grid, tile: int) -> Grid:
    return Grid(grid.images, grid.vertical.tiled(tile), grid.horizontal.tiled(tile))


def convolution(
    operation: op.Convolve | op.InputGradient, machine: Machine, forced: str | None, steady: bool
) -> Plan:
    backward, groups = isinstance(operation, op.InputGradient), operation.groups
    result = _shape(operation.result)
    grid, source = _filter_grid(operation.window, operation.source.tensor.shape, result, backward)
    inputs, outputs = source[-1] // groups, result[-1] // groups
    algorithm = _algorithm(operation.window, grid, inputs, outputs, forced)
    if algorithm == "depthwise":
        return _channelwise(algorithm, grid, source, machine)
    panel = machine.panel
    panels = groups * pieces(outputs, panel)

    if algorithm == "direct":
        phases = grid.vertical.cell * grid.horizontal.cell
        channel_block = even_block(inputs, 576 * phases // grid.taps, machine.lanes)
        reads = channel_block * grid.vertical.advance * grid.horizontal.advance
        most = clamp(32768 // max(reads, min(outputs, 256) * phases, 16), 96, 768)
        grid = cut(grid, clamp(grid.cells * panels // MANY_THREADS, 48, most))
        filter_block = _shared_out(
            outputs, 65536 // grid.band_pixels, panel, grid.bands * groups, machine
        )
        packing = "kept" if steady else "task" if grid.bands == 1 else "shared"
        if packing == "task":
            channel_block = even_block(inputs, 32768 // (filter_block * grid.taps), machine.lanes)
        return Plan(algorithm, grid, source, channel_block, filter_block, panel, packing)

    grid = _tiled(grid, WINOGRAD[algorithm][1])
    filters_outweigh = grid.cells <= outputs and not steady
    grid = cut(grid, 64 if filters_outweigh else 28)
    filter_block = panel if filters_outweigh else outputs
    filter_block = _shared_out(outputs, filter_block, panel, grid.bands * groups, machine)
    return Plan(
        algorithm,
        grid,
        source,
        even_block(inputs, 32 if filters_outweigh else 128, machine.lanes),
        filter_block,
        panel,
        "kept" if steady else "task" if filters_outweigh else "shared",
        tiles_ahead=filter_block < outputs,
    )


def filter_gradient(operation: op.FilterGradient, machine: Machine, forced: str | None) -> Plan:
    shapes = operation.source.tensor.shape, operation.gradient.tensor.shape
    grid, source = _filter_grid(operation.window, *shapes, backward=False)
    groups, (_, _, inputs, filters) = operation.groups, operation.result.shape
    outputs = filters // groups
    algorithm = _algorithm(operation.window, grid, inputs, outputs, forced)

    def chunks(smallest_blocks: int) -> int:
        return min(grid.bands, pieces(MANY_THREADS, smallest_blocks))

    if algorithm == "depthwise":
        plan = _channelwise(algorithm, grid, source, machine)
        return replace(plan, chunks=min(plan.grid.bands, MANY_THREADS))

    if algorithm == "direct":
        grid = cut(grid, clamp(grid.cells // MANY_THREADS, 128, 256))
        count = chunks(groups * pieces(inputs, 64 if grid.taps == 1 else 32) * pieces(outputs, 64))
        channel_block = even_block(inputs, 576 // grid.taps, machine.lanes)
        filter_block = even_block(outputs, 256, machine.panel)
        wanted = 4 * machine.threads if machine.threads > 1 else 1
        while (
            count * groups * pieces(inputs, channel_block) * pieces(outputs, filter_block) < wanted
        ):
            if channel_block > max(32, filter_block // 2 // grid.taps):
                channel_block = even_block(inputs, channel_block // 2, machine.lanes)
            elif filter_block > machine.panel:
                filter_block = even_block(outputs, filter_block // 2, machine.panel)
            else:
                break
        return Plan(algorithm, grid, source, channel_block, filter_block, chunks=count)

    channel_block = even_block(inputs, 64, machine.lanes)
    filter_block = min(outputs, machine.panel)
    grid = cut(_tiled(grid, WINOGRAD[algorithm][1]), 64 if inputs > 64 else 28)
    return Plan(
        algorithm,
        grid,
        source,
        channel_block,
        filter_block,
        chunks=chunks(groups * pieces(inputs, 32) * pieces(outputs, 64)),
        tiles_ahead=outputs > 2 * filter_block,
        gradients_ahead=inputs > 2 * channel_block,
    )
