"""Classification: targets, scores and predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnet.arrays import as_array, module_of
from nnet.data.sources import Source, describe, labels_of
from nnet.errors import Error, Report
from nnet.tensor import Array


def check_labels(source: Source, classes: int, outputs: str, report: Report) -> None:
    """`outputs` says where the number of classes is set."""
    labels = labels_of(source)
    if labels is None or labels.dtype.kind not in "iu":
        return
    outside = np.flatnonzero((labels < 0) | (labels >= classes))
    _, firsts, _, counts = np.unique_all(labels[outside])
    for index, count in zip(outside[firsts].tolist(), counts, strict=True):
        fix = f", or give {outputs} {labels.max() + 1} outputs" * bool(labels[index] > 0)
        if (labels.min(), labels.max()) == (1, classes):
            fix += "; if the labels count from 1, set first_label=1"
        others = f", as {count - 1:,} more images have" * bool(count > 1)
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


class Scores:
    """Gathers validation metrics, a batch at a time."""

    def __init__(self, classes: int) -> None:
        self._images, self._hits = np.zeros((2, classes), np.int64)
        self._loss, self._top5 = 0.0, 0

    def add(self, outputs: Array, targets: Array, losses: Array) -> None:
        labels = targets.argmax(1)
        true = outputs[np.arange(len(labels)), labels, None]
        # Ties go to the lower class, as in the predictions; a NaN is never a hit.
        ahead = (outputs > true) | (
            (outputs == true) & (np.arange(outputs.shape[1]) < labels[:, None])
        )
        ranks = np.where(np.isnan(true[:, 0]), np.inf, ahead.sum(1))
        np.add.at(self._images, labels, 1)
        np.add.at(self._hits, labels, ranks < 1)
        self._top5 += int((ranks < 5).sum())
        self._loss += float(losses.sum(dtype=np.float64))

    def merge(self, other: "Scores") -> None:
        for name, total in vars(other).items():
            setattr(self, name, getattr(self, name) + total)

    def metrics(self) -> dict[str, Any]:
        """Balanced accuracy is the mean recall of the classes that occur."""
        images, present = int(self._images.sum()), self._images > 0
        return {
            "images": images,
            "loss": self._loss / images,
            "top1": int(self._hits.sum()) / images,
            "top5": self._top5 / images,
            "balanced_accuracy": float(np.mean(self._hits[present] / self._images[present])),
        }


def predictions(scores: Array, names: Sequence[str] | None, top: int) -> list[dict[str, Any]]:
    """One image's likeliest classes, best first."""
    names = names or []
    return [
        {"class": n, "name": names[n] if n < len(names) else str(n), "score": float(scores[n])}
        for n in np.argsort(-scores, kind="stable")[:top].tolist()
    ]
