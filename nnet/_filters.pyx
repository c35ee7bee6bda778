"""How a convolution's kernel gets at its filters."""

import numpy as np

from nnet._kernel cimport Machine
from nnet._leaves cimport Block, index_t, pieces, round_up
from nnet._stage cimport BandKernel, Range

from nnet.operations import InputGradient
from nnet.tensor import Tensor, aligned_zeros


cdef class FilterKernel(BandKernel):
    """A Convolve or an InputGradient. The second is the first with its filters transposed, and
    its taps in the order of the grid's phases. `inputs` and `outputs` count one group's channels.

    Filters are packed into panels, as wide as the register tile. The plan says when:
    "shared" before the tasks of every run, "kept" likewise but only when they have changed, and
    "task" by each task, in its cache, where they outweigh the images.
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
        self.taps = plan.grid.taps
        self.tap_numbers = self.table(
            np.concatenate([phase.tap_numbers for phase in plan.grid.phases()])
        )
        self.channel_block = plan.channel_block
        self.channel_blocks = pieces(self.inputs, self.channel_block)
        self.filter_block = plan.filter_block
        self.filter_blocks = pieces(self.outputs, self.filter_block)
        self.panel = plan.panel
        self.panels = pieces(self.outputs, self.panel)
        self.filter_pitch = round_up(min(self.panel, self.outputs), self.leaves.lanes)
        self.tasks = self.bands.count * self.groups * self.filter_blocks

    def refresh(self):
        self.stale = self.packs_ahead

    cdef int reserve_packed(self, str packing, index_t floats) except -1:
        self.packs_ahead = self.stale = packing in ("shared", "kept")
        if self.packs_ahead:
            self.packing_tasks = self.groups * self.panels * self.channel_blocks
        if packing == "shared":
            self.packed_at = self.reserve_shared(floats)
        elif packing == "kept":
            self.kept = <float *>self.address(Tensor.of(aligned_zeros(floats, np.float32)))
        return 0

    cdef float *packed(self) noexcept nogil:
        return self.kept if self.kept else self.shared + self.packed_at

    cdef void pack(self, index_t group, Range taps, Range inputs, Range outputs, float *result,
                   index_t pitch) noexcept nogil:
        """result[(input * taps.count + tap) * pitch + output], each counted from its start."""
        cdef Range rows = outputs if self.transposed else inputs
        cdef Range columns = inputs if self.transposed else outputs
        cdef index_t height = self.outputs if self.transposed else self.inputs
        cdef index_t width = self.inputs if self.transposed else self.outputs
        cdef Block part = Block(NULL, self.groups * width, NULL, taps.count * pitch,
                                rows.count, columns.count)
        cdef index_t tap, row
        for tap in range(taps.count):
            row = self.tap_numbers[taps.start + tap] * height + rows.start
            part.source = self.weights + row * part.source_pitch + group * width + columns.start
            part.result = result + tap * pitch
            if self.transposed:
                self.leaves.transpose(&part)
            else:
                self.leaves.copy(&part)
