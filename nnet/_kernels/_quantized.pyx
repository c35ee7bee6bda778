"""Direct convolution in bytes, for predictions: a patch is rounded between load and product.

Windows share their pixels' bytes, so each image's part of a patch has one scale. A window of one
pixel has a scale of its own.
"""

import numpy as np

from libc.math cimport fabsf
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.string cimport memcpy, memset

from nnet._conv cimport Convolution
from nnet._kernels._filters cimport Task
from nnet._kernels._kernel cimport Machine
from nnet._kernels._leaves cimport (
    BYTES_PAST_A_ROW, ByteScale, Product, Quantizing, index_t, pieces, round_up,
)
from nnet._kernels._stage cimport Box, Range

cdef enum:
    WIDEST_PANEL = 64
    STEP = 4  # terms in one step of the product
    ROUND = 8  # terms in the two steps that a tile may take at once

# Neighbouring pixels are alike. So what rounding takes from one tap is mostly given to the next
# ones, to the right and below, and the errors cancel. This halves the error of a 3x3 layer.
cdef float CARRIED = 0.7
cdef float LARGEST_CARRY = (2 * CARRIED + CARRIED * CARRIED) / 2
cdef float ROUNDER = 1.5 * 2.0**23  # adding it leaves the nearest integer in a float's low bits
cdef float LEAST_SCALE = 2.0**-125


