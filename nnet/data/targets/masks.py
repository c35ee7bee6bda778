"""A mask for each image: a class number for every pixel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, Fault, Report, located
from nnet.data.sources import Source, describe, whole
from nnet.data.sources.masked import Masked, masked_of
from nnet.data.targets.base import Targets
from nnet.vision.masks import IGNORED, as_masks, counts_in


def mask_in(source: Source, index: int, ignore_label: int | None) -> Array:
    """An image's own, at its own size."""
    base, (pick,) = whole(source, np.array([index]))
    if isinstance(base, Masked):
        return base.target(pick)
    with located(describe(source, index)):
        return as_masks(source[index][1], 2, ignore_label)


def classes_in(source: Source, ignore_label: int | None) -> int:
    if masked := masked_of(source):
        return int(masked.pixels.shape[1])
    counts = sum(counts_in(mask_in(source, index, ignore_label)) for index in range(len(source)))
    return int(np.flatnonzero(np.asarray(counts)[:IGNORED]).max(initial=0)) + 1


@dataclass(frozen=True)
class MaskTargets(Targets):
    classes: int
    size: Shape
    ignore_label: int | None

    def check_source(self, source: Source, head_location: str, report: Report) -> None:
        if (masked := masked_of(source)) and (count := masked.pixels.shape[1]) > self.classes:
            text = (
                f"the masks have {count} classes with the background, and the network "
                f"{self.classes}"
            )
            report(Fault(None, text, f"add --fit-classes, or give {head_location} {count} outputs"))

    def encode(self, targets: Any, images: int) -> Array:
        masks = as_masks(targets, 3)
        if masks.shape != (images, *self.size):
            raise Error(f"expected masks of shape {(images, *self.size)}, not {masks.shape}")
        if (outside := (masks >= self.classes) & (masks != IGNORED)).any():
            raise Error(
                f"a mask has the value {masks[outside][0]}, outside the network's classes, 0 to "
                f"{self.classes - 1}; fit the classes, or set ignore_label"
            )
        return masks.astype(np.float32)

    def from_user(self, targets: Any) -> Any:
        return as_masks(targets, 3, self.ignore_label)

    def random(self, rng: "np.random.Generator", images: int) -> Array:
        return rng.integers(self.classes, size=(images, *self.size), dtype=np.uint8)
