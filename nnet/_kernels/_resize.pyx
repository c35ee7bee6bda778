"""Bilinear resizing and its gradient, which differ only in their tables of weights."""

import numpy as np

from nnet._kernels._kernel cimport Machine
from nnet._kernels._leaves cimport Blend, index_t, pieces
from nnet._kernels._stage cimport BandKernel, Box, Range, block

from nnet.ir.interpolation import blends


cdef class Resize(BandKernel):
    """Each row of a band is blended from the patch's rows, and then from that line's pixels.

    A task is a band of whole rows times a block of channels.
    """

    cdef Blend down, across
    cdef index_t channel_block, channel_blocks, pitch, patch, line, band

    def __init__(self, Machine machine, operation, plan):
        grid, (_, height, width, channels) = plan.grid, plan.source_shape
        BandKernel.__init__(self, machine, grid, operation.source, operation.result,
                            plan.source_shape, channels)
        self.channel_block = plan.channel_block
        self.channel_blocks = pieces(channels, self.channel_block)
        self.tasks = self.bands.count * self.channel_blocks
        self.pitch = self.pitch_for(self.channel_block)
        self.down = self.tables(height, grid.vertical.length, operation.transposed)
        self.across = self.tables(width, grid.horizontal.length, operation.transposed)
        self.down.pitch = self.down.floats = width * self.pitch
        self.across.pitch, self.across.count = self.pitch, grid.horizontal.length
        cdef index_t band, rows = 0
        for band in range(self.bands.vertical.bands):
            rows = max(rows, self.rows_read(self.bands.band(band).rows).count)
        self.patch = self.reserve_scratch(rows * self.down.pitch)
        self.line = self.reserve_scratch(self.down.pitch)
        self.band = self.reserve_scratch(grid.band_pixels * self.pitch)

    cdef Blend tables(self, sources, results, transposed) except *:
        entries = blends(sources, results, transposed)
        return Blend(
            NULL, NULL, 0, 0, 1, 0,
            self.table(np.searchsorted(entries.results, np.arange(results + 1))),
            self.table(entries.sources), self.first_of(entries.weights.astype(np.float32)),
        )

    cdef Range rows_read(self, Range rows) noexcept nogil:
        cdef index_t n, first = self.source.height, stop = 0
        for n in range(self.down.starts[rows.start], self.down.starts[rows.start + rows.count]):
            first, stop = min(first, self.down.sources[n]), max(stop, self.down.sources[n] + 1)
        return Range(min(first, stop), max(0, stop - first))

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef index_t band = task // self.channel_blocks, row
        cdef Range channels = block(task % self.channel_blocks, self.channel_block,
                                    self.result.channels)
        cdef Range rows = self.bands.band(band).rows
        cdef Box patch = Box(self.bands.band(band).images, self.rows_read(rows),
                             Range(0, self.source.width), 1, 1)
        cdef float *scratch = self.scratch()
        cdef Blend down = self.down, across = self.across
        self.source.load(patch, channels, scratch + self.patch, self.pitch, 0)
        down.source, down.first_source = scratch + self.patch, patch.rows.start
        across.source = down.result = scratch + self.line
        across.floats = channels.count
        for row in range(rows.count):
            down.starts = self.down.starts + rows.start + row
            across.result = scratch + self.band + row * across.count * self.pitch
            self.leaves.blend(&down)
            self.leaves.blend(&across)
        self.store(band, channels, scratch + self.band, self.pitch)
