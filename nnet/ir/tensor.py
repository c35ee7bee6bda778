"""Tensors: arrays that operations can name before any memory is set aside for them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

from nnet._support.arrays import Array, Shape
from nnet._support.limits import check_elements

# A basic index with an entry for every axis, and None for each new one.
Index = tuple[int | slice | None, ...]

BFLOAT16 = np.dtype(np.uint16)  # NumPy has no such type, so it holds their bits


class Tensor:
    """Channels come last. A tensor has its own memory, or is a view of a `base`.

    `strides` count elements. They say which views are possible while operations are recorded;
    kernels go by the array's own, since the engine may yet move a tensor into a wider one.
    """

    __slots__ = ("base", "dtype", "memory", "shape", "strides", "view")

    def __init__(self, shape: Shape, dtype: DTypeLike) -> None:
        check_elements(shape)
        self.shape, self.strides = shape, _dense_strides(shape)
        self.dtype = np.dtype(dtype)
        self.memory: Array | None = None
        self.base: Tensor | None = None
        self.view: Callable[[Array], Array] = lambda array: array

    @classmethod
    def of(cls, array: Array) -> Tensor:
        """The tensor of a contiguous array."""
        tensor = cls(array.shape, array.dtype)
        tensor.memory = array
        return tensor

    @property
    def array(self) -> Array:
        if self.base is not None:
            return self.view(self.base.array)
        if self.memory is None and not self.size:  # no operation writes it
            return np.empty(self.shape, self.dtype)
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
    def is_dense(self) -> bool:
        """Whether its elements lie side by side, in the order of its axes."""
        return self.base is None or self.size < 2 or self._strides_as((self.size,)) == (1,)

    @property
    def has_even_pixels(self) -> bool:
        """Whether it is a dense map or some of one's channels, which is what a stage can read."""
        if len(self.shape) < 2 or self.is_dense:
            return len(self.shape) >= 2
        channels = self.shape[-1]
        strides = self._strides_as((self.size // channels, channels))
        return strides is not None and strides[0] >= channels and (strides[1] == 1 or channels == 1)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def place(self, arena: Array, offset: int) -> None:
        """Gives it its memory, in an array of bytes."""
        self.memory = arena[offset : offset + self.nbytes].view(self.dtype).reshape(self.shape)

    def can_reshape(self, shape: Shape) -> bool:
        """Whether a view of this shape exists."""
        return self._strides_as(shape) is not None

    def reshape(self, *shape: int) -> Tensor:
        if shape == self.shape:
            return self
        strides = self._strides_as(shape)
        assert strides is not None, "this reshape needs a copy"
        return self._viewed(shape, strides, lambda array: array.reshape(shape))

    def transpose(self, order: Sequence[int]) -> Tensor:
        if list(order) == sorted(order):
            return self
        shape, strides = (tuple(each[n] for n in order) for each in (self.shape, self.strides))
        return self._viewed(shape, strides, lambda array: array.transpose(tuple(order)))

    def part(self, index: Index) -> Tensor:
        axes = iter(zip(self.shape, self.strides, strict=True))
        shape, strides = [], []
        for entry in index:
            length, stride = (1, 0) if entry is None else next(axes)
            if not isinstance(entry, int):
                taken = range(length)[entry or slice(None)]
                shape.append(len(taken))
                strides.append(stride * taken.step)
        # The ellipsis makes even a single element a view.
        return self._viewed(tuple(shape), tuple(strides), lambda array: array[(*index, ...)])

    def empty_like(self, shape: Shape | None = None) -> Tensor:
        """A new tensor whose axes lie in memory in the same order as this one's."""
        shape = self.shape if shape is None else shape
        if self.is_dense:
            return Tensor(shape, self.dtype)
        order = sorted(range(len(shape)), key=lambda axis: -abs(self.strides[axis]))
        root = Tensor(tuple(shape[axis] for axis in order), self.dtype)
        return root.transpose([order.index(axis) for axis in range(len(shape))])

    def _viewed(self, shape: Shape, strides: Shape, view: Callable[[Array], Array]) -> Tensor:
        tensor = Tensor(shape, self.dtype)
        tensor.base, tensor.strides, tensor.view = self, strides, view
        return tensor

    def _strides_as(self, shape: Shape) -> Shape | None:
        """The strides of a view of this shape, if each of its axes is evenly spaced."""
        if self.base is None or not self.size:
            return _dense_strides(shape)
        runs: list[tuple[int, int]] = []  # the longest even stretches, innermost first
        for length, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if runs and (length == 1 or stride == runs[-1][0] * runs[-1][1]):
                runs[-1] = runs[-1][0] * length, runs[-1][1]
            elif length > 1:
                runs.append((length, stride))
        strides, (left, stride) = [], (1, 1)
        for length in reversed(shape):
            if left == 1 < length:
                left, stride = runs.pop(0)
            if left % length:
                return None
            strides.append(stride)
            left, stride = left // length, stride * length
        return tuple(strides[::-1])


def _dense_strides(shape: Shape) -> Shape:
    strides = [1]
    for length in shape[:0:-1]:
        strides.append(strides[-1] * length)
    return tuple(strides[::-1][: len(shape)])
