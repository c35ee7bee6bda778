"""Assembles batches in background threads. A batch is a pure function of the seed and its step."""

from __future__ import annotations

import inspect
import math
import numbers
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nnet._support import random
from nnet._support.arrays import Array
from nnet._support.errors import DamagedImage, Error, warn, whole_number
from nnet._support.limits import MOST_BATCH, check_memory
from nnet._support.recycling import Recycler
from nnet._support.threads import MOST_THREADS, cpu_budget
from nnet.data.assembly import (
    DECODED_AT_ONCE,
    Assembler,
    AugmentFunction,
    ClassAssembler,
    Reader,
    Stopped,
    Stretch,
    joined,
)
from nnet.data.augment import Augment
from nnet.data.box_augment import BoxAssembler, BoxAugment
from nnet.data.cache import Cache
from nnet.data.damage import DAMAGED, check_damage, most_damaged
from nnet.data.samplers import Order, Sampler, order_of
from nnet.data.sources import Encoded, Source, Stored, as_source, labels_of, whole
from nnet.data.sources.boxes import boxes_of
from nnet.data.workers import Workers
from nnet.vision.preprocess import Preprocess, Resize

PREFETCH_BYTES = 256 << 20
CACHE_MB = 1024
MOST_WORKERS = 8  # by default; past that, they mostly wait for the GIL


@dataclass(frozen=True)
class Batch:
    images: Array  # (N, H, W, C), float32 from 0 to 1
    targets: Array  # for boxes, N arrays of rows: class, x, y, w, h in the batch's images
    indices: Array  # in the source
    _frames: Array | None = None  # for boxes; see nnet.vision.boxes


