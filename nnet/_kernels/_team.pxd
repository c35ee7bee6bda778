cimport cython


cdef extern from "threads.h" nogil:
    double wall_seconds()
    double core_seconds()


@cython.final
cdef class Team:
    cdef readonly int size, most
    cdef int cores
    cdef size_t stack_bytes
    cdef double loss, pause, shrank_at, grows_at

    cpdef int size_for(self, int wanted, double now) noexcept nogil
    cpdef bint record(self, int size, double seconds, double busiest, double now) noexcept nogil
    cdef int startable(self, int size) noexcept nogil
