"""The heart of layer norm: each pixel's channels get a mean of 0 and a variance of 1."""

from nnet._kernels._kernel cimport Machine
from nnet._kernels._leaves cimport Block, index_t
from nnet._kernels._stage cimport BandKernel, Box, Range


cdef class PixelKernel(BandKernel):
    """What both directions share. The grid is a single column of pixels, and a task is a band."""

    cdef float *inverse_deviations
    cdef index_t band, pitch

    def __init__(self, Machine machine, operation, grid):
        channels = operation.result.tensor.size // grid.cells
        BandKernel.__init__(self, machine, grid, operation.source, operation.result,
                            (1, grid.cells, 1, channels), channels)
        self.inverse_deviations = <float *>self.address(operation.inverse_deviations)
        self.pitch = self.pitch_for(channels)
        self.band = self.reserve_scratch(grid.band_pixels * self.pitch)
        self.tasks = self.bands.count

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef Box box = self.bands.band(task)
        cdef Range channels = Range(0, self.result.channels)
        cdef float *band = self.scratch() + self.band
        cdef Block rows = Block(band, self.pitch, band, self.pitch, box.rows.count, channels.count)
        self.source.load(box, channels, band, self.pitch, 0)
        self.compute(&rows, box.rows.start)
        self.store(task, channels, band, self.pitch)

    cdef void compute(self, const Block *rows, index_t first) noexcept nogil:
        pass


cdef class Standardize(PixelKernel):
    cdef float epsilon

    def __init__(self, Machine machine, operation, grid):
        PixelKernel.__init__(self, machine, operation, grid)
        self.epsilon = operation.epsilon

    cdef void compute(self, const Block *rows, index_t first) noexcept nogil:
        self.leaves.standardize(rows, self.epsilon, self.inverse_deviations + first)


cdef class StandardizeGradient(PixelKernel):
    """dx = (dy - mean of dy - y * mean of dy y) / deviation"""

    cdef const float *y

    def __init__(self, Machine machine, operation, grid):
        PixelKernel.__init__(self, machine, operation, grid)
        self.y = <float *>self.address(operation.y)

    cdef void compute(self, const Block *rows, index_t first) noexcept nogil:
        self.leaves.standardize_gradient(rows, self.y + first * rows.columns,
                                         self.inverse_deviations + first)
