"""Back ends perform operations. They are the only importers of kernels, and of CuPy."""

import re

from nnet._support.errors import Error, printable
from nnet._support.ranks import is_launched, local_rank
from nnet.backends.base import Backend
from nnet.backends.cpu import Cpu
from nnet.backends.reference import Reference

__all__ = ["Backend", "Cpu", "Reference", "backend_for", "device_for", "keep_to"]


def backend_for(device: str = "cpu", threads: int | None = None) -> Backend:
    if device == "cpu":
        return Cpu(threads)
    from nnet.backends.cuda import Cuda

    if is_launched():
        keep_to(device)
    return Cuda(_gpu_index(device, local_rank()), threads)


def device_for(device: str, place: int) -> str:
    """The full name, found without opening the device. Plain "cuda" deals a host's cards out by
    `place`."""
    return device if device == "cpu" else f"cuda:{_gpu_index(device, place)}"


def keep_to(device: str) -> None:
    """Makes this GPU the current one, in a process that is nnet's own or a rank. CuPy would
    otherwise go back to GPU 0 after each use of another, and take memory there."""
    if device != "cpu":
        from nnet.backends.cuda.device import make_current

        make_current(_gpu_index(device, local_rank()))


def _gpu_index(device: str, place: int) -> int:
    match = re.fullmatch(r"cuda(?::([0-9]{1,9}))?", str(device))
    if not match:
        raise Error(f"there is no device '{printable(str(device))}'; use cpu, cuda or cuda:N")
    from nnet.backends.cuda.device import checked_index, gpu_count

    return checked_index(int(match[1] or place % gpu_count()))
