"""The memory that a model's predictions share, so that another size of batch adds little to it."""

from collections.abc import Callable, MutableMapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from nnet._support.arrays import Array


class Commons:
    """For programs that run one at a time. `empty` is their back end's."""

    def __init__(self, empty: Callable[[int, DTypeLike], Array]) -> None:
        self.kept_filters: MutableMapping[object, Any] = WeakValueDictionary()
        self._empty = empty
        self._buffers: dict[str, Array] = {}

    def borrow(self, purpose: str, count: int, dtype: DTypeLike) -> Array:
        """A flat array, which other programs overwrite.

        Programs keep the buffers that they were bound to. One that is outgrown is followed by one
        at least twice as large, so all of them together are under twice the size of the last.
        """
        size, buffer = count * np.dtype(dtype).itemsize, self._buffers.get(purpose)
        if buffer is None or buffer.size < size:
            least = 0 if buffer is None else 2 * buffer.size
            buffer = self._buffers[purpose] = self._empty(max(size, least), np.uint8)
        return buffer[:size].view(dtype)

    def has_lent(self, array: Array) -> bool:
        """Whether an array of the program that is being made lies in borrowed memory."""
        return any(np.may_share_memory(array, buffer) for buffer in self._buffers.values())
