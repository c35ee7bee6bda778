"""From all of a detector's boxes to the few that it stands by."""

from typing import NamedTuple

import numpy as np

from nnet._kernels import _boxes
from nnet._support.arrays import Array
from nnet.formats.cfg.heads import DetectKeys
from nnet.layers.darknet.detector import CLASSES, OBJECTNESS


class Found(NamedTuple):
    """By class, then best first. A box may stand under several classes."""

    boxes: Array
    classes: Array
    scores: Array


def select(output: Array, threshold: float, keys: DetectKeys, most: int = -1) -> Found:
    """Darknet's non-maximum suppression, leaving at most so many of each class."""
    rows = output[output[:, OBJECTNESS] > threshold]
    rows = rows[np.isfinite(rows[:, :4]).all(1)]
    scores = rows[:, OBJECTNESS, None] * rows[:, CLASSES]
    picks, classes = np.nonzero(scores > threshold)
    scores = scores[picks, classes]
    order = np.lexsort((-scores, classes))
    boxes, classes = rows[picks[order], :4].astype(np.float64), classes[order].astype(np.int64)
    kept = _boxes.suppress(boxes, classes, keys.nms_threshold, keys.nms_beta, most)
    return Found(boxes[kept], classes[kept], scores[order][kept])