class Loader:
    """An iterable of batches, prepared ahead by `workers` threads; with 0, on demand.

    The epochs' orders are joined and cut into batches of `batch`, of which `shard=(rank, ranks)`
    takes its slice. `size` is (height, width); it and `channels` default to the first image's, and
    files to three channels. `augment` holds a cfg's keys, such as {"flip": 1}, or is a function
    (image, target, rng) -> (image, target). With `epochs=None` the batches never end.

    With `damaged="skip"`, `skipped` gathers what was wrong with each, by index. Such an image is
    left out of its batch or, in an endless stream, replaced. docs/python.md has all arguments.
    """

    def __init__(
        self,
        source: Source | tuple[Any, Any],
        batch: int = 64,
        size: tuple[int, int] | None = None,
        augment: Mapping[str, float] | AugmentFunction | None = None,
        sampler: Sampler = "shuffle",
        seed: int = 0,
        shard: tuple[int, int] = (0, 1),
        epochs: int | None = None,
        *,
        weights: ArrayLike | None = None,
        boxes: bool | None = None,
        letterbox: bool = False,
        channels: int | None = None,
        classes: int | None = None,
        pixel_range: float | None = None,
        antialias: bool | None = None,
        bicubic: bool = False,
        crop_fraction: float = 1.0,
        damaged: str = "stop",
        max_damaged: int | None = None,
        cache_mb: float = CACHE_MB,
        workers: int | None = None,
    ) -> None:
        source = as_source(source)
        if size is not None and np.shape(size) != (2,):
            raise Error(f"size must be (height, width), not {size!r}")
        counts = {"batch": batch, "channels": channels, "classes": classes}
        if size is not None:
            counts |= {"height": size[0], "width": size[1]}
        others = {"workers": workers, "epochs": epochs, "max_damaged": max_damaged}
        for name, count in (counts | others).items():
            if count is not None or name == "batch":
                most = {"batch": MOST_BATCH, "workers": MOST_THREADS}.get(name, math.inf)
                whole_number(name, count, int(name in counts), most)
        if np.shape(shard) != (2,) or not whole_number("rank", shard[0], 0) < shard[1]:
            raise Error(f"shard must be (rank, ranks) with 0 <= rank < ranks, not {shard}")
        for name, amount in (("cache_mb", cache_mb), ("pixel_range", pixel_range or 0)):
            if not isinstance(amount, numbers.Real) or not float(amount) >= 0:
                raise Error(f"{name} must be a number of at least 0, not {amount!r}")
        if damaged not in DAMAGED:
            raise Error(f"damaged must be 'stop' or 'skip', not {damaged!r}")
        self.source, self.batch, self.size, self.channels = source, batch, size, channels
        self.augment, self.sampler, self.seed = augment, sampler, random.check_seed(seed)
        self.shard, self.epochs, self.pixel_range = shard, epochs, pixel_range
        self.weights, self.classes, self.antialias = weights, classes, antialias
        if not isinstance(crop_fraction, int | float) or not 0.1 <= crop_fraction <= 1:
            raise Error(f"crop_fraction must be from 0.1 to 1, not {crop_fraction!r}")
        self.bicubic, self.crop_fraction = bool(bicubic), crop_fraction
        self.damaged, self.max_damaged, self.cache_mb = damaged, max_damaged, cache_mb
        self.workers = min(cpu_budget().threads, MOST_WORKERS) if workers is None else workers
        self.skipped: dict[int, str] = {}
        self.boxes, self.letterbox = _holds_boxes(source) if boxes is None else boxes, letterbox
        if letterbox and not self.boxes:
            raise Error("letterbox is for images with boxes")
        self._augment  # noqa: B018 (it checks the keys)
        self._size_at: Callable[[int], tuple[int, int]] | None = None  # by step, for boxes
        self._order()  # checks the sampler
        self._cache, self._cached = Cache(cache_mb * 2**20, len(source)), (source, cache_mb)
        self._passes_per_rank = 1  # a trainer's subdivisions, which decide where slices end
        self._recycler = Recycler(self.workers + 3)
        self._passes: weakref.WeakSet[Pass] = weakref.WeakSet()

    def __iter__(self) -> Pass:
        return self._from_step(0)

    def close(self) -> None:
        """Ends the threads of every iteration under way, as dropping one does, and the cache."""
        for running in list(self._passes):
            running.close()
        self._cache.clear()
        self._recycler.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _with(self, **changes: Any) -> Loader:
        arguments = {name: getattr(self, name) for name in inspect.signature(Loader).parameters}
        return Loader(**(arguments | changes))

    def _from_step(self, step: int) -> Pass:
        """An iteration keeps the settings that the loader has as it starts."""
        settled = self._with()  # checks those that were set since
        if self._cached[0] is not self.source or self._cached[1] != self.cache_mb:
            self._cache, self._cached = settled._cache, (self.source, self.cache_mb)
            self.skipped.clear()
        for shared in ("skipped", "_cache", "_recycler", "_size_at", "_passes_per_rank"):
            setattr(settled, shared, getattr(self, shared))
        running = Pass(settled, step)
        self._passes.add(running)
        return running

    def _skip(self, index: int, fault: str) -> None:
        self.skipped[index] = fault
        check_damage(self.skipped, self._most_damaged, len(self.source))
        warn(f"skipping {fault}")

    def _slots(self, count: int) -> Array:
        """This rank's places in a batch of so many."""
        (rank, ranks), passes = self.shard, self._passes_per_rank
        size, longer = divmod(count, ranks * passes)
        return np.arange(*(n * size + min(n, longer) for n in (rank * passes, (rank + 1) * passes)))

    def _order(self) -> Order:
        return order_of(self.sampler, self.source, self.seed, self.epochs, self.weights)

    @property
    def _augment(self) -> Augment | BoxAugment:
        keys = {} if callable(self.augment) else self.augment or {}
        return BoxAugment.from_keys(keys) if self.boxes else Augment.from_keys(keys)

    @property
    def _most_damaged(self) -> int:
        return most_damaged(self.damaged, self.max_damaged, len(self.source))

    @property
    def _antialiases(self) -> bool:
        return self.bicubic or bool(
            self._augment.antialiases if self.antialias is None else self.antialias
        )

    def _assembler(self) -> Assembler:
        augment, function = self._augment, self.augment if callable(self.augment) else None
        read = Reader(self.source, self.seed, function, self._cache)
        size, channels, classes = self.size, self.channels, self.classes
        if channels is None and isinstance(whole(self.source, np.arange(0))[0], Encoded):
            channels = 3
        if size is None or channels is None:
            image = self._first_image(replace(read, cache=Cache(0, 1)))
            size, channels = image.shape[:2] if size is None else size, channels or image.shape[2]
        if augment.mixes and classes is None:
            labels = labels_of(whole(self.source, np.arange(0))[0])
            classes = int(labels.max()) + 1 if labels is not None else None
        resize: Resize = "letterbox" if self.letterbox else "stretch" if self.boxes else "cover"
        share = 1.0 if self.boxes else self.crop_fraction
        resizing = self._antialiases, resize, self.bicubic, share
        fit = Preprocess(size[0], size[1], channels, self.pixel_range, *resizing)
        read = replace(read, fit=fit, zoom=augment.detail(fit.width))
        common = read, fit, self._most_damaged, threading.Event()
        if isinstance(augment, BoxAugment):
            return BoxAssembler(*common, augment)
        return ClassAssembler(*common, augment, classes)

    def _first_image(self, read: Reader) -> Array:
        for index in range(min(self._most_damaged, len(self.source) - 1)):
            try:
                return read(index, 0)[0]
            except DamagedImage:
                continue
        return read(min(self._most_damaged, len(self.source) - 1), 0)[0]


