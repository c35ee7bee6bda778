"""A training step, compiled for one shape of batch: its subdivisions, and then the update."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.ranks import Ranks
from nnet.backends.base import Clock, Feed, PendingLoss, Program, Reducer
from nnet.engine.buckets import with_reductions
from nnet.engine.compiler import Compiler
from nnet.engine.optimizer import BoundUpdate, Optimizer
from nnet.engine.weights import Block
from nnet.ir import operations as op
from nnet.ir.parameter import Parameter
from nnet.ir.recorder import Recorder, Sharing
from nnet.ir.tensor import Tensor

# From images and targets, records the losses and all gradients. It adds the losses to the scalars,
# and multiplies everything by the weight.
LossFunction = Callable[[Recorder, Tensor, Tensor, Tensor, float], None]


@dataclass(frozen=True)
class Team:
    """Ranks that cut each `batch` as one process with all their subdivisions would."""

    ranks: Ranks
    reducer: Reducer
    batch: int
    shares_norm: bool


class StepShape(NamedTuple):
    images: Shape  # of this rank
    targets: Shape  # of one image
    subdivisions: int


@dataclass(frozen=True)
class SubdivisionProgram:
    """Forward and backward through one subdivision of the batch."""

    program: Program
    feed_images: Feed
    feed_targets: Feed
    images: slice
    position: int  # of its first image, in the batch of all ranks


class _Variant(NamedTuple):
    """Subdivisions that agree in all of this share a program."""

    images: int
    accumulates: bool  # gradients are already there to add to
    reduces: bool  # it sums the gradients across ranks
    shared: int  # the images that batch norm sees on all ranks, or 0 for its own alone


class CompiledStep:
    def __init__(
        self,
        compiler: Compiler,
        clock: Clock,
        function: LossFunction,
        shape: StepShape,
        weights: Block,
        optimizer: Optimizer,
        team: Team | None,
    ) -> None:
        self.shape, self._clock, self._team, backend = shape, clock, team, compiler.backend
        batch = team.batch if team else shape.images[0]
        parts, variants = _subdivided(batch, shape.subdivisions, team)
        recorders, feeds, self.nbytes = {}, {}, 0
        for variant in dict.fromkeys(variants):
            x = compiler.input((variant.images, *shape.images[1:]))
            targets = compiler.input((variant.images, *shape.targets))
            recorder = compiler.recorder(clock, training=True, in_network=True, is_step=True)
            recorders[variant] = recorder
            recorder.accumulate = recorder.continues_step = variant.accumulates
            if team and variant.shared:
                recorder.sharing = Sharing(
                    variant.shared, variant.images, team.ranks.sums("statistics")
                )
            function(recorder, x, targets, Tensor.of(clock.scalars), 1 / batch)
            feeds[variant] = backend.feed(x.array), backend.feed(targets.array)
            self.nbytes += x.nbytes

        lists = [compiler.simplify(recorder, ()) for recorder in recorders.values()]
        arena_bytes = compiler.place(lists, ())
        programs = {}
        for variant, operations in zip(recorders, lists, strict=True):
            if team and variant.reduces:
                operations = with_reductions(operations, weights, team.reducer)
            programs[variant] = compiler.bind(operations)
        self.nbytes += arena_bytes + sum(program.nbytes for program in programs.values())

        first = parts[0].start
        self.subdivisions = [
            SubdivisionProgram(
                programs[variant],
                *feeds[variant],
                slice(part.start - first, part.stop - first),
                part.start,
            )
            for variant, part in zip(variants, parts, strict=True)
        ]
        contributions: Counter[Parameter] = Counter()
        for variant in variants * (team.ranks.size if team else 1):
            contributions.update(recorders[variant].contributions)
        self.update = BoundUpdate(optimizer, [weights], contributions, backend, clock)

    def start(self, x: Array, targets: Array, step: int, rate: float, chained: bool) -> PendingLoss:
        """Starts the step, without waiting for a GPU. The caller may change its arrays at once.

        A step whose loss is not finite changes nothing, and neither does one `chained` to it.
        """
        self._clock.start_step(step, rate, chained)
        for part in self.subdivisions:
            if part.position:
                self._clock.start_pass(part.position)
            part.feed_images(x[part.images])
            part.feed_targets(targets[part.images])
            part.program()
        if self._team:
            self._team.reducer.start(self._clock.scalars[op.LOSS :])
            self._team.reducer.finish()
        self.update(step)
        return partial(_read_loss, self._clock.loss(), self.update)


def _read_loss(pending: PendingLoss, update: BoundUpdate) -> float:
    if not math.isfinite(loss := pending()):
        update.uncount()
    return loss


def _subdivided(
    batch: int, subdivisions: int, team: Team | None
) -> tuple[list[range], list[_Variant]]:
    """This rank's parts of the batch, and the variant of the program that each needs."""
    ranks, rank = (team.ranks.size, team.ranks.rank) if team else (1, 0)
    parts = np.array_split(np.arange(batch), ranks * subdivisions)
    own = [part for part in parts[rank * subdivisions : (rank + 1) * subdivisions] if len(part)]
    variants = [
        _Variant(
            images=len(part),
            accumulates=number > 0,
            reduces=bool(team) and number == len(own) - 1,
            shared=sum(map(len, parts[number::subdivisions])) if team and team.shares_norm else 0,
        )
        for number, part in enumerate(own)
    ]
    return [range(part[0], part[-1] + 1) for part in own], variants
