from nnet._kernels._balance cimport Balance
from nnet._kernels._kernel cimport Share
from nnet._kernels._leaves cimport Block, Lookahead, Multiplier, index_t
from nnet._kernels._stage cimport BandKernel, Range


cdef struct Task:
    index_t number, stack, group, cells
    Range bands, filters
    # A task that follows another of its stack finds the patches still in scratch.
    bint loads, next_loads


cdef class KeptFilters:
    cdef object __weakref__
    cdef object array
    cdef float *data
    cdef Balance balance
    cdef bint is_stale


cdef class FilterKernel(BandKernel):
    cdef const float *weights
    cdef const index_t *tap_numbers
    cdef bint transposed
    cdef index_t groups, taps, inputs, outputs, stack
    cdef index_t channel_block, channel_blocks, filter_block, filter_blocks
    cdef index_t panel, panels, filter_pitch
    cdef bint packs_ahead
    cdef bint streams_filters  # so fast and evenly that the processor fetches them best by itself
    cdef index_t tile_tasks, packing_tasks, packed_at  # the early tasks are of these two kinds
    cdef KeptFilters kept  # None unless the plan keeps them
    cdef Multiplier multiplier
    cdef Balance balance  # None unless the operands are rounded

    cdef void launch_with(self, Share *shares, bint packing) noexcept nogil
    cdef Task task(self, index_t number, index_t previous) noexcept nogil
    cdef Range channels(self, index_t number) noexcept nogil
    cdef int reserve_packed(self, str packing, index_t floats) except -1
    cdef float *packed(self) noexcept nogil
    cdef Block stored(self, index_t group, index_t tap, Range inputs, Range outputs) noexcept nogil
    cdef void pack(self, index_t group, Range taps, Range inputs, Range outputs, float *result,
                   index_t pitch) noexcept nogil
    cdef void look_past(self, const Task *task, index_t number, Lookahead *lookahead) noexcept nogil
    cdef void announce_results(self, Task task, Lookahead *lookahead) noexcept nogil
    cdef void announce_patches(self, index_t task, index_t number,
                               Lookahead *lookahead) noexcept nogil
