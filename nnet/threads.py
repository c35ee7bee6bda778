"""The CPU budget that kernels and loaders share, and what a fork does to threads."""

import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from nnet.cgroups import cpu_quotas
from nnet.errors import whole_number

MOST_THREADS = 1024
REQUESTED = "as requested"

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


def allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def after_fork(owner: Owner, mend: Callable[[Owner], None]) -> None:
    """Has a forked child mend its copy of an object, for as long as that lives."""
    _MENDS[owner] = mend


def _mend_all() -> None:
    for owner, mend in list(_MENDS.items()):
        mend(owner)


os.register_at_fork(after_in_child=_mend_all)
