"""The CPU budget that kernels and loaders share, and what a fork does to threads."""

import math
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from nnet._support.cgroups import cpu_quotas
from nnet._support.errors import whole_number
from nnet._support.system import allowed_cores, in_forked_child

MOST_THREADS = 1024
REQUESTED = "as requested"
TOPOLOGY = Path("/sys/devices/system/cpu")

Owner = TypeVar("Owner")
_MENDS: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


class Budget(NamedTuple):
    threads: int
    reason: str


def cpu_budget(requested: int | None = None) -> Budget:
    """The requested thread count, or else the least that affinity, quota and environment allow."""
    if requested is not None:
        return Budget(whole_number("threads", requested, most=MOST_THREADS), REQUESTED)
    limits = [Budget(len(allowed_cores()), "the cores this process may use")]
    limits += [Budget(math.ceil(quota), "the container's CPU quota") for quota in cpu_quotas()]
    variable = os.environ.get("OMP_NUM_THREADS", "")
    if variable.isdecimal() and int(variable) > 0:
        limits.append(Budget(int(variable), "OMP_NUM_THREADS"))
    return min(limits, key=lambda limit: limit.threads)


def are_one_core(processors: Collection[int]) -> bool:
    """Whether these are one processor, or the hyperthreads of one core."""
    try:
        lists = (TOPOLOGY / f"cpu{n}/topology/thread_siblings_list" for n in processors)
        return len({path.read_text() for path in lists}) == 1
    except OSError:  # only Linux tells
        return len(processors) == 1


def openmp_stack_bytes() -> int:
    """The stack that the environment gives each of OpenMP's threads, or 0."""
    for name in ("OMP_STACKSIZE", "GOMP_STACKSIZE"):
        if size := re.fullmatch(r"\s*([0-9]{1,9})\s*([BKMG]?)\s*", os.getenv(name, "").upper()):
            return int(size[1]) << 10 * "BKMG".index(size[2] or "K")
    return 0


def pool_threads(wanted: int) -> int:
    """The size for a pool of Python's threads, to which more than the cores are of no use."""
    return min(wanted, len(allowed_cores()))


def after_fork(owner: Owner, mend: Callable[[Owner], None]) -> None:
    """Has a forked child mend its copy of an object, for as long as that lives."""
    _MENDS[owner] = mend


def _mend_all() -> None:
    for owner, mend in list(_MENDS.items()):
        mend(owner)


in_forked_child(_mend_all)
