"""Rules on shapes that cut a convolution's filter gradient into blocks. Sizes count floats."""

from dataclasses import replace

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
)
from nnet.backends.cpu.methods import Choices, Method, Problem, rounded_terms
from nnet.ir import operations as op

SHARED_TILES = 8 << 20  # the most memory to spend on tiles that are transformed ahead


def filter_gradient(operation: op.FilterGradient, machine: Machine, choices: Choices) -> Plan:
    shapes = operation.source.tensor.shape, operation.gradient.tensor.shape
    problem = Problem.of(operation.window, *shapes, operation.groups, backward=False)
    method = problem.method(machine, choices, "filter gradient")
    if method.algorithm == "depthwise":
        plan = channelwise("depthwise", problem.grid, problem.source, machine)
        return replace(plan, chunks=min(plan.grid.bands, MANY_THREADS))
    if method.algorithm == "direct":
        return _direct_gradient(problem, method.bits, machine)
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


def _direct_gradient(problem: Problem, bits: int, machine: Machine) -> Plan:
    grid = cut(problem.grid, clamp(problem.grid.cells // MANY_THREADS, 160, 256))
    most = max(256 // grid.taps, 32 if bits == 16 else 64), 256  # rounded windows share no pixels
    least = 64 if grid.taps == 1 else 16, 64
    chunks, channels, filters = _gradient_blocks(problem, grid, most, least, machine)
    return Plan("direct", grid, problem.source, channels, filters, chunks=chunks, bits=bits)


def _winograd_gradient(problem: Problem, method: Method, machine: Machine) -> Plan:
    (algorithm, bits), inputs, outputs = method, problem.inputs, problem.outputs
    rounded = bits == 16
    cells = 64 if inputs > 64 else 28
    if rounded:
        cells = min(128 if inputs > 64 else 64, rounded_terms(algorithm))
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
        bits=bits,
        tiles_ahead=ahead(inputs, pieces(outputs, filters)),
        gradients_ahead=ahead(outputs, pieces(inputs, channels)),
    )
