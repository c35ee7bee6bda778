"""What the engine needs of a back end. The defaults suit those that compute on the host."""

import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from nnet._support.arrays import Array, aligned_empty, aligned_zeros, assign
from nnet._support.limits import SMALLER, check_memory
from nnet._support.ranks import Ranks
from nnet._support.threads import Budget
from nnet.backends.commons import Commons
from nnet.ir import operations as op
from nnet.ir.formulas import Formula
from nnet.ir.tensor import Tensor

Feed = Callable[[Array], None]
PendingLoss = Callable[[], float]  # waits for its step to finish


@dataclass(frozen=True)
class Step:
    """One operation, bound to memory."""

    operation: op.Operation
    run: Callable[[], object]
    kernel: str = "reference"
    tasks: int = 1
    bits: int = 32  # of its products' terms; fewer mean integers


@dataclass(frozen=True)
class Binding:
    """How a program is to be made."""

    precision: str = "float32"  # any other is one that the back end gains from
    commons: Commons | None = None  # for a model's predictions
    keeps_filters: bool = False  # among the commons, and packs them again only when refreshed


PLAIN = Binding()


class Program:
    """Steps that run in order."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.seconds = 0.0  # that the caller has spent in it so far
        self.nbytes = 0  # of the memory that was set aside for it

    def __call__(self) -> None:
        start = time.perf_counter()
        self._run()
        self.seconds += time.perf_counter() - start

    def _run(self) -> None:
        for step in self.steps:
            step.run()

    def refresh(self) -> None:
        """Tells a program that keeps packed filters that the parameters have changed."""


class Clock:
    """The two small arrays through which programs learn of each step, and report its loss."""

    def __init__(self, seed: int) -> None:
        self.counters, self.scalars = np.array([seed, 0, 0], np.int64), np.zeros(2)

    def start_step(self, step: int, rate: float, chained: bool) -> None:
        """A `chained` step inherits a loss that is not finite, and so makes no update."""
        self.counters[op.STEP], self.counters[op.FIRST_POSITION] = step, 0
        self.scalars[op.RATE] = rate
        if not chained or np.isfinite(self.scalars[op.LOSS]):
            self.scalars[op.LOSS] = 0

    def start_pass(self, position: int) -> None:
        self.counters[op.FIRST_POSITION] = position

    def loss(self) -> PendingLoss:
        return partial(float, self.scalars[op.LOSS])


class Reducer:
    """Sums a back end's arrays across ranks, in place, while other work goes on."""

    name = "MPI"
    needs_polling = True

    def __init__(self, ranks: Ranks) -> None:
        self.sums = ranks.sums("gradients")

    def start(self, array: Array) -> None:
        self.sums.start(array)

    def poll(self) -> None:
        self.sums.poll()

    def finish(self) -> None:
        """Work that is started after this sees the sums."""
        self.sums.finish()

    def abort(self) -> None:
        """After a failure: gives up sums that other ranks may never join."""


class Backend:
    device = "cpu"
    budget = Budget(1, "it has no threads")  # which loaders keep to as well
    lookahead = 0  # steps worth starting before an earlier one's loss is read
    plain_readers: tuple[type[op.Operation], ...] = ()  # whose loads can have no stage

    @property
    def threads(self) -> int:
        return self.budget.threads

    def describe(self) -> str:
        """What will run, for the first lines of a log."""
        raise NotImplementedError

    def can_fuse(self, work: op.Stage | Formula) -> bool:
        """Whether its other operations can do this work on their way."""
        return True

    def gains_from(self, precision: str) -> bool:
        """Whether it has products in "mixed" or in "int8" that are faster than float32's."""
        return False

    def can_take_bfloat16(self, operation: op.Operation) -> bool:
        """Whether the tensors that this operation loads and stores may be bfloat16."""
        return False

    def chained(
        self, operations: list[op.Operation], keep: Collection[Tensor], binding: Binding
    ) -> list[op.Operation]:
        """The operations, with any that it does better together joined into chains."""
        return operations

    def bind(self, operations: list[op.Operation], binding: Binding = PLAIN) -> Program:
        """Binds operations whose tensors have their memory."""
        raise NotImplementedError

    def active(self) -> AbstractContextManager[object]:
        """The context for all use of its arrays and programs."""
        return nullcontext()

    def empty(self, count: int, dtype: DTypeLike) -> Array:
        return aligned_empty(count, dtype)

    def zeros(self, count: int, dtype: DTypeLike) -> Array:
        return aligned_zeros(count, dtype)

    def check_room(self, size: int, what: str) -> None:
        """Refuses buffers that were allocated but would not fit once they are written to. A GPU has
        refused them already."""
        if self.device == "cpu":
            check_memory(size, what, SMALLER, is_mapped=True)

    def feed(self, destination: Array) -> Feed:
        """A function that copies a caller's array into a program's input."""
        return partial(assign, destination)

    def clock(self, seed: int) -> Clock:
        return Clock(seed)

    def reducer(self, ranks: Ranks) -> Reducer:
        return Reducer(ranks)

    def synchronize(self) -> None:
        """Waits for all work that has been started."""

    def seconds_of(self, function: Callable[[], object]) -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start
