"""Random views and mixtures of images, in which boxes move with their pixels."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array
from nnet._support.errors import located
from nnet.data.assembly import Assembler, Stretch
from nnet.data.augment import ANGLE, AREAS, FLIP, MIXED, PATCH, PLACE, SHIFT, Augmentation
from nnet.data.sources import describe
from nnet.vision import boxes
from nnet.vision.preprocess import GREY, Preprocess, upright_views

PIECES = 4  # images that may meet in one sample
KIND, PARTNER = PATCH.start, PATCH.start + 1
CUT = slice(PATCH.stop, PATCH.stop + 2)
LEAST_CROP = 0.1  # of a side
SIZE_STEPS = 10  # between changes of a random size
LARGEST_AT_END = 100  # steps


@dataclass(frozen=True)
class BoxAugment(Augmentation):
    """The keys of docs/detection.md. Each is off at its default."""

    jitter: float = 0.0
    resize: float = 1.0
    mosaic: int = 0

    def detail(self, width: int) -> float:
        return 1 / (1 - self.jitter)

    def frame(self, plain: Array, draws: Array) -> Array:
        """Each edge of the part that the input shows moves on its own."""
        low, high = -plain[:2] / plain[2:], (1 - plain[:2]) / plain[2:]
        inward = self.jitter * (2 * np.stack([draws[SHIFT], draws[PLACE]]) - 1)
        if self.resize != 1:
            outermost, innermost = sorted([(1 - self.resize) / 2, (1 - 1 / self.resize) / 2])
            zooms = draws[AREAS.start : AREAS.start + 2]
            inward += outermost + (innermost - outermost) * zooms
        low, extent = low + inward[0], np.maximum(high - low - inward.sum(0), LEAST_CROP)
        frame = np.concatenate([-low / extent, 1 / extent])
        if self.flip and draws[FLIP] < 0.5:
            frame[0], frame[2] = 1 - frame[0], -frame[2]
        return frame


def random_size(
    size: tuple[int, int], factor: float, unit: int, seed: int, length: int, step: int
) -> tuple[int, int]:
    """AlexeyAB's rule: the largest comes first, so that a lack of memory shows at once."""
    scale = factor
    if SIZE_STEPS <= step < length - LARGEST_AT_END:
        amount, coin = random.uniform(random.Stream.SIZE, seed, step // SIZE_STEPS, np.arange(2))
        scale = (1 + (factor - 1) * amount) ** (1 if coin < 0.5 else -1)
    height, width = (unit * math.floor(scale * side / unit + 1.5) for side in size)
    return height, width


@dataclass(frozen=True)
class BoxAssembler(Assembler):
    """The size of its samples is that of the array that it fills."""

    augment: BoxAugment

    def no_targets(self) -> Array:
        return np.empty(0, object)

    def __call__(self, images: Array, batch: Array, start: int, slots: Array) -> Stretch:
        fit = replace(self.fit, height=images.shape[1], width=images.shape[2])
        made = Stretch(batch[slots], np.empty(len(slots), object), frames=np.empty((len(slots), 4)))
        assert made.frames is not None
        for number, slot in enumerate(slots.tolist()):
            keys = start + slot, np.arange(PIECES)[:, None], np.arange(AREAS.start + 2)
            draws = random.uniform(random.Stream.AUGMENT, self.read.seed, *keys)
            pieces = self._pieces(fit, draws)
            # The others come from the whole batch, and so are still the sampler's choice.
            others = (slot + 1 + draws[1 : len(pieces), PARTNER] * (len(batch) - 1)) % len(batch)
            rows = []
            for order, (own, (window, shift)) in enumerate(
                zip([slot, *others.astype(int)], pieces, strict=True)
            ):
                index, (image, target) = self._sound(batch, own, start + own, made.damaged)
                is_blend = len(pieces) == 2 and order == 1
                canvas = np.empty_like(images[number]) if is_blend else images[number]
                with located(describe(self.read.source, index)):
                    piece = _Piece(fit, image, boxes.as_rows(target), window, shift)
                    frame, found = piece.paint(canvas, self.augment, draws[order])
                rows.append(found)
                if is_blend:
                    images[number] = (images[number] + canvas) / 2
                if not order:
                    made.indices[number], made.frames[number] = index, frame
            made.targets[number] = np.concatenate(rows).astype(np.float32)
        return made

    def _pieces(self, fit: Preprocess, draws: Array) -> list[tuple[Array, Array]]:
        """For each image, the pixels that it fills, and by how many it is moved. Half of the
        samples are mixed. In a mosaic, each image has a corner where the four meet."""
        augment, size = self.augment, np.array([fit.width, fit.height])
        alone = np.array([[0, 0], size]), np.zeros(2)
        if not (augment.mosaic or augment.mixup) or draws[0, MIXED] >= 0.5:
            return [alone]
        if draws[0, KIND] >= augment.mosaic / (augment.mosaic + augment.mixup):
            return [alone, alone]
        cut = (size * (0.2 + 0.6 * draws[0, CUT])).astype(int)
        return [
            (np.array([far * cut, np.where(far, size, cut)]), cut - size * (1 - far))
            for far in np.array([(0, 0), (1, 0), (0, 1), (1, 1)])
        ]


@dataclass(frozen=True)
class _Piece:
    """One image in a window of a sample. Pairs here are across, then down."""

    fit: Preprocess
    image: Array
    rows: Array
    window: Array  # its first pixel, and its end
    shift: Array

    @property
    def size(self) -> Array:
        return np.array([self.fit.width, self.fit.height])

    def paint(self, canvas: Array, augment: BoxAugment, draws: Array) -> tuple[Array, Array]:
        """Returns the image's frame, and the boxes that are left in view."""
        frame, turn = self.fit.frame(self.image.shape), np.eye(2)
        if augment == BoxAugment():
            self.fit.fill_one(canvas, self.image)
        else:
            frame = augment.frame(frame, draws)
            frame[:2] += self.shift / self.size
            if angle := math.radians(augment.angle * (2 * draws[ANGLE] - 1)):
                cos, sin = math.cos(angle), math.sin(angle)
                turn = np.array([[cos, -sin], [sin, cos]])
            self._render(canvas, frame, turn, augment.colours(draws[None]))
        return frame, self._moved_boxes(frame, turn)

    @property
    def pivot(self) -> Array:
        return self.size / 2 + self.shift

    def _render(self, canvas: Array, frame: Array, turn: Array, colour: Array) -> None:
        corner, extent = frame[:2] * self.size, frame[2:] * self.size
        (left, top), (right, bottom) = first, end = self.window
        if turn[0, 1] == 0:  # only the pixels whose centres the image covers
            low, high = np.sort([corner, corner + extent], 0)
            first = np.maximum(first, np.ceil(low - 0.499)).astype(int)
            end = np.minimum(end, np.floor(high + 0.499)).astype(int)
            if (first > self.window[0]).any() or (end < self.window[1]).any():
                canvas[top:bottom, left:right] = GREY
        if (first < end).all():
            steps = self.image.shape[1::-1] / extent
            origin = (turn.T @ (first + 0.5 - self.pivot) + self.pivot - corner) * steps - 0.5
            view = upright_views(origin[None, ::-1], steps[None])
            view["matrix"][0, :, :2] = (turn.T * steps[:, None])[::-1, ::-1]
            view["colour"] = colour
            self.fit.fill_one(canvas[first[1] : end[1], first[0] : end[0]], self.image, view)

    def _moved_boxes(self, frame: Array, turn: Array) -> Array:
        """A turned box becomes the upright one around it. One thinner than a pixel is dropped."""
        inside = boxes.between(*(edge.clip(0, 1) for edge in boxes.edges(self.rows[:, 1:])))
        placed = boxes.into_frame(inside, frame) * np.tile(self.size, 2)
        placed[:, :2] = (placed[:, :2] - self.pivot) @ turn.T + self.pivot
        placed[:, 2:] = placed[:, 2:] @ np.abs(turn)
        cut = boxes.between(*(edge.clip(*self.window) for edge in boxes.edges(placed)))
        rows = np.column_stack([self.rows[:, 0], cut / np.tile(self.size, 2)])
        return rows[(cut[:, 2:] >= 1).all(1)]
