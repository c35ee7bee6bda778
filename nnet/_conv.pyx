"""Direct convolution, in all three passes. A dense layer is a convolution of size one.

Every pass is load, product, store. The product reads windows where they lie in the patch, through
two tables: where each cell starts, and where each (channel, tap) lies from there.
"""

import numpy as np

from cython.parallel cimport parallel, prange

from nnet._kernels._filters cimport FilterKernel, Task
from nnet._kernels._kernel cimport PERFORM, PREPARE, TOTAL, Machine
from nnet._kernels._leaves cimport (
    Lookahead, Outlet, Product, index_t, pace_over, pieces, round_up,
)
from nnet._kernels._stage cimport Box, GradientKernel, Range, block, moved

cdef index_t CACHED_WEIGHTS = 16384  # so few stay in the cache from one band to the next


cdef class Convolution(FilterKernel):
    """The forward pass, and the input gradient.

        band[cell, filter] = Σ patch[cell + tap, channel] * w[tap, channel, filter]

    With a stride, each pixel of an input gradient's cell meets different taps: that is one small
    convolution per phase, all from the same patch. A task is a band times a block of filters.
    """

    def __init__(self, Machine machine, operation, plan):
        FilterKernel.__init__(self, machine, operation, plan)
        grid, phases = plan.grid, plan.grid.phases()
        self.patch_pitch = self.channel_block
        if self.channel_block >= self.leaves.lanes:
            self.patch_pitch = self.pitch_for(self.channel_block)
        self.band_pitch = self.pitch_for(self.filter_block)
        self.has_outlet &= self.outputs % self.leaves.lanes == 0
        self.unloaded = plan.unloaded
        if self.unloaded:
            self.patch_pitch = self.source.pitch
        self.band = self.reserve_scratch(grid.band_pixels * self.band_pitch)
        self.patch_cells = self.table(grid.cells_in_patch() * self.patch_pitch)
        self.band_cells = self.table(grid.cells_in_band() * self.band_pitch)
        self.phases = len(phases)
        self.phase_offsets = self.table([phase.band_offset * self.band_pitch for phase in phases])
        self.phase_taps = self.table(np.cumsum([0] + [len(phase.tap_numbers) for phase in phases]))
        self.lay_out_operands(plan)

    cdef int lay_out_operands(self, plan) except -1:
        """Makes room for the patches and the packed filters."""
        # Tasks that share a patch keep all of its blocks; otherwise each replaces the last.
        floats = 0 if self.unloaded else round_up(plan.grid.patch_pixels * self.patch_pitch, 16)
        self.patch_step = floats if self.filter_blocks > 1 else 0
        self.patch = self.reserve_scratch(floats + (self.channel_blocks - 1) * self.patch_step)
        channels = np.arange(self.channel_block)[:, None]
        self.steps = self.table(np.concatenate([
            (channels + phase.tap_offsets * self.patch_pitch).ravel()
            for phase in plan.grid.phases()
        ]))
        self.unpacked = plan.packing == "none"
        self.streams_filters = self.unpacked and plan.grid.cells <= 4
        self.reserve_packed(
            plan.packing, self.groups * self.panels * self.taps * self.inputs * self.filter_pitch
        )
        if plan.packing == "task":
            self.own_filters = self.reserve_scratch(
                self.taps * self.channel_block * self.band_pitch
            )
        return 0

    cdef void run(self) noexcept nogil:
        cdef index_t share
        with parallel(num_threads=self.team):
            if self.early_tasks:
                for share in prange(self.team, schedule="static"):
                    self.work(PREPARE, share)
            for share in prange(self.team, schedule="static"):
                self.work(PERFORM, share)
            if self.sum_tasks:
                for share in prange(self.team, schedule="static"):
                    self.work(TOTAL, share)

    cdef Range taps_of(self, index_t phase) noexcept nogil:
        return Range(self.phase_taps[phase], self.phase_taps[phase + 1] - self.phase_taps[phase])

    cdef index_t depth_of(self, index_t terms) noexcept nogil:
        """The depth of a product that sums so many terms."""
        return terms

    cdef float *packed_panel(self, index_t group, index_t panel, index_t phase,
                             index_t channel) noexcept nogil:
        """Packed filters lie by group, panel, phase, channel and tap."""
        cdef Range taps = self.taps_of(phase)
        cdef index_t row = ((group * self.panels + panel) * self.taps + taps.start) * self.inputs
        return self.packed() + (row + channel * taps.count) * self.filter_pitch

    cdef void prepare(self, index_t task) noexcept nogil:
        """Packs one block of channels of one panel."""
        cdef index_t panel = task % self.panels, rest = task // self.panels, phase
        cdef index_t group = rest // self.channel_blocks
        cdef Range channels = self.channels(rest % self.channel_blocks)
        cdef Range filters = block(panel, self.panel, self.outputs)
        for phase in range(self.phases):
            self.pack_panel(group, self.taps_of(phase), channels, filters,
                            self.packed_panel(group, panel, phase, channels.start))

    cdef void pack_panel(self, index_t group, Range taps, Range channels, Range filters,
                         float *result) noexcept nogil:
        self.pack(group, taps, channels, filters, result, self.filter_pitch)

    cdef void perform(self, index_t task_number, index_t previous) noexcept nogil:
        cdef Task task = self.task(task_number, previous)
        cdef index_t number, phase
        cdef Range channels
        cdef const float *loaded
        cdef Lookahead lookahead
        for number in range(self.channel_blocks):
            channels = self.channels(number)
            loaded = self.load(&task, number)
            self.look_past(&task, number, &lookahead)
            pace_over(&lookahead, self.leaves, task.cells,
                      self.depth_of(channels.count * self.taps), task.filters.count)
            for phase in range(self.phases):
                self.multiply(&task, loaded, phase, channels, &lookahead)
        if not self.has_outlet:
            self.store(task.bands.start, moved(task.filters, task.group * self.outputs),
                       self.scratch() + self.band, self.band_pitch)

    cdef const float *load(self, const Task *task, index_t number) noexcept nogil:
        """Returns one block of channels of the task's patch."""
        cdef Box box = self.bands.patch(task.bands.start)
        cdef Range channels = moved(self.channels(number), task.group * self.inputs)
        cdef float *patch = self.scratch() + self.patch + number * self.patch_step
        if self.unloaded:
            return self.source.start_of(box) + channels.start
        if task.loads:
            self.source.load(box, channels, patch, self.patch_pitch, 0)
        return patch

    cdef void point_at_windows(self, Product *product, const float *loaded,
                               index_t phase) noexcept nogil:
        product.a = loaded
        product.a_rows = self.patch_cells
        product.a_steps = self.steps + self.phase_taps[phase] * self.channel_block

    cdef void multiply(self, const Task *task, const float *loaded, index_t phase, Range channels,
                       Lookahead *lookahead) noexcept nogil:
        cdef float *scratch = self.scratch()
        cdef Range taps = self.taps_of(phase), filters = task.filters, columns
        cdef index_t panels = pieces(filters.count, self.panel), number
        cdef index_t first_panel = filters.start // self.panel
        cdef index_t after = channels.start + channels.count
        cdef const float *b
        cdef const float *afterwards = NULL
        cdef index_t panel_step = self.panel
        cdef Product product
        cdef Outlet outlet
        self.point_at_windows(&product, loaded, phase)
        product.c_rows = self.band_cells
        product.rows = task.cells
        product.depth = self.depth_of(channels.count * taps.count)
        product.accumulate = channels.start > 0
        product.lookahead = lookahead
        product.upcoming_floats = 0
        product.outlet = NULL
        if self.has_outlet and after == self.inputs:
            outlet = self.result.outlet(self.bands.band(task.bands.start),
                                        moved(filters, task.group * self.outputs))
            product.outlet = &outlet
        if self.packs_ahead:
            b = self.packed_panel(task.group, first_panel, phase, channels.start)
            product.b_pitch = self.filter_pitch
            panel_step = self.packed_panel(0, 1, 0, 0) - self.packed()
            if self.groups * self.taps * self.inputs * self.outputs > CACHED_WEIGHTS:
                product.upcoming_floats = product.depth * self.filter_pitch
            if after < self.inputs:
                afterwards = self.packed_panel(task.group, first_panel, phase, after)
            else:
                afterwards = self.packed_panel(task.group, (first_panel + panels) % self.panels,
                                               phase, 0)
        elif self.unpacked:
            b = self.weights + channels.start * self.outputs + filters.start
            product.b_pitch = self.outputs
        else:
            b = scratch + self.own_filters
            product.b_pitch = self.band_pitch
            self.pack(task.group, taps, channels, filters, scratch + self.own_filters,
                      self.band_pitch)

        for number in range(panels):
            columns = block(number, self.panel, filters.count)
            product.b = b + number * panel_step
            product.c = scratch + self.band + self.phase_offsets[phase] + columns.start
            product.columns = columns.count
            product.upcoming = product.b + panel_step if number + 1 < panels else afterwards
            if product.depth:
                self.multiplier(&product)
            else:  # a phase without taps gives zeros, which need no scales
                self.leaves.multiply(&product)
            if product.outlet:
                outlet.span.result += self.panel
                outlet.span.first_channel += self.panel


