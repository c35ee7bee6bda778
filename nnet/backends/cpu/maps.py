"""Plans a Map: the tiles that its tensors are cut into, and the instructions of its formula.

The tiles and chunks fix the order of a reduction, so they depend on shapes and strides alone.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from nnet._kernels import _map
from nnet._kernels._kernel import Kernel, Machine
from nnet.backends.cpu.cutting import MANY_THREADS, clamp, even_block, pieces
from nnet.ir import operations as op
from nnet.ir.formulas import INPUT, Formula

TILE_FLOATS = 1024
TASK_FLOATS = 16384
VECTOR = 16  # floats; whole vectors on every instruction set
CROSSWISE_COLUMNS = 32  # of a tile that some tensor holds column by column
SUMMED_COLUMNS = 128  # at most, so that a tile has several rows to add up


@dataclass(frozen=True)
class Axis:
    length: int
    strides: tuple[int, ...]  # in each input, and then in the result
    is_folded: bool = False
    tile: int = 1

    @property
    def tiles(self) -> int:
        return pieces(self.length, self.tile)


@dataclass(frozen=True)
class Plan:
    axes: list[Axis]  # outermost first, and the folded ones last
    row_axis: int
    column_axis: int

    @property
    def result_tiles(self) -> int:
        return math.prod(axis.tiles for axis in self.axes if not axis.is_folded)

    @property
    def folded_tiles(self) -> int:
        """The tiles that are reduced into each tile of the result."""
        return math.prod(axis.tiles for axis in self.axes if axis.is_folded)

    @property
    def tiles_in_chunk(self) -> int:
        chunks = pieces(MANY_THREADS, self.result_tiles)
        return clamp(pieces(self.folded_tiles, chunks), self._tiles_worth_a_task, self.folded_tiles)

    @property
    def tiles_in_task(self) -> int:
        return max(1, self._tiles_worth_a_task // self.folded_tiles)

    @property
    def _tiles_worth_a_task(self) -> int:
        return TASK_FLOATS // math.prod(axis.tile for axis in self.axes)


def has_kernel(formula: Formula) -> bool:
    return all(term.function == INPUT or term.function in _map.OPCODES for term in formula)


def map_kernel(machine: Machine, operation: op.Map) -> Kernel:
    instructions, registers = _instructions(operation.formula, len(operation.inputs))
    return _map.Map(machine, operation, _tiled(_axes(operation)), instructions, registers)


def _instructions(formula: Formula, inputs: int) -> tuple[list[list[int]], int]:
    """The formula for the leaf, and the registers that it needs. Its value ends in the last."""
    last_use = {
        operand: number
        for number, term in enumerate(formula)
        if term.function != INPUT
        for operand in term.operands
    }
    homes, free, registers, instructions = list[int](), list[int](), inputs, []
    for number, (function, operands) in enumerate(formula):
        if function == INPUT:
            homes.append(operands[0])
            continue
        dying = {homes[operand] for operand in operands if last_use[operand] == number}
        free += sorted(register for register in dying if register >= inputs)
        if not free or number == len(formula) - 1:
            free, registers = [*free, registers], registers + 1
        homes.append(free.pop())
        sources = [homes[operand] for operand in operands]
        instructions.append([*_map.OPCODES[function], homes[-1], *(3 * sources)[:3]])
    return instructions, registers


def _axes(operation: op.Map) -> list[Axis]:
    """The fewest axes that walk the tensors, in the order in which the largest lies in memory."""
    tensors = *operation.inputs, operation.result
    strides = [np.broadcast_to(tensor.array, operation.shape).strides for tensor in tensors]
    axes = [
        Axis(length, tuple(stride // 4 for stride in each), is_folded=each[-1] == 0)
        for length, *each in zip(operation.shape, *strides, strict=True)
        if length > 1
    ]
    leader = max(reversed(range(len(tensors))), key=lambda number: tensors[number].size)
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: -abs(axis.strides[leader]) or -math.inf):
        if merged and merged[-1].strides == tuple(axis.length * n for n in axis.strides):
            axis = replace(axis, length=merged.pop().length * axis.length)
        merged.append(axis)
    return merged or [Axis(1, (0,) * len(tensors))]


def _tiled(axes: list[Axis]) -> Plan:
    """A tile's columns run along the innermost axis. In a reduction, either they are folded or the
    rows are."""
    *others, columns = axes
    reduces = any(axis.is_folded for axis in axes)
    candidates = [axis for axis in others if not reduces or axis.is_folded != columns.is_folded]
    crosswise = [
        axis
        for axis in candidates
        if any(a == 1 and abs(b) > 1 for a, b in zip(axis.strides, columns.strides, strict=True))
    ]
    if candidates:
        rows = (crosswise or candidates)[-1]
    else:
        others.append(rows := Axis(1, (0,) * len(columns.strides)))
    most = CROSSWISE_COLUMNS if crosswise else SUMMED_COLUMNS if rows.is_folded else TILE_FLOATS
    columns = replace(columns, tile=even_block(columns.length, most, VECTOR))
    height = TILE_FLOATS // columns.tile
    tiled_rows = replace(rows, tile=min(rows.length, height // VECTOR * VECTOR or height))
    ordered = [*(axis for axis in others if axis is not rows), tiled_rows, columns]
    ordered.sort(key=lambda axis: axis.is_folded)
    places = {id(axis): number for number, axis in enumerate(ordered)}
    return Plan(ordered, places[id(tiled_rows)], places[id(columns)])
