"""Chooses a recipe for a pretrained backbone, from the amount and the shape of the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from nnet._support.arrays import Array, Shape

LARGEST_AREA, SMALLEST_SIDE = 256**2, 96  # of an input that nnet chooses, before a task's factor
MOST_ASPECT = 4
ALIKE_ASPECTS = 1.1  # the ratio within which most images' proportions count as the same
FEW_IMAGES = 500  # below, a solved head is a better start than steps could find
MANY_IMAGES = 1000  # from here on, batches are twice as large
STEADY_SHARE = 0.125  # of a backbone's rate, where batch norm no longer makes up for large steps
VALIDATING_SHARE = 0.1  # of a run's time, before its last validation
VALIDATION_COST = 0.5  # of an image, as a share of training on it


@dataclass(frozen=True)
class FineTuning:
    """What a task needs of a recipe."""

    effort: float  # the epochs, times the root of the number of images
    epochs: tuple[int, int]  # the fewest and the most
    batch: int
    keys: Mapping[str, object] = field(default_factory=dict)  # such as its augmentation
    head_rate: float = 0.002
    area: float = 1  # of the input, as a multiple of the backbone's own
    enlarges: float = 4  # a small image's sides, at most
    solves_head: bool = False  # its head is one linear layer
    keeps_proportions: bool = False  # images of different ones are then letterboxed

    def input_size(self, sizes: Array, native: Shape, unit: int) -> tuple[int, int]:
        """For images of these heights and widths."""
        useful = max(np.median(sizes.prod(1)) * self.enlarges**2, SMALLEST_SIDE**2)
        return in_proportion(
            sizes, min(min(native[0] * native[1], LARGEST_AREA) * self.area, useful), unit
        )

    def resize(self, sizes: Array) -> str:
        narrow, wide = np.percentile(sizes[:, 1] / sizes[:, 0], (10, 90))
        return (
            "letterbox" if self.keeps_proportions and wide > ALIKE_ASPECTS * narrow else "stretch"
        )

    def steps(self, images: int, backbone_rate: float, has_batch_norm: bool) -> dict[str, object]:
        """The keys for training on so many images.

        After a solved head, batch norm must keep its statistics, or the head would meet other
        features than it was solved for.
        """
        (fewest, most), start, rate = self.epochs, dict[str, object](), self.head_rate
        if self.solves_head and images < FEW_IMAGES:
            start["solve_head"], rate = "first", rate / 2
            if has_batch_norm:
                start["freeze_statistics"], backbone_rate = 1, backbone_rate * STEADY_SHARE
        return start | {
            "batch": max(2, min(images, self.batch * (2 if images >= MANY_IMAGES else 1))),
            "epochs": min(max(round(self.effort / math.sqrt(images)), fewest), most),
            "optimizer": "adamw",
            "learning_rate": rate,
            "backbone_rate": f"{backbone_rate / rate:.3g}",
            "policy": "onecycle",
            "decay": 0.01,
            **self.keys,
        }


def usual_aspect(sizes: Array) -> float:
    """Width over height."""
    return float(
        np.exp(np.median(np.log(sizes[:, 1] / sizes[:, 0]))).clip(1 / MOST_ASPECT, MOST_ASPECT)
    )


def in_proportion(sizes: Array, area: float, unit: int) -> tuple[int, int]:
    """A height and a width of about this area, in the images' usual proportions."""
    aspect = usual_aspect(sizes)
    height = multiple_of(unit, math.sqrt(area / aspect))
    return height, multiple_of(unit, height * aspect)


def multiple_of(unit: int, side: float) -> int:
    return unit * max(1, round(side / unit))


def steps_between_validations(steps: int, batch: int, images: int, validated: int) -> int:
    """At most one an epoch, and few enough to take little of the time."""
    affordable = VALIDATING_SHARE * steps * batch / max(1, VALIDATION_COST * validated)
    return math.ceil(steps / max(1, int(min(affordable, steps * batch / images))))
