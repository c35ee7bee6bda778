"""The compiled back end."""

import os
from collections.abc import Collection
from functools import partial

import numpy as np

from nnet._kernels._kernel import INSTRUCTION_SETS, OPENMP, Copy, Kernel, Machine, Sequence, Spin
from nnet._support.arrays import Array, aligned_empty
from nnet._support.errors import Error, printable
from nnet._support.precision import BITS
from nnet._support.threads import Budget, cpu_budget
from nnet.backends.base import PLAIN, Backend, Binding, Feed, Program, Step
from nnet.backends.commons import Commons
from nnet.backends.cpu.binder import Binder, Part, can_fuse, in_turn, machine_for
from nnet.backends.cpu.methods import Choices
from nnet.ir import operations as op
from nnet.ir.formulas import Formula
from nnet.ir.tensor import Tensor

PEAK_ROUNDS = 4_000_000
# Their kernels touch tensors only through loads and stores.
PORTED = op.Convolve, op.InputGradient, op.FilterGradient, op.Pool, op.Unpool, op.Resize


class Cpu(Backend):
    """`instruction_set` defaults to NNET_ISA, or else the best. `algorithm` forces one on the
    convolutions that it can do; NNET_WINOGRAD=0 forces the direct one."""

    always_rounds = False  # tests have it take the fewest bits that are safe, even if slower

    def __init__(
        self,
        threads: int | None = None,
        instruction_set: str | None = None,
        algorithm: str | None = None,
    ) -> None:
        self.budget = cpu_budget(threads)
        if not OPENMP:
            self.budget = Budget(1, "this build has no OpenMP")
        self.instruction_set = instruction_set or os.environ.get("NNET_ISA") or INSTRUCTION_SETS[0]
        if self.instruction_set == "baseline":
            self.instruction_set = INSTRUCTION_SETS[-1]
        if self.instruction_set not in INSTRUCTION_SETS:
            raise Error(
                f"NNET_ISA={printable(self.instruction_set)} cannot run on this processor; "
                f"use one of: {', '.join(INSTRUCTION_SETS)}"
            )
        self.algorithm = algorithm or ("direct" if os.environ.get("NNET_WINOGRAD") == "0" else None)

    @property
    def machine(self) -> Machine:
        return Machine(self.instruction_set, self.threads)

    def describe(self) -> str:
        threads, reason = self.budget
        return f"cpu: {self.instruction_set}, {threads} thread{'s' * (threads > 1)} ({reason})"

    def gains_from(self, precision: str) -> bool:
        return self.machine.speed(BITS[precision]) > (0 if self.always_rounds else 1)

    def can_take_bfloat16(self, operation: op.Operation) -> bool:
        if isinstance(operation, op.Pointwise):
            return self.can_fuse(operation.result.stage)
        return isinstance(operation, PORTED)

    def can_fuse(self, work: op.Stage | Formula) -> bool:
        return can_fuse(work)

    def feed(self, destination: Array) -> Feed:
        copy = Copy(machine_for(self.machine, destination.size), destination.ravel())
        run = Sequence([copy])

        def upload(array: Array) -> None:
            if array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned:
                copy.read_from(array.ravel())
                run()
            else:
                destination[...] = array

        return upload

    def peak_flops(self) -> float:
        """The most multiplications and additions a second that its threads can do."""
        spin = Spin(self.machine, PEAK_ROUNDS)
        return spin.operations / min(self.seconds_of(Sequence([spin])) for _ in range(10))

    def chained(
        self, operations: list[op.Operation], keep: Collection[Tensor], binding: Binding
    ) -> list[op.Operation]:
        return self._binder(operations, binding).chained(keep) if binding.commons else operations

    def bind(self, operations: list[op.Operation], binding: Binding = PLAIN) -> Program:
        return CompiledProgram(*self._binder(operations, binding).steps(), binding.commons)

    def _binder(self, operations: list[op.Operation], binding: Binding) -> Binder:
        allowed = Choices(self.algorithm, always_rounds=self.always_rounds)
        return Binder(self.machine, allowed, binding, operations)


class CompiledProgram(Program):
    """Its kernels take turns with one workspace. A thread's scratch lies at the same place for all
    of them, and so never has to be fetched from another core's cache."""

    def __init__(self, steps: list[Step], calls: list[Part], commons: Commons | None) -> None:
        super().__init__(steps)
        self._kernels = [call for call in calls if isinstance(call, Kernel)]
        shared, scratch, threads = (
            max((getattr(kernel, size) for kernel in self._kernels), default=0)
            for size in ("shared_floats", "scratch_floats", "threads")
        )
        floats = shared + threads * scratch
        allocate = partial(commons.borrow, "workspace") if commons else aligned_empty
        workspace = allocate(floats + 1, np.float32)
        self.nbytes = workspace.nbytes + 4 * sum(kernel.kept_floats for kernel in self._kernels)
        for kernel in self._kernels:
            kernel.attach(workspace, shared, scratch)
        self._call = in_turn(calls)

    def _run(self) -> None:
        self._call()

    def refresh(self) -> None:
        for kernel in self._kernels:
            kernel.refresh()
