"""The Loader. A batch is a pure function of the seed and its step."""

from __future__ import annotations

import inspect
import math
import numbers
import threading
import weakref
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from nnet._support import random
from nnet._support.arrays import Array
from nnet._support.errors import DamagedImage, Error, warn, whole_number
from nnet._support.limits import MOST_BATCH
from nnet._support.recycling import Recycler
from nnet._support.threads import MOST_THREADS, cpu_budget
from nnet.data.assembly import (
    Assembler,
    AugmentFunction,
    ClassAssembler,
    Reader,
)
from nnet.data.augment import Augment
from nnet.data.box_augment import BoxAssembler, BoxAugment
from nnet.data.cache import Cache
from nnet.data.damage import DAMAGED, check_damage, most_damaged
from nnet.data.iterator import BatchIterator, BatchPlan, Pacing
from nnet.data.mask_augment import MaskAssembler
from nnet.data.samplers import Order, Sampler, order_of
from nnet.data.sources import Encoded, Source, Stored, as_source, labels_of, whole
from nnet.data.sources.boxes import boxes_of
from nnet.data.sources.masked import masked_of
from nnet.vision.preprocess import RESIZES, Preprocess, Resize

CACHE_MB = 1024
MOST_WORKERS = 8  # by default; past that, they mostly wait for the GIL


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
        masks: bool | None = None,
        ignore_label: int | None = None,
        resize: str | None = None,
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
        self.masks = masked_of(source) is not None if masks is None else masks
        self.boxes = not self.masks and _holds_boxes(source) if boxes is None else boxes
        self.letterbox, self.resize, self.ignore_label = letterbox, resize, ignore_label
        resize_of(self)  # checks it
        augmentation_of(self)  # checks the keys
        order_for(self)  # checks the sampler
        self._cache, self._cached = Cache(cache_mb * 2**20, len(source)), (source, cache_mb)
        self._recycler = Recycler(self.workers + 3)
        self._iterators: weakref.WeakSet[BatchIterator] = weakref.WeakSet()

    def __iter__(self) -> BatchIterator:
        return self._start(Pacing())

    def close(self) -> None:
        """Ends the threads of every iteration under way, as dropping one does, and the cache."""
        for running in list(self._iterators):
            running.close()
        self._cache.clear()
        self._recycler.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, pacing: Pacing) -> BatchIterator:
        """An iteration keeps the settings that the loader has as it starts."""
        settled = changed_loader(self)  # checks those that were set since
        if self._cached[0] is not self.source or self._cached[1] != self.cache_mb:
            self._cache, self._cached = settled.cache, (self.source, self.cache_mb)
            self.skipped.clear()
        settled.skipped = self.skipped
        plan = BatchPlan(
            order_for(settled),
            _assembler(settled, self._cache),
            settled.batch,
            settled.shard,
            settled.workers,
            is_endless=settled.epochs is None,
            skipped=self.skipped,
            skip=partial(skip_image, settled),
        )
        running = BatchIterator(plan, pacing, self._recycler)
        self._iterators.add(running)
        return running


class RunLoader(Loader):
    """A Loader with the further controls that nnet's own runs need."""

    pacing = Pacing()

    def __iter__(self) -> BatchIterator:
        return self._start(self.pacing)

    def from_step(self, step: int) -> BatchIterator:
        return self._start(replace(self.pacing, first_step=step))

    @property
    def cache(self) -> Cache:
        return self._cache

    @cache.setter
    def cache(self, cache: Cache) -> None:
        self._cache = cache


def changed_loader(loader: Loader, **changes: Any) -> RunLoader:
    """A new loader, with the same arguments but for these."""
    arguments = {name: getattr(loader, name) for name in inspect.signature(Loader).parameters}
    return RunLoader(**(arguments | changes))


def _holds_boxes(source: Source) -> bool:
    """A user's source does if its first target is rows of five numbers."""
    base = whole(source, np.arange(0))[0]
    if isinstance(base, Stored):
        return boxes_of(base) is not None
    try:
        return np.shape(source[0][1])[1:] == (5,)
    except Exception:  # a fault in the item is reported when it is loaded
        return False


def augmentation_of(loader: Loader) -> Augment | BoxAugment:
    keys = {} if callable(loader.augment) else loader.augment or {}
    return BoxAugment.from_keys(keys) if loader.boxes else Augment.from_keys(keys)


def resize_of(loader: Loader) -> Resize:
    has_places = loader.boxes or loader.masks  # which a centre cut would lose
    allowed = [kind for kind in RESIZES if not (has_places and kind == "cover")]
    asked = "letterbox" if loader.letterbox else loader.resize or allowed[0]
    if asked not in allowed:
        raise Error(f"for these targets, resize must be {' or '.join(allowed)}, not {asked!r}")
    return cast(Resize, asked)


def antialiases(loader: Loader) -> bool:
    asked = augmentation_of(loader).antialiases if loader.antialias is None else loader.antialias
    # Without it, the edge of the grey would depend on how an image is drawn.
    return loader.bicubic or bool(asked) or (resize_of(loader) == "letterbox" and not loader.boxes)


def order_for(loader: Loader) -> Order:
    return order_of(loader.sampler, loader.source, loader.seed, loader.epochs, loader.weights)


def _most_damaged(loader: Loader) -> int:
    return most_damaged(loader.damaged, loader.max_damaged, len(loader.source))


def skip_image(loader: Loader, index: int, fault: str) -> None:
    """Notes a damaged image, and raises an Error if that makes too many."""
    loader.skipped[index] = fault
    check_damage(loader.skipped, _most_damaged(loader), len(loader.source))
    warn(f"skipping {fault}")


def _assembler(loader: Loader, cache: Cache) -> Assembler:
    augment, function = (
        augmentation_of(loader),
        loader.augment if callable(loader.augment) else None,
    )
    read = Reader(loader.source, loader.seed, function, cache)
    size, channels, classes = loader.size, loader.channels, loader.classes
    if channels is None and isinstance(whole(loader.source, np.arange(0))[0], Encoded):
        channels = 3
    if size is None or channels is None:
        image = _first_image(loader, replace(read, cache=Cache(0, 1)))
        size, channels = image.shape[:2] if size is None else size, channels or image.shape[2]
    if augment.mixes and classes is None:
        labels = labels_of(whole(loader.source, np.arange(0))[0])
        classes = int(labels.max()) + 1 if labels is not None else None
    resize = resize_of(loader)
    is_whole = loader.boxes or loader.masks or resize == "letterbox"
    share = 1.0 if is_whole else loader.crop_fraction
    resizing = antialiases(loader), resize, loader.bicubic, share
    fit = Preprocess(size[0], size[1], channels, loader.pixel_range, *resizing)
    read = replace(read, fit=fit, zoom=augment.detail(fit.width), has_masks=loader.masks)
    common = read, fit, _most_damaged(loader), threading.Event()
    if isinstance(augment, BoxAugment):
        return BoxAssembler(*common, augment)
    if loader.masks:  # those from files have had their ignore_label replaced already
        is_users = masked_of(loader.source) is None
        return MaskAssembler(*common, augment, loader.ignore_label if is_users else None)
    return ClassAssembler(*common, augment, classes)


def _first_image(loader: Loader, read: Reader) -> Array:
    for index in range(min(_most_damaged(loader), len(loader.source) - 1)):
        try:
            return read(index, 0)[0]
        except DamagedImage:
            continue
    return read(min(_most_damaged(loader), len(loader.source) - 1), 0)[0]
