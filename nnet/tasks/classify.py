"""Classification: targets, scores and predictions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nnet._support.arrays import Array, Shape, as_array, module_of
from nnet._support.errors import Error, Report
from nnet.data import Batch
from nnet.data.sources import Source, describe, labels_of
from nnet.layers.base import Head
from nnet.tasks.base import MISTAKES, Choice, Details, Mistake, Scores, Task, name_of, prediction


def check_labels(source: Source, classes: int, items: str, widening: str, report: Report) -> None:
    """`widening` says how to give the network more classes."""
    labels = labels_of(source)
    assert labels is not None
    outside = np.flatnonzero((labels < 0) | (labels >= classes))
    _, firsts, _, counts = np.unique_all(labels[outside])
    for index, count in zip(outside[firsts].tolist(), counts, strict=True):
        fix = f", or {widening}" * bool(labels[index] > 0)
        if (labels.min(), labels.max()) == (1, classes):
            fix += "; if the labels count from 1, set first_label=1"
        others = f", as {count - 1:,} more {items} have" * bool(count > 1)
        report(
            f"{describe(source, index)} has label {labels[index]}, outside the network's "
            f"{classes} classes (0 to {classes - 1}){others}; correct the label{fix}"
        )


def encode_targets(targets: ArrayLike, images: int, classes: int, smoothing: float = 0) -> Array:
    """Class numbers or weights, as (images, classes) weights.

    Smoothing moves that share of each class's weight evenly to the others, as in Darknet.
    """
    given = as_array(targets)
    if given.shape == (images,) and given.dtype.kind in "iu":
        xp = module_of(given)
        if (outside := (given < 0) | (given >= classes)).any():
            label = int(given[outside][0])
            raise Error(f"label {label} is outside the network's classes, 0 to {classes - 1}")
        weights = xp.zeros((images, classes), np.float32)
        weights[xp.arange(images), given] = 1
    elif (
        given.ndim > 1
        and given.dtype.kind in "fiub"
        and given.size == len(given) * classes == images * classes
    ):
        weights = given.reshape(images, classes).astype(np.float32, copy=False)
    else:
        raise Error(
            f"expected {images} whole class numbers, or weights of shape ({images}, {classes}), "
            f"not {given.dtype} of shape {given.shape}"
        )
    if smoothing and classes > 1:
        others = weights.sum(1, keepdims=True) - weights
        return weights * (1 - smoothing) + others * (smoothing / (classes - 1))
    return weights


class ClassScores:
    def __init__(self, classes: int, head: Head, top: int = 5) -> None:
        self._head: Head | None = head
        self._classes, self._top, self._loss, self._among_top = classes, top, 0.0, 0
        self._pairs: Counter[tuple[int, int]] = Counter()  # true and predicted, or -1 for a NaN
        self._worst: list[tuple[float, int, int, int, float]] = []  # -loss, index, pair, score

    def __getstate__(self) -> dict[str, Any]:
        """Ranks send their scores to each other, and have the head already."""
        return vars(self) | {"_head": None}

    def add(self, outputs: Array, batch: Batch) -> None:
        assert self._head is not None
        targets = encode_targets(batch.targets, len(outputs), self._classes)
        outputs, losses = self._head._judge(outputs, targets)
        outputs, labels = outputs.reshape(targets.shape), targets.argmax(1)
        true = outputs[np.arange(len(labels)), labels, None]
        # Ties go to the lower class, as in the predictions; a NaN is never a hit.
        ahead = (outputs > true) | (
            (outputs == true) & (np.arange(self._classes) < labels[:, None])
        )
        ranks = np.where(np.isnan(true[:, 0]), np.inf, ahead.sum(1))
        predicted = np.where(ranks < 1, labels, np.where(ranks < np.inf, outputs.argmax(1), -1))
        self._pairs.update(zip(labels.tolist(), predicted.tolist(), strict=True))
        self._among_top += int((ranks < self._top).sum())
        self._loss += float(losses.sum(dtype=np.float64))
        columns = -losses, batch.indices, labels, predicted, outputs.max(1)
        wrong = (column[(ranks >= 1) & (predicted >= 0)].tolist() for column in columns)
        self._worst = sorted([*self._worst, *zip(*wrong, strict=True)])[:MISTAKES]

    def merge(self, other: Self) -> None:
        self._pairs += other._pairs
        self._worst += other._worst
        self._loss += other._loss
        self._among_top += other._among_top

    def _counts(self) -> Array:
        """Of each class: its images, those found, and the images taken for it."""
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
            for _, index, true, found, score in sorted(self._worst)[:MISTAKES]
        ]
        return Details(
            table, {pair: n for pair, n in self._pairs.items() if pair[1] >= 0}, mistakes
        )


@dataclass(frozen=True)
class Classify(Task):
    """`head` gives the loss of an output. `layout` is the shape of a target that is no flat row."""

    classes: int
    smoothing: float
    head: Head
    layout: Shape
    judged: Sequence[int] = ()

    def check_labels(self, source: Source, outputs: str, report: Report) -> None:
        labels = labels_of(source)
        if labels is not None and labels.dtype.kind in "iu":
            fix = f"add --fit-classes, or give {outputs} {labels.max(initial=0) + 1} outputs"
            check_labels(source, self.classes, "images", fix, report)

    def encode(self, targets: ArrayLike, images: int) -> Array:
        weights = encode_targets(given := as_array(targets), images, self.classes, self.smoothing)
        self._check_layout(given.shape[1:])
        return weights

    def _check_layout(self, given: Shape) -> None:
        """Equally many numbers in another order would be compared with the wrong outputs."""
        theirs, ours = ([side for side in shape if side > 1] for shape in (given, self.layout))
        if min(len(theirs), len(ours)) > 1 and theirs != ours:
            raise Error(
                f"each target has shape {given}, but the head compares it with {self.layout}; "
                "transpose the targets to that"
            )

    def random_targets(self, rng: "np.random.Generator", images: int) -> Array:
        return rng.integers(self.classes, size=images)

    def joined(self, outputs: list[Array]) -> Array:
        return outputs[-1]

    def of_images(self, outputs: Array, frames: Array | None) -> Array:
        return outputs

    def ensemble(self, outputs: list[Array]) -> Array:
        return np.mean([output.reshape(outputs[0].shape) for output in outputs], 0)

    def scores(self, source: Source) -> Scores:
        return ClassScores(self.classes, self.head)

    def record(
        self, output: Array, image: Any, names: Sequence[str] | None, choice: Choice
    ) -> dict[str, Any]:
        output = output.ravel()
        likeliest = np.argsort(-output, kind="stable")[: choice.top].tolist()
        if choice.threshold is not None:
            likeliest = [n for n in likeliest if not output[n] < choice.threshold]  # a NaN shows
        return {"predictions": [prediction(n, float(output[n]), names) for n in likeliest]}
