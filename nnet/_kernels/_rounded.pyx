"""Direct convolution in 16-bit integers: the same tasks, with a rounding between load and product.

Neighbouring windows share pixels, but each is rounded apart, so that it has a scale of its own.
"""

import numpy as np

from libc.string cimport memcpy

from nnet._conv cimport Convolution, FilterGradient
from nnet._kernels._filters cimport Task
from nnet._kernels._kernel cimport Machine
from nnet._kernels._leaves cimport (
    MOST_ROUNDED_COLUMNS, Product, Rounding, index_t, pairs_of, round_up, rounded_row_pitch,
)
from nnet._kernels._stage cimport Range


def _taps_in_a_run(tap_offsets, bint pixels_touch):
    """How many taps lie side by side in the patch. A few channels alone make too short a run."""
    gaps = np.flatnonzero(np.diff(tap_offsets) != 1)
    taps = gaps[0] + 1 if len(gaps) else len(tap_offsets)
    return taps if pixels_touch and taps else 1


cdef class RoundedConvolution(Convolution):
    """A window is a row of its taps, each with a block of channels. Every phase has its own."""

    cdef index_t windows, windows_step, factors, raw_filters, filter_rows
    cdef const index_t *window_starts  # these four are by phase
    cdef const index_t *window_pitches
    cdef const index_t *filter_starts
    cdef const index_t *taps_in_a_run
    cdef const index_t *window_rows  # by phase, then cell
    cdef const index_t *runs  # each phase's, from its first tap's place
    cdef const index_t *raw_rows
    cdef index_t band_size

    cdef int lay_out_operands(self, plan) except -1:
        grid, phases = plan.grid, plan.grid.phases()
        terms = [len(phase.tap_offsets) * self.channel_block for phase in phases]
        if max(terms) > MOST_ROUNDED_COLUMNS or plan.packing not in ("shared", "kept"):
            raise ValueError("this plan cannot be done in 16 bits")
        if not self.unloaded:
            self.patch = self.reserve_scratch(grid.patch_pixels * self.patch_pitch)
        self.factors = self.reserve_scratch(max(terms))
        self.band_size = grid.band_cells

        pitches = np.array([rounded_row_pitch(self.leaves, count) for count in terms])
        starts = np.cumsum([0, *(pitches * grid.band_cells)])
        floats = round_up(starts[len(phases)], 16)
        self.windows_step = floats if self.filter_blocks > 1 else 0
        self.windows = self.reserve_scratch(floats + (self.channel_blocks - 1) * self.windows_step)
        self.window_starts, self.window_pitches = self.table(starts), self.table(pitches)
        self.window_rows = self.table(np.outer(pitches, np.arange(grid.band_cells)))
        self.steps = self.table(np.arange(pairs_of(max(terms)) + 1))

        pixels_touch = self.patch_pitch == self.inputs == self.channel_block
        joined = [_taps_in_a_run(phase.tap_offsets, pixels_touch) for phase in phases]
        self.taps_in_a_run = self.table(joined)
        self.runs = self.table(np.concatenate([
            np.resize(phase.tap_offsets[::taps], len(phase.tap_offsets)) * self.patch_pitch
            for phase, taps in zip(phases, joined)
        ]))

        filter_starts = np.cumsum([0] + [pairs_of(count) + 1 for count in terms])
        self.filter_starts, self.filter_rows = self.table(filter_starts), filter_starts[len(phases)]
        self.raw_filters = self.reserve_scratch(max(terms) * self.filter_pitch)
        self.raw_rows = self.table(np.arange(max(terms)) * self.filter_pitch)
        blocks = self.groups * self.panels * self.channel_blocks
        return self.reserve_packed(plan.packing, blocks * self.filter_rows * self.filter_pitch)

    cdef index_t depth_of(self, index_t terms) noexcept nogil:
        return pairs_of(terms)

    cdef float *packed_panel(self, index_t group, index_t panel, index_t phase,
                             index_t channel) noexcept nogil:
        """Packed filters lie by group, panel, block of channels and phase."""
        cdef index_t number = channel // self.channel_block
        number += (group * self.panels + panel) * self.channel_blocks
        cdef index_t row = number * self.filter_rows + self.filter_starts[phase]
        return self.packed() + row * self.filter_pitch

    cdef const float *for_each_tap(self, const float *factors, index_t group, Range channels,
                                   index_t taps) noexcept nogil:
        """These channels' factors, once for each tap."""
        cdef float *repeated = self.scratch() + self.factors
        cdef index_t tap
        for tap in range(taps):
            memcpy(repeated + tap * channels.count, factors + group * self.inputs + channels.start,
                   channels.count * sizeof(float))
        return repeated

    cdef void pack_panel(self, index_t group, Range taps, Range channels, Range filters,
                         float *result) noexcept nogil:
        cdef float *raw = self.scratch() + self.raw_filters
        cdef index_t tap
        for tap in range(taps.count):
            self.pack(group, Range(taps.start + tap, 1), channels, filters,
                      raw + tap * channels.count * self.filter_pitch, self.filter_pitch)
        cdef Rounding rounding = Rounding(
            raw, self.raw_rows, self.raw_rows, taps.count * channels.count, 1, filters.count,
            self.for_each_tap(self.balance.for_filters, group, channels, taps.count),
            result, self.filter_pitch, False,
        )
        self.leaves.round_columns(&rounding)

    cdef const float *load(self, const Task *task, index_t number) noexcept nogil:
        cdef float *windows = self.scratch() + self.windows + number * self.windows_step
        if not task.loads:
            return windows
        cdef const float *patch = Convolution.load(self, task, number)
        cdef Range channels = self.channels(number), taps
        cdef index_t phase, joined
        cdef Rounding rounding
        for phase in range(self.phases):
            taps, joined = self.taps_of(phase), self.taps_in_a_run[phase]
            if taps.count:
                rounding = Rounding(
                    patch, self.patch_cells, self.runs + taps.start, task.cells,
                    taps.count // joined, joined * channels.count,
                    self.for_each_tap(self.balance.for_sources, task.group, channels, taps.count),
                    windows + self.window_starts[phase], self.window_pitches[phase], False,
                )
                self.leaves.round_rows(&rounding)
        return windows

    cdef void point_at_windows(self, Product *product, const float *loaded,
                               index_t phase) noexcept nogil:
        product.a = loaded + self.window_starts[phase]
        product.a_rows = self.window_rows + phase * self.band_size
        product.a_steps = self.steps


