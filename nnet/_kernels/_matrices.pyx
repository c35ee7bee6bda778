"""Products of stacks of matrices, on the register tile that convolutions use."""

import math

import numpy as np

from libc.string cimport memset

from nnet._kernels._balance cimport balance_factors
from nnet._kernels._kernel cimport Kernel, Machine
from nnet._kernels._leaves cimport (
    Block, Lookahead, Multiplier, Product, Rounding, index_t, look_afresh, pairs_of, pieces,
    rounded_row_pitch,
)
from nnet._kernels._stage cimport Range, block


cdef class MatrixKernel(Kernel):
    def __init__(self, Machine machine):
        Kernel.__init__(self, machine)
        self.lookahead_at = self.reserve_scratch(sizeof(Lookahead) // sizeof(float))

    cdef Lookahead *lookahead(self) noexcept nogil:
        """What this thread's products fetch while they run. Each task must start it afresh."""
        return <Lookahead *>(self.scratch() + self.lookahead_at)

    cdef Stack stack(self, tensor, tuple leading) except *:
        """The tensor's matrices, broadcast to these leading axes."""
        array, axes = tensor.array, len(leading)
        *_, rows, columns = array.shape
        strides = np.array(np.broadcast_to(array, (*leading, rows, columns)).strides) // 4
        starts = np.dot(strides[:axes], np.indices(leading).reshape(axes, math.prod(leading)))
        return Stack(self.first_of(array), self.table(starts), strides[axes], strides[axes + 1])

    cdef Tables tables(self, index_t rows, index_t row_stride, index_t columns,
                       index_t column_stride) except *:
        return Tables(self.table(np.arange(rows) * row_stride),
                      self.table(np.arange(columns) * column_stride))

    cdef void multiply(self, const float *a, Tables a_tables, const float *b, index_t b_pitch,
                       float *c, Tables c_tables, index_t rows, index_t depth, index_t columns,
                       bint accumulate) noexcept nogil:
        """c = a b, or c += a b. Both b and c lie in scratch."""
        cdef Product product = Product(a, a_tables.rows, a_tables.columns, b, b_pitch, c,
                                       c_tables.rows, rows, depth, columns, accumulate, NULL, 0,
                                       self.lookahead(), NULL, NULL)
        self.leaves.multiply(&product)


cdef class Multiply(MatrixKernel):
    """A task is a block of one result. It packs b, and reads a where it lies."""

    cdef Stack a, b, result
    cdef Tables a_tables, sum_tables
    cdef index_t rows, depth, columns, row_block, depth_block, column_block
    cdef index_t pitch, packed, sums
    cdef bint b_by_rows

    def __init__(self, Machine machine, operation, blocks):
        MatrixKernel.__init__(self, machine)
        *leading, self.rows, self.columns = operation.result.shape
        self.depth = operation.a.shape[len(operation.a.shape) - 1]
        self.row_block, self.depth_block, self.column_block = blocks
        self.a = self.stack(operation.a, tuple(leading))
        self.b = self.stack(operation.b, tuple(leading))
        self.result = self.stack(operation.result, tuple(leading))
        self.b_by_rows = self.b.column_stride == 1 or self.columns == 1
        if not (self.b_by_rows or self.b.row_stride == 1 or self.depth == 1):
            raise ValueError("a product needs contiguous rows or columns in its second matrix")
        self.pitch = self.pitch_for(self.column_block)
        self.packed = self.reserve_scratch(self.depth_block * self.pitch)
        self.sums = self.reserve_scratch(self.row_block * self.pitch)
        self.a_tables = self.tables(self.row_block, self.a.row_stride, self.depth_block,
                                    self.a.column_stride)
        self.sum_tables = self.tables(self.row_block, self.pitch, 1, 1)
        self.tasks = (math.prod(leading) * pieces(self.rows, self.row_block)
                      * pieces(self.columns, self.column_block))

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef index_t across = pieces(self.columns, self.column_block)
        cdef index_t down = pieces(self.rows, self.row_block)
        cdef index_t matrix = task // across // down, number
        cdef Range rows = block(task // across % down, self.row_block, self.rows), depth
        cdef Range columns = block(task % across, self.column_block, self.columns)
        cdef float *packed = self.scratch() + self.packed
        cdef float *sums = self.scratch() + self.sums
        cdef const float *b
        cdef float one = 1
        cdef Block part
        look_afresh(self.lookahead())
        for number in range(pieces(self.depth, self.depth_block)):
            depth = block(number, self.depth_block, self.depth)
            b = element(&self.b, matrix, depth.start, columns.start)
            if self.b_by_rows:
                part = Block(b, self.b.row_stride, packed, self.pitch, depth.count, columns.count)
                self.leaves.copy(&part)
            else:
                part = Block(b, self.b.column_stride, packed, self.pitch, columns.count,
                             depth.count)
                self.leaves.transpose(&part)
            self.add_block(element(&self.a, matrix, rows.start, depth.start), rows.count,
                           depth.count, columns.count, number > 0)
        part = Block(sums, self.pitch, element(&self.result, matrix, rows.start, columns.start),
                     self.result.row_stride, rows.count, columns.count)
        self.leaves.scale_rows(&part, &one, 0)

    cdef void add_block(self, const float *a, index_t rows, index_t depth, index_t columns,
                        bint accumulate) noexcept nogil:
        """Multiplies this block of a by the block of b that was just packed."""
        self.multiply(a, self.a_tables, self.scratch() + self.packed, self.pitch,
                      self.scratch() + self.sums, self.sum_tables, rows, depth, columns, accumulate)


cdef class RoundedMultiply(Multiply):
    """The same in 16-bit integers. Each block of b is balanced by itself, as _balance describes."""

    cdef Multiplier multiplier
    cdef index_t a_factors, b_factors, transposed_a, rounded_a, rounded_b
    cdef index_t transposed_pitch, rounded_pitch
    cdef const index_t *a_rows
    cdef const index_t *b_rows
    cdef Tables rounded_tables

    def __init__(self, Machine machine, operation, blocks):
        Multiply.__init__(self, machine, operation, blocks)
        self.multiplier = machine.multiplier(16)
        self.a_rows = self.a_tables.rows
        if self.a.column_stride != 1 and self.depth > 1:
            if self.a.row_stride != 1 and self.rows > 1:
                raise ValueError("a 16-bit product needs contiguous rows or columns in each matrix")
            self.transposed_pitch = self.pitch_for(self.depth_block)
            self.transposed_a = self.reserve_scratch(self.row_block * self.transposed_pitch)
            self.a_rows = self.table(np.arange(self.row_block) * self.transposed_pitch)
        self.b_rows = self.table(np.arange(self.depth_block) * self.pitch)
        self.a_factors = self.reserve_scratch(self.depth_block)
        self.b_factors = self.reserve_scratch(self.depth_block)
        self.rounded_pitch = rounded_row_pitch(self.leaves, self.depth_block)
        self.rounded_a = self.reserve_scratch(self.row_block * self.rounded_pitch)
        self.rounded_b = self.reserve_scratch((pairs_of(self.depth_block) + 1) * self.pitch)
        self.rounded_tables = self.tables(self.row_block, self.rounded_pitch, self.rounded_pitch, 1)

    cdef void add_block(self, const float *a, index_t rows, index_t depth, index_t columns,
                        bint accumulate) noexcept nogil:
        cdef float *scratch = self.scratch()
        cdef Block part = Block(scratch + self.packed, self.pitch, scratch + self.a_factors, 0,
                                depth, columns)
        memset(part.result, 0, depth * sizeof(float))
        self.leaves.add_squares(&part, True)
        balance_factors(part.result, scratch + self.b_factors, depth)
        if self.transposed_pitch:
            part = Block(a, self.a.column_stride, scratch + self.transposed_a,
                         self.transposed_pitch, depth, rows)
            self.leaves.transpose(&part)
            a = part.result

        cdef Rounding of_a = Rounding(a, self.a_rows, self.a_rows, rows, 1, depth,
                                      scratch + self.a_factors, scratch + self.rounded_a,
                                      self.rounded_pitch, False)
        cdef Rounding of_b = Rounding(scratch + self.packed, self.b_rows, self.b_rows, depth, 1,
                                      columns, scratch + self.b_factors, scratch + self.rounded_b,
                                      self.pitch, False)
        self.leaves.round_rows(&of_a)
        self.leaves.round_columns(&of_b)
        cdef Product product = Product(
            of_a.result, self.rounded_tables.rows, self.rounded_tables.columns, of_b.result,
            self.pitch, scratch + self.sums, self.sum_tables.rows, rows, pairs_of(depth), columns,
            accumulate, NULL, 0, self.lookahead(), NULL, NULL,
        )
        self.multiplier(&product)
