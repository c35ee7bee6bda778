"""Keeps the decoded images of a small data set."""

import threading
import time
from collections.abc import Callable, Hashable

import numpy as np

from nnet._support.arrays import CACHE_LINE, Array

OVERHEAD = 256  # bytes of Python objects around an image
SLAB_BYTES = 64 << 20
SLOW_DECODING = 4e-9  # seconds for each byte; new memory costs up to a quarter of that


class Cache:
    """Nothing is ever evicted: under shuffling, no image is likelier to be needed than another.
    If less than half of the `images` would fit, they are not worth the memory.

    Touching new memory can take as long as decoding a JPEG. So an image that was quick to decode is
    kept only when it is wanted again, and all are copied into large slabs, which get huge pages.
    """

    def __init__(self, budget: float, images: int) -> None:
        self._budget, self._images, self._lock = budget, images, threading.Lock()
        self.clear()

    def clear(self) -> None:
        with self._lock:
            self._kept: dict[Hashable, Array] = {}
            self._met: set[Hashable] = set()  # decoded once, and not yet kept
            self._free = np.empty(0, np.uint8)  # the rest of the newest slab
            self.nbytes = self._seen = self._seen_bytes = 0

    def get(self, key: Hashable, decode: Callable[[], Array]) -> Array:
        kept = self._kept
        if (image := kept.get(key)) is None:
            start, image = time.perf_counter(), decode()
            was_slow = time.perf_counter() - start > SLOW_DECODING * image.nbytes
            if (room := self._room_for(key, image, was_slow)) is not None:
                room[...] = image
                kept[key] = room
        return image

    def _room_for(self, key: Hashable, image: Array, was_slow: bool) -> Array | None:
        size = image.nbytes + OVERHEAD
        with self._lock:
            self._seen, self._seen_bytes = self._seen + 1, self._seen_bytes + size
            expected = self._seen_bytes / self._seen * self._images
            if expected > 2 * self._budget or self.nbytes + size > self._budget:
                return None
            if not (was_slow or key in self._met):
                self._met.add(key)
                return None
            if len(self._free) < image.nbytes:
                wanted = min(SLAB_BYTES, min(expected, self._budget) - self.nbytes)
                self._free = np.empty(max(image.nbytes, int(wanted)), np.uint8)
            room = self._free[: image.nbytes].view(image.dtype).reshape(image.shape)
            self._free = self._free[-(-image.nbytes // CACHE_LINE) * CACHE_LINE :]
            self.nbytes += size
        return room