cdef class RoundedFilterGradient(FilterGradient):
    """The sum runs over cells, so each tap of each channel has a scale, and so has each filter."""

    cdef index_t windows, gradients, window_pitch, taps_in_a_run
    cdef const index_t *runs
    cdef const index_t *window_columns
    cdef const index_t *window_rows
    cdef const index_t *band_rows

    def __init__(self, Machine machine, operation, plan):
        FilterGradient.__init__(self, machine, operation, plan)
        cells, offsets = plan.grid.band_cells, plan.grid.phases()[0].tap_offsets
        rows, columns = pairs_of(cells) + 1, self.taps * self.channel_block
        self.taps_in_a_run = _taps_in_a_run(offsets, self.patch_pitch == self.channel_block)
        self.runs = self.table(offsets[:: self.taps_in_a_run] * self.patch_pitch)
        overrun = -(self.taps_in_a_run * self.channel_block) % self.leaves.lanes
        self.window_pitch = self.pitch_for(columns + self.leaves.lanes * (overrun != 0))
        self.windows = self.reserve_scratch(rows * self.window_pitch)
        self.gradients = self.reserve_scratch(rows * self.band_pitch)
        self.window_columns = self.table(np.arange(columns))
        self.window_rows = self.table(np.arange(rows) * self.window_pitch)
        self.band_rows = self.table(np.arange(cells) * self.band_pitch)

    cdef void point_at_operands(self, Product *product, index_t cells) noexcept nogil:
        cdef float *scratch = self.scratch()
        cdef Rounding windows = Rounding(
            scratch + self.patch, self.patch_cells, self.runs, cells,
            self.taps // self.taps_in_a_run, self.taps_in_a_run * self.channel_block, NULL,
            scratch + self.windows, self.window_pitch, False,
        )
        cdef Rounding gradients = Rounding(
            scratch + self.band, self.band_rows, self.band_rows, cells, 1, product.columns, NULL,
            scratch + self.gradients, self.band_pitch, True,
        )
        self.leaves.round_columns(&windows)
        self.leaves.round_columns(&gradients)
        product.a = windows.result
        product.a_rows = self.window_columns
        product.a_steps = self.window_rows
        product.b = gradients.result
        product.b_pitch = self.band_pitch
        product.depth = pairs_of(cells)