cdef class FilterGradient(GradientKernel):
    """The forward product with its two tables exchanged, so that the sum runs over cells.

        dw[tap, channel, filter] = Σ patch[cell + tap, channel] * dy[cell, filter]

    A task is a block of channels times a block of filters, over one chunk of the bands.
    """

    def __init__(self, Machine machine, operation, plan):
        GradientKernel.__init__(self, machine, plan.grid, operation, plan.source_shape, plan.chunks)
        grid = plan.grid
        self.multiplier = machine.multiplier(plan.bits)
        self.groups = operation.groups
        self.outputs = self.filters // self.groups
        self.channel_block = plan.channel_block
        self.channel_blocks = pieces(self.inputs, self.channel_block)
        self.filter_block = plan.filter_block
        self.filter_blocks = pieces(self.outputs, self.filter_block)
        self.tasks = self.chunks * self.groups * self.channel_blocks * self.filter_blocks

        self.patch_pitch = self.channel_block
        if self.channel_block >= self.leaves.lanes:
            self.patch_pitch = self.pitch_for(self.channel_block)
        self.band_pitch = self.pitch_for(self.filter_block)
        self.patch = self.reserve_scratch(grid.patch_pixels * self.patch_pitch)
        self.band = self.reserve_scratch(grid.band_pixels * self.band_pitch)
        self.sums = self.reserve_scratch(self.taps * self.channel_block * self.band_pitch)
        taps = grid.phases()[0].tap_offsets[:, None] * self.patch_pitch
        self.patch_cells = self.table(grid.cells_in_patch() * self.patch_pitch)
        self.patch_rows = self.table((taps + np.arange(self.channel_block)).ravel())
        self.sum_rows = self.table(np.arange(self.taps * self.channel_block) * self.band_pitch)

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef Range filters = block(task % self.filter_blocks, self.filter_block, self.outputs)
        task //= self.filter_blocks
        cdef Range channels = block(task % self.channel_blocks, self.channel_block, self.inputs)
        task //= self.channel_blocks
        cdef index_t group = task % self.groups, chunk = task // self.groups
        cdef Range bands = self.chunk(chunk)
        cdef index_t band, tap
        cdef float *scratch = self.scratch()
        cdef Range sources = moved(channels, group * self.inputs)
        cdef Range results = moved(filters, group * self.outputs)
        cdef Lookahead lookahead
        cdef Product product
        product.c = scratch + self.sums
        product.c_rows = self.sum_rows
        product.columns = filters.count
        # A short last block leaves unused rows between the taps; they are computed and dropped.
        product.rows = (self.taps - 1) * self.channel_block + channels.count
        product.upcoming_floats = 0
        product.lookahead = &lookahead
        product.outlet = NULL

        for band in range(bands.start, bands.start + bands.count):
            self.source.load(self.bands.patch(band), sources, scratch + self.patch,
                             self.patch_pitch, 0)
            self.gradient.load(self.bands.band(band), results, scratch + self.band,
                               self.band_pitch, 0)
            self.look_past(band, chunk, sources, channels, results, &lookahead)
            self.point_at_operands(&product, self.bands.cells(band))
            product.accumulate = band > bands.start
            pace_over(&lookahead, self.leaves, product.rows, product.depth, filters.count)
            self.multiplier(&product)
        for tap in range(self.taps):
            self.deliver(chunk, tap, channels, results,
                         scratch + self.sums + tap * self.channel_block * self.band_pitch,
                         self.band_pitch)

    cdef void point_at_operands(self, Product *product, index_t cells) noexcept nogil:
        """Has the product sum over so many cells of the patch and band that were just loaded."""
        product.a = self.scratch() + self.patch
        product.a_rows = self.patch_rows
        product.a_steps = self.patch_cells
        product.b = self.scratch() + self.band
        product.b_pitch = self.band_pitch
        product.depth = cells
