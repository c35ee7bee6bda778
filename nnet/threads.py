"""The CPU budget that kernels and loaders share."""

import math
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

from nnet.errors import Error

MOST_THREADS = 1024
REQUESTED = "as requested"


class Budget(NamedTuple):
    threads: int
    reason: str


def cpu_budget(requested: int | None = None) -> Budget:
    """The requested thread count, or else the least that affinity, quota and environment allow."""
    if requested is not None:
        if not 1 <= requested <= MOST_THREADS:
            raise Error(f"threads must be between 1 and {MOST_THREADS}, not {requested}")
        return Budget(requested, REQUESTED)
    limits = [Budget(len(allowed_cores()), "the cores this process may use")]
    limits += [Budget(math.ceil(quota), "the container's CPU quota") for quota in cgroup_quotas()]
    variable = os.environ.get("OMP_NUM_THREADS", "")
    if variable.isdecimal() and int(variable) > 0:
        limits.append(Budget(int(variable), "OMP_NUM_THREADS"))
    return min(limits, key=lambda limit: limit.threads)


def allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


@cache
def cgroup_quotas(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> list[float]:
    """The CPU quotas, in cores, of this process's control groups and their ancestors."""
    quotas = []
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        for level in (Path(group), *Path(group).parents):
            relative = level.relative_to("/")
            if not controllers:
                fields = _read(root / relative / "cpu.max").split()
            elif "cpu" in controllers.split(","):
                folder = root / "cpu" / relative
                fields = [_read(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
            else:
                continue
            if len(fields) == 2 and all(field.isdecimal() for field in fields):
                quotas.append(int(fields[0]) / int(fields[1]))
    return quotas


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
