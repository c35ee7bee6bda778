"""Tensors: arrays that operations can name before any memory is set aside for them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from nnet._support.arrays import Array, Shape
from nnet._support.limits import check_elements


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
