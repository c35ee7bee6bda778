"""The compiled back end: picks a kernel for each operation, and runs the rest as the reference."""

import math
import os
from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np

from nnet import _conv, _pool
from nnet._kernels import (
    _attention,
    _depthwise,
    _draws,
    _gather,
    _loss,
    _matrices,
    _norm,
    _optim,
    _resize,
    _stage,
    _standardize,
    _winograd,
)
from nnet._kernels._kernel import INSTRUCTION_SETS, OPENMP, Copy, Kernel, Machine, Sequence, Spin
from nnet._support.arrays import Array, aligned_empty
from nnet._support.errors import Error, printable
from nnet._support.threads import Budget, cpu_budget
from nnet.backends.base import Backend, Feed, Program, Step
from nnet.backends.cpu import convolutions, cutting, maps
from nnet.backends.cpu.groups import widen_groups
from nnet.backends.reference import reference_step
from nnet.ir import operations as op
from nnet.ir.formulas import Formula

# Waking the other threads costs about as much as this much work, counted in floats touched.
PARALLEL_WORK = 20_000
PEAK_ROUNDS = 4_000_000

CONVOLUTIONS = {"direct": _conv.Convolution, "depthwise": _depthwise.Depthwise}
FILTER_GRADIENTS = {"direct": _conv.FilterGradient, "depthwise": _depthwise.DepthwiseGradient}
PLANNED_KERNELS: dict[type[op.Operation], Callable[..., Kernel]] = {
    op.Pool: _pool.Pool,
    op.Unpool: _pool.Unpool,
    op.Attend: _attention.Attend,
    op.AttendGradient: _attention.AttendGradient,
    op.Standardize: _standardize.Standardize,
    op.StandardizeGradient: _standardize.StandardizeGradient,
}
PLAIN_KERNELS: dict[type[op.Operation], Callable[[Machine, op.Operation], Kernel]] = {
    op.Moments: _norm.Moments,
    op.Normalize: _norm.Normalize,
    op.NormalizeGradient: _norm.NormalizeGradient,
    op.BiasGradient: _norm.BiasGradient,
    op.GroupNormalize: _norm.GroupNormalize,
    op.GroupNormalizeGradient: _norm.GroupNormalizeGradient,
    op.Gather: _gather.Gather,
    op.Scatter: _gather.Scatter,
    op.Dropout: _draws.Dropout,
    op.Uniform: _draws.Uniform,
    op.Softmax: _loss.Softmax,
    op.SoftmaxLoss: _loss.SoftmaxLoss,
    op.AddLoss: _loss.AddLoss,
    op.Update: _optim.Optimizer,
}


class Cpu(Backend):
    """`instruction_set` defaults to NNET_ISA, or else the best. `algorithm` forces one on the
    convolutions that it can do; NNET_WINOGRAD=0 forces the direct one."""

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

    def can_fuse(self, work: op.Stage | Formula) -> bool:
        if isinstance(work, op.Stage):
            return work.activation in _stage.FUSED_ACTIVATIONS
        return maps.has_kernel(work)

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
        if operation.changes_other_floats:
            return None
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
                plan = cutting.pooling(operation, machine)
                return "pool", PLANNED_KERNELS[type(operation)](machine, operation, plan)
            case op.Pointwise(x, result) if self.can_fuse(result.stage):
                grid = cutting.pointwise(x.shape, result.stage.sums_by_image)
                return "pointwise", _stage.Pointwise(machine, grid, x, result)
            case op.Map(formula, _, shape) if self.can_fuse(formula):
                machine = self._machine_for(max(work, len(formula) * math.prod(shape) // 4))
                return "formula", maps.map_kernel(machine, operation)
            case op.Multiply(a, _, result):
                machine = self._machine_for(work + result.size * a.shape[-1] // 32)
                blocks = cutting.matrix_blocks(operation, machine)
                return "product", _matrices.Multiply(machine, operation, blocks)
            case op.Attend(inputs) | op.AttendGradient(inputs):
                sides = cutting.attention_blocks(inputs, machine)
                return "attention", PLANNED_KERNELS[type(operation)](machine, operation, sides)
            case op.Standardize(source) | op.StandardizeGradient(source):
                grid = cutting.whole_pixels(source.tensor.shape)
                return "compiled", PLANNED_KERNELS[type(operation)](machine, operation, grid)
            case op.Resize():
                plan = cutting.resizing(operation, machine)
                return "resize", _resize.Resize(machine, operation, plan)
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
