"""Random numbers, and dropout."""

import numpy as np

from libc.stdint cimport int64_t, uint32_t, uint64_t

from nnet._kernels._kernel cimport Kernel, Machine
from nnet._kernels._leaves cimport index_t, pieces
from nnet._kernels._stage cimport Range, block

from nnet.ir.operations import FIRST_POSITION, SEED, STEP
from nnet._support.random import Stream

cdef enum:
    TASK_FLOATS = 16384


cdef inline uint64_t mix(uint64_t state, uint64_t part) noexcept nogil:
    """One round of nnet._support.random.bits."""
    state += part + 0x9E3779B97F4A7C15ULL
    state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9ULL
    state = (state ^ (state >> 27)) * 0x94D049BB133111EBULL
    return state ^ (state >> 31)


cdef class Uniform(Kernel):
    """A task is a piece of one image."""

    cdef float *result
    cdef const int64_t *seed
    cdef const int64_t *step
    cdef const int64_t *first_position
    cdef uint64_t purpose, stream
    cdef index_t size, pieces

    def __init__(self, Machine machine, operation):
        Kernel.__init__(self, machine)
        self.result = <float *>self.address(operation.result)
        cdef const int64_t *counters = <int64_t *>self.address(operation.counters, np.int64)
        self.seed = counters + <int>SEED
        self.step = counters + <int>STEP
        self.first_position = counters + <int>FIRST_POSITION
        self.purpose = Stream.LAYER
        self.stream = operation.stream
        images = operation.result.shape[0]
        self.size = operation.result.size // images
        self.pieces = pieces(self.size, TASK_FLOATS)
        self.tasks = images * self.pieces

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef uint64_t key = mix(mix(mix(mix(0, self.purpose), self.seed[0]), self.step[0]),
                                self.stream)
        cdef index_t image = task // self.pieces
        cdef Range floats = block(task % self.pieces, TASK_FLOATS, self.size)
        self.draw(image * self.size + floats.start, floats,
                  mix(key, self.first_position[0] + image))

    cdef void draw(self, index_t start, Range floats, uint64_t key) noexcept nogil:
        """`start` counts from the tensor's first element, and `floats` from the image's."""
        self.leaves.uniform(self.result + start, floats.count, floats.start, key)


cdef class Dropout(Uniform):
    """The mask is drawn again for the backward pass, not stored."""

    cdef const float *x
    cdef uint32_t threshold
    cdef float scale

    def __init__(self, Machine machine, operation):
        Uniform.__init__(self, machine, operation)
        self.x = <float *>self.address(operation.x)
        self.threshold = int(operation.probability * 2.0**32)
        self.scale = 1 / (1 - operation.probability)

    cdef void draw(self, index_t start, Range floats, uint64_t key) noexcept nogil:
        self.leaves.dropout(self.x + start, self.result + start, floats.count, floats.start, key,
                            self.threshold, self.scale)
