"""The head of YOLO v3 to v7."""

from collections.abc import Sequence

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, printable, real_number, suggest, whole_number
from nnet.ir.exported import OnnxValue
from nnet.layers import checks
from nnet.layers.darknet.detector import (
    CLASSES,
    OBJECTNESS,
    AnchoredDetector,
    Deltas,
    Grid,
    exponential,
    exported_exponential,
    last_of_each,
    logistic,
)
from nnet.layers.darknet.overlap import LOSSES, overlap_deltas, overlap_losses
from nnet.layers.layer import register
from nnet.vision.boxes import Truths, centred_iou

CONFIDENT = 0.25  # a box is spared for overlapping a truth only if some class is this likely


@register("yolo")
class Yolo(AnchoredDetector):
    """From (N, H, W, masked anchors * (5 + classes)) to (N, boxes, 5 + classes).

    `anchors` lists widths and heights in pixels of the network's input, of which a cell spans
    `stride`. `mask` picks this head's. The other arguments are the keys of docs/cfg.md.
    """

    def __init__(
        self,
        classes: int,
        anchors: Sequence[float],
        mask: Sequence[int] = (),
        stride: Sequence[float] = (32.0, 32.0),
        scale_x_y: float = 1.0,
        new_coords: bool = False,
        ignore_thresh: float = 0.5,
        truth_thresh: float = 1.0,
        iou_thresh: float = 1.0,
        iou_loss: str = "mse",
        iou_normalizer: float = 0.75,
        obj_normalizer: float = 1.0,
        objectness_smooth: bool = False,
        label_smooth_eps: float = 0.0,
        max_delta: float = 0.0,
        pjreddie: bool = False,
    ) -> None:
        super().__init__()
        self.classes, self.anchors = checks.classes(classes), checks.anchors(anchors)
        count = len(self.anchors) // 2
        picked = (whole_number("mask", number, 0) for number in np.ravel(np.array(mask, object)))
        self.mask = tuple(picked) or tuple(range(count))
        if max(self.mask) >= count:
            raise Error(f"mask picks anchor {max(self.mask)}, but there are only 0 to {count - 1}")
        if iou_loss not in LOSSES:
            raise Error(f"unknown iou_loss '{printable(iou_loss)}'; {suggest(iou_loss, LOSSES)}")
        self.stride = (2 * checks.numbers("stride", stride))[:2]  # one number serves both ways
        if not min(self.stride, default=0) > 0:
            raise Error(f"stride must be above 0, not {stride!r}")
        self.scale_x_y = real_number("scale_x_y", scale_x_y)
        self.new_coords = bool(new_coords)
        self.ignore_thresh = real_number("ignore_thresh", ignore_thresh)
        self.truth_thresh = real_number("truth_thresh", truth_thresh)
        self.iou_thresh = real_number("iou_thresh", iou_thresh)
        self.iou_loss = iou_loss
        self.iou_normalizer = real_number("iou_normalizer", iou_normalizer)
        self.obj_normalizer = real_number("obj_normalizer", obj_normalizer)
        self.objectness_smooth = bool(objectness_smooth)
        self.max_delta = real_number("max_delta", max_delta)
        self.label_smooth_eps = real_number("label_smooth_eps", label_smooth_eps)
        self.pjreddie = bool(pjreddie)

    def _all_anchors_in_cells(self) -> Array:
        return np.reshape(self.anchors, (-1, 2)) / self.stride[::-1]

    def _anchors_in_cells(self) -> Array:
        return self._all_anchors_in_cells()[list(self.mask)]

    def _squash(self, raw: Array) -> Array:
        """Applies the logistic, unless new_coords says that the layer before has."""
        return raw if self.new_coords else logistic(raw)

    def _offsets(self, squashed: Array) -> Array:
        """The offsets of the centres within their cells."""
        return squashed * self.scale_x_y - (self.scale_x_y - 1) / 2

    def _growth(self, raw: Array) -> Array:
        """The ratios of the boxes' sizes to their anchors'."""
        return 4 * raw**2 if self.new_coords else exponential(raw)

    def _decode(self, grid: Grid, raw: Array, squashed: Array, boxes: Array) -> None:
        if self.new_coords:
            boxes[...] = squashed = raw
        boxes[..., :2] = (grid.corners + self._offsets(squashed[..., :2])) / grid.cells
        boxes[..., 2:4] = self._growth(raw[..., 2:4]) * grid.anchors

    def _export_decoding(self, *parts: OnnxValue) -> tuple[OnnxValue, ...]:
        offsets, sizes, objectness, classes = parts
        if not self.new_coords:
            offsets, objectness, classes = (
                v.apply("Sigmoid") for v in (offsets, objectness, classes)
            )
        growth = sizes * sizes * 4 if self.new_coords else exported_exponential(sizes)
        return offsets * self.scale_x_y - (self.scale_x_y - 1) / 2, growth, objectness, classes

    def _decode_gradient(self, grid: Grid, raw: Array, boxes: Array, dy: Array) -> Array:
        slopes = np.ones_like(raw) if self.new_coords else logistic(raw) * logistic(-raw)
        slopes[..., :2] *= self.scale_x_y / grid.cells
        slopes[..., 2:4] = 8 * raw[..., 2:4] * grid.anchors if self.new_coords else boxes[..., 2:4]
        return slopes * dy

    def deltas(self, x: Array, truths: Truths, seen: int, dx: Array, factor: float) -> Array:
        grid, raw = self._grid(x.shape), x.reshape(-1, 5 + self.classes)
        placing = np.ascontiguousarray(raw[:, :5].T).T  # NumPy is quicker along long axes
        boxes = np.empty((len(x), len(grid.anchors), 4))
        offsets = self._offsets(self._squash(placing[:, :2]))
        boxes[..., :2] = (grid.corners + offsets.reshape(len(x), -1, 2)) / grid.cells
        boxes[..., 2:] = self._growth(placing[:, 2:4]).reshape(len(x), -1, 2) * grid.anchors
        overlaps, nearest = (part.ravel() for part in truths.nearest_to(boxes))

        # Pairs of a box and a truth: those that already overlap enough, then the anchors' own.
        close = np.flatnonzero(overlaps > self.truth_thresh)
        assigned, owners = self._assign(grid, truths)
        paired, owners = np.concatenate([close, assigned]), np.concatenate([nearest[close], owners])
        chosen, slots = np.unique_inverse(paired)
        pairs = boxes.reshape(-1, 4)[paired], truths.boxes[owners]

        deltas = Deltas(np.zeros((len(raw), 5)), chosen, np.zeros((len(chosen), self.classes)))
        deltas.placing[:, OBJECTNESS] = self._objectness(raw, overlaps, close, assigned)
        aims = np.full(deltas.classes.shape, self.label_smooth_eps / 2)
        aims[slots, truths.classes[owners]] = 1 - self.label_smooth_eps / 2
        if self.objectness_smooth:
            only_close = close[~np.isin(close, assigned)]
            rows = np.searchsorted(chosen, only_close)
            aims[rows, truths.classes[nearest[only_close]]] = overlaps[only_close] ** 2
        deltas.classes[...] = aims - self._squash(raw[chosen, CLASSES])

        moves = self._moves(grid, paired % len(grid.anchors), raw[paired], offsets[paired], *pairs)
        kept = last_of_each(paired) if self.pjreddie else slice(None)  # his later truths overwrite
        np.add.at(deltas.placing[:, :4], paired[kept], moves[kept])
        if self.iou_thresh < 1:
            deltas.placing[chosen, :4] /= (deltas.classes > 0).sum(1, keepdims=True).clip(1)
        deltas.write(dx, factor)

        if self.iou_loss == "mse":
            return deltas.squares(len(x))
        misfits = overlap_losses(self.iou_loss, *pairs)[len(close) :] / max(1, len(assigned))
        by_image = np.bincount(assigned // len(grid.anchors), misfits, len(x))
        scores = deltas.squares(len(x), OBJECTNESS)
        return self.obj_normalizer * scores + self.iou_normalizer * by_image

    def _assign(self, grid: Grid, truths: Truths) -> tuple[Array, Array]:
        """Boxes, and the truth that each answers for: that of its cell, if its anchor is the most
        like it of all heads', or more like it than iou_thresh."""
        sizes = truths.boxes[:, None, 2:] * grid.cells
        likeness = centred_iou(sizes, self._all_anchors_in_cells())
        is_best = likeness.argmax(1)[:, None] == self.mask
        owners, anchors = np.nonzero(is_best | (likeness[:, self.mask] > self.iou_thresh))
        return grid.box_at(Truths(*(part[owners] for part in truths)), anchors), owners

    def _objectness(self, raw: Array, overlaps: Array, close: Array, assigned: Array) -> Array:
        found = self._squash(raw[:, OBJECTNESS].astype(float))
        aims = np.zeros_like(found)
        spared = np.flatnonzero(overlaps > self.ignore_thresh)
        if not self.pjreddie:
            spared = spared[self._squash(raw[spared, CLASSES].max(1)) > CONFIDENT]
        if self.objectness_smooth:  # as in Darknet, being assigned then changes nothing
            aims[spared], aims[close] = overlaps[spared], overlaps[close] ** 2
        else:
            aims[spared] = found[spared]
            aims[close] = aims[assigned] = 1
        return self.obj_normalizer * (aims - found)

    def _moves(
        self, grid: Grid, places: Array, raw: Array, offsets: Array, boxes: Array, truths: Array
    ) -> Array:
        """The deltas of x, y, w and h, for pairs of a box and a truth."""
        if self.iou_loss != "mse":
            moves = self.iou_normalizer * overlap_deltas(self.iou_loss, boxes, truths)
            moves[:, 2:] *= 1 if self.new_coords else exponential(raw[:, 2:4])
            return moves.clip(-self.max_delta, self.max_delta) if self.max_delta else moves
        growth = truths[:, 2:] / grid.anchors[places]
        sizes = np.sqrt(growth / 4) if self.new_coords else np.log(growth)
        centres = truths[:, :2] * grid.cells - grid.corners[places]
        weights = (2 - truths[:, 2:].prod(1)) * (1 if self.pjreddie else self.iou_normalizer)
        return weights[:, None] * np.hstack([centres - offsets, sizes - raw[:, 2:4]])
