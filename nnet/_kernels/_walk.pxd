from nnet._kernels._leaves cimport Windows, index_t
from nnet._kernels._stage cimport Box, Port, Range


cdef struct Slide:
    index_t size, stride, padding, dilation


cdef class Walk:
    cdef Port source
    cdef Slide vertical, horizontal
    cdef Range inner  # the columns of the result whose windows lie inside the source's
    cdef const float *padding
    cdef const index_t *cells
    cdef index_t taps_at

    cdef index_t next_run(self, Box band, index_t cell, Range channels, float *scratch,
                          Windows *windows) noexcept nogil
