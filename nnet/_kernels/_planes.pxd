from nnet._kernels._kernel cimport Kernel
from nnet._kernels._leaves cimport Leaves, Squares, TransformKind, WinogradKind, index_t


cdef struct Planes:
    # Row r of plane p starts at p * plane + rows[r].
    index_t side, pitch, plane, floats
    const index_t *rows


cdef class Transform:
    cdef const Leaves *leaves
    cdef WinogradKind algorithm
    cdef TransformKind kind
    cdef Planes planes

    cdef int make_room(self, Kernel kernel, grid, index_t squares, index_t channels) except -1
    cdef index_t depth_of(self, index_t terms) noexcept nogil
    cdef void apply(self, Squares source, index_t squares, index_t channels, const float *factors,
                    float *result, float *scratch) noexcept nogil


cdef class RoundedRows(Transform):
    cdef Planes staged
    cdef index_t staging
    cdef const index_t *staged_planes


cdef class RoundedColumns(Transform):
    cdef Planes staged
    cdef index_t staging


cdef WinogradKind algorithm_for(grid) except *
cdef Planes lay_out(Kernel kernel, grid, index_t rows, index_t columns) except *


cdef inline Squares squares_of(const Planes *planes, float *data) noexcept nogil:
    return Squares(data, planes.rows, planes.side * planes.plane, planes.plane)
