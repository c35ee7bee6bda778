"""Back ends perform operations. They are the only importers of kernels."""

from nnet.backends.base import Backend
from nnet.backends.cpu import Cpu
from nnet.backends.reference import Reference
from nnet.errors import Error, printable

__all__ = ["Backend", "Cpu", "Reference", "backend_for"]


def backend_for(device: str = "cpu", threads: int | None = None) -> Backend:
    if device != "cpu":
        raise Error(f"device '{printable(device)}' is not supported; use 'cpu'")
    return Cpu(threads)
