"""Rules on shapes that choose a convolution's algorithm and blocking.

Sizes count floats. A task's scratch is meant for a second-level cache of half a megabyte or more.
"""

import math
from dataclasses import dataclass, replace

from nnet._kernels._geometry import Grid
from nnet._kernels._kernel import Machine
from nnet._support.arrays import Shape
from nnet.backends.cpu.cutting import (
    MANY_THREADS,
    WIDE_PANEL,
    Plan,
    channelwise,
    clamp,
    column_of,
    cut,
    even_block,
    pieces,
    shared_out,
    window_grid,
)
from nnet.ir import operations as op

# Winograd's algorithms, with the sides of their tiles and filters.
WINOGRAD = {
    "winograd 2x3": (2, 3),
    "winograd 4x3": (4, 3),
    "winograd 2x5": (2, 5),
    "winograd 4x5": (4, 5),
}
DEPTH = 576  # of a direct product, so that a panel of filters stays in the cache
LONG_SUM = 1 << 15  # inputs, beyond which small blocks would cost accuracy
SHARED_FILTERS = 2 << 20  # transformed filters that a shared cache can be trusted with
SHARED_TILES = 8 << 20  # the most memory to spend on tiles that are transformed ahead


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

    def algorithm(self, machine: Machine, forced: str | None) -> str:
        """The one that needs the fewest vector operations, by estimate."""
        if self.inputs == self.outputs == 1:
            return "depthwise"
        size = self.grid.vertical.size
        possible = [
            name for name, (_, side) in WINOGRAD.items() if side == size and self.dense_window
        ]
        if forced:
            return forced if forced in possible else "direct"
        reads, writes = (pieces(count, machine.lanes) for count in (self.inputs, self.outputs))
        products = self.inputs * writes

        def winograd_cost(name: str) -> int:
            # Transforming a number costs about 12 multiplications, or 8 for a filter's.
            grid = self.tiled(name)
            per_tile = products + 12 * (reads + writes)
            return grid.vertical.span**2 * (grid.cells * per_tile + 8 * products)

        costs = {name: winograd_cost(name) for name in possible}
        costs["direct"] = self.grid.taps * products * (self.grid.cells + 4)
        return min(costs, key=costs.__getitem__)


def convolution(
    operation: op.Convolve | op.InputGradient,
    machine: Machine,
    forced: str | None,
    keep_packed_filters: bool,
) -> Plan:
    backward = isinstance(operation, op.InputGradient)
    shapes = operation.source.tensor.shape, operation.result.shape
    by_image = operation.result.stage.sums_by_image
    problem = Problem.of(operation.window, *shapes, operation.groups, backward, by_image)
    match algorithm := problem.algorithm(machine, forced):
        case "depthwise":
            # A prediction sums nothing over a band, and larger bands load fewer rows twice.
            tasks = 2 * machine.threads if keep_packed_filters else MANY_THREADS
            return channelwise(algorithm, problem.grid, problem.source, machine, tasks=tasks)
        case "direct":
            plain = operation.source.stage == op.Stage()
            windowless = operation.window == op.Window((1, 1))
            plan = _direct(problem, machine, backward, keep_packed_filters)
            return replace(plan, unloaded=plain and windowless)
    return _winograd(problem, algorithm, machine, keep_packed_filters)


