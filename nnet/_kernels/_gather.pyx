"""Picks rows by their indices, and adds them back. The indices have been checked."""

from libc.string cimport memcpy, memset

from nnet._kernels._kernel cimport Kernel, Machine
from nnet._kernels._leaves cimport index_t, pieces
from nnet._kernels._stage cimport Range, block

cdef enum:
    TASK_FLOATS = 16384


cdef class IndexKernel(Kernel):
    """What both directions share. A task is some of the result's rows, in one of its tables."""

    cdef const float *x
    cdef const float *indices
    cdef float *result
    cdef index_t x_rows, result_rows, width, task_rows, blocks

    def __init__(self, Machine machine, operation, index_t task_rows):
        Kernel.__init__(self, machine)
        self.x = <float *>self.address(operation.x)
        self.indices = <float *>self.address(operation.indices)
        self.result = <float *>self.address(operation.result)
        tables, self.result_rows, self.width = operation.result.shape
        self.x_rows, self.task_rows = operation.x.shape[1], task_rows
        self.blocks = pieces(self.result_rows, task_rows)
        self.tasks = tables * self.blocks

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef index_t table = task // self.blocks
        self.fill(self.x + table * self.x_rows * self.width,
                  self.result + table * self.result_rows * self.width,
                  block(task % self.blocks, self.task_rows, self.result_rows))

    cdef void fill(self, const float *x, float *result, Range rows) noexcept nogil:
        pass


cdef inline index_t row_at(float index, index_t rows) noexcept nogil:
    return <index_t>index + (rows if index < 0 else 0)


cdef class Gather(IndexKernel):
    def __init__(self, Machine machine, operation):
        IndexKernel.__init__(self, machine, operation, pieces(TASK_FLOATS, operation.x.shape[2]))

    cdef void fill(self, const float *x, float *result, Range rows) noexcept nogil:
        cdef index_t row
        for row in range(rows.start, rows.start + rows.count):
            memcpy(result + row * self.width,
                   x + row_at(self.indices[row], self.x_rows) * self.width,
                   self.width * sizeof(float))


cdef class Scatter(IndexKernel):
    """Each task goes through all indices, so the order of a sum does not depend on the tasks."""

    cdef bint accumulate

    def __init__(self, Machine machine, operation):
        tables, rows, _ = operation.result.shape
        blocks = pieces(2 * machine.threads, tables)
        IndexKernel.__init__(self, machine, operation, pieces(rows, blocks))
        self.accumulate = operation.accumulate

    cdef void fill(self, const float *x, float *result, Range rows) noexcept nogil:
        cdef index_t n, row
        if not self.accumulate:
            memset(result + rows.start * self.width, 0, rows.count * self.width * sizeof(float))
        for n in range(self.x_rows):
            row = row_at(self.indices[n], self.result_rows)
            if rows.start <= row < rows.start + rows.count:
                self.leaves.add_row(x + n * self.width, result + row * self.width, self.width)
