"""Measurements: one number or several for each image, in any unit."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from nnet._support.arrays import Array, placed_like
from nnet._support.errors import Error, printable, warn
from nnet._support.parsers import list_of, number
from nnet._support.settings import Settings
from nnet.data import Batch, Dataset
from nnet.data.sources import Source
from nnet.data.targets.rows import MeasurementTargets, all_rows
from nnet.layers.task_heads import MeasurementsHead
from nnet.models.graph import Graph
from nnet.recipes.fine_tuning import FineTuning
from nnet.tasks.base import PredictionFilter, Suits, Task
from nnet.tasks.heads import with_head
from nnet.tasks.intervals import mean_of_known, ratio
from nnet.tasks.scoring import (
    Details,
    ImageScores,
    Mistake,
    Prediction,
    Scores,
    class_rows,
    name_of,
)
from nnet.vision.preprocess import Preprocess

SCALING_KEYS = "target_mean", "target_std"
MOST_MISFIT = 4  # deviations between two means, or the ratio of two deviations


class MeasurementScores(ImageScores):
    """Each metric is the mean of the columns' own. An empty cell counts for nothing."""

    def _by_column(self, times: Array) -> dict[str, Array]:
        truths = self.kept["truths"]
        weights = times[:, None] * (is_known := ~np.isnan(truths))

        def mean(values: Array) -> Array:
            return ratio((weights * np.where(is_known, values, 0)).sum(0), weights.sum(0))

        errors = self.kept["values"] - truths
        squares, variance = mean(errors**2), mean((truths - mean(truths)) ** 2)
        return {
            "r2": 1 - ratio(squares, variance),
            "rmse": np.sqrt(squares),
            "mae": mean(abs(errors)),
        }

    def weighted(self, times: Array) -> dict[str, float]:
        own = self._by_column(times)
        return {key: mean_of_known(own[key]) for key in ("mae", "rmse", "r2")}

    def _table(self, names: Sequence[str] | None) -> list[dict[str, Any]]:
        is_known, own = (
            ~np.isnan(self.kept["truths"]),
            self._by_column(np.ones(len(self.kept["index"]))),
        )
        return class_rows(
            names, values=is_known.sum(0), **{key: own[key] for key in ("mae", "rmse", "r2")}
        )

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]:
        empty, table = int(np.isnan(self.kept["truths"]).sum()), self._table(names)
        more = ({"per_class": table} if len(table) > 1 else {}) | (
            {"empty_cells": empty} if empty else {}
        )
        return super().metrics(names) | more

    def details(self, names: Sequence[str] | None) -> Details:
        pairs = np.stack([self.kept["truths"], self.kept["values"]], 2)  # images, columns, 2

        def caption(image: int) -> str:
            return "; ".join(
                f"{name_of(n, names)} {true:.6g}, taken for {found:.6g}"
                for n, (true, found) in enumerate(pairs[image])
                if not np.isnan(true)
            )

        mistakes = [
            Mistake(int(self.kept["index"][n]), caption(n)) for n in self.worst(self.kept["loss"])
        ]
        columns = enumerate(pairs.swapaxes(0, 1))
        measured = {name_of(n, names): own[np.isfinite(own).all(1)] for n, own in columns}
        return Details(self._table(names), None, mistakes, measured)


def _is_far(head: MeasurementsHead, mean: Sequence[float], std: Sequence[float]) -> bool:
    if not len(head.mean) == len(head.std) == len(mean):
        return False
    shifts, factors = np.subtract(mean, head.mean) / head.std, np.divide(std, head.std)
    return bool((np.maximum(abs(shifts), np.maximum(factors, 1 / factors)) > MOST_MISFIT).any())


