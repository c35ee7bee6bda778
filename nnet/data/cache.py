"""Keeps the decoded images of a small data set."""

import threading
from collections.abc import Callable, Hashable

from nnet._support.arrays import Array

OVERHEAD = 256  # bytes of Python objects around an image


class Cache:
    """Nothing is ever evicted: under shuffling, no image is likelier to be needed than another.
    If less than half of the `images` would fit, they are not worth the memory."""

    def __init__(self, budget: float, images: int) -> None:
        self._budget, self._images, self._lock = budget, images, threading.Lock()
        self.clear()

    def clear(self) -> None:
        self._kept: dict[Hashable, Array] = {}
        self.nbytes = self._seen = self._seen_bytes = 0

    def get(self, key: Hashable, decode: Callable[[], Array]) -> Array:
        image = self._kept.get(key)
        if image is None:
            image = decode()
            size = image.nbytes + OVERHEAD
            with self._lock:
                self._seen, self._seen_bytes = self._seen + 1, self._seen_bytes + size
                is_small = self._seen_bytes / self._seen * self._images <= 2 * self._budget
                if is_small and key not in self._kept and self.nbytes + size <= self._budget:
                    self._kept[key], self.nbytes = image, self.nbytes + size
        return image
