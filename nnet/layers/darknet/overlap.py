"""AlexeyAB's deltas for the IoU losses.

They are not the losses' gradients: sizes count twice, the distance's share in a size has the wrong
sign, and the shape's lacks a factor. Published recipes were tuned with them, so they stay.
"""

import numpy as np

from nnet._support.arrays import Array
from nnet.vision.boxes import edges, iou

LOSSES = ("mse", "iou", "giou", "diou", "ciou")


def overlap_losses(loss: str, boxes: Array, truths: Array) -> Array:
    """1 - IoU or, for giou, 1 - GIoU."""
    overlaps = iou(boxes, truths)
    if loss != "giou":
        return 1 - overlaps
    (low, high), (true_low, true_high) = edges(boxes), edges(truths)
    hull = (np.maximum(high, true_high) - np.minimum(low, true_low)).prod(1)
    union = (boxes[:, 2:].prod(1) + truths[:, 2:].prod(1)) / (1 + overlaps)
    return 2 - overlaps - union / hull


def overlap_deltas(loss: str, boxes: Array, truths: Array) -> Array:
    """For each box's centre and size. Arrays here are (boxes, axis), and `[:, ::-1]` is the other
    axis. Slopes have a first dimension more: by the low edge, and by the high one."""
    (low, high), (true_low, true_high) = edges(boxes), edges(truths)
    size, true_size = boxes[:, 2:], truths[:, 2:]
    outward = np.array([-1.0, 1.0])[:, None, None]

    def area(sides: Array) -> Array:
        return sides.prod(1, keepdims=True)

    shared = np.minimum(high, true_high) - np.maximum(low, true_low)
    both = area(shared)
    union = area(size) + area(true_size) - both
    both_slopes = outward * np.stack([low > true_low, high < true_high]) * shared[:, ::-1]
    union_slopes = outward * size[:, ::-1] - both_slopes
    counts = (union > 0) & ((shared > 0).all(1, keepdims=True) | (loss == "iou"))
    slopes = np.where(counts, (both_slopes * union - both * union_slopes) / union**2, 0)

    hull = np.maximum(high, true_high) - np.minimum(low, true_low)
    hull_slopes = outward * np.stack([low < true_low, high > true_high])
    if loss == "giou":
        slopes += (union_slopes - union * hull_slopes / hull) / area(hull)
    by_centre, by_size = slopes[0] + slopes[1], slopes[1] - slopes[0]

    if loss in ("diou", "ciou"):
        offset = truths[:, :2] - boxes[:, :2]
        distance, diagonal = (np.square(v).sum(1, keepdims=True) for v in (offset, hull))
        pull = distance * hull / diagonal**2
        by_centre += 2 * offset / diagonal - 2 * pull * (hull_slopes[0] + hull_slopes[1])
        by_size += pull * (hull_slopes[1] - hull_slopes[0])
    if loss == "ciou":
        turn = (np.arctan2(*true_size.T) - np.arctan2(*size.T))[:, None]
        unlike = 4 * turn**2 / np.pi**2
        alpha = unlike / (1 - both / union + unlike + 1e-6)
        by_size += 8 / np.pi**2 * alpha * turn * size[:, ::-1] * (1, -1)
    return np.nan_to_num(np.hstack([by_centre, by_size]), posinf=0, neginf=0)