class Regress(Task):
    name, reads = "regress", "measurements"
    metric_titles: ClassVar = {"mae": "mean error", "rmse": "RMS error", "r2": "R2", "loss": "loss"}
    default_metric = "mae"
    lower_is_better = ("mae", "rmse", "loss")
    column_titles: ClassVar = {"mae": "mean error", "rmse": "RMS error", "r2": "R2"}
    options = ("flips",)
    csv_columns = ("name", "value")
    predicts_classes = False
    keys_of_classes = SCALING_KEYS
    # No augmentation: a crop, a mirror or a tint could each change what is measured.
    fine_tuning = FineTuning(
        effort=110, epochs=(3, 20), batch=16, solves_head=True, keeps_proportions=True
    )

    @classmethod
    def suits(cls, graph: Graph, settings: Settings, source: Source | None) -> Suits:
        return Suits.BY_HEAD if isinstance(graph.last_output.layer, MeasurementsHead) else Suits.NO

    @classmethod
    def read_keys(cls, settings: Settings) -> MeasurementsHead:
        unstated: tuple[float, ...] = ()
        mean, std = (settings.net.get(key, list_of(number), unstated) for key in SCALING_KEYS)
        with settings.net.blamed():
            return MeasurementsHead(mean, std)

    @classmethod
    def with_head(cls, graph: Graph, settings: Settings) -> Graph:
        return with_head(graph, cls.read_keys(settings), takes_logistic=False)

    @classmethod
    def outputs_for(cls, dataset: Dataset, settings: Settings) -> int:
        return int(all_rows(dataset.train).shape[1])

    @classmethod
    def keys_from(cls, dataset: Dataset, settings: Settings) -> dict[str, str | None]:
        """A trained model keeps the scaling that its weights were learned for, while that fits."""
        columns = [own[np.isfinite(own)] for own in all_rows(dataset.train).astype(float).T]
        if empty := [name_of(n, dataset.names) for n, own in enumerate(columns) if not len(own)]:
            raise Error(f"no training image has a value for '{printable(empty[0])}'")
        found = (
            [own.mean() for own in columns],
            [own.std() if np.ptp(own) else 1 for own in columns],
        )
        kept = [key for key in SCALING_KEYS if key in settings.net.entries]
        if kept and _is_far(cls.read_keys(settings), *found):
            warn(
                "these measurements have another mean or spread than the model's, and are "
                "scaled anew"
            )
            kept = []
        return {
            key: ",".join(f"{value:.15g}" for value in values)
            for key, values in zip(SCALING_KEYS, found, strict=True)
            if key not in kept
        }

    def __init__(self, graph: Graph, preprocess: Preprocess, settings: Settings) -> None:
        super().__init__(graph, preprocess, settings)
        scaling = self.read_keys(settings).scaling(graph.classes)
        self.targets: MeasurementTargets = MeasurementTargets(graph.classes, *scaling)
        # The head's own float32 would round a measurement with a large offset.
        self.predicted_nodes = self.validated_nodes = graph.last_output.inputs

    def combine_outputs(self, outputs: list[Array]) -> Array:
        (scores,), targets = outputs, self.targets
        mean, std = (placed_like(part, scores) for part in (targets.mean, targets.std))
        return scores.reshape(len(scores), self.classes) * std + mean

    def judge(self, outputs: Array, batch: Batch) -> Mapping[str, Array]:
        truths = self.targets.exact(batch.targets, len(outputs))
        return {**super().judge(outputs, batch), "values": outputs, "truths": truths}

    def scores(self, source: Source) -> Scores:
        return MeasurementScores(self.judge)

    def prediction_for(
        self, output: Array, image: Any, names: Sequence[str] | None, wanted: PredictionFilter
    ) -> dict[str, Any]:
        return {"predictions": self.labels_to_draw(output, names, (0, 0))}

    def format_predictions(self, record: Mapping[str, Any]) -> list[str]:
        return [f"{printable(name)} {value}" for name, value in self.csv_rows(record)]

    def csv_rows(self, record: Mapping[str, Any]) -> list[list[Any]]:
        """With five digits of each column's spread, however large its offset."""
        places = (4 - np.floor(np.log10(self.targets.std))).astype(int).tolist()
        return [
            [p["name"], round(p["value"], n)]
            for p, n in zip(record["predictions"], places, strict=True)
        ]

    def labels_to_draw(
        self, target: Any, names: Sequence[str] | None, size: tuple[int, int]
    ) -> list[Prediction]:
        return [
            {"name": name_of(n, names), "value": v} for n, v in enumerate(np.ravel(target).tolist())
        ]
