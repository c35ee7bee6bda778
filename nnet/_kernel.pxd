from libc.stdint cimport uint64_t

from nnet._leaves cimport Leaves, index_t


cdef class Machine:
    cdef const Leaves *leaves
    cdef readonly int threads


cdef class Kernel:
    cdef const Leaves *leaves
    cdef readonly int threads
    cdef readonly index_t tasks
    cdef index_t sum_tasks, shared_floats, scratch_floats
    cdef float *shared
    cdef list held
    cdef uint64_t *shares

    cdef void *address(self, tensor, dtype=*) except? NULL
    cdef const index_t *table(self, values) except NULL
    cdef index_t reserve_shared(self, index_t floats) noexcept
    cdef index_t reserve_scratch(self, index_t floats) noexcept
    cdef index_t pitch_for(self, index_t channels) noexcept
    cdef float *scratch(self) noexcept nogil
    cdef int team(self) noexcept nogil
    cdef void deal(self) noexcept nogil
    cdef void work(self, index_t share) noexcept nogil
    cdef void perform(self, index_t task, index_t previous) noexcept nogil
    cdef void total(self, index_t task) noexcept nogil
    cdef void run(self) noexcept nogil
