"""What crosses between the host and the GPU in a step, without either waiting for the other."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnet._support.arrays import Array, module_of
from nnet.backends.base import Clock, PendingLoss
from nnet.backends.cuda.device import CLOCK_KERNEL, Gpu
from nnet.backends.cuda.sources import kernel
from nnet.ir import operations as op

UNREAD_LOSSES = 4  # a later one overwrites the oldest


class _Slot:
    def __init__(self, gpu: Gpu, like: Array) -> None:
        cuda = gpu.cupy.cuda
        self.pinned = gpu.cupyx.empty_pinned(like.shape, like.dtype)
        self.staged = gpu.cupy.empty(like.shape, like.dtype)
        self.arrived, self.taken = (cuda.Event(disable_timing=True) for _ in range(2))
        self.taken.record()  # earlier work may still be using this memory of the pool's


class PinnedFeed:
    """A host's batch goes into pinned memory, and on a second stream to a staging buffer, while the
    GPU works on the batch before. Graphs need a fixed input, so the GPU then copies it there."""

    def __init__(self, gpu: Gpu, destination: Array) -> None:
        self._gpu, self._destination = gpu, destination
        self._slots: Iterator[_Slot] | None = None

    def __call__(self, array: Array) -> None:
        if module_of(array) is not np:
            self._destination[...] = array
            return
        cuda = self._gpu.cupy.cuda
        if self._slots is None:
            self._slots = itertools.cycle([_Slot(self._gpu, self._destination) for _ in range(2)])
            self._stream = cuda.Stream(non_blocking=True)
        slot = next(self._slots)
        slot.arrived.synchronize()  # its last batch, two ago, has long left the pinned memory
        slot.pinned[...] = array
        self._stream.wait_event(slot.taken)
        slot.staged.set(slot.pinned, stream=self._stream)
        slot.arrived.record(self._stream)
        cuda.get_current_stream().wait_event(slot.arrived)
        self._destination[...] = slot.staged
        slot.taken.record()


class CudaClock(Clock):
    """Kernels set its arrays, and each loss comes back through pinned memory."""

    def __init__(self, gpu: Gpu, seed: int) -> None:
        super().__init__(seed)
        self.counters, self.scalars = map(gpu.cupy.asarray, (self.counters, self.scalars))
        self._start_step = gpu.function(CLOCK_KERNEL, 0)
        self._start_pass = gpu.function(kernel("update", "start_pass"), 0)
        self._readings = itertools.cycle([_reading(gpu) for _ in range(UNREAD_LOSSES)])

    def start_step(self, step: int, rate: float, chained: bool) -> None:
        values = np.int64(step), np.float64(rate), np.int32(chained)
        self._start_step((1,), (1,), (self.counters, self.scalars, *values))

    def start_pass(self, position: int) -> None:
        self._start_pass((1,), (1,), (self.counters, np.int64(position)))

    def loss(self) -> PendingLoss:
        pinned, arrived = next(self._readings)
        scalars: Any = self.scalars
        scalars.get(out=pinned, blocking=False)
        arrived.record()

        def read() -> float:
            arrived.synchronize()
            return float(pinned[op.LOSS])

        return read


def _reading(gpu: Gpu) -> tuple[Array, Any]:
    return gpu.cupyx.empty_pinned(2, np.float64), gpu.cupy.cuda.Event(disable_timing=True)