def _direct(problem: Problem, machine: Machine, backward: bool, keep_packed_filters: bool) -> Plan:
    grid, inputs, outputs = problem.grid, problem.inputs, problem.outputs
    phases = grid.vertical.cell * grid.horizontal.cell
    depth = even_block(inputs, DEPTH * phases // grid.taps, machine.lanes)
    reads = depth * grid.vertical.advance * grid.horizontal.advance
    most = clamp(32768 // max(reads, min(outputs, 256) * phases, 16), 96, 768)
    panels = problem.groups * pieces(outputs, WIDE_PANEL)
    cells = clamp(grid.cells * panels // MANY_THREADS, 48, most)
    if keep_packed_filters and grid.cells <= min(outputs, 256):
        cells = grid.cells  # threads share out the filters, which outweigh the pixels
    grid = cut(grid, cells)
    width, packing = (
        (16384 if grid.taps == 1 else 32768) // grid.band_pixels,
        "kept" if keep_packed_filters else "shared",
    )

    if grid.bands == 1 and not keep_packed_filters:
        # Each weight is used in one task only, so what matters is to read them in long runs.
        packing = "task"
        if backward:
            depth, width = even_block(inputs, 512 // grid.taps, machine.lanes), WIDE_PANEL
        elif (
            grid.taps == problem.groups == 1
            and outputs % machine.lanes == 0
            and machine.panel >= WIDE_PANEL
        ):
            packing, depth, width = "none", even_block(inputs, 16), 2048
        else:
            depth, width = even_block(inputs, 64 // grid.taps), 512
    if packing == "none":
        width = even_block(outputs, min(width, pieces(outputs, 2 * machine.threads)), machine.panel)
    else:
        width = shared_out(outputs, width, machine.panel, grid.bands * problem.groups, machine)
    if inputs > LONG_SUM:  # as many blocks as terms in each, which rounds least
        depth = even_block(inputs, max(depth, math.isqrt(inputs)), machine.lanes)
    return Plan("direct", grid, problem.source, depth, width, packing, machine.panel)


def _winograd(
    problem: Problem, algorithm: str, machine: Machine, keep_packed_filters: bool
) -> Plan:
    grid, inputs, outputs = problem.tiled(algorithm), problem.inputs, problem.outputs
    planes = grid.vertical.span**2
    # Large filters are transformed again by each task, which beats fetching them from memory.
    heavy = planes * inputs * outputs > SHARED_FILTERS
    tiles = 64 if heavy else 28
    panels = problem.groups * pieces(outputs, WIDE_PANEL)
    grid = cut(grid, clamp(grid.cells * panels // (2 * MANY_THREADS), 8, 28))
    stack = min(round(tiles / grid.band_cells), grid.bands * panels // (2 * machine.threads))
    stack = even_block(grid.bands, max(1, stack))
    stacks = pieces(grid.bands, stack)
    packing = "kept" if keep_packed_filters else "task" if heavy or stacks == 1 else "shared"
    depth = even_block(inputs, 64, machine.lanes)
    width = shared_out(outputs, outputs, WIDE_PANEL, stacks * problem.groups, machine)
    ahead = width < outputs and stacks * problem.groups < 2 * machine.threads
    return Plan(
        algorithm, grid, problem.source, depth, width, packing, stack=stack, tiles_ahead=ahead
    )


def filter_gradient(operation: op.FilterGradient, machine: Machine, forced: str | None) -> Plan:
    shapes = operation.source.tensor.shape, operation.gradient.tensor.shape
    problem = Problem.of(operation.window, *shapes, operation.groups, backward=False)
    match algorithm := problem.algorithm(machine, forced):
        case "depthwise":
            plan = channelwise(algorithm, problem.grid, problem.source, machine)
            return replace(plan, chunks=min(plan.grid.bands, MANY_THREADS))
        case "direct":
            return _direct_gradient(problem, machine)
    return _winograd_gradient(problem, algorithm, machine)


def _blocks(problem: Problem, channels: int, filters: int) -> int:
    return problem.groups * pieces(problem.inputs, channels) * pieces(problem.outputs, filters)


def _gradient_blocks(
    problem: Problem, grid: Grid, most: op.Pair, least: op.Pair, machine: Machine
) -> tuple[int, int, int]:
    """Chunks, and blocks of channels and of filters.

    A filter gradient is cut by filters first, since chunks must be added up afterwards. Small
    blocks load the same pixels more often, so they are only made where threads would be idle.
    """
    chunks = pieces(MANY_THREADS, _blocks(problem, *least))
    chunks = min(grid.bands, chunks + chunks % 2 if chunks > 1 else 1)  # threads come in pairs
    channels = even_block(problem.inputs, most[0], machine.lanes)
    filters = even_block(problem.outputs, most[1], machine.panel)
    wanted = 2 * machine.threads if machine.threads > 1 else 1
    while chunks * _blocks(problem, channels, filters) < wanted:
        can_narrow = filters > least[1]
        if channels > least[0] and (channels * grid.taps >= filters or not can_narrow):
            channels = even_block(problem.inputs, pieces(channels, 2), machine.lanes)
        elif can_narrow:
            filters = even_block(problem.outputs, pieces(filters, 2), machine.panel)
        else:
            break
    return chunks, channels, filters


def _direct_gradient(problem: Problem, machine: Machine) -> Plan:
    grid = cut(problem.grid, clamp(problem.grid.cells // MANY_THREADS, 160, 256))
    most, least = (max(256 // grid.taps, 64), 256), (64 if grid.taps == 1 else 16, 64)
    chunks, channels, filters = _gradient_blocks(problem, grid, most, least, machine)
    return Plan("direct", grid, problem.source, channels, filters, chunks=chunks)


def _winograd_gradient(problem: Problem, algorithm: str, machine: Machine) -> Plan:
    grid, inputs, outputs = problem.tiled(algorithm), problem.inputs, problem.outputs
    grid = cut(grid, 64 if inputs > 64 else 28)
    most, least = (64, WIDE_PANEL), (16, WIDE_PANEL)
    chunks, channels, filters = _gradient_blocks(problem, grid, most, least, machine)

    def ahead(count: int, uses: int) -> bool:
        return (
            uses > 2 and grid.vertical.span**2 * grid.cells * count * problem.groups <= SHARED_TILES
        )

    return Plan(
        algorithm,
        grid,
        problem.source,
        channels,
        filters,
        chunks=chunks,
        tiles_ahead=ahead(inputs, pieces(outputs, filters)),
        gradients_ahead=ahead(outputs, pieces(inputs, channels)),
    )
