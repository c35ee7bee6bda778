"""One iteration over a loader, which assembles batches ahead in background threads."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from nnet._support.arrays import Array
from nnet._support.limits import check_memory
from nnet._support.recycling import Recycler
from nnet.data.assembly import DECODED_AT_ONCE, Assembler, Stopped, Stretch, joined
from nnet.data.batch import Batch, FramedBatch
from nnet.data.samplers import Order
from nnet.data.workers import Workers

PREFETCH_BYTES = 256 << 20


@dataclass(frozen=True)
class BatchPlan:
    """A loader's settings, as they were when an iteration started."""

    order: Order
    assemble: Assembler
    batch: int
    shard: tuple[int, int]
    workers: int
    is_endless: bool  # a damaged image is then replaced, and otherwise left out
    skipped: dict[int, str]
    skip: Callable[[int, str], None]


@dataclass(frozen=True)
class Pacing:
    """What a training run decides about its batches."""

    first_step: int = 0
    subdivisions: int = 1  # they decide where a rank's slice ends
    size_at: Callable[[int], tuple[int, int]] | None = None  # the images' size, by step
    encode: Callable[[Any, int], Array] | None = None  # a kind of target's; see Targets.encode


def batches_ahead(batch_bytes: int, workers: int) -> int:
    return min(workers + 1, max(1, PREFETCH_BYTES // max(batch_bytes, 1))) if workers else 0


@dataclass(frozen=True)
class _Pending:
    images: Array
    indices: Array
    stretches: list[Future[Stretch]]


class BatchIterator(Iterator[Batch]):
    """Yields the batches. Its workers hold no reference to it, so dropping it ends them."""

    def __init__(self, plan: BatchPlan, pacing: Pacing, recycler: Recycler) -> None:
        self._plan, self._pacing, self._recycler = plan, pacing, recycler
        self._step, self._assemble = pacing.first_step, plan.assemble
        fit, largest = self._assemble.fit, len(self._slots(plan.batch))
        self._shape = largest, fit.height, fit.width, fit.channels
        self._ahead = batches_ahead(size := 4 * math.prod(self._shape), plan.workers)
        check_memory((self._ahead + 2) * size, "the loader's batches", "use a smaller batch")
        # Once glibc has freed a block this large, it stops unmapping the pages of decoded images.
        np.empty(4 * DECODED_AT_ONCE, np.uint8)
        self._pending: deque[_Pending] = deque()
        self._failure: Exception | None = None
        self._workers = Workers(plan.workers, self._assemble.stopping)

    def close(self) -> None:
        self._workers.close()
        self._pending.clear()

    def __next__(self) -> Batch:
        try:
            self._top_up()
            if self._workers.stopping.is_set():
                raise Stopped
            if not self._pending:
                raise self._failure or Stopped
            batch, encode = self._gather(self._pending.popleft()), self._pacing.encode
            if encode:
                return replace(batch, targets=encode(batch.targets, len(batch.images)))
            return batch
        except BaseException as error:
            was_closed = self._workers.stopping.is_set()  # perhaps by another thread
            self.close()
            if isinstance(error, Stopped) or (was_closed and isinstance(error, Exception)):
                raise StopIteration from None
            if isinstance(error, StopIteration):  # from a user's code; it must not end their loop
                raise RuntimeError("the source or the sampler raised StopIteration") from error
            raise

    def _slots(self, count: int) -> Array:
        """This rank's places in a batch of so many."""
        (rank, ranks), passes = self._plan.shard, self._pacing.subdivisions
        size, longer = divmod(count, ranks * passes)
        return np.arange(*(n * size + min(n, longer) for n in (rank * passes, (rank + 1) * passes)))

    def _top_up(self) -> None:
        """A sampler's error waits until the batches before it have been taken."""
        plan, stopping = self._plan, self._workers.stopping
        while len(self._pending) <= self._ahead and not (self._failure or stopping.is_set()):
            start = self._step * plan.batch
            try:
                batch = plan.order(start, start + plan.batch)
            except Exception as error:
                self._failure = error
                return
            if not len(batch):
                return
            slots = self._slots(len(batch))
            count, *size, channels = self._shape
            size = [*self._pacing.size_at(self._step)] if self._pacing.size_at else size
            images = self._recycler.take((count, *size, channels))[: len(slots)]
            # Where few batches fit in memory, several workers share each.
            parts = min(len(slots), max(1, -(-plan.workers // max(self._ahead, 1))))
            cuts = [
                slice(len(slots) * n // parts, len(slots) * (n + 1) // parts) for n in range(parts)
            ]
            jobs = (partial(self._assemble, images[cut], batch, start, slots[cut]) for cut in cuts)
            self._pending.append(
                _Pending(images, batch[slots], [self._workers.submit(j) for j in jobs])
            )
            self._step += 1

    def _gather(self, pending: _Pending) -> Batch:
        plan, parts = self._plan, [stretch.result() for stretch in pending.stretches]
        if not parts:
            return Batch(pending.images, self._assemble.no_targets(), pending.indices)
        indices, targets, frames = parts[0].indices, parts[0].targets, parts[0].frames
        if len(parts) > 1:
            indices = np.concatenate([part.indices for part in parts])
        if frames is not None:
            targets = np.concatenate([part.targets for part in parts])
            frames = np.concatenate([part.frames for part in parts if part.frames is not None])
        elif len(parts) > 1:
            targets = joined([target for part in parts for target in part.targets])
        for index, fault in (pair for part in parts for pair in part.damaged.items()):
            if index not in plan.skipped:
                plan.skip(index, fault)
        images = pending.images
        if not plan.is_endless and not (sound := indices == pending.indices).all():
            frames = None if frames is None else frames[sound]
            images, targets, indices = images[sound], targets[sound], indices[sound]
        if frames is None:
            return Batch(images, targets, indices)
        return FramedBatch(images, targets, indices, frames)
