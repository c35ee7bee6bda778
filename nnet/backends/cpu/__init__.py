"""The compiled back end: picks a kernel for each operation, and runs the rest as the reference."""

import os
from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np

from nnet import _conv, _pool
from nnet._kernels import _depthwise, _dropout, _loss, _norm, _optim, _stage, _winograd
from nnet._kernels._kernel import INSTRUCTION_SETS, OPENMP, Copy, Kernel, Machine, Sequence, Spin
from nnet._support.arrays import Array, aligned_empty
from nnet._support.errors import Error, printable
from nnet._support.threads import Budget, cpu_budget
from nnet.backends.base import Backend, Feed, Program, Step
from nnet.backends.cpu import convolutions, cutting
from nnet.backends.cpu.groups import widen_groups
from nnet.backends.reference import reference_step
from nnet.ir import operations as op

# Waking the other threads costs about as much as this much work, counted in floats touched.
PARALLEL_WORK = 20_000
PEAK_ROUNDS = 4_000_000

CONVOLUTIONS = {"direct": _conv.Convolution, "depthwise": _depthwise.Depthwise}
FILTER_GRADIENTS = {"direct": _conv.FilterGradient, "depthwise": _depthwise.DepthwiseGradient}
PLAIN_KERNELS: dict[type[op.Operation], Callable[[Machine, op.Operation], Kernel]] = {
    op.Moments: _norm.Moments,
    op.Normalize: _norm.Normalize,
    op.NormalizeGradient: _norm.NormalizeGradient,
    op.BiasGradient: _norm.BiasGradient,
    op.Dropout: _dropout.Dropout,
    op.SoftmaxLoss: _loss.SoftmaxLoss,
    op.AddLoss: _loss.AddLoss,
    op.Update: _optim.Optimizer,
}


class Cpu(Backend):
    """`instruction_set` defaults to NNET_ISA, or else the best. `algorithm` forces one on the
    convolutions that it can do; NNET_WINOGRAD=0 forces the direct one."""

    fused_activations = _stage.FUSED_ACTIVATIONS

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

    def feed(self, destination: Array) -> Feed:
        copy = Copy(self._machine_for(destination.size), destination.ravel())
        run = Sequence([copy])

        def upload(array: Array) -> None:
            if array.dtype == np.float32 and array.flags.c_contiguous and array.flags.aligned:
                copy.read_from(array.ravel())
                run()
            else:
                destination[...] = array

        return upload

    def _machine_for(self, work: int) -> Machine:
        return self.machine if work >= PARALLEL_WORK else Machine(self.instruction_set, 1)

    def peak_flops(self) -> float:
        """The most multiplications and additions a second that its threads can do."""
        spin = Spin(self.machine, PEAK_ROUNDS)
        return spin.operations / min(self.seconds_of(Sequence([spin])) for _ in range(10))

    def bind(self, operations: list[op.Operation], keep_packed_filters: bool = False) -> Program:
        steps: list[Step] = []
        calls: list[Kernel | Callable[[], object]] = []
        for operation in operations:
            name, tasks, parts = "reference", 1, []
            for part in widen_groups(operation, self.machine.lanes):
                if choice := self._choose(part, keep_packed_filters):
                    name, shared = choice[0], choice[1].threads == self.threads
                    tasks = choice[1].tasks if shared else 1
                parts.append(choice[1] if choice else reference_step(part).run)
            steps.append(Step(operation, _in_turn(parts), name, tasks))
            calls += parts
        return CompiledProgram(steps, calls)

    def _choose(
        self, operation: op.Operation, keep_packed_filters: bool
    ) -> tuple[str, Kernel] | None:
        """The name and the kernel for an operation, if it has one."""
        work = sum(tensor.size for tensor in (*operation.reads, *operation.writes))
        machine = self._machine_for(work)
        match operation:
            case op.Convolve() | op.InputGradient():
                plan = convolutions.convolution(
                    operation, machine, self.algorithm, keep_packed_filters
                )
                kernel = CONVOLUTIONS.get(plan.algorithm, _winograd.Winograd)
                return plan.algorithm, kernel(machine, operation, plan)
            case op.FilterGradient():
                plan = convolutions.filter_gradient(operation, machine, self.algorithm)
                kernel = FILTER_GRADIENTS.get(plan.algorithm, _winograd.WinogradGradient)
                return plan.algorithm, kernel(machine, operation, plan)
            case op.Pool() | op.Unpool():
                kernel = _pool.Pool if isinstance(operation, op.Pool) else _pool.Unpool
                return "pool", kernel(machine, operation, cutting.pooling(operation, machine))
            case op.Pointwise(x, result) if result.stage.activation in self.fused_activations:
                return "pointwise", _stage.Pointwise(machine, cutting.pointwise(x.shape), x, result)
            case op.Softmax(x, result, temperature):
                return "compiled", _loss.Softmax(machine, x, result, temperature)
        plain = PLAIN_KERNELS.get(type(operation))
        return ("compiled", plain(machine, operation)) if plain else None


def _in_turn(parts: list[Any]) -> Callable[[], object]:
    """One function for kernels and Python functions, with each stretch of kernels as one call."""
    calls: list[Callable[[], object]] = []
    for compiled, stretch in groupby(parts, lambda part: isinstance(part, Kernel)):
        members = list(stretch)
        calls += [Sequence(members)] if compiled else members
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


class CompiledProgram(Program):
    """Its kernels take turns with one workspace."""

    def __init__(self, steps: list[Step], calls: list[Any]) -> None:
        super().__init__(steps)
        self._kernels = [call for call in calls if isinstance(call, Kernel)]
        floats = max((kernel.workspace_floats for kernel in self._kernels), default=0)
        workspace = aligned_empty(floats + 1, np.float32)
        self.nbytes = workspace.nbytes + 4 * sum(kernel.kept_floats for kernel in self._kernels)
        for kernel in self._kernels:
            kernel.attach(workspace)
        self._call = _in_turn(calls)

    def _run(self) -> None:
        self._call()

    def refresh(self) -> None:
        for kernel in self._kernels:
            kernel.refresh()
