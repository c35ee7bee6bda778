"""The CUDA back end: our own kernels through CuPy, and the reference on CuPy for the rest."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numpy.typing import DTypeLike

from nnet._support.arrays import Array
from nnet._support.ranks import Ranks
from nnet._support.threads import cpu_budget
from nnet.backends.base import PLAIN, Backend, Binding, Clock, Feed, Program, Reducer
from nnet.backends.cuda.arguments import can_apply
from nnet.backends.cuda.convolutions import Convolution, Tile, plan_convolution
from nnet.backends.cuda.device import open_gpu
from nnet.backends.cuda.launches import Plan
from nnet.backends.cuda.plans import plan_for
from nnet.backends.cuda.program import CudaProgram
from nnet.backends.cuda.reducers import reducer_for
from nnet.backends.cuda.transfers import CudaClock, PinnedFeed
from nnet.ir import operations as op
from nnet.ir.formulas import Formula

FIRST_WITH_TF32 = 80


class Cuda(Backend):
    """`tf32` is on where the card has it, unless NNET_TF32=0. `tile` forces one where it can."""

    lookahead = 1
    # Convolutions copy straight into shared memory, and would redo a stage for every tap.
    plain_readers = (op.Convolve, op.InputGradient, op.FilterGradient)

    def __init__(
        self,
        index: int = 0,
        threads: int | None = None,
        tf32: bool | None = None,
        tile: Tile | None = None,
    ) -> None:
        self.budget, self.device = cpu_budget(threads), f"cuda:{index}"
        self.gpu, self._tile = open_gpu(index), tile
        self._stream: Any = None
        wanted = os.environ.get("NNET_TF32") != "0" if tf32 is None else tf32
        self.tf32 = wanted and self.gpu.capability >= FIRST_WITH_TF32

    def describe(self) -> str:
        arithmetic = "TF32 tensor cores" if self.tf32 else "strict float32"
        return f"{self.device}: {self.gpu.name}, sm_{self.gpu.capability}, {arithmetic}"

    def can_fuse(self, work: op.Stage | Formula) -> bool:
        return isinstance(work, op.Stage) and can_apply(work)  # formulas run as array code

    def bind(self, operations: list[op.Operation], binding: Binding = PLAIN) -> Program:
        return CudaProgram(
            self.gpu, [(operation, self.plan(operation)) for operation in operations]
        )

    def plan(self, operation: op.Operation) -> Plan | None:
        if isinstance(operation, Convolution):
            return plan_convolution(operation, self.tf32, self.gpu.shared_bytes, self._tile)
        return None if operation.changes_other_floats else plan_for(operation)

    @contextmanager
    def active(self) -> Iterator[None]:
        """A caller with another stream than the last first waits for that one's work."""
        cuda = self.gpu.cupy.cuda
        with self.gpu.active():
            last, self._stream = self._stream, cuda.get_current_stream()
            if last is not None and last.ptr != self._stream.ptr:
                (done := cuda.Event(disable_timing=True)).record(last)
                self._stream.wait_event(done)
            yield

    def empty(self, count: int, dtype: DTypeLike) -> Array:
        return self.gpu.cupy.empty(count, dtype)

    def zeros(self, count: int, dtype: DTypeLike) -> Array:
        return self.gpu.cupy.zeros(count, dtype)

    def feed(self, destination: Array) -> Feed:
        return PinnedFeed(self.gpu, destination)

    def clock(self, seed: int) -> Clock:
        return CudaClock(self.gpu, seed)

    def reducer(self, ranks: Ranks) -> Reducer:
        with self.active():
            return reducer_for(self.gpu, ranks)

    def synchronize(self) -> None:
        self.gpu.cupy.cuda.Device(self.gpu.index).synchronize()

    def seconds_of(self, function: Callable[[], object]) -> float:
        cuda = self.gpu.cupy.cuda
        with self.active():
            start, end = cuda.Event(), cuda.Event()
            start.record()
            function()
            end.record()
            end.synchronize()
            return float(cuda.get_elapsed_time(start, end)) / 1e3
