"""Rules on shapes that cut a convolution into blocks.

Sizes count floats. A task's scratch is meant for a second-level cache of half a megabyte or more.
"""

import math
from dataclasses import replace

from nnet._kernels._geometry import Grid
from nnet._kernels._kernel import Machine
from nnet.backends.cpu.cutting import (
    MANY_THREADS,
    WIDE_PANEL,
    Plan,
    can_walk,
    cells_to_share,
    channelwise,
    clamp,
    cut,
    even_block,
    is_plain,
    pieces,
    shared_out,
)
from nnet.backends.cpu.methods import Choices, Method, Problem, rounded_terms
from nnet.ir import operations as op

DEPTH = 576  # of a direct product, so that a panel of filters stays in the cache
LONG_SUM = 1 << 15  # inputs, beyond which small blocks would cost accuracy
SHARED_FILTERS = 2 << 20  # transformed filters that a shared cache can be trusted with


def convolution(
    operation: op.Convolve | op.InputGradient, machine: Machine, choices: Choices
) -> Plan:
    backward, source = isinstance(operation, op.InputGradient), operation.source
    shapes = source.tensor.shape, operation.result.shape
    by_image = operation.result.stage.sums_by_image
    problem = judged = Problem.of(operation.window, *shapes, operation.groups, backward, by_image)
    if choices.as_for_one_image:
        firsts = (1, *shapes[0][1:]), (1, *shapes[1][1:])
        judged = Problem.of(operation.window, *firsts, operation.groups, backward, by_image)
    method = judged.method(machine, choices, "prediction" if choices.keeps else "training")
    if method.algorithm == "depthwise":
        # Where nothing is summed over a band, larger bands load fewer rows twice.
        tasks = 2 * machine.threads if choices.keeps and not by_image else MANY_THREADS
        # A cell at the edge of a row is slow, so narrow maps are better copied.
        across = problem.grid.horizontal
        is_wide = across.length * across.advance >= 4 * across.span
        walks = is_wide and not backward and can_walk(source, machine)
        plan = channelwise("depthwise", problem.grid, problem.source, machine, tasks=tasks)
        return replace(plan, unloaded=walks)
    if method.algorithm != "direct":
        plan = _winograd(problem, method, machine, choices.keeps)
    elif choices.least_bits == 32 and choices.keeps and _is_wide_dense(judged, machine):
        plan = _wide_dense_prediction(problem, machine)
    elif choices.as_for_one_image:
        plan = _direct_prediction(problem, method.bits, machine, choices.keeps)
    elif method.bits == 16:
        plan = _rounded_direct(problem, machine)
    else:
        plan = _direct(problem, machine, backward)
    unloaded = is_plain(source) and operation.window == op.Window((1, 1))
    return replace(plan, unloaded=unloaded, kept_filters=choices.kept_filters)


def _is_wide_dense(problem: Problem, machine: Machine) -> bool:
    """Whether one cell meets a matrix of weights, whose rows are long and of whole vectors."""
    is_one_row = problem.grid.cells == problem.grid.taps == problem.groups == 1
    is_wide = problem.outputs >= 2048 and problem.outputs % machine.lanes == 0
    return is_one_row and is_wide and not problem.backward


