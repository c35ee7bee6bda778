"""The order of the samples: every epoch's sequence of indices, joined into one stream."""

import bisect
from collections.abc import Callable, Sequence

import numpy as np

from nnet import random
from nnet.errors import Error, printable, suggest
from nnet.tensor import Array

Sampler = str | Callable[[int], Sequence[int] | Array]
SAMPLERS = ("shuffle", "sequential")


class Order:
    """Finds the indices at any position of the stream, without replaying earlier batches."""

    def __init__(self, sampler: Sampler, count: int, seed: int, epochs: int | None) -> None:
        if not callable(sampler) and sampler not in SAMPLERS:
            name = str(sampler)
            raise Error(f"unknown sampler '{printable(name)}'; {suggest(name, SAMPLERS)}")
        self.sampler, self.count, self.seed, self.epochs = sampler, count, seed, epochs
        self._starts = [0]  # of a function's epochs, whose lengths may differ
        self._latest: tuple[int, Array] | None = None

    def indices(self, start: int, stop: int) -> Array:
        """Those at positions start to stop; fewer where the stream ends."""
        parts = [np.zeros(0, np.intp)]
        while start < stop:
            epoch, offset = self._locate(start)
            if self.epochs is not None and epoch >= self.epochs:
                break
            parts.append(self._sequence(epoch)[offset : offset + stop - start])
            start += len(parts[-1])
        return np.concatenate(parts)

    def _locate(self, position: int) -> tuple[int, int]:
        if not callable(self.sampler):
            return divmod(position, self.count)
        while self._starts[-1] <= position and len(self._starts) - 1 != self.epochs:
            self._starts.append(self._starts[-1] + len(self._sequence(len(self._starts) - 1)))
        epoch = bisect.bisect_right(self._starts, position) - 1
        return epoch, position - self._starts[epoch]

    def _sequence(self, epoch: int) -> Array:
        if self._latest is None or self._latest[0] != epoch:
            self._latest = epoch, self._draw(epoch)
        return self._latest[1]

    def _draw(self, epoch: int) -> Array:
        if not callable(self.sampler):
            if self.sampler == "sequential":
                return np.arange(self.count)
            return random.permutation(self.count, random.Stream.ORDER, self.seed, epoch)
        drawn = np.asarray(self.sampler(epoch))
        valid = drawn.ndim == 1 and drawn.size and drawn.dtype.kind in "iu"
        if not valid or drawn.min() < 0 or drawn.max() >= self.count:
            raise Error(
                f"for epoch {epoch} the sampler must give one or more indices from 0 to "
                f"{self.count - 1}"
            )
        return drawn.astype(np.intp)
