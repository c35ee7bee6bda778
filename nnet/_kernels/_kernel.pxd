from libc.stdint cimport uint64_t

from nnet._kernels._leaves cimport Integers, Leaves, Multiplier, index_t


# What one thread of a team has to do, and has done.
cdef struct Share:
    uint64_t tasks[3]  # a range for each phase, as `take_task` reads it
    double busy  # seconds of work in this kernel
    double wall_seconds, core_seconds  # the last reading of its clocks
    char padding[80]  # keeps the threads' cache lines apart


cdef enum Phase:
    PREPARE, PERFORM, TOTAL


cdef class Machine:
    cdef const Leaves *leaves
    cdef Integers integers
    cdef readonly int threads

    cdef Multiplier multiplier(self, int bits) except NULL


cdef class Kernel:
    cdef const Leaves *leaves
    cdef readonly int threads
    cdef readonly index_t tasks
    cdef readonly index_t kept_floats  # that it was the first to keep, outside the workspace
    cdef readonly index_t shared_floats, scratch_floats
    cdef index_t early_tasks, sum_tasks
    cdef float *shared
    cdef list held
    cdef int team  # the threads of this run
    cdef Share *shares

    cdef void *address(self, tensor, dtype=*) except? NULL
    cdef float *first_of(self, array) except? NULL
    cdef const index_t *table(self, values) except NULL
    cdef index_t reserve_shared(self, index_t floats) noexcept
    cdef index_t reserve_scratch(self, index_t floats) noexcept
    cdef index_t pitch_for(self, index_t channels) noexcept
    cdef float *scratch(self) noexcept nogil
    cdef void launch(self, Share *shares) noexcept nogil
    cdef void work(self, Phase phase, index_t share) noexcept nogil
    cdef void prepare(self, index_t task) noexcept nogil
    cdef void perform(self, index_t task, index_t previous) noexcept nogil
    cdef void total(self, index_t task) noexcept nogil
    cdef void run(self) noexcept nogil
