"""What all kernels share: an instruction set, threads, scratch memory and a way to be run."""

import os

import numpy as np

from cpython.ref cimport PyObject
from cython.parallel cimport parallel, prange
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from nnet._leaves cimport (
    HAS_OPENMP, Leaves, flush_denormals, index_t, round_up, set_float_mode, supported_leaves,
    take_task, thread_number,
)

cdef const Leaves *supported[3]
cdef int supported_count = supported_leaves(supported)

OPENMP = HAS_OPENMP
INSTRUCTION_SETS = tuple([supported[i].name.decode() for i in range(supported_count)])

cdef enum:
    LINE = 16  # floats in a cache line
    SHARE_WORDS = 16  # from one thread's range of tasks to the next, which keeps them apart

# OpenMP's threads do not survive a fork, and a child that waits for them hangs.
cdef bint forked = False


def _note_fork():
    global forked
    forked = True


os.register_at_fork(after_in_child=_note_fork)


cdef class Machine:
    """An instruction set and a number of threads."""

    def __init__(self, str instruction_set, int threads):
        self.leaves = supported[<int>INSTRUCTION_SETS.index(instruction_set)]
        self.threads = threads

    @property
    def lanes(self):
        return self.leaves.lanes

    @property
    def panel(self):
        return self.leaves.panel

    def copy(self, float[::1] result, const float[::1] source):
        if result.shape[0] != source.shape[0]:
            raise ValueError("the arrays differ in size")
        cdef index_t part, start, stop, size = source.shape[0]
        cdef int team = 1 if forked else self.threads
        for part in prange(team, nogil=True, num_threads=team):
            start = size * part // team
            stop = size * (part + 1) // team
            memcpy(&result[start], &source[start], (stop - start) * sizeof(float))

    def spin(self, index_t rounds):
        """Keeps every thread multiplying and adding, and returns the operations done."""
        cdef double operations = 0
        cdef int _thread, team = 1 if forked else self.threads
        for _thread in prange(team, nogil=True, num_threads=team):
            operations += self.leaves.spin(rounds)
        return operations


cdef class Kernel:
    """An operation bound to its arrays.

    All checking and planning happens when it is made, so `run` needs neither the GIL nor memory
    of its own. The workspace holds a part that threads share, then each thread's scratch.
    """

    def __init__(self, Machine machine):
        self.leaves = machine.leaves
        self.threads = machine.threads
        self.tasks = 1
        self.held = []
        self.shares = <uint64_t *>self.table(np.zeros(self.threads * SHARE_WORDS))

    @property
    def workspace_floats(self):
        return self.shared_floats + self.threads * self.scratch_floats

    def attach(self, float[::1] workspace):
        if workspace.shape[0] <= self.workspace_floats:
            raise ValueError("the workspace is too small")
        self.held.append(workspace)
        self.shared = &workspace[0]

    def refresh(self):
        """Forgets whatever was derived from parameters, which have changed."""

    cdef void *address(self, tensor, dtype=np.float32) except? NULL:
        """The memory of a contiguous tensor, kept alive with the kernel, or NULL for None."""
        if tensor is None:
            return NULL
        array = tensor.array
        if array.dtype != dtype or not array.flags.c_contiguous:
            raise ValueError(f"a kernel needs a contiguous array of {np.dtype(dtype)}")
        self.held.append(array)
        return <void *><size_t>array.ctypes.data

    cdef const index_t *table(self, values) except NULL:
        array = np.ascontiguousarray(values, np.intp)
        self.held.append(array)
        return <index_t *><size_t>array.ctypes.data

    cdef index_t reserve_shared(self, index_t floats) noexcept:
        cdef index_t start = self.shared_floats
        self.shared_floats += round_up(floats, LINE)
        return start

    cdef index_t reserve_scratch(self, index_t floats) noexcept:
        cdef index_t start = self.scratch_floats
        self.scratch_floats += round_up(floats, LINE)
        return start

    cdef index_t pitch_for(self, index_t channels) noexcept:
        """Whole vectors, and no large power of two, which would crowd into a few cache sets."""
        cdef index_t pitch = round_up(channels, self.leaves.lanes)
        return pitch + LINE if pitch % (8 * LINE) == 0 else pitch

    cdef float *scratch(self) noexcept nogil:
        return self.shared + self.shared_floats + thread_number() * self.scratch_floats

    cdef int team(self) noexcept nogil:
        return 1 if forked else self.threads

    cdef void deal(self) noexcept nogil:
        """Gives each thread a share of neighbouring tasks.

        Kernel after kernel, a thread thus gets the same part of the images, and finds much of it
        in its own cache.
        """
        cdef uint64_t share, tasks = self.tasks, count = self.threads
        for share in range(count):
            self.shares[share * SHARE_WORDS] = (
                share * tasks // count | ((share + 1) * tasks // count) << 32
            )

    cdef void work(self, index_t share) noexcept nogil:
        """Performs one share's tasks, then helps with the others, so a slow core delays little."""
        cdef index_t distance, task, previous = -1
        cdef uint64_t *tasks
        for distance in range(self.threads):
            tasks = self.shares + (share + distance) % self.threads * SHARE_WORDS
            task = take_task(tasks, distance == 0)
            while task >= 0:
                self.perform(task, previous)
                previous, task = task, take_task(tasks, distance == 0)

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        """`previous` is the task that last used this thread's scratch, or -1."""

    cdef void total(self, index_t task) noexcept nogil:
        """Adds up some of the tasks' partial results, in a fixed order."""

    cdef void run(self) noexcept nogil:
        cdef index_t share, task
        cdef uint64_t mode = 0
        self.deal()
        with parallel(num_threads=self.team()):
            mode = flush_denormals()
            for share in prange(self.threads, schedule="static"):
                self.work(share)
            for task in prange(self.sum_tasks, schedule="static"):
                self.total(task)
            set_float_mode(mode)


cdef class Sequence:
    """Kernels that run in turn with one release of the GIL, so no other thread can stall them."""

    cdef tuple kernels
    cdef const size_t[::1] addresses

    def __init__(self, kernels):
        self.kernels = tuple(kernels)
        self.addresses = np.array(
            [<size_t><PyObject *><Kernel?>kernel for kernel in self.kernels], np.uintp
        )

    def __call__(self):
        cdef index_t i
        with nogil:
            for i in range(self.addresses.shape[0]):
                (<Kernel><PyObject *>self.addresses[i]).run()
