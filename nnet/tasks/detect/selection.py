"""From all of a detector's boxes to the few that it stands by."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnet._kernels import _boxes
from nnet._support.arrays import Array
from nnet._support.parsers import number, one_of, positive, within
from nnet._support.settings import Section
from nnet.layers.darknet.detector import CLASSES, OBJECTNESS

GREEDY_BETA = 0.6


@dataclass(frozen=True)
class Selection:
    """How a detector chooses its boxes."""

    threshold: float
    nms_threshold: float
    nms_beta: float  # 0 for plain IoU


def read_selection(net: Section, heads: Sequence[Section]) -> Selection:
    """As in Darknet, the last head speaks for all."""
    kind, beta = "default", GREEDY_BETA
    for head in heads:
        head.get("max", positive, 0)  # the size of Darknet's buffer; ours grows
        kind = head.get("nms_kind", one_of(("default", "greedynms", "diounms")), "default")
        beta = head.get("beta_nms", within(number, 0), GREEDY_BETA)
    return Selection(
        threshold=net.get("threshold", within(number, 0, 1), 0.25),
        nms_threshold=net.get("nms_threshold", within(number, 0), 0.45),
        nms_beta={"default": 0.0, "greedynms": GREEDY_BETA, "diounms": beta}[kind],
    )


class Found(NamedTuple):
    """Boxes, ordered by class and then best first. A box may stand under several classes."""

    boxes: Array
    classes: Array
    scores: Array


def select(output: Array, threshold: float, selection: Selection, most: int = -1) -> Found:
    """Darknet's non-maximum suppression, leaving at most so many of each class."""
    rows = output[output[:, OBJECTNESS] > threshold]
    rows = rows[np.isfinite(rows[:, :4]).all(1)]
    scores = rows[:, OBJECTNESS, None] * rows[:, CLASSES]
    picks, classes = np.nonzero(scores > threshold)
    scores = scores[picks, classes]
    order = np.lexsort((-scores, classes))
    boxes, classes = rows[picks[order], :4].astype(np.float64), classes[order].astype(np.int64)
    kept = _boxes.suppress(boxes, classes, selection.nms_threshold, selection.nms_beta, most)
    return Found(boxes[kept], classes[kept], scores[order][kept])
