"""Several labels: any number of classes for each image."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from nnet._support.arrays import Array
from nnet._support.parsers import number, within
from nnet._support.settings import Settings
from nnet.data import Dataset
from nnet.data.sources import Source
from nnet.data.targets.rows import LabelTargets, all_rows
from nnet.layers.task_heads import LabelsHead
from nnet.models.graph import Graph
from nnet.recipes.fine_tuning import FineTuning
from nnet.recipes.recipe import Recipe
from nnet.tasks.base import PredictionFilter, Suits, Task
from nnet.tasks.heads import with_head
from nnet.tasks.intervals import mean_of_known, ratio
from nnet.tasks.scoring import (
    Details,
    ImageScores,
    Judge,
    Mistake,
    Prediction,
    Scores,
    class_rows,
    name_of,
    prediction,
)
from nnet.vision.preprocess import Preprocess


class LabelScores(ImageScores):
    """A class without a positive image has no recall, and stays out of the classes' means."""

    def __init__(self, judge: Judge, threshold: float) -> None:
        super().__init__(judge)
        self._threshold = threshold

    @cached_property
    def _ranking(self) -> tuple[Array, Array, Array]:
        """For each class, its images from best to worst; whether each is positive; and the last
        place with the same score, since ties are taken together."""
        order = np.argsort(-self.kept["chances"], 0, kind="stable")
        chances, truths = (
            np.take_along_axis(self.kept[k], order, 0) for k in ("chances", "truths")
        )
        ends = np.stack([np.searchsorted(-own, -own, "right") - 1 for own in chances.T], 1)
        return order, truths, ends

    def _by_class(self, times: Array) -> dict[str, Array]:
        (order, ranked, ends), truths = self._ranking, self.kept["truths"]
        counted, is_chosen = times[order], self.kept["chances"] >= self._threshold
        precisions = np.cumsum(counted * ranked, 0) / np.maximum(np.cumsum(counted, 0), 1)
        area = (counted * ranked * np.take_along_axis(precisions, ends, 0)).sum(0)
        masks = {"positive": truths, "chosen": is_chosen, "hits": truths & is_chosen}
        counts = {key: (times[:, None] * mask).sum(0) for key, mask in masks.items()}
        return counts | {"ap": ratio(area, counts["positive"])}

    def weighted(self, times: Array) -> dict[str, float]:
        own = self._by_class(times)
        both = own["positive"] + own["chosen"]
        return {
            "map": mean_of_known(own["ap"]),
            "macro_f1": mean_of_known(ratio(2 * own["hits"], both * (own["positive"] > 0))),
            "micro_f1": float(ratio(2 * own["hits"].sum(), both.sum())),
        }

    def _table(self, names: Sequence[str] | None) -> list[dict[str, Any]]:
        own = self._by_class(np.ones(len(self.kept["index"])))
        precision, recall = (ratio(own["hits"], own[key]) for key in ("chosen", "positive"))
        return class_rows(
            names,
            images=own["positive"].astype(int),
            precision=precision,
            recall=recall,
            ap=own["ap"],
        )

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]:
        table = self._table(names)
        absent = [row["name"] for row in table if not row["images"]]
        return (
            super().metrics(names) | {"per_class": table} | ({"absent": absent} if absent else {})
        )

    def details(self, names: Sequence[str] | None) -> Details:
        truths, is_chosen = self.kept["truths"], self.kept["chances"] >= self._threshold

        def listed(row: Array) -> str:
            return " + ".join(name_of(n, names) for n in np.flatnonzero(row).tolist()) or "nothing"

        mistakes = [
            Mistake(
                int(self.kept["index"][n]), f"{listed(truths[n])}, taken for {listed(is_chosen[n])}"
            )
            for n in self.worst(self.kept["loss"] * (truths != is_chosen).any(1))
        ]
        return Details(self._table(names), None, mistakes)


class Multilabel(Task):
    name, reads = "multilabel", "labels"
    metric_titles: ClassVar = {
        "map": "mAP",
        "macro_f1": "macro F1",
        "micro_f1": "micro F1",
        "loss": "loss",
    }
    default_metric = "map"
    column_titles: ClassVar = {"ap": "AP"}
    options = ("threshold", "flips", "crops")
    fine_tuning = FineTuning(
        effort=150, epochs=(3, 20), batch=16, keys={"flip": 1}, solves_head=True
    )

    @classmethod
    def suits(cls, graph: Graph, settings: Settings, source: Source | None) -> Suits:
        return Suits.BY_HEAD if isinstance(graph.last_output.layer, LabelsHead) else Suits.NO

    @classmethod
    def read_keys(cls, settings: Settings) -> float:
        return settings.net.get("threshold", within(number, 0, 1), 0.5)

    @classmethod
    def with_head(cls, graph: Graph, settings: Settings) -> Graph:
        return with_head(graph, LabelsHead(), takes_logistic=True)

    @classmethod
    def outputs_for(cls, dataset: Dataset, settings: Settings) -> int:
        return int(all_rows(dataset.train).shape[1])

    def __init__(self, graph: Graph, preprocess: Preprocess, settings: Settings) -> None:
        super().__init__(graph, preprocess, settings)
        self.threshold, self.targets = self.read_keys(settings), LabelTargets(graph.classes)

    def measure(self, outputs: Array, targets: Array) -> Mapping[str, Array]:
        return {"chances": outputs, "truths": targets >= 0.5}

    def scores(self, source: Source) -> Scores:
        return LabelScores(self.judge, self.threshold)

    def prediction_for(
        self, output: Array, image: Any, names: Sequence[str] | None, wanted: PredictionFilter
    ) -> dict[str, Any]:
        least = self.threshold if wanted.threshold is None else wanted.threshold
        likeliest = [
            n for n in np.argsort(-output, kind="stable").tolist() if not output[n] < least
        ]
        return {"predictions": [prediction(n, float(output[n]), names) for n in likeliest]}

    def labels_to_draw(
        self, target: Any, names: Sequence[str] | None, size: tuple[int, int]
    ) -> list[Prediction]:
        return [{"class": n, "name": name_of(n, names)} for n in np.flatnonzero(target).tolist()]

    def exported(self, preprocess: Preprocess, recipe: Recipe) -> dict[str, Any]:
        return {"threshold": self.threshold}
