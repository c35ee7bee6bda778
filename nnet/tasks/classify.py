"""Classification: one class for each image."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from nnet._support.arrays import Array
from nnet._support.parsers import number, within
from nnet._support.settings import Settings
from nnet.data.batch import Batch
from nnet.data.sources import Source
from nnet.data.targets.classes import ClassTargets, class_weights
from nnet.layers.heads import Softmax
from nnet.layers.layer import Head
from nnet.layers.loss import Loss, UserHead
from nnet.layers.task_heads import MaskHead, RowHead
from nnet.models.graph import Graph
from nnet.recipes.fine_tuning import FineTuning
from nnet.tasks.base import PredictionFilter, RowLoss, Suits, Task
from nnet.tasks.heads import Backbone
from nnet.tasks.intervals import Groups, Intervals, bootstrap, wilson
from nnet.tasks.scoring import MOST_MISTAKES, Details, Mistake, Scores, name_of, prediction
from nnet.vision.preprocess import Preprocess


class ClassScores:
    def __init__(self, classes: int, head: Head | UserHead, top: int = 5) -> None:
        self._head: Head | UserHead | None = head
        self._classes, self._top, self._loss, self._among_top = classes, top, 0.0, 0
        self._pairs: Counter[tuple[int, int]] = Counter()  # true and predicted, or -1 for a NaN
        self._worst: list[tuple[float, int, int, int, float]] = []  # -loss, index, pair, score
        self._hits: dict[int, bool] = {}  # by index

    def __getstate__(self) -> dict[str, Any]:
        """Ranks send their scores to each other, and have the head already."""
        return vars(self) | {"_head": None}

    def add(self, outputs: Array, batch: Batch) -> None:
        assert self._head is not None
        targets = class_weights(batch.targets, len(outputs), self._classes)
        outputs, losses = self._head.validation_loss(outputs, targets)
        outputs, labels = outputs.reshape(targets.shape), targets.argmax(1)
        true = outputs[np.arange(len(labels)), labels, None]
        # Ties go to the lower class, as in the predictions; a NaN is never a hit.
        ahead = (outputs > true) | (
            (outputs == true) & (np.arange(self._classes) < labels[:, None])
        )
        ranks = np.where(np.isnan(true[:, 0]), np.inf, ahead.sum(1))
        predicted = np.where(ranks < 1, labels, np.where(ranks < np.inf, outputs.argmax(1), -1))
        self._pairs.update(zip(labels.tolist(), predicted.tolist(), strict=True))
        self._hits.update(zip(batch.indices.tolist(), (ranks < 1).tolist(), strict=True))
        self._among_top += int((ranks < self._top).sum())
        self._loss += float(losses.sum(dtype=np.float64))
        columns = -losses, batch.indices, labels, predicted, outputs.max(1)
        wrong = (column[(ranks >= 1) & (predicted >= 0)].tolist() for column in columns)
        self._worst = sorted([*self._worst, *zip(*wrong, strict=True)])[:MOST_MISTAKES]

    def merge(self, other: Self) -> None:
        self._pairs += other._pairs
        self._worst += other._worst
        self._hits |= other._hits
        self._loss += other._loss
        self._among_top += other._among_top

    def _counts(self) -> Array:
        """Counts for each class its images, those found, and the images taken for it."""
        counts = np.zeros((3, self._classes + 1), np.int64)
        for (true, predicted), count in self._pairs.items():
            counts[:2, true] += count, count * (true == predicted)
            counts[2, predicted] += count
        return counts[:, :-1]

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]:
        """Balanced accuracy is the mean recall of the classes that occur."""
        each, hits, _ = self._counts()
        images = int(each.sum())
        return {
            "images": images,
            "loss": self._loss / images,
            "top1": int(hits.sum()) / images,
            f"top{self._top}": self._among_top / images,
            "balanced_accuracy": float(np.mean(hits[each > 0] / each[each > 0])),
        }

    def intervals(self, groups: Groups) -> Intervals:
        """Wilson's, or for groups the bootstrap's where that reaches further."""
        indices, hits = np.array(sorted(self._hits.items())).T
        ends = wilson(float(hits.mean()), len(hits))
        if groups is not None:
            drawn = bootstrap(lambda times: {"top1": times @ hits / times.sum()}, indices, groups)
            ends = [
                float(np.minimum(drawn["top1"][0], ends[0])),
                float(np.maximum(drawn["top1"][1], ends[1])),
            ]
        return {"top1": ends}

    def details(self, names: Sequence[str] | None) -> Details:
        table = [
            {"class": number, "name": name_of(number, names), "images": images}
            | {
                "recall": hits / images if images else None,
                "precision": hits / taken if taken else None,
            }
            for number, (images, hits, taken) in enumerate(self._counts().T.tolist())
        ]
        mistakes = [
            Mistake(
                index, f"{name_of(true, names)}, taken for {name_of(found, names)} ({score:.2f})"
            )
            for _, index, true, found, score in sorted(self._worst)[:MOST_MISTAKES]
        ]
        return Details(
            table, {pair: n for pair, n in self._pairs.items() if pair[1] >= 0}, mistakes
        )


def _cross_entropy(scores: Array, targets: Array) -> tuple[Array, Array]:
    logs = scores - scores.max(1, keepdims=True)
    logs -= np.log(np.exp(logs).sum(1, keepdims=True))
    return -(targets * logs).sum(1), np.exp(logs) * targets.sum(1, keepdims=True) - targets


class Classify(Task):
    name = "classify"
    metric_titles: ClassVar = {
        "top1": "top-1",
        "top5": "top-5",
        "balanced_accuracy": "balanced accuracy",
        "loss": "loss",
    }
    default_metric = "balanced_accuracy"
    options = ("top", "threshold", "flips", "crops")
    fine_tuning = FineTuning(
        effort=90,
        epochs=(3, 20),
        batch=16,
        keys={"flip": 1, "crop_area": 0.7, "label_smooth_eps": 0.1},
        solves_head=True,
    )

    @classmethod
    def suits(cls, graph: Graph, settings: Settings, source: Source | None) -> Suits:
        last = graph.last_output.layer
        is_for_another = graph.detectors or isinstance(last, RowHead | MaskHead)
        if is_for_another or (isinstance(last, Loss) and not last.classifies):
            return Suits.NO
        return Suits.BY_DEFAULT

    @classmethod
    def read_keys(cls, settings: Settings) -> float:
        return settings.net.get("label_smooth_eps", within(number, 0, 1), 0.0)

    def __init__(self, graph: Graph, preprocess: Preprocess, settings: Settings) -> None:
        super().__init__(graph, preprocess, settings)
        smoothing, last = self.read_keys(settings), graph.nodes[-1].layer
        picks_one = isinstance(last, Softmax) and last.groups == 1
        self.targets = ClassTargets(graph.classes, self.target_layout, smoothing, picks_one)

    @classmethod
    def new_head(cls, backbone: Backbone, classes: int, source: Source, fit: Preprocess) -> Any:
        return Softmax()(super().new_head(backbone, classes, source, fit))

    @property
    def row_loss(self) -> RowLoss | None:
        is_plain = repr(self.head) == repr(Softmax())
        return _cross_entropy if is_plain else None

    def scores(self, source: Source) -> Scores:
        return ClassScores(self.graph.classes, self.head)

    def prediction_for(
        self, output: Array, image: Any, names: Sequence[str] | None, wanted: PredictionFilter
    ) -> dict[str, Any]:
        output = output.ravel()
        likeliest = np.argsort(-output, kind="stable")[: wanted.top].tolist()
        if wanted.threshold is not None:
            likeliest = [n for n in likeliest if not output[n] < wanted.threshold]  # a NaN shows
        return {"predictions": [prediction(n, float(output[n]), names) for n in likeliest]}
