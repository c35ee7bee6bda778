"""Pooling by maximum, mean or sum, and its gradient. Upsampling is the gradient of a sum."""

import numpy as np

from cython.parallel cimport parallel, prange
from libc.math cimport INFINITY
from libc.string cimport memset

from nnet._kernels._kernel cimport PERFORM, TOTAL, Machine
from nnet._kernels._leaves cimport Block, Windows, Winners, index_t, pieces
from nnet._kernels._stage cimport BandKernel, Box, Range, block, inside
from nnet._kernels._walk cimport Walk


cdef struct Slide:
    index_t size, stride, padding
    index_t length, pooled  # pixels before and after pooling


cdef inline index_t covered(const Slide *slide, index_t position) noexcept nogil:
    """How much of a window lies inside the map."""
    cdef Range window = Range(position * slide.stride - slide.padding, slide.size)
    return inside(window, 1, slide.length).count


cdef class PoolKernel(BandKernel):
    """What both directions share. A task is a band of whole rows times a block of channels."""

    cdef Slide vertical, horizontal
    cdef bint by_maximum, by_mean
    cdef Winners winners
    cdef index_t channel_block, channel_blocks, pitch, patch, band

    def __init__(self, Machine machine, operation, plan, full_shape, pooled_shape):
        grid, window, channels = plan.grid, operation.window, full_shape[3]
        BandKernel.__init__(self, machine, grid, operation.source, operation.result,
                            plan.source_shape, channels)
        self.vertical = Slide(window.size[0], window.stride[0], window.padding[0],
                              full_shape[1], pooled_shape[1])
        self.horizontal = Slide(window.size[1], window.stride[1], window.padding[1],
                                full_shape[2], pooled_shape[2])
        self.by_maximum = operation.reduction == "max"
        self.by_mean = operation.reduction == "mean"
        if operation.winners is not None:
            wide = operation.winners.dtype != np.uint8
            self.winners = Winners(
                self.address(operation.winners, np.int32 if wide else np.uint8), channels, wide
            )
        self.channel_block = plan.channel_block
        self.channel_blocks = pieces(channels, self.channel_block)
        self.tasks = self.bands.count * self.channel_blocks
        self.pitch = self.pitch_for(self.channel_block)
        self.patch = self.reserve_scratch(0 if plan.unloaded else grid.patch_pixels * self.pitch)
        self.band = self.reserve_scratch(grid.band_pixels * self.pitch)

    cdef void run(self) noexcept nogil:
        cdef index_t share
        with parallel(num_threads=self.team):
            for share in prange(self.team, schedule="static"):
                self.work(PERFORM, share)
            if self.sum_tasks:
                for share in prange(self.team, schedule="static"):
                    self.work(TOTAL, share)

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef Range channels = block(task % self.channel_blocks, self.channel_block,
                                    self.result.channels)
        self.compute(task // self.channel_blocks, channels, self.scratch())

    cdef void compute(self, index_t band, Range channels, float *scratch) noexcept nogil:
        pass

    cdef Winners winners_at(self, index_t image, index_t row, index_t column,
                            index_t channel) noexcept nogil:
        cdef Winners winners = self.winners
        cdef index_t pixel = (image * self.vertical.pooled + row) * self.horizontal.pooled + column
        if winners.data:
            winners.data = <char *>winners.data + (
                (pixel * winners.pitch + channel) * (4 if winners.wide else 1)
            )
        return winners

    cdef void divide(self, Box pooled, float *pixels, index_t channels) noexcept nogil:
        """Divides each pooled pixel by the number of pixels in its window."""
        cdef index_t _image, row, column, channel, count
        cdef float share
        for _image in range(pooled.images.count):
            for row in range(pooled.rows.start, pooled.rows.start + pooled.rows.count):
                for column in range(pooled.columns.start,
                                    pooled.columns.start + pooled.columns.count):
                    count = covered(&self.vertical, row) * covered(&self.horizontal, column)
                    share = 1.0 / max(1, count)
                    for channel in range(channels):
                        pixels[channel] *= share
                    pixels += self.pitch


cdef class Pool(PoolKernel):
    """band[cell] = the maximum, mean or sum of patch[cell + tap]"""

    cdef Windows windows
    cdef float padding
    cdef Walk walk  # None if it needs a patch

    def __init__(self, Machine machine, operation, plan):
        grid = plan.grid
        PoolKernel.__init__(self, machine, operation, plan, operation.source.tensor.shape,
                            operation.result.tensor.shape)
        self.windows.patch_cells = self.table(grid.cells_in_patch() * self.pitch)
        self.windows.band_cells = self.table(grid.cells_in_band() * self.pitch)
        self.windows.taps = self.table(grid.phases()[0].tap_offsets * self.pitch)
        self.windows.tap_count = grid.taps
        self.padding = -INFINITY if self.by_maximum else 0
        if plan.unloaded:
            self.walk = Walk(self, self.source, operation.window, grid.horizontal.length,
                             self.padding)

    cdef void compute(self, index_t band, Range channels, float *scratch) noexcept nogil:
        cdef Box pooled = self.bands.band(band)
        cdef Winners winners = self.winners_at(pooled.images.start, pooled.rows.start, 0,
                                               channels.start)
        cdef Windows windows = self.windows
        cdef index_t cell = 0, cells = self.bands.cells(band)
        windows.patch, windows.cells, windows.channels = scratch + self.patch, cells, channels.count
        if self.walk is None:
            self.source.load(self.bands.patch(band), channels, scratch + self.patch, self.pitch,
                             self.padding)
        while cell < cells:
            if self.walk is not None:
                self.walk.next_run(pooled, cell, channels, scratch, &windows)
            windows.band = scratch + self.band + cell * self.pitch
            if self.by_maximum:
                self.leaves.max_windows(&windows, &winners)
            else:
                self.leaves.sum_windows(&windows)
            cell += windows.cells
        if self.by_mean:
            self.divide(pooled, scratch + self.band, channels.count)
        self.store(band, channels, scratch + self.band, self.pitch)


cdef class Unpool(PoolKernel):
    """Each pooled pixel is spread over its window or, for a maximum, given to its winner."""

    def __init__(self, Machine machine, operation, plan):
        PoolKernel.__init__(self, machine, operation, plan, operation.result.tensor.shape,
                            operation.source.tensor.shape)

    cdef void compute(self, index_t band, Range channels, float *scratch) noexcept nogil:
        cdef Box full = self.bands.band(band), pooled = self.bands.patch(band)
        cdef index_t full_line = full.columns.count * self.pitch
        cdef index_t pooled_line = pooled.columns.count * self.pitch
        cdef Range rows = inside(pooled.rows, 1, self.vertical.pooled), taps
        cdef index_t image, row, tap, top
        self.source.load(pooled, channels, scratch + self.patch, self.pitch, 0)
        if self.by_mean:
            self.divide(pooled, scratch + self.patch, channels.count)
        memset(scratch + self.band, 0,
               full.images.count * full.rows.count * full_line * sizeof(float))

        for image in range(full.images.count):
            for row in range(rows.start, rows.start + rows.count):
                top = ((pooled.rows.start + row) * self.vertical.stride - self.vertical.padding
                       - full.rows.start)
                taps = inside(Range(top, self.vertical.size), 1, full.rows.count)
                for tap in range(taps.start, taps.start + taps.count):
                    self.spread_row(
                        scratch + self.patch + (image * pooled.rows.count + row) * pooled_line
                        - pooled.columns.start * self.pitch,
                        scratch + self.band + (image * full.rows.count + top + tap) * full_line,
                        full.images.start + image, pooled.rows.start + row, tap, channels,
                    )
        self.store(band, channels, scratch + self.band, self.pitch)

    cdef void spread_row(self, const float *pooled, float *full, index_t image, index_t row,
                         index_t tap_row, Range channels) noexcept nogil:
        """Adds one pooled row to the full row that its windows' `tap_row` covers."""
        cdef const Slide *slide = &self.horizontal
        cdef index_t step = slide.stride * self.pitch
        cdef Block part = Block(NULL, self.pitch, NULL, step, 0, channels.count)
        cdef Winners winners
        cdef Range columns
        cdef index_t tap, left
        for tap in range(slide.size):
            left = tap - slide.padding
            columns = inside(Range(left, slide.pooled), slide.stride, slide.length)
            winners = self.winners_at(image, row, columns.start, channels.start)
            part.source = pooled + columns.start * self.pitch
            part.result = full + (left + columns.start * slide.stride) * self.pitch
            part.rows = columns.count
            self.leaves.spread(&part, &winners, tap_row * slide.size + tap)
