"""Evens out the channels that a 16-bit product sums over.

All terms of one sum share a scale, so a channel with large values and small weights would leave the
others few bits. Each channel of the source is therefore multiplied by the Euclidean norm of its
weights, and the weights are divided by it. The product stays the same, and a channel gets bits in
proportion to its share of the result. Only the weights decide this, so no image affects another.
"""

import numpy as np

from libc.math cimport isfinite, sqrtf
from libc.string cimport memset

from nnet._kernels._kernel cimport Kernel, Machine
from nnet._kernels._leaves cimport Block, index_t, pieces
from nnet._kernels._stage cimport Range, block

cdef float LEAST_FACTOR = 2.0 ** -30


cdef void balance_factors(float *squares, float *inverses, index_t count) noexcept nogil:
    """Turns the sums of squares of each channel's weights into its factor."""
    cdef index_t i
    for i in range(count):
        squares[i] = max(sqrtf(squares[i]), LEAST_FACTOR) if isfinite(squares[i]) else 1
        inverses[i] = 1 / squares[i]


cdef class Balance(Kernel):
    """Finds the factors for a Convolve or, if `transposed`, an InputGradient. A task is a block of
    one group's channels."""

    def __init__(self, Machine machine, operation, bint transposed):
        Kernel.__init__(self, machine)
        height, width, self.rows, filters = operation.filters.shape
        self.weights = <float *>self.address(operation.filters)
        self.taps, self.groups, self.transposed = height * width, operation.groups, transposed
        self.columns = filters // self.groups
        self.channels = self.columns if transposed else self.rows
        self.block = 128 if transposed else 16
        self.tasks = self.groups * pieces(self.channels, self.block)
        self.for_sources = self.first_of(np.ones(self.groups * self.channels, np.float32))
        self.for_filters = self.first_of(np.ones(self.groups * self.channels, np.float32))

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef index_t group = task % self.groups, pitch = self.groups * self.columns, _tap
        cdef Range channels = block(task // self.groups, self.block, self.channels)
        cdef Range rows = Range(0, self.rows) if self.transposed else channels
        cdef Range columns = channels if self.transposed else Range(0, self.columns)
        cdef index_t first = group * self.channels + channels.start
        cdef Block part = Block(
            self.weights + rows.start * pitch + group * self.columns + columns.start, pitch,
            self.for_sources + first, 0, rows.count, columns.count,
        )
        memset(part.result, 0, channels.count * sizeof(float))
        for _tap in range(self.taps):
            self.leaves.add_squares(&part, not self.transposed)
            part.source += self.rows * pitch
        balance_factors(part.result, self.for_filters + first, channels.count)
