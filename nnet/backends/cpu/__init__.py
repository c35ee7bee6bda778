"""The compiled back end: picks a kernel for each operation, and runs the rest as the reference."""

import math
import os
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from nnet import _conv, _pool
from nnet._kernels import (
    _attention,
    _chain,
    _depthwise,
    _draws,
    _gather,
    _loss,
    _matrices,
    _norm,
    _optim,
    _quantized,
    _resize,
    _rounded,
    _stage,
    _standardize,
    _winograd,
)
from nnet._kernels._kernel import INSTRUCTION_SETS, OPENMP, Copy, Kernel, Machine, Sequence, Spin
from nnet._support.arrays import Array, aligned_empty
from nnet._support.errors import Error, printable
from nnet._support.precision import BITS
from nnet._support.threads import Budget, cpu_budget
from nnet.backends.base import PLAIN, Backend, Binding, Feed, Program, Step
from nnet.backends.commons import Commons
from nnet.backends.cpu import chains, convolutions, cutting, filter_gradients, maps, methods
from nnet.backends.cpu.groups import widen_groups
from nnet.backends.reference import reference_step
from nnet.ir import operations as op
from nnet.ir.formulas import Formula
from nnet.ir.tensor import Tensor

# Waking the other threads costs about as much as this much work, counted in floats touched.
PARALLEL_WORK = 20_000
PEAK_ROUNDS = 4_000_000

# By algorithm and by bits. Winograd's are the rest.
CONVOLUTIONS = {
    ("direct", 32): _conv.Convolution,
    ("direct", 16): _rounded.RoundedConvolution,
    ("direct", 8): _quantized.QuantizedConvolution,
    ("depthwise", 32): _depthwise.Depthwise,
    ("pool", 32): _pool.Pool,
}
FILTER_GRADIENTS = {
    ("direct", 32): _conv.FilterGradient,
    ("direct", 16): _rounded.RoundedFilterGradient,
    ("depthwise", 32): _depthwise.DepthwiseGradient,
}
# Their kernels touch tensors only through loads and stores.
PORTED = op.Convolve, op.InputGradient, op.FilterGradient, op.Pool, op.Unpool, op.Resize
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


class Choice(NamedTuple):
    name: str
    kernel: Kernel
    bits: int = 32


