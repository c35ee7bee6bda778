"""Fits anchors to the sizes of labelled boxes."""

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array
from nnet._support.errors import Error
from nnet.data.sources import Source, whole
from nnet.data.sources.boxes import Boxed
from nnet.vision.boxes import as_rows, centred_iou
from nnet.vision.images import size_of
from nnet.vision.preprocess import Preprocess

STARTS, ROUNDS = 8, 100
MOST_BOXES = 20_000  # a larger data set is sampled


def box_sizes(source: Source, fit: Preprocess) -> Array:
    """Widths and heights, in pixels of the input."""
    base, picks = whole(source, np.arange(len(source)))
    sizes = [np.zeros((0, 2))]
    for pick in picks.tolist():
        image, rows = (
            (base.path(pick), base.target(pick)) if isinstance(base, Boxed) else base[pick]
        )
        shape = size_of(image) if fit.resize == "letterbox" else (1, 1)
        sizes.append(as_rows(rows)[:, 3:] * fit.frame(shape)[2:] * (fit.width, fit.height))
    return np.concatenate(sizes)


def mean_overlap(sizes: Array, anchors: Array) -> float:
    """The mean IoU of each box with its best anchor."""
    return float(centred_iou(sizes[:, None], anchors).max(1).mean())


def fit_anchors(sizes: Array, count: int, seed: int) -> Array:
    """The best of several runs of k-means with IoU as the likeness, from small to large."""
    rng = random.generator(random.Stream.ANCHORS, seed)
    sizes = rng.permutation(sizes)[:MOST_BOXES]
    if len(distinct := np.unique(sizes, axis=0)) < count:
        raise Error(f"{count} anchors need as many sizes of box, and there are {len(distinct)}")

    def settled(anchors: Array) -> Array:
        for _ in range(ROUNDS):
            nearest, before = centred_iou(sizes[:, None], anchors).argmax(1), anchors.copy()
            for number in np.unique(nearest):
                anchors[number] = np.median(sizes[nearest == number], 0)
            if (anchors == before).all():
                break
        return anchors

    tries = (settled(rng.choice(distinct, count, replace=False)) for _ in range(STARTS))
    best = max(tries, key=lambda anchors: mean_overlap(sizes, anchors))
    return best[np.argsort(best.prod(1), kind="stable")]
