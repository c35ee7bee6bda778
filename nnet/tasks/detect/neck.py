"""YOLO heads on a backbone's maps, with anchors that are fitted to the data."""

from typing import Any

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error
from nnet.layers import Conv, Route, Upsample, Yolo
from nnet.layers.sizing import Enlarge
from nnet.tasks.detect.anchors import fit_anchors
from nnet.tasks.heads import Backbone, conv_unit

WIDTH = 128
MOST_HEADS, MOST_ANCHORS = 3, 3  # the second for each head
LOSS: dict[str, Any] = {
    "scale_x_y": 1.1,
    "iou_loss": "ciou",
    "iou_normalizer": 0.07,
    "iou_thresh": 0.4,
    "ignore_thresh": 0.7,
}


def yolo_heads(
    backbone: Backbone, classes: int, sizes: Array, image: tuple[int, int]
) -> tuple[Any, ...]:
    """From the coarsest map, which gets the largest anchors, to finer ones. `sizes` are the boxes'
    widths and heights in an input of this height and width."""
    if not len(sizes):
        raise Error("the training images have no boxes to learn")
    *finer, x = backbone.maps[-MOST_HEADS:]
    levels, x = 1 + max(1, len(finer)), conv_unit(x, WIDTH, 1)
    distinct = len(np.unique(sizes, axis=0))
    each = min(MOST_ANCHORS, max(1, distinct // levels))
    anchors = np.round(fit_anchors(sizes, min(distinct, levels * each), 0), 2).clip(0.01)
    heads = []
    for level in range(levels):
        if level and finer:
            skip = finer[-level]
            x = Route()(Enlarge(repeats=True)(x, skip), conv_unit(skip, WIDTH // 2, 1))
        elif level:  # a transformer has a single map
            x = Upsample(2, mode="bilinear")(x)
        x, first = conv_unit(x, WIDTH), max(0, len(anchors) - (level + 1) * each)
        stride = np.divide(image, x.plain_shape[1:3]).tolist()
        head = Yolo(
            classes, anchors.ravel().tolist(), list(range(first, first + each)), stride, **LOSS
        )
        heads.append(head(Conv(head.input_channels(classes))(x)))
    return tuple(heads)