def _holds_boxes(source: Source) -> bool:
    """A user's source does if its first target is rows of five numbers."""
    base = whole(source, np.arange(0))[0]
    if isinstance(base, Stored):
        return boxes_of(base) is not None
    try:
        return np.shape(source[0][1])[1:] == (5,)
    except Exception:  # a fault in the item is reported when it is loaded
        return False


def batches_ahead(batch_bytes: int, workers: int) -> int:
    return min(workers + 1, max(1, PREFETCH_BYTES // max(batch_bytes, 1))) if workers else 0


@dataclass(frozen=True)
class _Pending:
    images: Array
    indices: Array
    stretches: list[Future[Stretch]]


class Pass(Iterator[Batch]):
    """One iteration over a loader. Its workers hold no reference to it, so it can be dropped."""

    def __init__(self, loader: Loader, step: int) -> None:
        self._loader, self._step, self._order = loader, step, loader._order()
        self._assemble = loader._assembler()
        fit, largest = self._assemble.fit, len(loader._slots(loader.batch))
        self._shape = largest, fit.height, fit.width, fit.channels
        self._ahead = batches_ahead(size := 4 * math.prod(self._shape), loader.workers)
        check_memory((self._ahead + 2) * size, "the loader's batches", "use a smaller batch")
        # Once glibc has freed a block this large, it stops unmapping the pages of decoded images.
        np.empty(4 * DECODED_AT_ONCE, np.uint8)
        self._pending: deque[_Pending] = deque()
        self._failure: Exception | None = None
        self._workers = Workers(loader.workers, self._assemble.stopping)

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
            return self._gather(self._pending.popleft())
        except BaseException as error:
            was_closed = self._workers.stopping.is_set()  # perhaps by another thread
            self.close()
            if isinstance(error, Stopped) or (was_closed and isinstance(error, Exception)):
                raise StopIteration from None
            if isinstance(error, StopIteration):  # from a user's code; it must not end their loop
                raise RuntimeError("the source or the sampler raised StopIteration") from error
            raise

    def _top_up(self) -> None:
        """A sampler's error waits until the batches before it have been taken."""
        loader, stopping = self._loader, self._workers.stopping
        while len(self._pending) <= self._ahead and not (self._failure or stopping.is_set()):
            start = self._step * loader.batch
            try:
                batch = self._order(start, start + loader.batch)
            except Exception as error:
                self._failure = error
                return
            if not len(batch):
                return
            slots = loader._slots(len(batch))
            count, *size, channels = self._shape
            size = [*loader._size_at(self._step)] if loader._size_at else size
            images = loader._recycler.take((count, *size, channels))[: len(slots)]
            # Where few batches fit in memory, several workers share each.
            parts = min(len(slots), max(1, -(-loader.workers // max(self._ahead, 1))))
            cuts = [
                slice(len(slots) * n // parts, len(slots) * (n + 1) // parts) for n in range(parts)
            ]
            jobs = (partial(self._assemble, images[cut], batch, start, slots[cut]) for cut in cuts)
            self._pending.append(
                _Pending(images, batch[slots], [self._workers.submit(j) for j in jobs])
            )
            self._step += 1

    def _gather(self, pending: _Pending) -> Batch:
        loader, parts = self._loader, [stretch.result() for stretch in pending.stretches]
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
            if index not in loader.skipped:
                loader._skip(index, fault)
        if loader.epochs is not None and not (sound := indices == pending.indices).all():
            frames = None if frames is None else frames[sound]
            return Batch(pending.images[sound], targets[sound], indices[sound], frames)
        return Batch(pending.images, targets, indices, frames)
