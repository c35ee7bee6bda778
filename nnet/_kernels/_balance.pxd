from nnet._kernels._kernel cimport Kernel
from nnet._kernels._leaves cimport index_t


cdef class Balance(Kernel):
    cdef const float *weights
    cdef index_t taps, rows, columns, groups, channels, block
    cdef bint transposed
    cdef float *for_sources
    cdef float *for_filters


cdef void balance_factors(float *squares, float *inverses, index_t count) noexcept nogil
