"""Steps that are under way. A GPU is given its next before the last one's loss is read."""

import math
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from nnet._support.ranks import Ranks
from nnet._support.signals import Signals
from nnet.backends.base import PendingLoss
from nnet.data import Batch
from nnet.learner.learner import Learner


class Waiting(NamedTuple):
    """Shares of the steps' time so far."""

    for_data: float
    for_ranks: float


class Update(NamedTuple):
    step: int
    rate: float
    batch: Batch | None  # of a step that an earlier process made, none is left
    loss: float


class Updates:
    def __init__(self, learner: Learner, batches: Iterator[Batch], ranks: Ranks) -> None:
        self._learner, self._batches = learner, batches
        self._running: deque[tuple[int, float, Batch, PendingLoss]] = deque()
        self._ranks, self._gradients = ranks, ranks.sums("gradients")
        self._gradients.waited = self._loading = self._working = 0.0

    @property
    def waiting(self) -> Waiting:
        total = (self._loading + self._working) or 1
        return Waiting(self._loading / total, self._gradients.waited / total)

    def next_batch(self, signals: Signals) -> Batch:
        """A signal or a fault in the data, on any rank, stops all before their next step."""
        start = time.perf_counter()
        with self._ranks.sharing_errors():
            signals.check()
            batch = next(self._batches)
            signals.check()
            loaded = time.perf_counter()
        waited = time.perf_counter() - loaded if self._ranks.size > 1 else 0
        self._loading += loaded - start
        self._working += waited
        self._gradients.waited += waited
        return batch

    def start(self, batch: Batch) -> None:
        start, learner = time.perf_counter(), self._learner
        rate = learner.next_rate()
        read = learner.start_step(
            learner.model.from_loader(batch.images), batch.targets, chained=bool(self._running)
        )
        if learner.state.average and learner.recipe.ema_alpha:
            learner.state.average.update(learner.recipe.ema_alpha, learner.state.step)
        self._running.append((learner.state.step, rate, batch, read))
        self._working += time.perf_counter() - start

    def finish(self, leaving: int = 0) -> Iterator[Update]:
        """Waits for all steps but the last `leaving`, and yields each, oldest first.

        A loss that is not finite takes back the later steps.
        """
        while len(self._running) > leaving:
            step, rate, batch, read = self._running.popleft()
            start, loss = time.perf_counter(), read()
            self._working += time.perf_counter() - start
            while self._running and not math.isfinite(loss):
                self._running.popleft()[-1]()
            yield Update(step, rate, batch, loss)
