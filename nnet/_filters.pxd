from nnet._leaves cimport index_t
from nnet._stage cimport BandKernel, Range


cdef class FilterKernel(BandKernel):
    cdef const float *weights
    cdef const index_t *tap_numbers
    cdef bint transposed
    cdef index_t groups, taps, inputs, outputs
    cdef index_t channel_block, channel_blocks, filter_block, filter_blocks
    cdef index_t panel, panels, filter_pitch
    cdef bint packs_ahead, stale
    cdef index_t packing_tasks, packed_at
    cdef float *kept

    cdef int reserve_packed(self, str packing, index_t floats) except -1
    cdef float *packed(self) noexcept nogil
    cdef void pack(self, index_t group, Range taps, Range inputs, Range outputs, float *result,
                   index_t pitch) noexcept nogil
