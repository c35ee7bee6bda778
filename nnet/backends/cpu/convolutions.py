"""Rules on shapes that cut a convolution into blocks.

Sizes count floats. A task's scratch is meant for a second-level cache of half a megabyte or more.
"""

import math
from dataclasses import replace

import numpy as np

from nnet._kernels._geometry import Grid
from nnet._kernels._kernel import Machine
from nnet.backends.cpu.cutting import (
    MANY_THREADS,
    WIDE_PANEL,
    Plan,
    channelwise,
    clamp,
    cut,
    even_block,
    pieces,
    shared_out,
)
from nnet.backends.cpu.methods import Choices, Method, Problem
from nnet.ir import operations as op

DEPTH = 576  # of a direct product, so that a panel of filters stays in the cache
LONG_SUM = 1 << 15  # inputs, beyond which small blocks would cost accuracy
SHARED_FILTERS = 2 << 20  # transformed filters that a shared cache can be trusted with
SHARED_TILES = 8 << 20  # the most memory to spend on tiles that are transformed ahead
# The terms that share a scale in 16 bits. The error grows with their root, and with the tile.
ROUNDED_TERMS = {"winograd 4x5": 48}
USUAL_ROUNDED_TERMS = 128


def convolution(
    operation: op.Convolve | op.InputGradient,
    machine: Machine,
    choices: Choices,
    keep_packed_filters: bool,
) -> Plan:
    backward, source = isinstance(operation, op.InputGradient), operation.source
    shapes = source.tensor.shape, operation.result.shape
    by_image = operation.result.stage.sums_by_image
    problem = Problem.of(operation.window, *shapes, operation.groups, backward, by_image)
    method = problem.method(machine, choices, "prediction" if keep_packed_filters else "training")
    if method.algorithm == "depthwise":
        # A prediction sums nothing over a band, and larger bands load fewer rows twice.
        tasks = 2 * machine.threads if keep_packed_filters else MANY_THREADS
        return channelwise("depthwise", problem.grid, problem.source, machine, tasks=tasks)
    if method.algorithm != "direct":
        return _winograd(problem, method, machine, keep_packed_filters)
    if method.rounded:
        plan = _rounded_direct(problem, machine, keep_packed_filters)
    else:
        plan = _direct(problem, machine, backward, keep_packed_filters)
    plain = source.stage == op.Stage() and source.tensor.root.dtype == np.float32
    return replace(plan, unloaded=plain and operation.window == op.Window((1, 1)))


