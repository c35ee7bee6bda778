"""Makes a stretch of a batch. It depends on the seed and the samples' positions alone."""

from __future__ import annotations

import copy
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array, Shape
from nnet._support.errors import DamagedImage, Error, located
from nnet.data.augment import Augment
from nnet.data.cache import Cache
from nnet.data.damage import HOW_TO_SKIP, check_damage
from nnet.data.sources import Arrays, Encoded, Source, as_pair, describe, whole
from nnet.data.sources.array_files import FileRows
from nnet.data.sources.masked import Masked
from nnet.vision import masks
from nnet.vision.images import as_image
from nnet.vision.preprocess import Preprocess

DECODED_AT_ONCE = 4 << 20  # bytes; their views are worked out together
LEAST_MAP_SIDE = 16

AugmentFunction = Callable[[Array, Any, "np.random.Generator"], tuple[Any, Any]]


class Stopped(Exception):
    """The batch is no longer wanted."""


@dataclass
class Stretch:
    indices: Array
    targets: Array
    damaged: dict[int, str] = field(default_factory=dict)  # what was wrong, by index
    frames: Array | None = None


@dataclass(frozen=True)
class Reader:
    """Reads single samples. With no `fit`, images are decoded whole."""

    source: Source
    seed: int
    function: AugmentFunction | None
    cache: Cache
    fit: Preprocess | None = None
    zoom: float = 1
    has_masks: bool = False

    def __call__(self, index: int, position: int) -> tuple[Array, Any]:
        try:
            image, target = self._item(index)
            if self.function:
                rng = random.generator(random.Stream.AUGMENT, self.seed, position)
                changed = self.function(image.copy(), copy.copy(target), rng)
                image, target = as_pair(changed, "what augment returns")
                image = as_image(image)
        except Error as error:
            raise type(error)(f"{describe(self.source, index)}: {error}") from error.__cause__
        except Exception as error:  # the user's own, which keeps its type
            error.add_note(f"while nnet was loading {describe(self.source, index)}")
            raise
        return image, target

    def _item(self, index: int) -> tuple[Array, Any]:
        base, (pick,) = whole(self.source, np.array([index]))
        if isinstance(base, Masked):  # whose masks are kept at the size of their decoded images
            image = self._decoded(index, lambda: base.read(pick))
            key = "mask", index, image.shape
            return image, self.cache.get(key, lambda: masks.resized(base.target(pick), image.shape))
        if isinstance(base, Encoded):
            return self._decoded(index, lambda: base.read(pick)), base.target(pick)
        image, target = as_pair(self.source[index], "each item of a source")
        if isinstance(image, str | os.PathLike):
            # An image must be whole for its size to be compared with its mask's.
            return self._decoded(os.fspath(image), lambda: image, self.has_masks), target
        try:
            return as_image(image), target
        except OSError as error:  # a Pillow image is decoded only now
            raise DamagedImage(f"cannot read the image: {error}") from error

    def _decoded(self, key: int | str, file: Callable[[], Any], whole: bool = False) -> Array:
        fit = None if self.function or whole else self.fit
        return self.cache.get(
            (key, fit), lambda: fit.read(file(), self.zoom) if fit else as_image(file())
        )


@dataclass(frozen=True)
class Assembler:
    """Makes part of a batch. `most_damaged` is 0 unless damaged images are skipped."""

    read: Reader
    fit: Preprocess
    most_damaged: int
    stopping: threading.Event

    def __call__(self, images: Array, batch: Array, start: int, slots: Array) -> Stretch:
        """Fills `images` with some slots of the batch that has these indices and first position."""
        raise NotImplementedError

    def no_targets(self) -> Array:
        raise NotImplementedError

    def _sound(
        self, batch: Array, slot: int, position: int, damaged: dict[int, str]
    ) -> tuple[int, tuple[Array, Any]]:
        """A slot's sample or, if that is damaged, the first sound one after it."""
        for index in self._candidates(batch, slot):
            if self.stopping.is_set():
                raise Stopped
            try:
                if index not in damaged:
                    return index, self.read(index, position)
            except DamagedImage as error:
                if not self.most_damaged:
                    raise DamagedImage(f"{error}; {HOW_TO_SKIP}") from error.__cause__
                damaged[index] = str(error)
                check_damage(damaged, self.most_damaged, len(self.read.source))
        raise AssertionError("check_damage allows no source that is all damaged")

    def _candidates(self, batch: Array, slot: int) -> Iterator[int]:
        """The batch's own come first, so that a substitute is still the sampler's choice."""
        yield int(batch[slot])
        yield from np.roll(batch, -slot).tolist()
        yield from itertools.chain(range(batch[slot], len(self.read.source)), range(batch[slot]))


