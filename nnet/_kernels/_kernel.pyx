"""What all kernels share: an instruction set, threads, scratch memory and a way to be run."""

import numpy as np

from cpython.ref cimport PyObject
from cython.parallel cimport parallel, prange
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from nnet._kernels._leaves cimport (
    HAS_OPENMP, MOST_ROUNDED_COLUMNS, InstructionSet, Multiplier, flush_denormals, index_t, pieces,
    round_up, set_float_mode, supported_sets, take_task, thread_number,
)
from nnet._kernels._team cimport Team, core_seconds, wall_seconds

from nnet._support.errors import warn
from nnet._support.system import allowed_cores, in_forked_child
from nnet._support.threads import openmp_stack_bytes

cdef InstructionSet supported[4]
cdef int supported_count = supported_sets(supported)

OPENMP = HAS_OPENMP
LONGEST_ROUNDED_SUM = MOST_ROUNDED_COLUMNS
INSTRUCTION_SETS = tuple([supported[i].name.decode() for i in range(supported_count)])

cdef enum:
    LINE = 16  # floats in a cache line
    COPIED_FLOATS = 16384  # by one task

cdef double READING_INTERVAL = 0.0005  # seconds; a thread's core clock is slow to read

cdef Team process_team = Team(len(allowed_cores()), openmp_stack_bytes())
TEAM = process_team

# OpenMP's threads do not survive a fork, and a child that waits for them hangs.
cdef bint forked = False


def _note_fork():
    global forked
    forked = True


in_forked_child(_note_fork)


cdef class Machine:
    """An instruction set, and the most threads to use."""

    def __init__(self, str instruction_set, int threads):
        cdef InstructionSet chosen = supported[<int>INSTRUCTION_SETS.index(instruction_set)]
        self.leaves, self.integers, self.threads = chosen.leaves, chosen.integers, threads

    cdef Multiplier multiplier(self, int bits) except NULL:
        """The product for floats, or for integers of 16 or 8 bits."""
        if not self.speed(bits):
            raise ValueError(f"this instruction set has no {bits}-bit products")
        if bits == 32:
            return self.leaves.multiply
        return self.integers.multiply_pairs if bits == 16 else self.integers.multiply_bytes

    def alone(self):
        """The same with one thread."""
        cdef Machine other = Machine.__new__(Machine)
        other.leaves, other.integers, other.threads = self.leaves, self.integers, 1
        return other

    def speed(self, int bits):
        """That of products of so many bits against float32's, or 0 if it has none."""
        return {32: 1.0, 16: self.integers.pair_speed, 8: self.integers.byte_speed}[bits]

    @property
    def lanes(self):
        return self.leaves.lanes

    @property
    def panel(self):
        return self.leaves.panel


cdef class Kernel:
    """An operation bound to its arrays.

    All checking and planning happens when it is made, so `run` needs neither the GIL nor memory
    of its own. It has up to three phases: `early_tasks` to prepare, `tasks` to perform, and
    `sum_tasks` to total. The workspace holds a part that threads share, then each thread's scratch.
    """

    def __init__(self, Machine machine):
        self.leaves = machine.leaves
        self.threads = machine.threads
        self.tasks = 1
        self.held = []

    def attach(self, float[::1] workspace, index_t shared_floats, index_t scratch_floats):
        """Takes parts of these sizes, which may be more than it has reserved."""
        is_enough = shared_floats >= self.shared_floats and scratch_floats >= self.scratch_floats
        if not is_enough or workspace.shape[0] <= shared_floats + self.threads * scratch_floats:
            raise ValueError("the workspace is too small")
        self.held.append(workspace)
        self.shared = &workspace[0]
        self.shared_floats, self.scratch_floats = shared_floats, scratch_floats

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

    cdef float *first_of(self, array) except? NULL:
        """The first element of an array with any strides, which is kept alive with the kernel."""
        if array.dtype != np.float32:
            raise ValueError("a kernel needs an array of float32")
        self.held.append(array)
        return <float *><size_t>array.ctypes.data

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
        """Whole vectors. A multiple of four cache lines would crowd into a few cache sets."""
        cdef index_t pitch = round_up(channels, self.leaves.lanes)
        return pitch + LINE if pitch % (4 * LINE) == 0 else pitch

    cdef float *scratch(self) noexcept nogil:
        return self.shared + self.shared_floats + thread_number() * self.scratch_floats

    cdef void launch(self, Share *shares) noexcept nogil:
        """Runs on as many threads as are worth using now, and tells the team how that went."""
        cdef double start = 0, end, busiest = 0
        cdef index_t share, count = 1
        if self.threads > 1 and not forked:
            count = process_team.startable(process_team.size_for(self.threads, wall_seconds()))
            start = wall_seconds()
        for share in range(count):
            shares[share].tasks[<int>PREPARE] = share_of(self.early_tasks, share, count)
            shares[share].tasks[<int>PERFORM] = share_of(self.tasks, share, count)
            shares[share].tasks[<int>TOTAL] = share_of(self.sum_tasks, share, count)
            shares[share].busy = 0
        self.team, self.shares = count, shares
        self.run()
        if count > 1:
            for share in range(count):
                busiest = max(busiest, shares[share].busy)
            end = wall_seconds()
            process_team.record(count, end - start, busiest, end)

    cdef void work(self, Phase phase, index_t share) noexcept nogil:
        """Does one share of a phase, then helps with the others, so a slow core delays little."""
        cdef index_t distance, task, previous = -1
        cdef double start = start_work(self.shares + share) if self.team > 1 else 0
        cdef uint64_t mode = flush_denormals()
        cdef uint64_t *tasks
        for distance in range(self.team):
            tasks = &self.shares[(share + distance) % self.team].tasks[<int>phase]
            task = take_task(tasks, distance == 0)
            while task >= 0:
                if phase == PREPARE:
                    self.prepare(task)
                elif phase == PERFORM:
                    self.perform(task, previous)
                else:
                    self.total(task)
                previous, task = task, take_task(tasks, distance == 0)
        set_float_mode(mode)
        if self.team > 1:
            end_work(self.shares + share, start)

    cdef void prepare(self, index_t task) noexcept nogil:
        """Makes part of what many tasks will read."""

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        """`previous` is the task that last used this thread's scratch, or -1."""

    cdef void total(self, index_t task) noexcept nogil:
        """Adds up some of the tasks' partial results, in a fixed order."""

    cdef void run(self) noexcept nogil:
        cdef index_t share
        with parallel(num_threads=self.team):
            if self.early_tasks:
                for share in prange(self.team, schedule="static"):
                    self.work(PREPARE, share)
            for share in prange(self.team, schedule="static"):
                self.work(PERFORM, share)
            if self.sum_tasks:
                for share in prange(self.team, schedule="static"):
                    self.work(TOTAL, share)


