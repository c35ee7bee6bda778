"""Assembles images whose masks move with their pixels."""

from dataclasses import dataclass

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, located
from nnet.data.assembly import Assembler, Stretch
from nnet.data.augment import Augment
from nnet.data.sources import describe
from nnet.vision import masks


@dataclass(frozen=True)
class MaskAssembler(Assembler):
    """The same view shows an image and its mask. Where it shows neither, the mask has IGNORED."""

    augment: Augment
    ignore_label: int | None  # in a user's own masks

    def __post_init__(self) -> None:
        if self.augment.mixes:
            raise Error("mixup and cutmix do not work with masks; turn them off")

    def no_targets(self) -> Array:
        return np.zeros((0, self.fit.height, self.fit.width), np.uint8)

    def __call__(self, images: Array, batch: Array, start: int, slots: Array) -> Stretch:
        draws = self.augment.draws(self.read.seed, start + slots)
        frames = np.empty((len(slots), 4))
        made = Stretch(batch[slots], np.empty(images.shape[:3], np.uint8), frames=frames)
        for number, slot in enumerate(slots.tolist()):
            index, (image, target) = self._sound(batch, slot, start + slot, made.damaged)
            view = self.augment.views(self.fit, np.array([image.shape[:2]]), draws[number, None])
            with located(describe(self.read.source, index)):
                mask = self._fitting(masks.as_masks(target, 2, self.ignore_label), image)
                self.fit.fill_one(images[number], image, view)
            made.targets[number] = masks.viewed(mask, view[0], images.shape[1:])
            made.indices[number], frames[number] = index, self.fit.frame(image.shape)
        return made

    def _fitting(self, mask: Array, image: Array) -> Array:
        if mask.shape != image.shape[:2]:
            raise Error(
                f"its mask has a size of {mask.shape[1]}x{mask.shape[0]}, and the image of "
                f"{image.shape[1]}x{image.shape[0]}"
            )
        return mask
