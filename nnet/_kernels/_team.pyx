"""Decides, kernel by kernel, how many threads to use. Results never depend on that number.

A kernel ends in a barrier, so a thread that has lost its core to another program stalls all the
others. While stalls cost more than the last thread brings, the team shrinks. After a pause it tries
one thread more, and each try that fails makes the next pause longer. Times are in seconds.
"""

cimport cython
from libc.limits cimport INT_MAX
from libc.math cimport INFINITY


cdef extern from "threads.h" nogil:
    int *pool_size()
    int startable_threads(int wanted, size_t stack)


cdef double LEAST_STALL = 0.0005  # waking a thread takes less, and a scheduler's time slice more
cdef double EFFICIENCY = 0.5  # what a further thread brings, as a share of a whole core
cdef double MOST_LOSS = 0.004  # to stalls, before the team shrinks
cdef double MOST_CREDIT = 0.02  # with which a team that has done well rides out a short burst
cdef double FIRST_PAUSE = 0.03
cdef double LONGEST_PAUSE = 1.0
cdef double TRIAL = 0.02  # before the team grows by another thread
cdef int SPARE_THREADS = 2  # since the system may go on counting a thread that has just ended


@cython.final
cdef class Team:
    """One serves the whole process. Its callers do not lock it: an update that one overwrites only
    delays a decision. `stack_bytes` is OpenMP's for each thread, or 0 for the system's."""

    def __init__(self, int cores, size_t stack_bytes=0):
        self.size = self.most = INT_MAX
        self.cores, self.stack_bytes = cores, stack_bytes
        self.shrank_at = -INFINITY

    cpdef int size_for(self, int wanted, double now) noexcept nogil:
        """The threads for a kernel that could use so many."""
        wanted = min(wanted, self.most)
        if self.size < wanted and now >= self.grows_at:
            self.size += 1
            self.grows_at = now + TRIAL
        return min(wanted, self.size)

    cpdef bint record(self, int size, double seconds, double busiest, double now) noexcept nogil:
        """Learns from a kernel that took `seconds`, in which no thread worked for longer than
        `busiest`. Tells whether the team has shrunk."""
        cdef double stall = seconds - busiest if seconds - busiest > LEAST_STALL else 0
        cdef double gain = EFFICIENCY * busiest / (size - 1)
        self.loss = max(-MOST_CREDIT, self.loss + stall - gain)
        if self.loss <= MOST_LOSS:
            return False
        if now - self.shrank_at < 2 * self.pause:
            self.pause = min(4 * self.pause, LONGEST_PAUSE)
        else:
            self.pause = FIRST_PAUSE
        self.size = size - (size + 7) // 8
        self.loss, self.shrank_at, self.grows_at = 0, now, now + self.pause
        return True

    cdef int startable(self, int size) noexcept nogil:
        """The size, or a smaller one if the system would refuse so many threads. OpenMP's answer
        to a refusal is to end the process, so plain threads try first."""
        cdef int pool = pool_size()[0], needed = size - pool + SPARE_THREADS, started
        if size > pool:
            started = startable_threads(needed, self.stack_bytes)
            if started < needed:
                # The rest of the program needs threads and address space too.
                size = self.most = min(self.cores, pool + max(0, started - SPARE_THREADS) // 2)
        if size > 1:
            pool_size()[0] = size
        return size