cdef inline uint64_t share_of(uint64_t tasks, uint64_t share, uint64_t shares) noexcept nogil:
    """A range of neighbouring tasks. Kernel after kernel, a thread thus gets the same part of the
    images, and finds much of it in its own cache."""
    return share * tasks // shares | ((share + 1) * tasks // shares) << 32


cdef inline double start_work(Share *share) noexcept nogil:
    cdef double now = wall_seconds()
    if now - share.wall_seconds > READING_INTERVAL:
        share.wall_seconds, share.core_seconds = now, core_seconds()
    return now


cdef inline void end_work(Share *share, double start) noexcept nogil:
    """Counts the time since `start` as busy, less what the thread spent without a core."""
    cdef double now = wall_seconds(), seconds = now - start, core
    if seconds > READING_INTERVAL:
        core = core_seconds()
        seconds -= (now - share.wall_seconds) - (core - share.core_seconds)
        share.wall_seconds, share.core_seconds = now, core
    share.busy += max(0.0, seconds)


cdef class Sequence:
    """Kernels that run in turn with one release of the GIL, so no other thread can stall them."""

    cdef tuple kernels
    cdef const size_t[::1] addresses
    cdef unsigned char[::1] shares

    def __init__(self, kernels):
        self.kernels = tuple(kernels)
        self.addresses = np.array(
            [<size_t><PyObject *><Kernel?>kernel for kernel in self.kernels], np.uintp
        )
        threads = max([kernel.threads for kernel in self.kernels])
        self.shares = np.empty(threads * sizeof(Share), np.uint8)

    def __call__(self):
        cdef index_t i
        cdef int most = process_team.most
        with nogil:
            # The last caller may have been another thread, with other clocks.
            memset(&self.shares[0], 0, self.shares.shape[0])
            for i in range(self.addresses.shape[0]):
                (<Kernel><PyObject *>self.addresses[i]).launch(<Share *>&self.shares[0])
        if process_team.most < most:
            warn(
                f"the system refuses more threads, so nnet goes on with {process_team.most}; see "
                "ulimit -u and -v, and a container's limit on processes"
            )


cdef class Copy(Kernel):
    """Copies arrays into one destination."""

    cdef float[::1] destination
    cdef const float *source

    def __init__(self, Machine machine, float[::1] destination):
        Kernel.__init__(self, machine)
        self.destination = destination
        self.tasks = pieces(destination.shape[0], COPIED_FLOATS)

    def read_from(self, const float[::1] source):
        """The caller keeps the source alive until the kernel has run."""
        if source.shape[0] != self.destination.shape[0]:
            raise ValueError("the arrays differ in size")
        self.source = &source[0]

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        cdef index_t start = task * COPIED_FLOATS
        cdef index_t count = min(<index_t>COPIED_FLOATS, self.destination.shape[0] - start)
        memcpy(&self.destination[start], self.source + start, count * sizeof(float))


cdef class Spin(Kernel):
    """Keeps every thread multiplying and adding, to measure the peak."""

    cdef index_t rounds
    cdef readonly double operations  # of one run

    def __init__(self, Machine machine, index_t rounds):
        Kernel.__init__(self, machine)
        self.tasks, self.rounds = self.threads, rounds
        self.operations = self.tasks * rounds * self.leaves.spin(1)

    cdef void perform(self, index_t task, index_t previous) noexcept nogil:
        self.leaves.spin(self.rounds)
