from nnet._kernels._filters cimport FilterKernel, Task
from nnet._kernels._leaves cimport Lookahead, Multiplier, Product, index_t
from nnet._kernels._stage cimport GradientKernel, Range


cdef class Convolution(FilterKernel):
    cdef index_t patch, patch_pitch, patch_step, band, band_pitch, own_filters
    cdef bint unpacked, unloaded
    cdef index_t phases
    cdef const index_t *patch_cells
    cdef const index_t *band_cells
    cdef const index_t *steps  # by phase, then channel, then tap
    cdef const index_t *phase_offsets
    cdef const index_t *phase_taps  # the first of each phase, and the end

    cdef int lay_out_operands(self, plan) except -1
    cdef Range taps_of(self, index_t phase) noexcept nogil
    cdef index_t depth_of(self, index_t terms) noexcept nogil
    cdef float *packed_panel(self, index_t group, index_t panel, index_t phase,
                             index_t channel) noexcept nogil
    cdef void pack_panel(self, index_t group, Range taps, Range channels, Range filters,
                         float *result) noexcept nogil
    cdef const float *load(self, const Task *task, index_t number) noexcept nogil
    cdef void point_at_windows(self, Product *product, const float *loaded,
                               index_t phase) noexcept nogil
    cdef void multiply(self, const Task *task, const float *loaded, index_t phase, Range channels,
                       Lookahead *lookahead) noexcept nogil


cdef class FilterGradient(GradientKernel):
    cdef index_t groups, outputs, channel_block, channel_blocks, filter_block, filter_blocks
    cdef index_t patch, patch_pitch, band, band_pitch, sums
    cdef Multiplier multiplier
    cdef const index_t *patch_cells
    cdef const index_t *patch_rows  # by tap, then channel
    cdef const index_t *sum_rows

    cdef void point_at_operands(self, Product *product, index_t cells) noexcept nogil
