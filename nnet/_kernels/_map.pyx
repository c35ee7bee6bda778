"""A formula of each element, and perhaps a reduction, a cache-sized tile at a time."""

import numpy as np

from libc.math cimport INFINITY

from nnet._kernels._kernel cimport Kernel, Machine
from nnet._kernels._leaves cimport (
    ACTIVATION, OPCODE_NAMES, SLOPE, Instruction, Register, Tile, index_t, pieces,
)
from nnet._kernels._stage cimport Range, block

from nnet._kernels._stage import FUSED_ACTIVATIONS
from nnet.ir import formulas

cdef enum:
    REGISTERS = 128
    SPARE = 16  # floats after a register, which a ragged row may overwrite

MOST_REGISTERS = REGISTERS
# For each function that the leaves have, its opcode and its activation.
OPCODES = {OPCODE_NAMES[n].decode(): (n, 0) for n in range(<int>ACTIVATION)}
OPCODES |= {name: (ACTIVATION, n) for n, name in enumerate(FUSED_ACTIVATIONS)}
OPCODES |= {name + formulas.SLOPE: (SLOPE, n) for n, name in enumerate(FUSED_ACTIVATIONS)}


cdef struct Place:
    index_t rows, columns  # of a tile, which are fewer at an edge
    index_t offsets[REGISTERS]  # where it starts in each tensor


