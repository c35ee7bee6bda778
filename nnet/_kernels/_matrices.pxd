from nnet._kernels._kernel cimport Kernel
from nnet._kernels._leaves cimport Lookahead, index_t


# A stack of matrices in a tensor, with any strides.
cdef struct Stack:
    float *data
    const index_t *starts  # of each matrix
    index_t row_stride, column_stride


# A matrix as the register tile reads or writes it: where its rows start, then its columns.
cdef struct Tables:
    const index_t *rows
    const index_t *columns


cdef class MatrixKernel(Kernel):
    cdef index_t lookahead_at

    cdef Lookahead *lookahead(self) noexcept nogil
    cdef Stack stack(self, tensor, tuple leading) except *
    cdef Tables tables(self, index_t rows, index_t row_stride, index_t columns,
                       index_t column_stride) except *
    cdef void multiply(self, const float *a, Tables a_tables, const float *b, index_t b_pitch,
                       float *c, Tables c_tables, index_t rows, index_t depth, index_t columns,
                       bint accumulate) noexcept nogil


cdef inline float *element(const Stack *stack, index_t matrix, index_t row,
                           index_t column) noexcept nogil:
    return stack.data + stack.starts[matrix] + row * stack.row_stride + column * stack.column_stride


cdef inline Tables flipped(Tables tables) noexcept nogil:
    """Those of the transposed matrix."""
    return Tables(tables.columns, tables.rows)