class Cpu(Backend):
    """`instruction_set` defaults to NNET_ISA, or else the best. `algorithm` forces one on the
    convolutions that it can do; NNET_WINOGRAD=0 forces the direct one."""

    always_rounds = (
        False  # tests have it take the fewest bits that are safe, even where that is slower
    )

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

    def bind(self, operations: list[op.Operation], binding: Binding = PLAIN) -> Program:
        steps: list[Step] = []
        calls: list[Kernel | Callable[[], object]] = []
        for operation in operations:
            if isinstance(operation, op.Chain):
                chain, own_steps = self._bind_chain(operation, binding)
                steps, calls = [*steps, *own_steps], [*calls, chain]
                continue
            name, tasks, bits, parts = "reference", 1, 32, []
            widened = widen_groups(operation, self.machine.lanes)
            choices = self._choices(operation, binding)
            if len(widened) > 1:  # joined groups would share a scale, and so spoil each other
                choices = choices._replace(least_bits=32)
            for part in widened:
                if choice := self._choose(part, choices):
                    name, kernel, bits = choice
                    tasks = kernel.tasks if kernel.threads == self.threads else 1
                parts.append(choice.kernel if choice else reference_step(part).run)
            steps.append(Step(operation, _in_turn(parts), name, tasks, bits))
            calls += parts
        return CompiledProgram(steps, calls, binding.commons)

    def chained(
        self, operations: list[op.Operation], keep: Collection[Tensor], binding: Binding
    ) -> list[op.Operation]:
        if binding.commons is None:
            return operations
        return chains.chained(operations, keep, partial(self._link_plan, binding), self.machine)

    def _link_plan(self, binding: Binding, link: chains.Link) -> cutting.Plan | None:
        """Its plan on its own, if it can be in a chain."""
        if (
            link.result.stage.sums
            or len(link.result.shape) != 4
            or len(link.source.tensor.shape) != 4
        ):
            return None
        if isinstance(link, op.Pool):
            return None if link.winners else cutting.pooling(link, self.machine)
        if link.filters.root.memory is None or len(widen_groups(link, self.machine.lanes)) > 1:
            return None
        choices = self._choices(link, replace(binding, keeps_filters=True))
        plan = convolutions.convolution(link, self.machine, choices)
        cuts_rows = (
            plan.bits == 8 and plan.grid.taps > 1 and plan.grid.band[2] < link.result.shape[2]
        )
        return plan if choices.keeps and not cuts_rows else None

    def _bind_chain(self, operation: op.Chain, binding: Binding) -> tuple[Kernel, list[Step]]:
        """Its kernel, and a step by which each link can be timed."""
        links, machine = operation.links, self.machine
        alone = [plan for link in links if (plan := self._link_plan(binding, link))]
        plans = chains.link_plans(links, alone, machine)
        kernels = [
            CONVOLUTIONS.get((plan.algorithm, plan.bits), _winograd.Winograd)(machine, link, plan)
            for link, plan in zip(links, plans, strict=True)
        ]
        chain = _chain.Chain(machine, kernels, chains.ring_rows(plans))
        runs = [Sequence([_chain.OneLink(machine, chain, n)]) for n in range(len(links))]
        return chain, [
            Step(link, run, f"{plan.algorithm}, chained", chain.tasks, plan.bits)
            for link, run, plan in zip(links, runs, plans, strict=True)
        ]

    def _choices(self, operation: op.Operation, binding: Binding) -> methods.Choices:
        commons, filters = binding.commons, getattr(operation, "filters", None)
        # Filters that the program itself computes may differ from call to call.
        keeps = (
            binding.keeps_filters and commons and filters and not commons.has_lent(filters.array)
        )
        return methods.Choices(
            self.algorithm,
            BITS[binding.precision],
            self.always_rounds,
            as_for_one_image=binding.keeps_filters or binding.precision == "int8",
            kept_filters=commons.kept_filters if commons and keeps else None,
        )

    def _choose(self, operation: op.Operation, choices: methods.Choices) -> Choice | None:
        """The kernel for an operation, if it has one."""
        if operation.changes_other_floats:
            return None
        work = sum(tensor.size for tensor in (*operation.reads, *operation.writes))
        machine = self._machine_for(work)
        match operation:
            case op.Convolve() | op.InputGradient():
                plan = convolutions.convolution(operation, machine, choices)
                kernel = CONVOLUTIONS.get((plan.algorithm, plan.bits), _winograd.Winograd)
                return Choice(plan.algorithm, kernel(machine, operation, plan), plan.bits)
            case op.FilterGradient():
                plan = filter_gradients.filter_gradient(operation, machine, choices)
                kernel = FILTER_GRADIENTS.get(
                    (plan.algorithm, plan.bits), _winograd.WinogradGradient
                )
                return Choice(plan.algorithm, kernel(machine, operation, plan), plan.bits)
            case op.Pool() | op.Unpool():
                plan = cutting.pooling(operation, machine)
                return Choice("pool", PLANNED_KERNELS[type(operation)](machine, operation, plan))
            case op.Pointwise(x, result) if self.can_fuse(result.stage):
                grid = cutting.pointwise(x.shape, result.stage.sums_by_image)
                return Choice("pointwise", _stage.Pointwise(machine, grid, x, result))
            case op.Map(formula, _, shape) if self.can_fuse(formula):
                machine = self._machine_for(max(work, len(formula) * math.prod(shape) // 4))
                return Choice("formula", maps.map_kernel(machine, operation))
            case op.Multiply(a, _, result):
                machine = self._machine_for(work + result.size * a.shape[-1] // 32)
                rounded = methods.rounds_matrices(operation, machine, choices)
                blocks = cutting.matrix_blocks(operation, rounded, machine)
                product = _matrices.RoundedMultiply if rounded else _matrices.Multiply
                return Choice("product", product(machine, operation, blocks), 16 if rounded else 32)
            case op.Attend(inputs) | op.AttendGradient(inputs):
                sides = cutting.attention_blocks(inputs, machine)
                return Choice(
                    "attention", PLANNED_KERNELS[type(operation)](machine, operation, sides)
                )
            case op.Standardize(source) | op.StandardizeGradient(source):
                grid = cutting.whole_pixels(source.tensor.shape)
                return Choice(
                    "compiled", PLANNED_KERNELS[type(operation)](machine, operation, grid)
                )
            case op.Resize():
                plan = cutting.resizing(operation, machine)
                return Choice("resize", _resize.Resize(machine, operation, plan))
        plain = PLAIN_KERNELS.get(type(operation))
        return Choice("compiled", plain(machine, operation)) if plain else None


def _in_turn(parts: list[Any]) -> Callable[[], object]:
    """One function for kernels and Python functions, with each stretch of kernels as one call."""
    calls: list[Callable[[], object]] = []
    for compiled, stretch in groupby(parts, lambda part: isinstance(part, Kernel)):
        members = list(stretch)
        calls += [Sequence(members)] if compiled else members
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


class CompiledProgram(Program):
    """Its kernels take turns with one workspace. A thread's scratch lies at the same place for all
    of them, and so never has to be fetched from another core's cache."""

    def __init__(self, steps: list[Step], calls: list[Any], commons: Commons | None) -> None:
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
        self._call = _in_turn(calls)

    def _run(self) -> None:
        self._call()

    def refresh(self) -> None:
        for kernel in self._kernels:
            kernel.refresh()