def _bands(problem: Problem, most: int) -> Grid:
    """A direct convolution's grid, in bands of at most so many cells."""
    grid, panels = problem.grid, problem.groups * pieces(problem.outputs, WIDE_PANEL)
    return cut(grid, clamp(cells_to_share(grid) * panels // MANY_THREADS, 48, most))


def _filters_at_once(grid: Grid) -> int:
    return (16384 if grid.taps == 1 else 32768) // grid.band_pixels


def _channel_block(problem: Problem, bits: int, machine: Machine) -> int:
    grid, inputs = problem.grid, problem.inputs
    if bits == 16:
        taps = max(len(phase.tap_numbers) for phase in grid.phases())
        return even_block(inputs, DEPTH // taps, machine.lanes)
    terms = DEPTH * 32 // bits * grid.vertical.cell * grid.horizontal.cell
    most = max(terms // grid.taps, math.isqrt(inputs) if inputs > LONG_SUM else 0)
    return even_block(inputs, most, machine.lanes)


def _most_cells(problem: Problem, depth: int, bits: int) -> int:
    """In a band whose operands and results stay in the cache."""
    grid = problem.grid
    writes = min(problem.outputs, 256) * grid.vertical.cell * grid.horizontal.cell
    if bits == 16:
        return clamp(16384 // max(depth * grid.taps // 2, writes), 48, 768)
    reads = depth * grid.vertical.advance * grid.horizontal.advance
    return clamp(32768 // max(reads, writes, 16), 96, 768)


def _direct(problem: Problem, machine: Machine, backward: bool) -> Plan:
    inputs, outputs, depth = problem.inputs, problem.outputs, _channel_block(problem, 32, machine)
    grid = _bands(problem, _most_cells(problem, depth, 32))
    width, packing = _filters_at_once(grid), "shared"

    if grid.bands == 1:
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


def _wide_dense_prediction(problem: Problem, machine: Machine) -> Plan:
    """Its time goes to fetching each weight once, so a packed copy would gain nothing. Each thread
    reads its part of a dozen rows at a time, where they lie."""
    grid, outputs = cut(problem.grid, 16), problem.outputs
    width = even_block(outputs, min(4096, pieces(outputs, machine.threads)), machine.panel)
    depth = even_block(
        problem.inputs, math.isqrt(problem.inputs) if problem.inputs > LONG_SUM else 12
    )
    return Plan("direct", grid, problem.source, depth, width, "none", width)


def _rounded_direct(problem: Problem, machine: Machine) -> Plan:
    depth = _channel_block(problem, 16, machine)
    grid = _bands(problem, _most_cells(problem, depth, 16))
    others = grid.bands * problem.groups
    width = shared_out(problem.outputs, _filters_at_once(grid), machine.panel, others, machine)
    return Plan("direct", grid, problem.source, depth, width, "shared", machine.panel, bits=16)


def _direct_prediction(problem: Problem, bits: int, machine: Machine, keeps: bool) -> Plan:
    grid, depth = problem.grid, _channel_block(problem, bits, machine)
    most = _most_cells(problem, depth, bits)
    # A band's edges decide the scale of a patch of bytes, and the order of an image's own sums.
    follows_batch = not (grid.keeps_images_apart or (bits == 8 and grid.taps > 1))
    cells = grid.cells if follows_batch else grid.cells // grid.images
    if cells <= min(problem.outputs * grid.taps * bits // 32, 256):
        # Threads share out the filters, which outweigh the pixels.
        grid = cut(grid, max(cells, most))
    else:
        parts = 2 * machine.threads if follows_batch else 4
        bands = pieces(pieces(cells, most), parts) * parts
        grid = cut(grid, min(cells - 1, max(24, pieces(cells, bands))))
    others = grid.bands * problem.groups
    width = shared_out(problem.outputs, _filters_at_once(grid), machine.panel, others, machine)
    packing = "kept" if keeps else "shared"
    return Plan("direct", grid, problem.source, depth, width, packing, machine.panel, bits=bits)


def _winograd(problem: Problem, method: Method, machine: Machine, keeps: bool) -> Plan:
    (algorithm, bits), inputs, outputs = method, problem.inputs, problem.outputs
    grid = problem.tiled(algorithm)
    weights = grid.vertical.span**2 * inputs * outputs
    # Large filters are transformed again by each task, which beats fetching them from memory.
    # Rounded ones are half the size, and take twice as long to make.
    heavy = weights > SHARED_FILTERS * (4 if bits == 16 else 1)
    tiles = 64 if heavy else 28
    panels = problem.groups * pieces(outputs, WIDE_PANEL)
    grid = cut(grid, clamp(cells_to_share(grid) * panels // (2 * MANY_THREADS), 8, 28))
    stack = min(round(tiles / grid.band_cells), grid.bands * panels // (2 * machine.threads))
    stack = even_block(grid.bands, max(1, stack))
    even_stacks = machine.threads * pieces(grid.cells, 48 * machine.threads)
    if keeps and grid.cells >= 20 * even_stacks:  # one image has so few that they must divide well
        stack = pieces(grid.bands, even_stacks)
    stacks = pieces(grid.bands, stack)
    packing = "kept" if keeps else "task" if heavy or stacks == 1 else "shared"
    depth = even_block(inputs, rounded_terms(algorithm) if bits == 16 else 64, machine.lanes)
    width = shared_out(outputs, outputs, WIDE_PANEL, stacks * problem.groups, machine)
    ahead = width < outputs and stacks * problem.groups < 2 * machine.threads
    plan = Plan(algorithm, grid, problem.source, depth, width, packing, bits=bits)
    return replace(plan, stack=stack, tiles_ahead=ahead)
