"""Memory for batches, used again once nobody holds it, which spares the cost of fresh pages."""

import math
import weakref
from collections import deque

import numpy as np

from nnet.tensor import Array, Shape


class Recycler:
    """Keeps up to `most` spare float32 buffers."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.clear()

    def clear(self) -> None:
        """What is lent now will not come back."""
        self._spare: deque[Array] = deque(maxlen=self._most)

    def take(self, shape: Shape) -> Array:
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = np.empty(0, np.float32)
        if memory.size != math.prod(shape):
            memory = np.empty(math.prod(shape), np.float32)
        # Through a memoryview, this array becomes the base of all views, and so outlives them.
        lent = np.frombuffer(memory.data, np.float32)
        weakref.finalize(lent, _give_back, weakref.ref(self._spare), memory).atexit = False
        return lent.reshape(shape)


def _give_back(home: "weakref.ref[deque[Array]]", memory: Array) -> None:
    if (spare := home()) is not None:
        spare.append(memory)
