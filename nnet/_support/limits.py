"""The largest things that nnet takes on. docs/limits.md lists them."""

import math

from nnet._support.cgroups import memory_limits
from nnet._support.errors import Error
from nnet._support.system import address_limit

MOST_LAYERS = 10_000
MOST_ELEMENTS = 2**31 - 1  # in one tensor
MOST_WINDOW = 1024  # pixels of a size, stride, padding or dilation
MOST_BATCH = 2**20
MOST_CLASSES = 1_000_000
MOST_PIXELS = 2**28  # in an image file
MOST_RECORD_BYTES = 2**30  # of an image file, or of a record in a shard

TRIFLE = 32 << 20  # bytes that are not worth asking the system about
SMALLER = "use a smaller batch, more subdivisions or a smaller network"


def check_elements(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MOST_ELEMENTS:
        raise Error(
            f"a tensor of {'x'.join(map(str, shape))} has more than the {MOST_ELEMENTS:,} numbers "
            "that nnet allows; use smaller images or layers, or fewer images at a time"
        )


def check_weights(count: int) -> None:
    """Refuses more weights than fit in one tensor, or in memory while they are copied into it."""
    if count > MOST_ELEMENTS:
        raise Error(f"{count:,} weights are more than the {MOST_ELEMENTS:,} that nnet allows")
    check_memory(2 * 4 * count, f"{count:,} weights", "use a smaller network")


def check_memory(size: int, what: str, fix: str = "", is_mapped: bool = False) -> None:
    """Linux grants memory that it does not have, and kills the process that then uses it. So what
    `is_mapped` has its addresses already, but no pages."""
    if size > TRIFLE and size > (available := available_memory(is_mapped)):
        raise Error(
            f"{what} would need {size / 2**20:,.0f} MB of memory, and {available / 2**20:,.0f} MB "
            f"are available{'; ' * bool(fix)}{fix}"
        )


def available_memory(is_mapped: bool = False) -> int:
    """The bytes that this process can still take: by the machine, its container and `ulimit -v`."""
    import psutil

    own = psutil.Process().memory_info()
    rooms = [psutil.virtual_memory().available, *(most - own.rss for most in memory_limits())]
    if (addresses := address_limit()) is not None and not is_mapped:
        rooms.append(addresses - own.vms)
    return max(0, min(rooms))
