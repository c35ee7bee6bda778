"""Tensors: arrays that operations can name before any memory is set aside for them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from nnet.limits import SMALLER, check_elements, check_memory

Array = NDArray[Any]
Shape = tuple[int, ...]

CACHE_LINE = 64


class Tensor:
    """Channels come last. A tensor has its own memory, or is a view of a `base`."""

    __slots__ = ("base", "dtype", "memory", "shape", "view")

    def __init__(self, shape: Shape, dtype: DTypeLike) -> None:
        check_elements(shape)
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self.memory: Array | None = None
        self.base: Tensor | None = None
        self.view: Callable[[Array], Array] = lambda array: array

    @classmethod
    def of(cls, array: Array) -> Tensor:
        tensor = cls(array.shape, array.dtype)
        tensor.memory = array
        return tensor

    @property
    def array(self) -> Array:
        if self.base is not None:
            return self.view(self.base.array)
        assert self.memory is not None, "the tensor has not been placed"
        return self.memory

    @property
    def root(self) -> Tensor:
        """The tensor that owns the memory."""
        return self if self.base is None else self.base.root

    @property
    def is_reshaped(self) -> bool:
        """Whether it, or a base of it, groups the pixels differently from the root."""
        return self.base is not None and (
            self.shape[:-1] != self.base.shape[:-1] or self.base.is_reshaped
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def place(self, arena: Array, offset: int) -> None:
        """Gives it its memory, in an array of bytes."""
        self.memory = arena[offset : offset + self.nbytes].view(self.dtype).reshape(self.shape)

    def reshape(self, *shape: int) -> Tensor:
        if shape == self.shape:
            return self
        return self._viewed(shape, lambda array: array.reshape(shape))

    def channels(self, start: int, stop: int) -> Tensor:
        return self._viewed((*self.shape[:-1], stop - start), lambda array: array[..., start:stop])

    def _viewed(self, shape: Shape, view: Callable[[Array], Array]) -> Tensor:
        tensor = Tensor(shape, self.dtype)
        tensor.base, tensor.view = self, view
        return tensor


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
