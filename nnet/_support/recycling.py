"""Memory for results, used again once nobody holds it, which spares the cost of fresh pages."""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from nnet._support.arrays import Array, Shape, aligned_empty


class Recycler:
    """Keeps up to `most` spare float32 buffers."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.clear()

    def clear(self) -> None:
        """What is lent now will not come back."""
        self._spare: deque[Array] = deque(maxlen=self._most)

    def take(self, shape: Shape) -> Array:
        memory = self._of_size(math.prod(shape))
        # Through a memoryview, this array becomes the base of all views, and so outlives them.
        lent = np.frombuffer(memory.data, np.float32)
        weakref.finalize(lent, _give_back, weakref.ref(self._spare), memory).atexit = False
        return lent.reshape(shape)

    def _of_size(self, size: int) -> Array:
        with suppress(IndexError):  # another thread took the last
            for _ in range(len(self._spare)):
                if (memory := self._spare.popleft()).size == size:
                    return memory
                self._spare.append(memory)
        return aligned_empty(size, np.float32)


def _give_back(home: "weakref.ref[deque[Array]]", memory: Array) -> None:
    if (spare := home()) is not None:
        spare.append(memory)
