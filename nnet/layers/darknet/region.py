"""The head of YOLO v2."""

from collections.abc import Sequence

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import real_number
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
    softmax,
    softmax_gradient,
)
from nnet.layers.layer import register
from nnet.vision.boxes import Truths, centred_iou, iou

PULLED_IMAGES = 12800  # so long, every box is pulled toward its anchor
PULL = 0.01
SQUASHED = [0, 1, OBJECTNESS]


@register("region")
class Region(AnchoredDetector):
    """From (N, H, W, anchors * (5 + classes)) to (N, boxes, 5 + classes).

    `anchors` lists widths and heights in cells. The other arguments are the keys of docs/cfg.md.
    """

    def __init__(
        self,
        classes: int,
        anchors: Sequence[float],
        softmax: bool = False,
        thresh: float = 0.5,
        bias_match: bool = False,
        rescore: bool = False,
        coord_scale: float = 1.0,
        object_scale: float = 1.0,
        noobject_scale: float = 1.0,
        class_scale: float = 1.0,
        pjreddie: bool = False,
    ) -> None:
        super().__init__()
        self.classes, self.anchors = checks.classes(classes), checks.anchors(anchors)
        self.softmax = bool(softmax)
        self.thresh = real_number("thresh", thresh)
        self.pjreddie = bool(pjreddie)
        self.bias_match, self.rescore = bool(bias_match), bool(rescore)
        self.coord_scale = real_number("coord_scale", coord_scale)
        self.class_scale = real_number("class_scale", class_scale)
        self.object_scale = real_number("object_scale", object_scale)
        self.noobject_scale = real_number("noobject_scale", noobject_scale)

    def _anchors_in_cells(self) -> Array:
        return np.reshape(self.anchors, (-1, 2))

    def _probabilities(self, scores: Array) -> Array:
        return softmax(scores) if self.softmax else logistic(scores) if self.pjreddie else scores

    def _decode(self, grid: Grid, raw: Array, squashed: Array, boxes: Array) -> None:
        boxes[..., :2] = (grid.corners + squashed[..., :2]) / grid.cells
        boxes[..., 2:4] = exponential(raw[..., 2:4]) * grid.anchors
        boxes[..., CLASSES] = self._probabilities(raw[..., CLASSES])

    def _export_decoding(self, *parts: OnnxValue) -> tuple[OnnxValue, ...]:
        offsets, sizes, objectness, classes = parts
        if self.softmax or self.pjreddie:
            classes = classes.apply("Softmax", axis=2) if self.softmax else classes.apply("Sigmoid")
        growth = exported_exponential(sizes)
        return offsets.apply("Sigmoid"), growth, objectness.apply("Sigmoid"), classes

    def _decode_gradient(self, grid: Grid, raw: Array, boxes: Array, dy: Array) -> Array:
        dx = logistic(raw) * logistic(-raw) * dy
        dx[..., :2] /= grid.cells
        dx[..., 2:4] = boxes[..., 2:4] * dy[..., 2:4]
        if self.softmax:
            dx[..., CLASSES] = softmax_gradient(boxes[..., CLASSES], dy[..., CLASSES])
        elif not self.pjreddie:
            dx[..., CLASSES] = dy[..., CLASSES]
        return dx

    def deltas(self, x: Array, truths: Truths, seen: int, dx: Array, factor: float) -> Array:
        grid, raw = self._grid(x.shape), x.reshape(-1, 5 + self.classes)
        found = raw[:, :5].astype(float)
        found[:, SQUASHED] = logistic(found[:, SQUASHED])
        each = found.reshape(len(x), -1, 5)
        centres = (grid.corners + each[..., :2]) / grid.cells
        boxes = np.concatenate([centres, exponential(each[..., 2:4]) * grid.anchors], -1)

        placing = np.zeros_like(found)
        is_empty = truths.nearest_to(boxes)[0].ravel() <= self.thresh
        placing[:, OBJECTNESS] = -self.noobject_scale * found[:, OBJECTNESS] * is_empty
        if seen < PULLED_IMAGES:
            placing[:, :4] = PULL * ((0.5, 0.5, 0, 0) - found[:, :4])

        assigned = self._assign(grid, truths, boxes.reshape(-1, 4))
        owners = last_of_each(assigned)  # a later truth takes the box over
        chosen, true = assigned[owners], truths.boxes[owners]
        places = chosen % len(grid.anchors)
        offsets = true[:, :2] * grid.cells - grid.corners[places]
        aims = np.hstack([offsets, np.log(true[:, 2:] / grid.anchors[places])])
        weights = self.coord_scale * (2 - true[:, 2:].prod(1)[:, None] if self.pjreddie else 1)
        placing[chosen, :4] = weights * (aims - found[chosen, :4])
        certainty = iou(boxes.reshape(-1, 4)[chosen], true) if self.rescore else 1
        placing[chosen, OBJECTNESS] = self.object_scale * (certainty - found[chosen, OBJECTNESS])

        wanted = np.zeros((len(chosen), self.classes))
        counted = slice(None) if self.pjreddie and not self.softmax else owners
        wanted[np.searchsorted(chosen, assigned[counted]), truths.classes[counted]] = 1
        classes = self.class_scale * (wanted - self._probabilities(raw[chosen, CLASSES]))

        deltas = Deltas(placing, chosen, classes)
        before_slopes = deltas.squares(len(x))
        placing[:, SQUASHED] *= found[:, SQUASHED] * (1 - found[:, SQUASHED])
        deltas.write(dx, factor)
        return before_slopes if self.pjreddie else deltas.squares(len(x))

    def _assign(self, grid: Grid, truths: Truths, boxes: Array) -> Array:
        """For each truth, the box of its cell whose shape, or whose anchor's, is most like it."""
        anchors = self._anchors_in_cells() / grid.cells
        candidates = grid.box_at(truths, np.arange(len(anchors))[:, None])
        shapes = anchors[:, None] if self.bias_match else boxes[candidates, 2:]
        return grid.box_at(truths, centred_iou(shapes, truths.boxes[:, 2:]).argmax(0))