def _bands(problem: Problem, most: int, keep_packed_filters: bool) -> Grid:
    """A direct convolution's grid, in bands of at most so many cells."""
    grid = problem.grid
    if keep_packed_filters and grid.cells <= min(problem.outputs, 256):
        return cut(grid, grid.cells)  # threads share out the filters, which outweigh the pixels
    panels = problem.groups * pieces(problem.outputs, WIDE_PANEL)
    return cut(grid, clamp(grid.cells * panels // MANY_THREADS, 48, most))


def _filters_at_once(grid: Grid) -> int:
    return (16384 if grid.taps == 1 else 32768) // grid.band_pixels


def _direct(problem: Problem, machine: Machine, backward: bool, keep_packed_filters: bool) -> Plan:
    grid, inputs, outputs = problem.grid, problem.inputs, problem.outputs
    phases = grid.vertical.cell * grid.horizontal.cell
    depth = even_block(inputs, DEPTH * phases // grid.taps, machine.lanes)
    reads = depth * grid.vertical.advance * grid.horizontal.advance
    most = clamp(32768 // max(reads, min(outputs, 256) * phases, 16), 96, 768)
    grid = _bands(problem, most, keep_packed_filters)
    width, packing = _filters_at_once(grid), "kept" if keep_packed_filters else "shared"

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


def _rounded_direct(problem: Problem, machine: Machine, keep_packed_filters: bool) -> Plan:
    grid, outputs = problem.grid, problem.outputs
    phases = grid.phases()
    taps = max(len(phase.tap_numbers) for phase in phases)
    depth = even_block(problem.inputs, DEPTH // taps, machine.lanes)
    most = clamp(16384 // max(depth * grid.taps // 2, min(outputs, 256) * len(phases)), 48, 768)
    grid = _bands(problem, most, keep_packed_filters)
    others = grid.bands * problem.groups
    width = shared_out(outputs, _filters_at_once(grid), machine.panel, others, machine)
    packing = "kept" if keep_packed_filters else "shared"
    return Plan("direct", grid, problem.source, depth, width, packing, machine.panel, rounded=True)


def _winograd(
    problem: Problem, method: Method, machine: Machine, keep_packed_filters: bool
) -> Plan:
    (algorithm, rounded), inputs, outputs = method, problem.inputs, problem.outputs
    grid = problem.tiled(algorithm)
    weights = grid.vertical.span**2 * inputs * outputs
    # Large filters are transformed again by each task, which beats fetching them from memory.
    # Rounded ones are half the size, and take twice as long to make.
    heavy = weights > SHARED_FILTERS * (4 if rounded else 1)
    tiles = 64 if heavy else 28
    panels = problem.groups * pieces(outputs, WIDE_PANEL)
    grid = cut(grid, clamp(grid.cells * panels // (2 * MANY_THREADS), 8, 28))
    stack = min(round(tiles / grid.band_cells), grid.bands * panels // (2 * machine.threads))
    stack = even_block(grid.bands, max(1, stack))
    stacks = pieces(grid.bands, stack)
    packing = "kept" if keep_packed_filters else "task" if heavy or stacks == 1 else "shared"
    terms = ROUNDED_TERMS.get(algorithm, USUAL_ROUNDED_TERMS) if rounded else 64
    depth = even_block(inputs, terms, machine.lanes)
    width = shared_out(outputs, outputs, WIDE_PANEL, stacks * problem.groups, machine)
    ahead = width < outputs and stacks * problem.groups < 2 * machine.threads
    plan = Plan(algorithm, grid, problem.source, depth, width, packing, rounded=rounded)
    return replace(plan, stack=stack, tiles_ahead=ahead)


def filter_gradient(operation: op.FilterGradient, machine: Machine, choices: Choices) -> Plan:
    shapes = operation.source.tensor.shape, operation.gradient.tensor.shape
    problem = Problem.of(operation.window, *shapes, operation.groups, backward=False)
    method = problem.method(machine, choices, "filter gradient")
    if method.algorithm == "depthwise":
        plan = channelwise("depthwise", problem.grid, problem.source, machine)
        return replace(plan, chunks=min(plan.grid.bands, MANY_THREADS))
    if method.algorithm == "direct":
        return _direct_gradient(problem, method.rounded, machine)
    return _winograd_gradient(problem, method, machine)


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


def _direct_gradient(problem: Problem, rounded: bool, machine: Machine) -> Plan:
    grid = cut(problem.grid, clamp(problem.grid.cells // MANY_THREADS, 160, 256))
    most = max(256 // grid.taps, 32 if rounded else 64), 256  # rounded windows share no pixels
    least = 64 if grid.taps == 1 else 16, 64
    chunks, channels, filters = _gradient_blocks(problem, grid, most, least, machine)
    return Plan("direct", grid, problem.source, channels, filters, chunks=chunks, rounded=rounded)


def _winograd_gradient(problem: Problem, method: Method, machine: Machine) -> Plan:
    (algorithm, rounded), inputs, outputs = method, problem.inputs, problem.outputs
    cells = 64 if inputs > 64 else 28
    if rounded:
        cells = min(128 if inputs > 64 else 64, ROUNDED_TERMS.get(algorithm, USUAL_ROUNDED_TERMS))
    grid = cut(problem.tiled(algorithm), cells)
    most, least = (64, WIDE_PANEL), (16, WIDE_PANEL)
    chunks, channels, filters = _gradient_blocks(problem, grid, most, least, machine)

    def ahead(count: int, uses: int) -> bool:
        floats = grid.vertical.span**2 * grid.cells * count * problem.groups // (1 + rounded)
        return uses > (1 if rounded else 2) and floats <= SHARED_TILES

    return Plan(
        algorithm,
        grid,
        problem.source,
        channels,
        filters,
        chunks=chunks,
        rounded=rounded,
        tiles_ahead=ahead(inputs, pieces(outputs, filters)),
        gradients_ahead=ahead(outputs, pieces(inputs, channels)),
    )