cdef class Map(Kernel):
    """The tensors are the inputs and then the result. Their tiles are numbered along the plan's
    axes. The first registers hold the inputs, and the last the formula's value.

    A task is some tiles of the result and, in a reduction, one chunk of the tiles that fold into
    each. The chunks are totalled in order.
    """

    cdef float *tensors[REGISTERS]
    cdef const index_t *counts  # of tiles along each axis
    cdef const index_t *steps  # by axis, then tensor
    cdef const index_t *row_strides
    cdef const index_t *column_strides
    cdef const Instruction *instructions
    cdef index_t inputs, axes, instruction_count, registers, register_floats, first_register
    cdef index_t row_axis, column_axis, rows, columns, tile_rows, tile_columns
    cdef index_t result_tiles, tiles_in_task, folded_tiles, tiles_in_chunk, chunks
    cdef bint reduces, by_maximum, folds_rows
    cdef index_t width, totals, partials  # of a tile of the result; in scratch; shared

    def __init__(self, Machine machine, operation, plan, instructions, index_t registers):
        Kernel.__init__(self, machine)
        if registers >= REGISTERS:
            raise ValueError("the formula is too long")
        self.inputs = len(operation.inputs)
        for number, tensor in enumerate((*operation.inputs, operation.result)):
            self.tensors[<index_t>number] = self.first_of(tensor.array)
        self.instructions = <const Instruction *>self.table(instructions)
        self.instruction_count, self.registers = len(instructions), registers
        self.axes = len(plan.axes)
        self.counts = self.table([axis.tiles for axis in plan.axes])
        self.steps = self.table([np.multiply(axis.strides, axis.tile) for axis in plan.axes])
        self.row_axis, self.column_axis = plan.row_axis, plan.column_axis
        rows, columns = plan.axes[plan.row_axis], plan.axes[plan.column_axis]
        self.row_strides = self.table(rows.strides)
        self.column_strides = self.table(columns.strides)
        self.rows, self.tile_rows = rows.length, rows.tile
        self.columns, self.tile_columns = columns.length, columns.tile
        self.register_floats = pieces(rows.tile * columns.tile, SPARE) * SPARE + SPARE
        self.first_register = self.reserve_scratch(registers * self.register_floats)

        self.result_tiles, self.tiles_in_task = plan.result_tiles, plan.tiles_in_task
        self.folded_tiles, self.tiles_in_chunk = plan.folded_tiles, plan.tiles_in_chunk
        self.chunks = pieces(self.folded_tiles, self.tiles_in_chunk)
        self.tasks = pieces(self.result_tiles, self.tiles_in_task) * self.chunks
        self.reduces, self.folds_rows = rows.is_folded or columns.is_folded, columns.is_folded
        self.by_maximum = operation.reduction == "max"
        self.width = rows.tile if self.folds_rows else columns.tile
        if self.reduces:
            self.totals = self.reserve_scratch(2 * self.width)
        if self.chunks > 1:
            self.partials = self.reserve_shared(2 * self.width * self.result_tiles * self.chunks)
            self.sum_tasks = self.result_tiles

    cdef void locate(self, index_t tile, Place *place) noexcept nogil:
        cdef index_t tensors = self.inputs + 1, axis, position, n
        for n in range(tensors):
            place.offsets[n] = 0
        for axis in range(self.axes - 1, -1, -1):
            position = <unsigned>tile % <unsigned>self.counts[axis]
            tile = <unsigned>tile // <unsigned>self.counts[axis]
            for n in range(tensors):
                place.offsets[n] += position * self.steps[axis * tensors + n]
            if axis == self.row_axis:
                place.rows = block(position, self.tile_rows, self.rows).count
            if axis == self.column_axis:
                place.columns = block(position, self.tile_columns, self.columns).count

    cdef Tile tile_of(self, index_t tensor, const Place *place) noexcept nogil:
        return Tile(self.tensors[tensor] + place.offsets[tensor], self.row_strides[tensor],
                    self.column_strides[tensor], place.rows, place.columns)

    cdef bint is_register(self, const Tile *tile) noexcept nogil:
        """Whether the tile lies in its tensor as it would in a register."""
        return (tile.column_stride == 1 and (tile.rows == 1 or tile.row_stride == tile.columns)
                and (tile.rows * tile.columns & (self.leaves.lanes - 1)) == 0)

    cdef float *evaluate(self, const Place *place, float *destination) noexcept nogil:
        """The formula's values, which it puts at the destination if there is one."""
        cdef Register registers[REGISTERS]
        cdef float *scratch = self.scratch() + self.first_register
        cdef Tile tile
        cdef index_t n
        for n in range(self.registers):
            registers[n] = Register(scratch + n * self.register_floats, False)
        if destination:
            registers[self.registers - 1].data = destination
        for n in range(self.inputs):
            tile = self.tile_of(n, place)
            if self.instruction_count and tile.row_stride == tile.column_stride == 0:
                registers[n].is_uniform, tile.rows, tile.columns = True, 1, 1
            if self.is_register(&tile):
                registers[n].data = tile.data
            else:
                self.leaves.read_tile(&tile, registers[n].data)
        self.leaves.interpret(self.instructions, self.instruction_count, registers,
                              place.rows * place.columns)
        return registers[self.registers - 1].data

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef Range results = block(task // self.chunks, self.tiles_in_task, self.result_tiles)
        cdef index_t number
        cdef Place place
        cdef Tile tile
        for number in range(results.start, results.start + results.count):
            if self.reduces:
                self.fold(number, task % self.chunks)
                continue
            self.locate(number, &place)
            tile = self.tile_of(self.inputs, &place)
            if self.instruction_count and self.is_register(&tile):
                self.evaluate(&place, tile.data)
            else:
                self.leaves.write_tile(&tile, self.evaluate(&place, NULL))

    cdef double *partial(self, index_t result, index_t chunk) noexcept nogil:
        return <double *>(self.shared + self.partials) + (result * self.chunks + chunk) * self.width

    cdef void fold(self, index_t result, index_t chunk) noexcept nogil:
        cdef Range folded = block(chunk, self.tiles_in_chunk, self.folded_tiles)
        cdef double *totals = <double *>(self.scratch() + self.totals)
        cdef index_t n
        cdef Place place
        cdef Tile values
        if self.chunks > 1:
            totals = self.partial(result, chunk)
        for n in range(self.width):
            totals[n] = -INFINITY if self.by_maximum else 0
        for n in range(folded.start, folded.start + folded.count):
            self.locate(result * self.folded_tiles + n, &place)
            values = Tile(self.evaluate(&place, NULL), place.columns, 1, place.rows, place.columns)
            if self.folds_rows:
                self.leaves.fold_rows(&values, self.by_maximum, totals)
            else:
                self.leaves.fold_columns(&values, self.by_maximum, totals)
        if self.chunks == 1:
            self.deliver(&place, totals)

    cdef void total(self, index_t result) noexcept nogil:
        cdef double *totals = self.partial(result, 0)
        cdef double part
        cdef index_t chunk, n
        cdef Place place
        for chunk in range(1, self.chunks):
            for n in range(self.width):
                part = totals[chunk * self.width + n]
                if not self.by_maximum:
                    totals[n] += part
                elif part > totals[n] or part != part:
                    totals[n] = part
        self.locate(result * self.folded_tiles, &place)
        self.deliver(&place, totals)

    cdef void deliver(self, const Place *place, const double *totals) noexcept nogil:
        cdef Tile tile = self.tile_of(self.inputs, place)
        cdef index_t stride = tile.row_stride if self.folds_rows else tile.column_stride, n
        for n in range(tile.rows if self.folds_rows else tile.columns):
            tile.data[n * stride] = <float>totals[n]
