"""The way from recorded operations to a program: prune, fuse, plan the memory, and bind."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.precision import refuse_to_train_in
from nnet._support.recycling import Recycler
from nnet.backends.base import Backend, Binding, Clock, Program
from nnet.backends.commons import Commons
from nnet.backends.reference import Reference
from nnet.engine.fuse import fuse, prune
from nnet.engine.memory import Layout
from nnet.engine.narrow import narrow
from nnet.ir import operations as op
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor

# Below these sizes, malloc reuses memory by itself. The upper bound keeps what lies idle to 128 MB.
RECYCLED_SIZES = range(2**15, 2**22 + 1)
_RESULTS = Recycler(8)


@dataclass(frozen=True)
class Compiler:
    """Makes programs for one back end. Tests turn `fused` off, to see that it changes nothing."""

    backend: Backend
    dtype: np.dtype
    fused: bool = True
    precision: str = "float32"  # as asked for; only programs of float32 heed another

    @property
    def actual_precision(self) -> str:
        """The one that was asked for, unless the back end gains nothing from it."""
        return self.precision if self.performer.gains_from(self.precision) else "float32"

    def input(self, shape: Shape) -> Tensor:
        """A tensor with memory of its own, which a caller fills."""
        return Tensor.of(
            self.backend.empty(Tensor(shape, self.dtype).size, self.dtype).reshape(shape)
        )

    def recorder(self, clock: Clock, training: bool, **mode: Any) -> Recorder:
        return Recorder(Tensor.of(clock.counters), self.dtype, training, **mode)

    def simplify(self, recorder: Recorder, keep: Collection[Tensor]) -> list[op.Operation]:
        """The operations that are needed, fused. The tensors of `keep` will exist."""
        if recorder.training:
            refuse_to_train_in(self.precision)
        recorder.end_pass()
        operations = prune(recorder.operations, keep)
        if self.fused:
            operations = fuse(operations, keep, self.backend)
        if self.actual_precision == "mixed" and recorder.training:
            narrow(operations, keep, self.backend)
        return operations

    def place(
        self,
        lists: Sequence[list[op.Operation]],
        keep: Collection[Tensor],
        commons: Commons | None = None,
    ) -> int:
        """Gives the operations' tensors memory in one arena, and returns its size. The lists share
        that arena, and so must run one at a time."""
        layouts = [Layout(operations, keep) for operations in lists]
        allocate = partial(commons.borrow, "arena") if commons else self.backend.empty
        arena = allocate(max(layout.nbytes for layout in layouts), np.uint8)
        for layout in layouts:
            layout.place(arena)
        return arena.nbytes

    @property
    def performer(self) -> Backend:
        """Kernels take float32 only. Other floats run as the reference, where they lie."""
        return self.backend if self.dtype == np.float32 else Reference()

    def bind(self, operations: list[op.Operation]) -> Program:
        return self.performer.bind(operations, Binding(self.actual_precision))

    def compile(
        self,
        recorder: Recorder,
        keep: Collection[Tensor],
        commons: Commons | None = None,
        keeps_filters: bool = False,
    ) -> Program:
        """See Binding for the last two."""
        operations = self.simplify(recorder, keep)
        binding = Binding(self.actual_precision, commons, keeps_filters)
        if self.fused:
            operations = self.performer.chained(operations, keep, binding)
        arena_bytes = self.place([operations], keep, commons)
        program = self.performer.bind(operations, binding)
        program.nbytes += arena_bytes
        return program

    def run_once(self, recorder: Recorder, keep: Collection[Tensor] | None = None) -> list[Tensor]:
        """Runs and forgets the operations recorded so far, and returns the tensors that they made.

        Each gets memory of its own, so a caller can keep its array without a copy. With `keep`,
        only what those tensors and the parameters need is run.
        """
        recorder.end_pass()
        operations, recorder.operations = recorder.operations, []
        operations = operations if keep is None else prune(operations, keep)
        written = [tensor.root for operation in operations for tensor in operation.writes]
        for tensor in written:
            if tensor.memory is None:
                tensor.memory = self._own_memory(tensor)
        self.performer.bind(operations)()
        return written

    def _own_memory(self, tensor: Tensor) -> Array:
        is_float32_on_host = self.backend.device == "cpu" and tensor.dtype == np.float32
        if is_float32_on_host and tensor.size in RECYCLED_SIZES:
            return _RESULTS.take(tensor.shape)
        return self.backend.empty(tensor.size, tensor.dtype).reshape(tensor.shape)
