"""Steps that are under way. A GPU is given its next before the last one's loss is read."""

import math
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnet.backends.base import Loss
from nnet.data import Batch
from nnet.data.sources import Source, describe
from nnet.network import Network
from nnet.ranks import Ranks
from nnet.training.average import Average


class Waiting(NamedTuple):
    """Shares of the steps' time so far."""

    for_data: float
    for_ranks: float


class Update(NamedTuple):
    step: int
    rate: float
    batch: Batch
    loss: float


class Updates:
    def __init__(
        self, network: Network, batches: Iterator[Batch], ranks: Ranks, average: Average
    ) -> None:
        self._network, self._batches, self._average = network, batches, average
        self._running: deque[tuple[int, float, Batch, Loss]] = deque()
        self._gradients = ranks.sums("gradients")
        self._gradients.waited = self._loading = self._working = 0.0

    @property
    def waiting(self) -> Waiting:
        total = self._loading + self._working
        return Waiting(self._loading / total, self._gradients.waited / total)

    def next_batch(self) -> Batch:
        start, batch = time.perf_counter(), next(self._batches)
        self._loading += time.perf_counter() - start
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


def suspects(network: Network, source: Source, batch: Batch) -> tuple[bool, str]:
    """Whether this batch shows a value that is not finite, and a clause that says where."""
    outputs = network._executor.inspect(
        network._from_loader(batch.images[: network._predicted_at_once]), None
    )
    nodes = zip(network._graph.nodes, outputs, strict=True)
    first = next((node for node, (y, _) in nodes if not np.isfinite(y).all()), None)
    bad = batch.indices[~np.isfinite(batch.images).all((1, 2, 3))]
    items = "; ".join(describe(source, i) for i in [*bad, *batch.indices][:3])
    layer = f", first in layer {first.name}" if first else ""
    clause = f"{layer} (the batch {'has NaN pixels in' if len(bad) else 'starts with'} {items})"
    return bool(first or len(bad)), clause
