"""The Recipe. It knows nothing of the model, and a change to it makes a new one."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from nnet.ir.operations import UpdateRule
from nnet.recipes.data import DataRecipe
from nnet.recipes.schedule import Schedule


def _steps(epochs: float, max_batches: int, images: int, batch: int) -> int:
    return max_batches or math.ceil(epochs * images / batch)


@dataclass(frozen=True)
class WrittenSchedule:
    """A schedule as its cfg has it, where a user has given the run another length."""

    epochs: float
    max_batches: int
    batch: int | None
    burn_in: int | None  # None where the cfg has none, or the user has set it too
    steps: tuple[int, ...] | None


@dataclass(frozen=True)
class Recipe:
    batch: int
    subdivisions: int
    sync_batchnorm: bool
    precision: str
    rule: UpdateRule
    schedule: Schedule
    max_batches: int
    epochs: float
    data: DataRecipe
    patience: int
    ema_alpha: float
    tensorboard: bool
    valid_every: int
    checkpoint_every: int
    keep_checkpoints: int
    solve_head: str = "no"  # or "first", before the steps; or "only", in place of them
    written: WrittenSchedule | None = None
    stretched: tuple[str, ...] = ()  # the schedule's keys that `for_epoch` has changed

    @property
    def only_solves(self) -> bool:
        return self.solve_head == "only"

    @property
    def needs_epoch(self) -> bool:
        """Whether its length or its schedule depends on the number of training images."""
        return bool(self.epochs or (self.written and self.written.epochs))

    def length(self, images: int) -> int:
        """The run's steps, on so many training images."""
        return 1 if self.only_solves else _steps(self.epochs, self.max_batches, images, self.batch)

    def for_epoch(self, images: int) -> Self:
        """The recipe with burn_in and steps stretched as the user has stretched the run's
        length."""
        if not (written := self.written):
            return self
        before = _steps(written.epochs, written.max_batches, images, written.batch or self.batch)
        if not before:
            return self

        def stretched(step: int) -> int:
            return round(step * self.length(images) / before)

        changes: dict[str, Any] = {}
        if written.burn_in is not None:
            changes["burn_in"] = stretched(written.burn_in)
        if written.steps is not None:
            changes["steps"] = tuple(map(stretched, written.steps))
        return replace(self, schedule=replace(self.schedule, **changes), stretched=tuple(changes))
