"""Detection: boxes as targets, scores and predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, Report, located
from nnet.data.sources import Source
from nnet.data.sources.boxes import boxes_of
from nnet.formats.cfg.heads import DetectKeys
from nnet.tasks.base import Choice, Task, prediction
from nnet.tasks.classify import check_labels
from nnet.tasks.detect.scores import CocoScores
from nnet.tasks.detect.selection import select
from nnet.vision import boxes
from nnet.vision.images import size_of

ROWS = 512  # of targets for each image, or 8 times as many; programs are planned for the number
# For each detection: while it is kept, while its class is ranked, and while it is a candidate.
KEPT_BYTES, RANKING_BYTES, SELECTING_BYTES = 9, 64, 96
RANDOM_BOXES = 7  # in an image, as in COCO


@dataclass(frozen=True)
class Detect(Task):
    """`heads` says which of the graph's outputs are boxes."""

    classes: int
    keys: DetectKeys
    heads: Sequence[int]

    def check_labels(self, source: Source, outputs: str, report: Report) -> None:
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

    def random_targets(self, rng: "np.random.Generator", images: int) -> Array:
        rows = rng.uniform(
            (0, 0.2, 0.2, 0.05, 0.05), (self.classes, 0.8, 0.8, 0.4, 0.4), (images, RANDOM_BOXES, 5)
        )
        rows[..., 0] //= 1
        return rows

    def joined(self, outputs: list[Array]) -> Array:
        parts = [outputs[number] for number in self.heads]
        return np.concatenate(parts, 1) if len(parts) > 1 else parts[0]

    def of_images(self, outputs: Array, frames: Array | None) -> Array:
        assert frames is not None
        for output, frame in zip(outputs, frames, strict=True):
            output[:, :4] = boxes.out_of_frame(output[:, :4], frame)
        return outputs

    def ensemble(self, outputs: list[Array]) -> Array:
        """All their boxes compete."""
        return np.concatenate(outputs, 1)

    def scores(self, source: Source) -> CocoScores:
        return CocoScores(self.classes, self.keys, source)

    def scoring_bytes(self, images: int, outputs: int) -> int:
        """A new detector is unsure of everything, and keeps all the boxes that it may."""
        each_class = images * min(CocoScores.most, outputs // (5 + self.classes))
        return each_class * (KEPT_BYTES * self.classes + RANKING_BYTES) + outputs * SELECTING_BYTES

    def record(
        self, output: Array, image: Any, names: Sequence[str] | None, choice: Choice
    ) -> dict[str, Any]:
        threshold = self.keys.threshold if choice.threshold is None else choice.threshold
        found, (height, width) = select(output, threshold, self.keys), size_of(image)
        corners, sizes = boxes.edges(found.boxes)[0], found.boxes[:, 2:]
        pixels = np.hstack([corners, sizes]) * (width, height, width, height)
        predictions = [
            prediction(int(found.classes[n]), float(found.scores[n]), names)
            | {"box": pixels[n].tolist()}
            for n in np.argsort(-found.scores, kind="stable")
        ]
        return {"width": width, "height": height, "predictions": predictions}
