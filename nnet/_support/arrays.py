"""Arrays lie on the host, as NumPy's, or on a GPU, as CuPy's. Nothing here imports CuPy."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nnet._support.errors import Error
from nnet._support.limits import SMALLER, check_memory

Array = NDArray[Any]
Shape = tuple[int, ...]

CACHE_LINE = 64


def module_of(array: Any) -> Any:
    """CuPy for its arrays, and NumPy for anything else."""
    cupy = sys.modules.get("cupy")
    return cupy if cupy and isinstance(array, cupy.ndarray) else np


def device_of(array: Any) -> str:
    return "cpu" if module_of(array) is np else f"cuda:{array.device.id}"


def device_context(array: Any) -> AbstractContextManager[object]:
    """CuPy computes on its current GPU, which this makes the array's."""
    cupy = module_of(array)
    return nullcontext() if cupy is np else cupy.cuda.Device(array.device.id)


def synchronize(array: Any) -> None:
    """Waits for the work of all streams on the array's GPU."""
    if (cupy := module_of(array)) is not np:
        cupy.cuda.Device(array.device.id).synchronize()


def as_array(values: Any) -> Array:
    """The values as an array. A CuPy array stays on its GPU."""
    try:
        return np.asarray(values) if module_of(values) is np else values
    except ValueError:
        raise Error("expected an array, but its items differ in shape") from None


def on_host(values: Any) -> Any:
    return values if module_of(values) is np else values.get()


def placed_like(values: Any, other: Array) -> Array:
    """The values as an array on the other's device; a copy only if they are elsewhere."""
    if device_of(values) == device_of(other):
        return as_array(values)
    with device_context(other):
        return module_of(other).asarray(on_host(values))


def assign(destination: Array, values: Any) -> None:
    """destination[...] = values, wherever each lies."""
    with device_context(destination):
        destination[...] = placed_like(values, destination)


def aligned_zeros(count: int, dtype: DTypeLike) -> Array:
    """A flat array that starts on a cache line. Its pages cost nothing until they are written."""
    return _aligned(np.zeros, count, dtype)


def aligned_empty(count: int, dtype: DTypeLike) -> Array:
    return _aligned(np.empty, count, dtype)


def _aligned(allocate: Callable[[int, DTypeLike], Array], count: int, dtype: DTypeLike) -> Array:
    size = count * np.dtype(dtype).itemsize
    check_memory(size, "this work", SMALLER)
    raw = allocate(size + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype)
