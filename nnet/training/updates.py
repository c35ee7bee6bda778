"""Steps that are under way. A GPU is given its next before the last one's loss is read."""

import math
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from nnet._support.ranks import Ranks
from nnet._support.signals import Signals
from nnet.backends.base import Loss
from nnet.data import Batch
from nnet.network import Network
from nnet.training.average import Average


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
    def __init__(
        self, network: Network, batches: Iterator[Batch], ranks: Ranks, average: Average
    ) -> None:
        self._network, self._batches, self._average = network, batches, average
        self._running: deque[tuple[int, float, Batch, Loss]] = deque()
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
        start, network = time.perf_counter(), self._network
        rate = network._next_rate()
        read = network._start_step(
            network._from_loader(batch.images), batch.targets, chained=bool(self._running)
        )
        self._average.update()
        self._running.append((network.step, rate, batch, read))
        self._working += time.perf_counter() - start

    def finish(self, leaving: int = 0) -> Iterator[Update]:
        """All but so many, oldest first. A loss that is not finite takes back the later ones."""
        while len(self._running) > leaving:
            step, rate, batch, read = self._running.popleft()
            start, loss = time.perf_counter(), read()
            self._working += time.perf_counter() - start
            while self._running and not math.isfinite(loss):
                self._running.popleft()[-1]()
            yield Update(step, rate, batch, loss)
