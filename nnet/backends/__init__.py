"""Back ends perform operations. They are the only importers of kernels, and of CuPy."""

import re

from nnet.backends.base import Backend
from nnet.backends.cpu import Cpu
from nnet.backends.reference import Reference
from nnet.errors import Error, printable
from nnet.ranks import local_rank

__all__ = ["Backend", "Cpu", "Reference", "backend_for"]


def backend_for(
    device: str = "cpu", threads: int | None = None, place: int | None = None
) -> Backend:
    """Plain "cuda" deals a host's cards out by `place`, which defaults to the rank's."""
    if device == "cpu":
        return Cpu(threads)
    match = re.fullmatch(r"cuda(?::([0-9]{1,9}))?", str(device))
    if not match:
        raise Error(f"there is no device '{printable(str(device))}'; use cpu, cuda or cuda:N")
    from nnet.backends.cuda import Cuda
    from nnet.backends.cuda.device import gpu_count

    place = local_rank() if place is None else place
    return Cuda(int(match[1] or place % gpu_count()), threads)
