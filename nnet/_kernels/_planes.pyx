"""Makes the operands of Winograd's products: squares of pixels or taps, transformed into planes."""

import numpy as np

from nnet._kernels._kernel cimport Kernel
from nnet._kernels._leaves cimport (
    F2X3, F2X5, F4X3, F4X5, F5X3, OUTPUT_GRADIENT, Rounding, Squares, TransformKind, WinogradKind,
    index_t, pairs_of, pieces, round_up, rounded_row_pitch,
)

cdef index_t STRIP_CHANNELS = 32


cdef WinogradKind algorithm_for(grid) except *:
    kinds = {(2, 3): F2X3, (4, 3): F4X3, (2, 5): F2X5, (4, 5): F4X5, (5, 3): F5X3}
    return kinds[grid.vertical.cell, grid.vertical.size]


cdef Planes lay_out(Kernel kernel, grid, index_t rows, index_t columns) except *:
    cdef index_t side = grid.vertical.span, pitch = round_up(columns, kernel.leaves.lanes)
    # An odd number of cache lines apart, the planes that a transform visits share no cache set.
    cdef index_t plane = (pieces(rows * pitch, 16) | 1) * 16
    return Planes(side, pitch, plane, side * side * plane, kernel.table(np.arange(rows) * pitch))


cdef class Transform:
    """Leaves floats. In each plane, a square is a row and a channel is a column."""

    def __init__(self, Kernel kernel, grid, TransformKind kind, index_t squares, index_t channels):
        self.leaves, self.algorithm, self.kind = kernel.leaves, algorithm_for(grid), kind
        self.make_room(kernel, grid, squares, channels)

    cdef int make_room(self, Kernel kernel, grid, index_t squares, index_t channels) except -1:
        self.planes = lay_out(kernel, grid, squares, channels)
        return 0

    cdef index_t depth_of(self, index_t terms) noexcept nogil:
        """The depth of a product that sums so many of its terms."""
        return terms

    cdef void apply(self, Squares source, index_t squares, index_t channels, const float *factors,
                    float *result, float *scratch) noexcept nogil:
        """`factors` are for a rounding, which takes one for each term of a sum, or NULL."""
        cdef Squares planes = squares_of(&self.planes, result)
        self.leaves.transform(self.algorithm, self.kind, &source, &planes, squares, channels)


cdef class RoundedRows(Transform):
    """Leaves 16-bit integers for sums over channels. Each square is rounded as it is made."""

    cdef int make_room(self, Kernel kernel, grid, index_t squares, index_t channels) except -1:
        self.planes = lay_out(kernel, grid, squares, rounded_row_pitch(self.leaves, channels))
        self.staged = lay_out(kernel, grid, 1, channels)
        self.staging = kernel.reserve_scratch(self.staged.floats)
        self.staged_planes = kernel.table(np.arange(self.staged.side**2) * self.staged.plane)
        return 0

    cdef index_t depth_of(self, index_t terms) noexcept nogil:
        return pairs_of(terms)

    cdef void apply(self, Squares source, index_t squares, index_t channels, const float *factors,
                    float *result, float *scratch) noexcept nogil:
        cdef Squares staged = squares_of(&self.staged, scratch + self.staging)
        cdef Rounding rounding = Rounding(
            staged.data, self.staged_planes, self.staged.rows, self.staged.side * self.staged.side,
            1, channels, factors, result, self.planes.plane, False,
        )
        cdef index_t _square
        for _square in range(squares):
            self.leaves.transform(self.algorithm, self.kind, &source, &staged, 1, channels)
            self.leaves.round_rows(&rounding)
            source.squares += 1
            rounding.result += self.planes.pitch


cdef class RoundedColumns(Transform):
    """Leaves 16-bit integers for sums over squares. A strip of channels is made at a time, so that
    its floats stay in the cache."""

    cdef int make_room(self, Kernel kernel, grid, index_t squares, index_t channels) except -1:
        self.planes = lay_out(kernel, grid, pairs_of(squares) + 1, channels)
        self.staged = lay_out(kernel, grid, squares, min(channels, STRIP_CHANNELS))
        self.staging = kernel.reserve_scratch(self.staged.floats)
        return 0

    cdef index_t depth_of(self, index_t terms) noexcept nogil:
        return pairs_of(terms)

    cdef void apply(self, Squares source, index_t squares, index_t channels, const float *factors,
                    float *result, float *scratch) noexcept nogil:
        cdef Squares staged = squares_of(&self.staged, scratch + self.staging)
        cdef Rounding rounding = Rounding(
            NULL, self.staged.rows, self.staged.rows, squares, 1, 0, factors, NULL,
            self.planes.pitch, self.kind == OUTPUT_GRADIENT,
        )
        cdef index_t first = 0, plane
        while first < channels:
            rounding.run_length = min(self.staged.pitch, channels - first)
            self.leaves.transform(self.algorithm, self.kind, &source, &staged, squares,
                                  rounding.run_length)
            for plane in range(self.staged.side * self.staged.side):
                rounding.source = staged.data + plane * self.staged.plane
                rounding.result = result + plane * self.planes.plane + first
                self.leaves.round_columns(&rounding)
            source.data += self.staged.pitch
            first += self.staged.pitch
