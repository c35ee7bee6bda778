from nnet._leaves cimport Leaves, index_t


cdef class Machine:
    cdef const Leaves *leaves
    cdef readonly int threads


cdef class Kernel:
    cdef const Leaves *leaves
    cdef readonly int threads
    cdef readonly index_t tasks
    cdef index_t shared_floats, scratch_floats
    cdef float *shared
    cdef list held
    cdef index_t runs
    cdef const index_t *run_starts

    cdef void *address(self, tensor, dtype=*) except? NULL
    cdef const index_t *table(self, values) except NULL
    cdef index_t reserve_shared(self, index_t floats) noexcept
    cdef index_t reserve_scratch(self, index_t floats) noexcept
    cdef index_t pitch_for(self, index_t channels) noexcept
    cdef float *scratch(self) noexcept nogil
    cdef int team(self) noexcept nogil
    cdef index_t grain(self, index_t tasks) noexcept nogil
    cdef void run(self) noexcept nogil
