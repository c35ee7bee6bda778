"""The limits that a container or a scheduler puts on this process, in either version of cgroups."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

MEMBERSHIP, ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def cpu_quotas(membership: Path = MEMBERSHIP, root: Path = ROOT) -> list[float]:
    """The limits that the process's control groups set on the processor, in cores."""
    files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    return [pair[0] / pair[1] for pair in _numbers("cpu", files, membership, root) if pair[1:]]


@cache
def memory_limits(membership: Path = MEMBERSHIP, root: Path = ROOT) -> list[int]:
    """The limits that the process's control groups set on memory, in bytes."""
    files = "memory.max", "memory.limit_in_bytes"
    return [numbers[0] for numbers in _numbers("memory", files, membership, root)]


def _numbers(
    controller: str, files: tuple[str, ...], membership: Path, root: Path
) -> Iterator[list[int]]:
    """What these files hold, for each of the process's groups and their ancestors with a limit."""
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        for level in (Path(group), *Path(group).parents):
            folder = (root / controller if controllers else root) / level.relative_to("/")
            fields = " ".join(_read(folder / name) for name in files).split()
            if fields and all(map(str.isdecimal, fields)):
                yield list(map(int, fields))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
