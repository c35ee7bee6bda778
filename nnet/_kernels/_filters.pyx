"""What direct and Winograd convolution share: their tasks, and how they get at the filters."""

import numpy as np

from nnet._kernels._balance cimport Balance
from nnet._kernels._kernel cimport Machine, Share
from nnet._kernels._leaves cimport Block, Lookahead, index_t, look_afresh, look_at, pieces, round_up
from nnet._kernels._stage cimport BandKernel, Range, block, moved

from nnet._support.arrays import aligned_zeros
from nnet.ir.operations import InputGradient


cdef class KeptFilters:
    """Packed filters that outlast a call. The programs for all sizes of batch share them."""

    def __init__(self, Balance balance):
        self.balance, self.is_stale = balance, True


cdef class FilterKernel(BandKernel):
    """A Convolve or an InputGradient. The second is the first with its filters transposed, and
    its taps in the order of the grid's phases. `inputs` and `outputs` count one group's channels.

    Filters are packed into panels of neighbouring outputs. The plan says when:
    "shared" before the tasks of every call, "kept" likewise but only when they have changed, "task"
    by each task in its own cache, and "none" for a dense layer that reads them where they lie.
    """

    def __init__(self, Machine machine, operation, plan):
        self.transposed = isinstance(operation, InputGradient)
        self.groups = operation.groups
        _, _, inputs, filters = operation.filters.shape
        outputs = filters // self.groups
        self.inputs, self.outputs = (outputs, inputs) if self.transposed else (inputs, outputs)
        BandKernel.__init__(self, machine, plan.grid, operation.source, operation.result,
                            plan.source_shape, self.groups * self.outputs)
        self.weights = <float *>self.address(operation.filters)
        self.multiplier = machine.multiplier(plan.bits)
        self.balance = Balance(machine, operation, self.transposed) if plan.bits < 32 else None
        self.taps = plan.grid.taps
        self.tap_numbers = self.table(
            np.concatenate([phase.tap_numbers for phase in plan.grid.phases()])
        )
        self.channel_block = plan.channel_block
        self.channel_blocks = pieces(self.inputs, self.channel_block)
        self.filter_block = plan.filter_block
        self.filter_blocks = pieces(self.outputs, self.filter_block)
        self.panel = min(plan.panel, round_up(self.filter_block, self.leaves.lanes))
        self.panels = pieces(self.outputs, self.panel)
        self.filter_pitch = round_up(min(self.panel, self.outputs), self.leaves.lanes)
        self.stack = plan.stack
        self.tasks = pieces(self.bands.count, self.stack) * self.groups * self.filter_blocks
        if plan.packing == "kept":
            filters = <size_t>self.weights, operation.filters.shape, self.groups, operation.window
            layout = self.transposed, plan.algorithm, plan.bits, self.channel_block, self.panel
            self.kept = plan.kept_filters.setdefault((filters, layout), KeptFilters(self.balance))
            self.balance = self.kept.balance

    def refresh(self):
        if self.kept is not None:
            self.kept.is_stale = True

    cdef void get_ready(self, Share *shares) noexcept nogil:
        """Packs kept filters if they are stale, by a launch without other tasks."""
        if self.kept is None or not self.kept.is_stale:
            return
        cdef index_t tile_tasks = self.tile_tasks, tasks = self.tasks, sum_tasks = self.sum_tasks
        self.tile_tasks = self.tasks = self.sum_tasks = 0
        self.launch_with(shares, True)
        self.tile_tasks, self.tasks, self.sum_tasks = tile_tasks, tasks, sum_tasks
        self.kept.is_stale = False

    cdef void launch(self, Share *shares) noexcept nogil:
        self.get_ready(shares)
        self.launch_with(shares, self.kept is None)

    cdef void launch_with(self, Share *shares, bint packing) noexcept nogil:
        self.early_tasks = self.tile_tasks + packing * self.packing_tasks
        if packing and self.balance is not None:
            self.balance.launch(shares)
        BandKernel.launch(self, shares)

    cdef Task task(self, index_t number, index_t previous) noexcept nogil:
        """Tasks are numbered by stack of bands, then group, then block of filters."""
        cdef index_t place = number % self.filter_blocks, rest = number // self.filter_blocks, band
        cdef Task task = Task(
            number, rest // self.groups, rest % self.groups, 0,
            block(rest // self.groups, self.stack, self.bands.count),
            block(place, self.filter_block, self.outputs),
            previous < 0 or previous // self.filter_blocks != rest,
            place + 1 == self.filter_blocks and previous < number < self.tasks - 1,
        )
        for band in range(task.bands.start, task.bands.start + task.bands.count):
            task.cells += self.bands.cells(band)
        return task

    cdef Range channels(self, index_t number) noexcept nogil:
        return block(number, self.channel_block, self.inputs)

    cdef int reserve_packed(self, str packing, index_t floats) except -1:
        self.packs_ahead = packing in ("shared", "kept")
        if self.packs_ahead:
            self.packing_tasks = self.groups * self.panels * self.channel_blocks
        if packing == "shared":
            self.packed_at = self.reserve_shared(floats)
        elif packing == "kept" and self.kept.array is None:
            self.kept_floats, self.kept.array = floats, aligned_zeros(floats, np.float32)
            self.kept.data = self.first_of(self.kept.array)
        return 0

    cdef float *packed(self) noexcept nogil:
        return self.shared + self.packed_at if self.kept is None else self.kept.data

    cdef Block stored(self, index_t group, index_t tap, Range inputs, Range outputs) noexcept nogil:
        """Where one tap's block lies among the weights."""
        cdef Range rows = outputs if self.transposed else inputs
        cdef Range columns = inputs if self.transposed else outputs
        cdef index_t height = self.outputs if self.transposed else self.inputs
        cdef index_t width = self.inputs if self.transposed else self.outputs
        cdef index_t row = self.tap_numbers[tap] * height + rows.start
        return Block(self.weights + (row * self.groups + group) * width + columns.start,
                     self.groups * width, NULL, 0, rows.count, columns.count)

    cdef void pack(self, index_t group, Range taps, Range inputs, Range outputs, float *result,
                   index_t pitch) noexcept nogil:
        """result[(input * taps.count + tap) * pitch + output], each counted from its start."""
        cdef Block part
        cdef index_t tap
        for tap in range(taps.count):
            part = self.stored(group, taps.start + tap, inputs, outputs)
            part.result = result + tap * pitch
            part.result_pitch = taps.count * pitch
            if self.transposed:
                self.leaves.transpose(&part)
            else:
                self.leaves.copy(&part)

    cdef void look_past(self, const Task *task, index_t number,
                        Lookahead *lookahead) noexcept nogil:
        """Fills the lookahead with what is needed after this block of channels."""
        cdef Block part
        cdef index_t tap
        look_afresh(lookahead)
        if number + 1 == self.channel_blocks:
            # An outlet stores while this block is multiplied, too early for that to fetch for it.
            if not self.has_outlet:
                self.announce_results(task[0], lookahead)
            elif task.number + 1 < self.tasks:
                self.announce_results(self.task(task.number + 1, task.number), lookahead)
            if task.next_loads:
                self.announce_patches(task.number + 1, 0, lookahead)
            return
        if not (self.packs_ahead or self.streams_filters):
            for tap in range(self.taps):
                part = self.stored(task.group, tap, self.channels(number + 1), task.filters)
                look_at(lookahead, part.source, part.source_pitch, part.rows, part.columns)
        if task.loads:
            self.announce_patches(task.number, number + 1, lookahead)

    cdef void announce_results(self, Task task, Lookahead *lookahead) noexcept nogil:
        cdef Range results = moved(task.filters, task.group * self.outputs)
        cdef index_t band
        for band in range(task.bands.start, task.bands.start + task.bands.count):
            self.result.announce(self.bands.band(band), results, lookahead)

    cdef void announce_patches(self, index_t task, index_t number,
                               Lookahead *lookahead) noexcept nogil:
        task //= self.filter_blocks
        cdef Range channels = moved(self.channels(number), task % self.groups * self.inputs)
        cdef Range bands = block(task // self.groups, self.stack, self.bands.count)
        cdef index_t band
        for band in range(bands.start, bands.start + bands.count):
            self.source.announce(self.bands.patch(band), channels, lookahead)
