"""Assembles batches in background threads. A batch is a pure function of the seed and its step."""

from __future__ import annotations

import itertools
import math
import weakref
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nnet import random
from nnet.data.augment import Augment
from nnet.data.samplers import Order, Sampler
from nnet.data.sources import Arrays, Files, Source, as_pair, check_is_source, describe, whole
from nnet.errors import Error, located, whole_number
from nnet.preprocess import Preprocess, as_image
from nnet.tensor import Array
from nnet.threads import cpu_budget

PREFETCH_BYTES = 256 << 20
MOST_WORKERS = 8  # by default

AugmentFunction = Callable[[Array, Any, "np.random.Generator"], tuple[Any, Any]]


@dataclass(frozen=True)
class Batch:
    images: Array  # (N, H, W, C), float32 from 0 to 1
    targets: Array
    indices: Array  # in the source


class Loader:
    """An iterable of batches, prepared ahead by `workers` threads; with 0, on demand.

    The epochs' orders are joined and cut into batches of `batch`, of which `shard=(rank, ranks)`
    takes its slice. `size` is (height, width); it and `channels` default to the first image's, and
    files to three channels. `augment` holds a cfg's keys, such as {"flip": 1}, or is a function
    (image, target, rng) -> (image, target). With `epochs=None` the batches never end.
    """

    def __init__(
        self,
        source: Source,
        batch: int = 64,
        size: tuple[int, int] | None = None,
        augment: Mapping[str, int] | AugmentFunction | None = None,
        sampler: Sampler = "shuffle",
        seed: int = 0,
        shard: tuple[int, int] = (0, 1),
        epochs: int | None = None,
        *,
        channels: int | None = None,
        pixel_range: float | None = None,
        workers: int | None = None,
    ) -> None:
        check_is_source(source)
        if size is not None and np.shape(size) != (2,):
            raise Error(f"size must be (height, width), not {size!r}")
        counts = {"batch": batch, "channels": channels, "size": min(size) if size else None}
        for name, count in (counts | {"workers": workers, "epochs": epochs}).items():
            if count is not None:
                whole_number(name, count, least=int(name in counts))
        if not 0 <= shard[0] < shard[1]:
            raise Error(f"shard must be (rank, ranks) with 0 <= rank < ranks, not {shard}")
        self.source, self.batch, self.size, self.channels = source, batch, size, channels
        self.augment, self.sampler, self.seed = augment, sampler, random.check_seed(seed)
        self.shard, self.epochs, self.pixel_range = shard, epochs, pixel_range
        self.workers = min(cpu_budget().threads, MOST_WORKERS) if workers is None else workers
        self._moves = Augment.from_keys({} if callable(augment) else augment or {})
        self._order()  # checks the sampler
        self._streams: weakref.WeakSet[Generator[Batch, None, None]] = weakref.WeakSet()

    def __iter__(self) -> Generator[Batch, None, None]:
        return self._from_step(0)

    def close(self) -> None:
        """Ends the threads of every iteration under way. Dropping an iterator does the same."""
        for stream in list(self._streams):
            stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _from_step(self, step: int, reuse: bool = False) -> Generator[Batch, None, None]:
        """With `reuse`, a batch's images last only until the next batch is asked for."""
        stream = self._prefetch(step, reuse)
        self._streams.add(stream)
        return stream

    def _order(self) -> Order:
        return Order(self.sampler, len(self.source), self.seed, self.epochs)

    def _prefetch(self, first_step: int, reuse: bool) -> Generator[Batch, None, None]:
        order, preprocess = self._order(), self._preprocess()
        shape = preprocess.height, preprocess.width, preprocess.channels
        ahead = min(self.workers + 1, max(1, PREFETCH_BYTES // (4 * self.batch * math.prod(shape))))
        buffers = [np.empty((self.batch, *shape), np.float32) for _ in range((ahead + 1) * reuse)]
        pending: deque[Future[Batch]] = deque()
        pool = ThreadPoolExecutor(self.workers, "nnet-loader") if self.workers else None
        try:
            for step in itertools.count(first_step):
                start = step * self.batch
                indices = order.indices(start, start + self.batch)
                if not len(indices):
                    break
                mine = np.array_split(np.arange(len(indices)), self.shard[1])[self.shard[0]]
                images = (
                    buffers[step % len(buffers)][: len(mine)]
                    if reuse
                    else np.empty((len(mine), *shape), np.float32)
                )
                job = preprocess, images, indices[mine], start + mine
                if pool is None:
                    yield self._assemble(*job)
                    continue
                pending.append(pool.submit(self._assemble, *job))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            if pool:
                # The collector may end an iteration on any thread, even a worker, so never wait.
                pool.shutdown(wait=False, cancel_futures=True)

    def _preprocess(self) -> Preprocess:
        size, channels = self.size, self.channels
        if channels is None and isinstance(whole(self.source, np.arange(0))[0], Files):
            channels = 3
        if size is None or channels is None:
            image, _ = self._sample(0, 0)
            size, channels = size or image.shape[:2], channels or image.shape[2]
        return Preprocess(size[0], size[1], channels, self.pixel_range)

    def _sample(self, index: int, position: int) -> tuple[Array, Any]:
        image, target = self.source[index]
        if callable(self.augment):
            rng = random.generator(random.Stream.AUGMENT, self.seed, position)
            changed = self.augment(as_image(image).copy(), target, rng)
            image, target = as_pair(changed, "what augment returns")
        return as_image(image), target

    def _assemble(
        self, preprocess: Preprocess, images: Array, indices: Array, positions: Array
    ) -> Batch:
        moves = self._moves.moves(self.seed, positions)
        source, picks = whole(self.source, indices)
        if isinstance(source, Arrays) and not callable(self.augment):
            with located(source.origin):
                preprocess.fill(images, source.images, picks, moves)
            return Batch(images, source.labels[picks], indices)
        targets = []
        for slot, index, position, move in zip(images, indices, positions, moves, strict=True):
            image, target = self._sample(int(index), int(position))
            with located(describe(self.source, int(index))):
                preprocess.fill_one(slot, image, move)
            targets.append(target)
        return Batch(images, np.array(targets, None if targets else np.int64), indices)
