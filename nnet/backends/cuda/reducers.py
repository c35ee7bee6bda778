"""Sums arrays across ranks that each have a GPU, on a stream of its own."""

import importlib
import platform
import warnings
from typing import Any

import numpy as np

from nnet._support.ranks import Ranks
from nnet.backends.base import Reducer
from nnet.backends.cuda.device import Gpu


def reducer_for(gpu: Gpu, ranks: Ranks) -> Reducer:
    """NCCL needs its library on every rank, and a card for each."""
    with warnings.catch_warnings(action="ignore"):  # CuPy's, if there is no library
        nccl: Any = importlib.import_module("cupy.cuda.nccl")
    card = platform.node(), gpu.cupy.cuda.Device(gpu.index).pci_bus_id
    cards = ranks.gather(card if nccl.available else None)
    if None in cards or len(set(cards)) < ranks.size:
        return ThroughHost(gpu, ranks)
    return Nccl(gpu, ranks, nccl)


class _OnAStream(Reducer):
    needs_polling = False

    def __init__(self, gpu: Gpu, ranks: Ranks) -> None:
        super().__init__(ranks)
        self._gpu, self._cuda = gpu, gpu.cupy.cuda
        self._stream = self._cuda.Stream(non_blocking=True)
        self._event = self._cuda.Event(disable_timing=True)

    def _follow(self, waiting: Any, awaited: Any) -> None:
        self._event.record(awaited)
        waiting.wait_event(self._event)

    def finish(self) -> None:
        self._follow(self._cuda.get_current_stream(), self._stream)


class Nccl(_OnAStream):
    name = "NCCL"

    def __init__(self, gpu: Gpu, ranks: Ranks, nccl: Any) -> None:
        super().__init__(gpu, ranks)
        identity = ranks.gather(nccl.get_unique_id() if ranks.leads else None)[0]
        self._nccl, self._communicator = (
            nccl,
            nccl.NcclCommunicator(ranks.size, identity, ranks.rank),
        )

    def start(self, array: Any) -> None:
        nccl, address = self._nccl, array.data.ptr
        kind = nccl.NCCL_FLOAT64 if array.dtype == np.float64 else nccl.NCCL_FLOAT32
        self._follow(self._stream, self._cuda.get_current_stream())
        self._communicator.allReduce(
            address, address, array.size, kind, nccl.NCCL_SUM, self._stream.ptr
        )

    def abort(self) -> None:
        """Its destructor would wait for the other ranks, as would the GPU."""
        self._communicator.abort()


class ThroughHost(_OnAStream):
    """The host has launched before the GPU ends it, and sums each bucket as it arrives."""

    name = "MPI, through pinned memory"

    def __init__(self, gpu: Gpu, ranks: Ranks) -> None:
        super().__init__(gpu, ranks)
        self._mirrors: dict[tuple[int, int], tuple[Any, Any]] = {}
        self._started: list[tuple[Any, Any, Any]] = []
        self._returning = self._cuda.Stream(non_blocking=True)

    def start(self, array: Any) -> None:
        if (key := (array.data.ptr, array.size)) not in self._mirrors:
            pinned = self._gpu.cupyx.empty_pinned(array.shape, array.dtype)
            self._mirrors[key] = pinned, self._cuda.Event(disable_timing=True)
        pinned, arrived = self._mirrors[key]
        self._follow(self._stream, self._cuda.get_current_stream())
        array.get(stream=self._stream, out=pinned, blocking=False)
        arrived.record(self._stream)
        self._started.append((array, pinned, arrived))

    def finish(self) -> None:
        for array, pinned, arrived in self._started:
            arrived.synchronize()
            array.set(self.sums(pinned), stream=self._returning)
        self._started.clear()
        self._follow(self._cuda.get_current_stream(), self._returning)