cdef class QuantizedConvolution(Convolution):
    """A window's terms lie in runs of bytes: a block of channels or, where pixels are narrower than
    a vector, a whole row of taps. Weights of zero fill each run up to whole steps."""

    cdef index_t filter_columns, taps_in_a_run, run_terms, terms, raw_filters
    cdef index_t byte_pitch, bytes, bytes_step, scales_at, factors
    cdef index_t image_cells, pixels_in_a_row
    cdef bint sums_in_16_bits

    def __init__(self, Machine machine, operation, plan):
        self.filter_columns = operation.window.size[1]
        self.sums_in_16_bits = machine.integers.sums_bytes_in_16_bits
        Convolution.__init__(self, machine, operation, plan)

    cdef int lay_out_operands(self, plan) except -1:
        grid = plan.grid
        if self.transposed or self.panel > WIDEST_PANEL or plan.packing not in ("shared", "kept"):
            raise ValueError("this plan cannot be done in bytes")
        self.image_cells = grid.band[1] * grid.band[2]
        self.taps_in_a_run = self.pixels_in_a_row = 1
        self.byte_pitch = 4 * self.pitch_for(pieces(self.channel_block, 4))
        if self.inputs < self.leaves.lanes and self.taps > 1:
            self.byte_pitch, self.pixels_in_a_row = self.inputs, grid.patch_shape[2]
            if grid.horizontal.span == self.filter_columns:
                self.taps_in_a_run = self.filter_columns
        if not self.unloaded:
            self.patch = self.reserve_scratch(grid.patch_pixels * self.patch_pitch)
        self.factors = self.reserve_scratch(self.pixels_in_a_row * self.channel_block)

        patch_bytes = grid.patch_pixels * self.byte_pitch + BYTES_PAST_A_ROW
        self.scales_at = round_up(pieces(patch_bytes, 4), 16)
        floats = self.scales_at + round_up(2 * grid.band_cells, 16)
        self.bytes_step = floats if self.filter_blocks > 1 else 0
        self.bytes = self.reserve_scratch(floats + (self.channel_blocks - 1) * self.bytes_step)
        self.patch_cells = self.table(grid.cells_in_patch() * self.byte_pitch)

        self.run_terms = round_up(self.taps_in_a_run * self.channel_block, STEP)
        self.terms = round_up(self.taps // self.taps_in_a_run * self.run_terms, ROUND)
        runs = grid.phases()[0].tap_offsets[:: self.taps_in_a_run, None] * self.byte_pitch
        steps = runs + np.arange(0, self.run_terms, STEP)
        self.steps = self.table(np.resize(steps, self.terms // STEP))
        self.raw_filters = self.reserve_scratch(self.terms * self.filter_pitch)
        rows = self.groups * self.panels * self.channel_blocks * (self.depth_of(0) + 2)
        return self.reserve_packed(plan.packing, rows * self.filter_pitch)

    cdef index_t depth_of(self, index_t terms) noexcept nogil:
        """A short last block of channels is filled up with weights of zero."""
        return self.terms // STEP

    cdef float *packed_panel(self, index_t group, index_t panel, index_t phase,
                             index_t channel) noexcept nogil:
        """Packed filters lie by group, panel and block of channels."""
        cdef index_t number = channel // self.channel_block
        number += (group * self.panels + panel) * self.channel_blocks
        return self.packed() + number * (self.depth_of(0) + 2) * self.filter_pitch

    cdef float *raw_row(self, index_t tap, index_t channel) noexcept nogil:
        cdef index_t run = tap // self.taps_in_a_run, place = tap % self.taps_in_a_run
        cdef index_t term = run * self.run_terms + place * self.channel_block + channel
        return self.scratch() + self.raw_filters + term * self.filter_pitch

    cdef void pack_panel(self, index_t group, Range taps, Range channels, Range filters,
                         float *result) noexcept nogil:
        cdef const float *factors = self.balance.for_filters + group * self.inputs + channels.start
        cdef float *scales = result + self.depth_of(0) * self.filter_pitch
        cdef index_t tap, channel
        memset(self.raw_row(0, 0), 0, self.terms * self.filter_pitch * sizeof(float))
        for tap in range(self.taps):
            self.pack(group, Range(tap, 1), channels, filters, self.raw_row(tap, 0),
                      self.filter_pitch)
            for channel in range(channels.count):
                _multiply(self.raw_row(tap, channel), factors[channel], self.filter_pitch)
        self.find_scales(scales)
        if self.taps > 1:
            for channel in range(channels.count):
                self.spread_errors(channel, scales)
        _write_bytes(self.raw_row(0, 0), self.terms, self.filter_pitch, scales, result)

    cdef void find_scales(self, float *scales) noexcept nogil:
        """Each filter's, so that no weight passes 127. Where four terms are summed in 16 bits,
        neither may their positive weights together, nor their negative ones."""
        cdef index_t pitch = self.filter_pitch, together = 4 if self.sums_in_16_bits else 1, term, n
        cdef float limit = 127 - together * (0.5 + (LARGEST_CARRY if self.taps > 1 else 0))
        cdef float largest[WIDEST_PANEL]
        cdef float unless_finite[WIDEST_PANEL]
        cdef float size, a, b, c, d
        cdef const float *row
        memset(largest, 0, sizeof(largest))
        memset(unless_finite, 0, sizeof(unless_finite))
        for term in range(self.terms):
            row = self.raw_row(0, 0) + term * pitch
            if not self.sums_in_16_bits:
                for n in range(pitch):
                    largest[n] = max(largest[n], fabsf(row[n]))
                    unless_finite[n] += row[n] - row[n]
            elif term % ROUND in (0, 2):
                for n in range(pitch):
                    a, b = row[n], row[pitch + n]
                    c, d = row[STEP * pitch + n], row[(STEP + 1) * pitch + n]
                    size = (fabsf(a) + fabsf(b) + fabsf(c) + fabsf(d) + fabsf(a + b + c + d)) / 2
                    largest[n] = max(largest[n], size)
                    unless_finite[n] += size - size
        for n in range(pitch):
            scales[n] = max(largest[n] / limit, LEAST_SCALE) + unless_finite[n]

    cdef void spread_errors(self, index_t channel, const float *scales) noexcept nogil:
        """Rounds one channel's taps in turn, each with the errors of those before it."""
        cdef float errors[WIDEST_PANEL]
        cdef index_t pitch = self.filter_pitch, across = self.filter_columns, tap, n
        cdef bint has_right, has_below
        cdef float *row
        for tap in range(self.taps):
            row = self.raw_row(tap, channel)
            for n in range(pitch):
                errors[n] = row[n] - (row[n] / scales[n] + ROUNDER - ROUNDER) * scales[n]
                row[n] -= errors[n]
            has_right, has_below = (tap + 1) % across != 0, tap + across < self.taps
            if has_right:
                _add(self.raw_row(tap + 1, channel), errors, CARRIED, pitch)
            if has_below:
                _add(self.raw_row(tap + across, channel), errors, CARRIED, pitch)
            if has_right and has_below:
                _add(self.raw_row(tap + across + 1, channel), errors, -CARRIED * CARRIED, pitch)

    cdef const float *load(self, const Task *task, index_t number) noexcept nogil:
        cdef float *loaded = self.scratch() + self.bytes + number * self.bytes_step
        if not task.loads:
            return loaded
        cdef Range channels = self.channels(number)
        cdef Quantizing part = Quantizing(
            Convolution.load(self, task, number), self.patch_pitch, task.cells, channels.count,
            self.balance.for_sources + task.group * self.inputs + channels.start, <uint8_t *>loaded,
            self.byte_pitch, <ByteScale *>(loaded + self.scales_at), False,
        )
        if self.taps == 1:
            self.leaves.quantize(&part)
        else:
            self.quantize_patches(part, self.bands.patch(task.bands.start))
        return loaded

    cdef void quantize_patches(self, Quantizing part, Box patch) noexcept nogil:
        """`part` has a row for each cell. This rounds each image's pixels, and gives their scale
        to its cells."""
        cdef index_t cells = part.rows, pixels = patch.rows.count * patch.columns.count, cell
        cdef float *factors = self.scratch() + self.factors
        if self.pixels_in_a_row > 1:
            for cell in range(self.pixels_in_a_row):
                memcpy(factors + cell * part.columns, part.factors, part.columns * sizeof(float))
            part.factors = factors
        part.rows, part.shares_scale = pixels // self.pixels_in_a_row, True
        part.columns *= self.pixels_in_a_row
        part.source_pitch *= self.pixels_in_a_row
        part.result_pitch *= self.pixels_in_a_row
        while cells > 0:
            self.leaves.quantize(&part)
            for cell in range(1, min(cells, self.image_cells)):
                part.scales[cell] = part.scales[0]
            part.source += pixels * self.patch_pitch
            part.result += pixels * self.byte_pitch
            part.scales += self.image_cells
            cells -= self.image_cells

    cdef void point_at_windows(self, Product *product, const float *loaded,
                               index_t phase) noexcept nogil:
        Convolution.point_at_windows(self, product, loaded, phase)
        product.row_scales = <const ByteScale *>(loaded + self.scales_at)


cdef inline void _multiply(float *row, float factor, index_t count) noexcept nogil:
    cdef index_t n
    for n in range(count):
        row[n] *= factor


cdef inline void _add(float *row, const float *other, float factor, index_t count) noexcept nogil:
    cdef index_t n
    for n in range(count):
        row[n] += factor * other[n]


cdef void _write_bytes(const float *raw, index_t terms, index_t pitch, float *scales,
                       float *result) noexcept nogil:
    """Makes four rows of weights into one of bytes. The columns' sums follow their scales."""
    cdef uint32_t steps[WIDEST_PANEL]
    cdef int32_t sums[WIDEST_PANEL]
    cdef int32_t wholes[WIDEST_PANEL]
    cdef float rounded[WIDEST_PANEL]
    cdef index_t step, place, n
    memset(sums, 0, sizeof(sums))
    for step in range(terms // STEP):
        memset(steps, 0, sizeof(steps))
        for place in range(STEP):
            for n in range(pitch):
                rounded[n] = raw[n] / scales[n] + ROUNDER
            memcpy(wholes, rounded, pitch * sizeof(float))
            for n in range(pitch):
                steps[n] |= (<uint32_t>wholes[n] & 0xff) << 8 * place
                sums[n] += <signed char>wholes[n]
            raw += pitch
        memcpy(result + step * pitch, steps, pitch * sizeof(float))
    for n in range(pitch):
        scales[pitch + n] = sums[n]
