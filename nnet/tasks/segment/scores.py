"""How well predicted masks overlap the true ones, at those masks' own size."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from nnet._support.arrays import Array
from nnet.data import Batch
from nnet.tasks.intervals import mean_of_known, ratio
from nnet.tasks.scoring import MOST_MISTAKES, Details, ImageScores, Judge, Mistake, class_rows
from nnet.vision.masks import IGNORED, counts_in


def overlaps(truth: Array, found: Array, classes: int) -> Array:
    """For each class, its true pixels, those taken for it, and those that are both."""
    counted = np.where(truth == IGNORED, truth, found)
    both = np.where(truth == found, truth, np.uint8(IGNORED))
    return np.stack([counts_in(mask)[:classes] for mask in (truth, counted, both)])


def _iou(true: Array, taken: Array, both: Array) -> Array:
    return ratio(both, true + taken - both)


class MaskScores(ImageScores):
    """Pixels are pooled over all images. A class that is neither true nor predicted anywhere stays
    out of the means."""

    def __init__(self, judge: Judge) -> None:
        def judge_and_keep_worst(outputs: Array, batch: Batch) -> dict[str, Array]:
            judged = dict(judge(outputs, batch))
            scores = [mean_of_known(_iou(*own)) for own in judged["overlaps"]]
            self._keep(
                list(zip(scores, batch.indices.tolist(), judged.pop("previews"), strict=True))
            )
            return judged

        super().__init__(judge_and_keep_worst)
        self._worst: list[tuple[float, int, Array]] = []  # mIoU, index, and a small mask

    def _keep(self, others: list[tuple[float, int, Array]]) -> None:
        known = [item for item in self._worst + others if not np.isnan(item[0])]
        self._worst = sorted(known, key=lambda item: item[:2])[:MOST_MISTAKES]

    def merge(self, other: Self) -> None:
        super().merge(other)
        self._keep(other._worst)

    def _totals(self, times: Array) -> Array:
        return np.einsum("i,ikc->kc", times, self.kept["overlaps"])

    def weighted(self, times: Array) -> dict[str, float]:
        true, taken, both = self._totals(times)
        return {
            "miou": mean_of_known(_iou(true, taken, both)),
            "dice": mean_of_known(ratio(2 * both, true + taken)),
            "pixel_accuracy": float(ratio(both.sum(), true.sum())),
        }

    def _table(self, names: Sequence[str] | None) -> list[dict[str, Any]]:
        true, taken, both = self.kept["overlaps"].sum(0)
        return class_rows(
            names, pixels=true, dice=ratio(2 * both, true + taken), iou=_iou(true, taken, both)
        )

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]:
        return super().metrics(names) | {"per_class": self._table(names)}

    def details(self, names: Sequence[str] | None) -> Details:
        worst = [
            Mistake(index, f"mIoU {score:.2f}", mask=mask) for score, index, mask in self._worst
        ]
        return Details(self._table(names), None, worst)
