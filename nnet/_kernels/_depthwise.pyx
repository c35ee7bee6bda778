"""Depthwise convolution: one filter for each channel, with channels along the vectors."""

import numpy as np

from libc.string cimport memset

from nnet._kernels._kernel cimport Machine
from nnet._kernels._leaves cimport Block, Outlet, Windows, index_t, pieces
from nnet._kernels._stage cimport BandKernel, GradientKernel, Box, Range, block
from nnet._kernels._walk cimport Walk


cdef class Depthwise(BandKernel):
    """The forward pass and, phase by phase, the input gradient.

        band[cell, channel] = Σ patch[cell + tap, channel] * w[tap, channel]

    A task is a band times a block of channels.
    """

    cdef const float *weights
    cdef Walk walk  # None if it needs a patch
    cdef index_t channel_block, channel_blocks, pitch, patch, band, own_weights, phases
    cdef const index_t *patch_cells
    cdef const index_t *band_cells
    cdef const index_t *tap_numbers
    cdef const index_t *tap_offsets
    cdef const index_t *phase_offsets
    cdef const index_t *phase_taps  # the first of each phase, and the end

    def __init__(self, Machine machine, operation, plan):
        grid, phases = plan.grid, plan.grid.phases()
        BandKernel.__init__(self, machine, grid, operation.source, operation.result,
                            plan.source_shape, operation.groups)
        self.weights = <float *>self.address(operation.filters)
        self.channel_block = plan.channel_block
        self.channel_blocks = pieces(operation.groups, self.channel_block)
        self.tasks = self.bands.count * self.channel_blocks
        if plan.unloaded and self.has_outlet:
            self.walk = Walk(self, self.source, operation.window, grid.horizontal.length, 0)
            return
        self.pitch = self.pitch_for(self.channel_block)
        self.patch = self.reserve_scratch(grid.patch_pixels * self.pitch)
        self.band = self.reserve_scratch(grid.band_pixels * self.pitch)
        self.own_weights = self.reserve_scratch(grid.taps * self.pitch)
        self.patch_cells = self.table(grid.cells_in_patch() * self.pitch)
        self.band_cells = self.table(grid.cells_in_band() * self.pitch)
        offsets, tap_numbers, tap_offsets = zip(*phases)
        self.phases = len(phases)
        self.phase_offsets = self.table(np.array(offsets) * self.pitch)
        self.phase_taps = self.table(np.cumsum([0, *map(len, tap_numbers)]))
        self.tap_numbers = self.table(np.concatenate(tap_numbers))
        self.tap_offsets = self.table(np.concatenate(tap_offsets) * self.pitch)

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef Range channels = block(task % self.channel_blocks, self.channel_block,
                                    self.result.channels)
        if self.walk is None:
            self.weigh_patch(task // self.channel_blocks, channels)
        else:
            self.weigh_in_place(task // self.channel_blocks, channels)

    cdef void weigh_in_place(self, index_t band, Range channels) noexcept nogil:
        cdef Box box = self.bands.band(band)
        cdef Outlet outlet = self.result.outlet(box, channels)
        cdef Windows windows
        cdef index_t cell = 0, cells = self.bands.cells(band)
        while cell < cells:
            cell += self.walk.next_run(box, cell, channels, self.scratch(), &windows)
            self.leaves.weigh_windows(&windows, self.weights + channels.start, self.result.channels,
                                      &outlet)
            outlet.span.first_pixel += windows.cells
            outlet.span.result += windows.cells * outlet.span.result_pitch

    cdef void weigh_patch(self, index_t band, Range channels) noexcept nogil:
        cdef index_t width = self.result.channels
        cdef float *scratch = self.scratch()
        cdef float *weights = scratch + self.own_weights
        cdef Block row = Block(NULL, 0, NULL, 0, 1, channels.count)
        cdef Windows windows = Windows(scratch + self.patch, self.patch_cells, NULL, NULL,
                                       self.band_cells, self.bands.cells(band), 0, channels.count)
        cdef Outlet outlet = self.result.outlet(self.bands.band(band), channels)
        cdef index_t phase, tap
        for tap in range(self.phase_taps[self.phases]):
            row.source = self.weights + self.tap_numbers[tap] * width + channels.start
            row.result = weights + tap * self.pitch
            self.leaves.copy(&row)
        self.source.load(self.bands.patch(band), channels, scratch + self.patch, self.pitch, 0)
        for phase in range(self.phases):
            tap = self.phase_taps[phase]
            windows.taps = self.tap_offsets + tap
            windows.tap_count = self.phase_taps[phase + 1] - tap
            windows.band = scratch + self.band + self.phase_offsets[phase]
            self.leaves.weigh_windows(&windows, weights + tap * self.pitch, self.pitch,
                                      &outlet if self.has_outlet else NULL)
        if not self.has_outlet:
            self.store(band, channels, scratch + self.band, self.pitch)


cdef class DepthwiseGradient(GradientKernel):
    """dw[tap, channel] = Σ patch[cell + tap, channel] * dy[cell, channel]

    A task is a block of channels over one chunk of the bands.
    """

    cdef index_t channel_block, channel_blocks, pitch, patch, band, sums
    cdef const index_t *patch_cells
    cdef const index_t *band_cells
    cdef const index_t *tap_offsets

    def __init__(self, Machine machine, operation, plan):
        grid = plan.grid
        GradientKernel.__init__(self, machine, grid, operation, plan.source_shape, plan.chunks)
        self.channel_block = plan.channel_block
        self.channel_blocks = pieces(self.filters, self.channel_block)
        self.tasks = self.chunks * self.channel_blocks
        self.pitch = self.pitch_for(self.channel_block)
        self.patch = self.reserve_scratch(grid.patch_pixels * self.pitch)
        self.band = self.reserve_scratch(grid.band_pixels * self.pitch)
        self.sums = self.reserve_scratch(self.taps * self.pitch)
        self.patch_cells = self.table(grid.cells_in_patch() * self.pitch)
        self.band_cells = self.table(grid.cells_in_band() * self.pitch)
        self.tap_offsets = self.table(grid.phases()[0].tap_offsets * self.pitch)

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef index_t chunk = task // self.channel_blocks, band, tap
        cdef Range channels = block(task % self.channel_blocks, self.channel_block, self.filters)
        cdef Range bands = self.chunk(chunk)
        cdef float *scratch = self.scratch()
        cdef float *sums = scratch + self.sums
        cdef Windows windows = Windows(scratch + self.patch, self.patch_cells, self.tap_offsets,
                                       scratch + self.band, self.band_cells, 0, self.taps,
                                       channels.count)
        memset(sums, 0, self.taps * self.pitch * sizeof(float))
        for band in range(bands.start, bands.start + bands.count):
            self.source.load(self.bands.patch(band), channels, scratch + self.patch, self.pitch, 0)
            self.gradient.load(self.bands.band(band), channels, windows.band, self.pitch, 0)
            windows.cells = self.bands.cells(band)
            self.leaves.correlate_windows(&windows, sums, self.pitch)
        for tap in range(self.taps):
            self.deliver(chunk, tap, Range(0, 1), channels, sums + tap * self.pitch, self.pitch)
