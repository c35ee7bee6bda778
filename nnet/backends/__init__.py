"""Back ends perform operations. They are the only importers of kernels, and of CuPy."""

import re

from nnet.backends.base import Backend
from nnet.backends.cpu import Cpu
from nnet.backends.reference import Reference
from nnet.errors import Error, printable

__all__ = ["Backend", "Cpu", "Reference", "backend_for"]


def backend_for(device: str = "cpu", threads: int | None = None) -> Backend:
    if device == "cpu":
        return Cpu(threads)
    match = re.fullmatch(r"cuda(?::([0-9]{1,9}))?", str(device))
    if not match:
        raise Error(f"there is no device '{printable(str(device))}'; use cpu, cuda or cuda:N")
    from nnet.backends.cuda import Cuda

    return Cuda(int(match[1] or 0), threads)