@dataclass(frozen=True)
class ClassAssembler(Assembler):
    """Assembles images whose targets do not move with them. Mixing two needs `classes`."""

    augment: Augment
    classes: int | None

    def no_targets(self) -> Array:
        classes = self.classes if self.augment.mixes else None
        return np.zeros((0, classes), np.float32) if classes else np.zeros(0, np.int64)

    @property
    def takes_arrays(self) -> bool:
        """Whether a whole stretch is one compiled call."""
        base = whole(self.read.source, np.arange(0))[0]
        return isinstance(base, Arrays) and not self.read.function

    def __call__(self, images: Array, batch: Array, start: int, slots: Array) -> Stretch:
        draws = self.augment.draws(self.read.seed, start + slots)
        made = self._render(images, batch, start, slots, draws)
        if self.augment.moving_keys:
            self._check_targets_need_no_moving(made.targets)
        if self.augment.mixes:
            # Each is mixed with the next of the whole batch, so a stretch needs just one more.
            slot, after = (slots[-1:] + 1) % len(batch), np.empty_like(images[:1])
            following = self.augment.draws(self.read.seed, start + slot)
            partner = self._render(after, batch, start, slot, following)
            made.damaged |= partner.damaged
            shares = self.augment.mix(images, after[0], draws).astype(np.float32)[:, None]
            weights = self._weights(np.concatenate([made.targets, partner.targets]))
            made.targets = (1 - shares) * weights[:-1] + shares * weights[1:]
        return made

    def _render(
        self, images: Array, batch: Array, start: int, slots: Array, draws: Array
    ) -> Stretch:
        if self.stopping.is_set():
            raise Stopped
        source = self.read.source
        base, picks = whole(source, batch[slots])
        if isinstance(base, Arrays) and self.takes_arrays:
            shapes = np.broadcast_to(base.images.shape[1:3], (len(slots), 2))
            views, pixels = self.augment.views(self.fit, shapes, draws), base.images
            pixels, places = (
                (pixels[picks], np.arange(len(picks)))
                if isinstance(pixels, FileRows)
                else (pixels, picks)
            )
            with located(base.origin):
                self.fit.fill(images, pixels, places, views)
            return Stretch(batch[slots], base.labels[picks])
        indices: list[int] = []
        targets, decoded, size = [], [], 0
        damaged: dict[int, str] = {}
        for count, slot in enumerate(slots.tolist(), 1):
            index, (image, target) = self._sound(batch, slot, start + slot, damaged)
            indices.append(index)
            targets.append(target)
            decoded.append(image)
            size += image.nbytes
            if size >= DECODED_AT_ONCE or count == len(slots):
                first = count - len(decoded)
                shapes = np.array([image.shape[:2] for image in decoded])
                views = self.augment.views(self.fit, shapes, draws[first:count])
                for number, image in enumerate(decoded):
                    try:
                        self.fit.fill_one(images[first + number], image, views[number, None])
                    except Error as error:
                        place = describe(source, indices[first + number])
                        raise Error(f"{place}: {error}") from None
                decoded, size = [], 0
        return Stretch(np.array(indices), joined(targets), damaged)

    def _check_targets_need_no_moving(self, targets: Array) -> None:
        """Targets of unequal shapes are each looked at."""
        for target in targets if targets.dtype == object else targets[:1]:
            if _is_map(np.shape(target), self.fit):
                raise self.augment.cannot_move(
                    f"targets of shape {np.shape(target)}, taken for maps unless flattened"
                )

    def _weights(self, targets: Array) -> Array:
        if targets.ndim == 2 and targets.dtype.kind in "fiub":
            return targets.astype(np.float32)
        if targets.ndim != 1 or targets.dtype.kind not in "iu":
            raise Error("mixup and cutmix need targets that are class numbers or rows of weights")
        if not self.classes or not 0 <= targets.min() <= targets.max() < self.classes:
            raise Error(f"to mix label {targets.max()}, the loader needs a larger classes=")
        weights = np.zeros((len(targets), self.classes), np.float32)
        weights[np.arange(len(targets)), targets] = 1
        return weights


def _is_map(shape: Shape, fit: Preprocess) -> bool:
    """Whether a target has two sides like an image's: long ones, or the input's own."""
    return any(
        min(sides) >= LEAST_MAP_SIDE or (min(sides) > 1 and sides == (fit.height, fit.width))
        for sides in itertools.pairwise(shape)
    )


def joined(targets: list[Any]) -> Array:
    """Targets of unequal shapes make an array of objects."""
    try:
        return np.array(targets)
    except ValueError:
        return np.fromiter(targets, object, len(targets))
