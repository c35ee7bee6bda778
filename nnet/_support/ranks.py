"""The processes of one run, which an MPI launcher has started; or just this one."""

import math
import os
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from nnet._support.arrays import Array
from nnet._support.cgroups import cpu_quotas
from nnet._support.errors import Error, Signalled, TrainingError, printable, warn
from nnet._support.system import allowed_cores, yield_core
from nnet._support.threads import Budget, are_one_core, cpu_budget

T = TypeVar("T")

# How Open MPI, MVAPICH, MPICH and Intel MPI, and srun tell a process. The first that is set counts:
# Slurm sets the later ones too, and an mpiexec that it has started passes them on.
SIZES = ("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
PLACES = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "SLURM_LOCALID",
)
SPINNING_SECONDS = 0.5  # of a wait, after which it sleeps between its polls
PATIENCE = 2.0  # seconds that a failing rank waits to see whether all fail alike


class Ranks:
    """One process alone. With more, every rank must make the same calls in the same order."""

    rank, size = 0, 1
    neighbours = 1  # on this host, itself included
    all_failed_alike = True

    @property
    def leads(self) -> bool:
        """Whether this one writes and prints."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        return [value]

    def broadcast(self, array: Array) -> None:
        """Overwrites it with the leader's."""

    def sums(self, purpose: str) -> "Sums":
        """Each purpose has its own order of calls."""
        return Sums(None)

    def budget(self) -> Budget:
        return cpu_budget()

    @contextmanager
    def together(self) -> Iterator[None]:
        """If an exception leaves this on some ranks only, their exit ends the others."""
        yield

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """All ranks leave this at once and, if it failed on any, all with an exception. They are
        then still in step, and can save their work. The block itself must not wait for ranks."""
        yield

    def is_shared(self, error: Exception) -> bool:
        """Whether every rank has come out of `sharing_errors` with an exception."""
        return True


ALONE = Ranks()


class Sums:
    """Adds up arrays in place, across ranks. MPI moves them only while it is being called."""

    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator
        self._requests: list[Any] = []
        self.waited = 0.0  # seconds

    def start(self, array: Array) -> None:
        if self._communicator is not None:
            from mpi4py import MPI

            self._requests.append(self._communicator.Iallreduce(MPI.IN_PLACE, array))

    def poll(self) -> bool:
        """Tells whether all have finished."""
        self._requests = [request for request in self._requests if not request.Test()]
        return not self._requests

    def finish(self, seconds: float = math.inf) -> bool:
        """MPI's own waits would keep the core from loaders, other ranks and signal handlers."""
        start = time.perf_counter()
        while not self.poll() and (elapsed := time.perf_counter() - start) < seconds:
            yield_core() if elapsed < SPINNING_SECONDS else time.sleep(1e-4)
        self.waited += time.perf_counter() - start
        return not self._requests

    def __call__(self, array: Array) -> Array:
        self.start(array)
        self.finish()
        return array


