"""The compiled back end: picks a kernel for each operation, and runs the rest as the reference."""

import os
from collections.abc import Callable
from itertools import groupby

import numpy as np

from nnet import _conv, _depthwise, _dropout, _loss, _norm, _optim, _pool, _stage, _winograd
from nnet import operations as op
from nnet._kernel import INSTRUCTION_SETS, OPENMP, Kernel, Machine, Sequence
from nnet.backends.base import Program, Step
from nnet.backends.cpu import plans
from nnet.backends.reference import reference_step
from nnet.errors import Error, printable
from nnet.tensor import aligned_empty
from nnet.threads import Budget, cpu_budget

# Waking the other threads costs about as much as this much work, counted in floats touched.
PARALLEL_WORK = 20_000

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


class Cpu:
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

    def describe(self) -> str:
        threads, reason = self.budget
        return f"cpu: {self.instruction_set}, {threads} thread{'s' * (threads > 1)} ({reason})"

    def machine(self) -> Machine:
        return Machine(self.instruction_set, self.budget.threads)

    def bind(self, operations: list[op.Operation], steady: bool = False) -> Program:
        chosen = [self._choose(operation, steady) for operation in operations]
        kernels = [choice[1] for choice in chosen if choice]
        floats = max((kernel.workspace_floats for kernel in kernels), default=0)
        workspace = aligned_empty(floats + 1, np.float32)
        for kernel in kernels:
            kernel.attach(workspace)
        steps = [
            Step(operation, Sequence([choice[1]]), choice[0], choice[1].tasks)
            if choice
            else reference_step(operation)
            for operation, choice in zip(operations, chosen, strict=True)
        ]
        return CompiledProgram(steps, [choice[1] if choice else None for choice in chosen])

    def _choose(self, operation: op.Operation, steady: bool) -> tuple[str, Kernel] | None:
        """The name and the kernel for an operation, if it has one."""
        work = sum(tensor.size for tensor in (*operation.reads(), *operation.writes()))
        machine = self.machine() if work >= PARALLEL_WORK else Machine(self.instruction_set, 1)
        match operation:
            case op.Convolve() | op.InputGradient():
                plan = plans.convolution(operation, machine, self.algorithm, steady)
                kernel = CONVOLUTIONS.get(plan.algorithm, _winograd.Winograd)
                return plan.algorithm, kernel(machine, operation, plan)
            case op.FilterGradient():
                plan = plans.filter_gradient(operation, machine, self.algorithm)
                kernel = FILTER_GRADIENTS.get(plan.algorithm, _winograd.WinogradGradient)
                return plan.algorithm, kernel(machine, operation, plan)
            case op.Pool() | op.Unpool():
                kernel = _pool.Pool if isinstance(operation, op.Pool) else _pool.Unpool
                return "pool", kernel(machine, operation, plans.pooling(operation, machine))
            case op.Pointwise(x, result) if result.stage.activation in op.FUSED_ACTIVATIONS:
                return "pointwise", _stage.Pointwise(machine, plans.pointwise(x.shape), x, result)
            case op.Softmax(x, result, temperature):
                return "compiled", _loss.Softmax(machine, x, result, temperature)
        plain = PLAIN_KERNELS.get(type(operation))
        return ("compiled", plain(machine, operation)) if plain else None


class CompiledProgram(Program):
    """Joins each stretch of kernels into one call."""

    def __init__(self, steps: list[Step], kernels: list[Kernel | None]) -> None:
        super().__init__(steps)
        self._kernels = [kernel for kernel in kernels if kernel]
        self._calls: list[Callable[[], object]] = []
        for compiled, stretch in groupby(zip(steps, kernels, strict=True), lambda p: bool(p[1])):
            if compiled:
                self._calls.append(Sequence([kernel for _, kernel in stretch if kernel]))
            else:
                self._calls += [step.run for step, _ in stretch]

    def __call__(self) -> None:
        for call in self._calls:
            call()

    def refresh(self) -> None:
        for kernel in self._kernels:
            kernel.refresh()
