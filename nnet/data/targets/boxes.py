"""Boxes for each image, as rows of class, x, y, w, h."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, Place, Report, located, printable
from nnet.data.dataset import Dataset
from nnet.data.sources import Source
from nnet.data.sources.boxes import boxes_of
from nnet.data.targets.base import Targets
from nnet.data.targets.classes import check_labels, warn_of_two_spellings
from nnet.vision import boxes

ROWS = 512  # of targets for each image, or 8 times as many; programs are planned for the number
RANDOM_BOXES = 7  # in an image, as in COCO


@dataclass(frozen=True)
class BoxTargets(Targets):
    has_boxes = True

    classes: int

    def check_names(self, dataset: Dataset, are_given: bool, report: Report) -> None:
        if not are_given:
            place = Place(printable(dataset.location or "the data"))
            warn_of_two_spellings(dataset.names or [], place)

    def check_source(self, source: Source, head_location: str, report: Report) -> None:
        if labelled := boxes_of(source):
            check_labels(labelled, self.classes, "boxes", "add --fit-classes", report)

    def encode(self, targets: Any, images: int) -> Array:
        if not hasattr(targets, "__len__") or len(targets) != images:
            raise Error(f"expected {images} arrays of boxes, with rows of class, x, y, w, h")
        each = []
        for number, target in enumerate(targets):
            with located(f"image {number}"):
                rows = boxes.as_rows(target)
                if (largest := rows[:, 0].max(initial=0)) >= self.classes:
                    raise Error(
                        f"label {largest:g} is outside the network's classes, 0 to "
                        f"{self.classes - 1}"
                    )
            each.append(rows[(rows[:, 3:] > 0).all(1)])
        capacity = ROWS
        while capacity < max(map(len, each)):
            capacity *= 8
        encoded = np.full((images, capacity, 5), -1, np.float32)
        for slot, rows in zip(encoded, each, strict=True):
            slot[: len(rows)] = rows
        return encoded

    def random(self, rng: "np.random.Generator", images: int) -> Array:
        rows = rng.uniform(
            (0, 0.2, 0.2, 0.05, 0.05), (self.classes, 0.8, 0.8, 0.4, 0.4), (images, RANDOM_BOXES, 5)
        )
        rows[..., 0] //= 1
        return rows