class _Mpi(Ranks):
    def __init__(self, communicator: Any) -> None:
        from mpi4py import MPI

        self.rank, self.size = communicator.rank, communicator.size
        self._communicator, self._sums = communicator.Dup(), dict[str, Sums]()
        self._failures = self.sums("failures")
        self._is_out_of_step = False
        self.host = MPI.Get_processor_name()
        places = self.gather((self.host, allowed_cores()))
        self._local_cores = [cores for host, cores in places if host == self.host]
        self.neighbours = len(self._local_cores)

    def gather(self, value: T) -> list[T]:
        self.sums("meeting")(np.zeros(1))
        return list(self._communicator.allgather(value))

    def broadcast(self, array: Array) -> None:
        self._communicator.Bcast(array)

    def sums(self, purpose: str) -> Sums:
        if purpose not in self._sums:
            self._sums[purpose] = Sums(self._communicator.Dup())
        return self._sums[purpose]

    def budget(self) -> Budget:
        """A core counts for less the more ranks may use it."""
        own, users = allowed_cores(), Counter(core for cores in self._local_cores for core in cores)
        share = sum(1 / users[core] for core in own if users[core])
        share = min([share, *(quota / self.neighbours for quota in cpu_quotas())])
        if are_one_core(own) and len(users) < (os.cpu_count() or 1) // 2 + 1 and self.leads:
            warn(
                "each rank is bound to one core, and the host has more; give mpiexec --bind-to "
                "none, or srun --cpus-per-task"
            )
        shared = Budget(max(1, int(share + 1e-6)), f"its share, of {self.neighbours} on this host")
        return min(shared, cpu_budget(), key=lambda budget: budget.threads)

    @contextmanager
    def together(self) -> Iterator[None]:
        if self._is_out_of_step:
            raise Error("an earlier failure left the ranks out of step; start the job again")
        try:
            yield
        except BaseException as error:
            if not hasattr(error, "rank"):  # an inner block has not dealt with it yet
                self._fail(error)
            raise

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        own: Exception | None = None
        try:
            yield
        except Exception as error:
            own = error
        if not self.sums("errors")(np.array([float(own is not None)]))[0]:
            return
        # A user's exception stays on its rank, with its traceback, and may not survive pickling.
        is_users = own is not None and not isinstance(own, Error | Signalled)
        told = TrainingError(f"{type(own).__name__}: {own}") if is_users else own
        reports = self.gather((told, self.host))
        failed = [rank for rank, (error, _) in enumerate(reports) if error is not None]
        first, host = reports[failed[0]]
        shared: Any = own if is_users else first
        if len(failed) < self.size and not is_users:
            shared.add_note(f"on rank {failed[0]}, at {printable(host)}")
        shared.is_shared = True
        raise shared

    def is_shared(self, error: Exception) -> bool:
        return hasattr(error, "is_shared")

    def _fail(self, error: Any) -> None:
        from mpi4py.run import set_abort_status

        error.rank, causes = self.rank, np.zeros(self.size)
        causes[self.rank] = zlib.crc32(ascii(error).encode())
        self._failures.start(causes)
        all_failed = self._failures.finish(PATIENCE)
        self.all_failed_alike = all_failed and bool(causes[self.rank] == causes[0])
        self._is_out_of_step = not all_failed or len(set(causes)) > 1
        if not self.all_failed_alike:
            error.add_note(f"on rank {self.rank}, at {printable(self.host)}")
        if not all_failed:
            self._unfinished = causes  # MPI may still write to it
            set_abort_status(1)


def _announced(variables: tuple[str, ...], default: int) -> int:
    values = (os.environ.get(name, "") for name in variables)
    found = next((int(value) for value in values if value.isdecimal()), default)
    return default if os.environ.get("NNET_MPI") == "0" else found


def local_rank() -> int:
    """This rank's number on its host, which is known before the ranks meet."""
    return _announced(PLACES, 0)


def is_launched() -> bool:
    """Whether this process is one of several ranks, which is known before they meet."""
    return _announced(SIZES, 1) > 1


@cache
def world() -> Ranks:
    """Meets the other ranks, if a launcher has started any."""
    if (size := _announced(SIZES, 1)) <= 1:
        return ALONE
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = printable(str(error).partition("\n")[0])
        raise Error(
            f"{size} ranks need mpi4py and an MPI library ({cause}); in nnet's folder, run: "
            "pip install '.[mpi]', or '.[mpich]' if there is no MPI"
        ) from error
    if MPI.COMM_WORLD.size != size:
        raise Error(
            f"the launcher started {size} ranks, but MPI sees {MPI.COMM_WORLD.size}, so they are "
            f"of different builds; use the mpiexec of {MPI.get_vendor()[0]}, or give srun "
            "--mpi=pmi2 or --mpi=pmix. For independent processes, set NNET_MPI=0"
        )
    return _Mpi(MPI.COMM_WORLD)
