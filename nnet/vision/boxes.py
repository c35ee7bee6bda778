"""Box arithmetic. A box is its centre x and y, its width and its height, along the last axis.

A *frame* says where an image lies in a network's input: its left, top, width and height, as
fractions of the input. A negative width mirrors it.
"""

from typing import Any, NamedTuple

import numpy as np

from nnet._kernels import _boxes
from nnet._support.arrays import Array, on_host
from nnet._support.errors import Error

SLACK = 0.02  # of the image's side, by which rounding may have pushed a label out


class Truths(NamedTuple):
    """The labelled boxes of a batch, in their images' order."""

    images: Array
    classes: Array
    boxes: Array

    @classmethod
    def of(cls, targets: Array) -> "Truths":
        """From (images, rows, 5), where an unused row has a negative class."""
        used = targets[..., 0] >= 0
        rows = targets[used].astype(np.float64)
        return cls(np.nonzero(used)[0], rows[:, 0].astype(np.intp), rows[:, 1:].copy())

    def nearest_to(self, boxes: Array) -> tuple[Array, Array]:
        """For (images, boxes, 4), each one's best IoU with a truth, and that truth's number."""
        return _boxes.nearest(np.ascontiguousarray(boxes, float), self.boxes, self.images.copy())


def as_rows(target: Any) -> Array:
    """A user's boxes of one image, checked: rows of class, x, y, w, h."""
    try:
        rows = np.asarray(on_host(target), np.float32)
    except (TypeError, ValueError):
        raise Error("expected boxes as rows of five numbers: class, x, y, w, h") from None
    if not rows.size:
        return rows.reshape(0, 5)
    if rows.ndim != 2 or rows.shape[1] != 5:
        raise Error(f"expected boxes as rows of class, x, y, w, h, not shape {rows.shape}")
    is_sound = (rows >= (0, -SLACK, -SLACK, 0, 0)).all(1) & (rows[:, 1:] <= 1 + SLACK).all(1)
    is_sound &= rows[:, 0] == np.floor(rows[:, 0])
    if not is_sound.all():
        row = " ".join(f"{value:g}" for value in rows[is_sound.argmin()])
        raise Error(f"the box {row} needs a whole class number, then x, y, w, h from 0 to 1")
    return rows


def edges(boxes: Array) -> tuple[Array, Array]:
    """(left, top) and (right, bottom)."""
    return boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2


def between(low: Array, high: Array) -> Array:
    return np.concatenate([(low + high) / 2, high - low], -1)


def iou(first: Array, second: Array) -> Array:
    """Intersection over union. The two broadcast."""
    (low, high), (other_low, other_high) = edges(first), edges(second)
    both = (np.minimum(high, other_high) - np.maximum(low, other_low)).clip(0).prod(-1)
    return _over_union(both, first[..., 2:], second[..., 2:])


def centred_iou(first: Array, second: Array) -> Array:
    """The IoU of boxes by their sizes alone, as if they shared their centre."""
    return _over_union(np.minimum(first, second).prod(-1), first, second)


def _over_union(both: Array, first: Array, second: Array) -> Array:
    return both / np.maximum(first.prod(-1) + second.prod(-1) - both, 1e-30)


def into_frame(boxes: Array, frame: Array) -> Array:
    """From fractions of an image to fractions of the input."""
    return np.hstack([frame[:2] + boxes[:, :2] * frame[2:], boxes[:, 2:] * np.abs(frame[2:])])


def out_of_frame(boxes: Array, frame: Array) -> Array:
    return np.hstack([(boxes[:, :2] - frame[:2]) / frame[2:], boxes[:, 2:] / np.abs(frame[2:])])
