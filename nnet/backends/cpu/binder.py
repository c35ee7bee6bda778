"""Picks a kernel for each operation of a program, and leaves the rest to the reference."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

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
from nnet._kernels._kernel import Kernel, Machine, Sequence
from nnet._support.precision import BITS
from nnet.backends.base import Binding, Step
from nnet.backends.cpu import chains, convolutions, cutting, filter_gradients, maps, methods
from nnet.backends.cpu.groups import widen_groups
from nnet.backends.reference import reference_step
from nnet.ir import operations as op
from nnet.ir.formulas import Formula
from nnet.ir.tensor import Tensor

# Waking the other threads costs about as much as this much work, counted in floats touched.
PARALLEL_WORK = 20_000
CACHED_MODEL = 1 << 21  # weights that stay in a shared cache from one prediction to the next

Part = Kernel | Callable[[], object]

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


def can_fuse(work: op.Stage | Formula) -> bool:
    if isinstance(work, op.Stage):
        return work.activation in _stage.FUSED_ACTIVATIONS
    return maps.has_kernel(work)


def machine_for(machine: Machine, work: int) -> Machine:
    return machine if work >= PARALLEL_WORK else machine.alone()


class Binder:
    """For the operations of one program. `allowed` has the back end's own settings."""

    def __init__(
        self,
        machine: Machine,
        allowed: methods.Choices,
        binding: Binding,
        operations: list[op.Operation],
    ) -> None:
        self.machine, self._binding, self._operations = machine, binding, operations
        links = [link for o in operations for link in (o.links if isinstance(o, op.Chain) else [o])]
        weights = sum(link.filters.size for link in links if isinstance(link, op.Convolve))
        self._choices = allowed._replace(
            least_bits=BITS[binding.precision],
            as_for_one_image=binding.keeps_filters or binding.precision == "int8",
            weights_are_cached=weights <= CACHED_MODEL,
        )

    def steps(self) -> tuple[list[Step], list[Part]]:
        """The steps, and what runs them all in turn."""
        steps, parts = list[Step](), list[Part]()
        for operation in self._operations:
            own_steps, own_parts = self._bind(operation)
            steps += own_steps
            parts += own_parts
        return steps, parts

    def _bind(self, operation: op.Operation) -> tuple[list[Step], list[Part]]:
        if isinstance(operation, op.Chain):
            return self._bind_chain(operation)
        name, tasks, bits, parts = "reference", 1, 32, list[Part]()
        widened, choices = widen_groups(operation, self.machine.lanes), self._choices_for(operation)
        if len(widened) > 1:  # joined groups would share a scale, and so spoil each other
            choices = choices._replace(least_bits=32)
        for part in widened:
            if choice := self._choose(part, choices):
                name, kernel, bits = choice
                tasks = kernel.tasks if kernel.threads == self.machine.threads else 1
            parts.append(choice.kernel if choice else reference_step(part).run)
        return [Step(operation, in_turn(parts), name, tasks, bits)], parts

    def _choices_for(self, operation: op.Operation) -> methods.Choices:
        kept = self._shelf_for(operation) if self._binding.keeps_filters else None
        return self._choices._replace(kept_filters=kept)

    def _shelf_for(self, operation: op.Operation) -> cutting.KeptFilters | None:
        """Where its packed filters could be kept. Those that the program computes may change."""
        commons, filters = self._binding.commons, getattr(operation, "filters", None)
        if commons is None or filters is None or filters.root.memory is None:
            return None
        return None if commons.has_lent(filters.array) else commons.kept_filters

    def chained(self, keep: Collection[Tensor]) -> list[op.Operation]:
        return chains.chained(self._operations, keep, self._link_plan, self.machine)

    def _link_plan(self, link: chains.Link) -> cutting.Plan | None:
        """The plan that it has on its own, if it can be in a chain."""
        if link.result.stage.sums or {len(link.result.shape), len(link.source.tensor.shape)} != {4}:
            return None
        if isinstance(link, op.Pool):
            return None if link.winners else cutting.pooling(link, self.machine)
        shelf = self._shelf_for(link)
        if shelf is None or len(widen_groups(link, self.machine.lanes)) > 1:
            return None
        plan = convolutions.convolution(link, self.machine, self._choices_for(link))
        has_whole_rows = plan.grid.band[2] == plan.grid.horizontal.cells
        if plan.packing == "none" or (plan.is_rounded_by_band and not has_whole_rows):
            return None
        return replace(plan, packing="kept", kept_filters=shelf)

    def _bind_chain(self, operation: op.Chain) -> tuple[list[Step], list[Part]]:
        """Each link has a step, by which it can be timed."""
        links, machine = operation.links, self.machine
        plans = chains.link_plans(links, list(filter(None, map(self._link_plan, links))))
        kernels = [
            CONVOLUTIONS.get((plan.algorithm, plan.bits), _winograd.Winograd)(machine, link, plan)
            for link, plan in zip(links, plans, strict=True)
        ]
        chain = _chain.Chain(machine, kernels, chains.ring_rows(plans))
        runs = [Sequence([_chain.OneLink(machine, chain, n)]) for n in range(len(links))]
        steps = [
            Step(link, run, f"{plan.algorithm}, chained", chain.tasks, plan.bits)
            for link, run, plan in zip(links, runs, plans, strict=True)
        ]
        return steps, [chain]

    def _choose(self, operation: op.Operation, choices: methods.Choices) -> Choice | None:
        """The kernel for an operation, if it has one."""
        if operation.changes_other_floats:
            return None
        work = sum(tensor.size for tensor in (*operation.reads, *operation.writes))
        machine = machine_for(self.machine, work)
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
            case op.Pointwise(x, result) if can_fuse(result.stage):
                grid = cutting.pointwise(x.shape, result.stage.sums_by_image)
                return Choice("pointwise", _stage.Pointwise(machine, grid, x, result))
            case op.Map(formula, _, shape) if can_fuse(formula):
                machine = machine_for(self.machine, max(work, len(formula) * math.prod(shape) // 4))
                return Choice("formula", maps.map_kernel(machine, operation))
            case op.Multiply(a, _, result):
                machine = machine_for(self.machine, work + result.size * a.shape[-1] // 32)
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


def in_turn(parts: list[Any]) -> Callable[[], object]:
    """One function for kernels and Python functions, with each stretch of kernels as one call."""
    calls: list[Callable[[], object]] = []
    for compiled, stretch in groupby(parts, lambda part: isinstance(part, Kernel)):
        members = list(stretch)
        calls += [Sequence(members)] if compiled else members
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]
