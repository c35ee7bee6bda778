"""The head of YOLO v1."""

import math
from functools import partial

import numpy as np

from nnet._support.arrays import Array, Shape, module_of
from nnet._support.errors import Error, real_number, whole_number
from nnet.ir.exported import OnnxValue
from nnet.layers import checks
from nnet.layers.darknet.detector import CLASSES, OBJECTNESS, Detector, softmax, softmax_gradient
from nnet.layers.layer import register
from nnet.ops.array_code import array_function
from nnet.ops.value import Value
from nnet.vision.boxes import Truths, iou


@register("detection")
class Detection(Detector):
    """From a flat input to (N, side * side * num, 5 + classes).

    The input has three blocks: each cell's classes, the confidence of each of its `num` boxes, and
    their x, y, w and h. The other arguments are the keys of docs/cfg.md.
    """

    def __init__(
        self,
        classes: int = 1,
        side: int = 7,
        num: int = 1,
        sqrt: bool = False,
        softmax: bool = False,
        rescore: bool = False,
        coord_scale: float = 1.0,
        object_scale: float = 1.0,
        noobject_scale: float = 1.0,
        class_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.classes, self.side = checks.classes(classes), checks.side("side", side)
        self.num = whole_number("num", num)
        self.sqrt, self.softmax, self.rescore = bool(sqrt), bool(softmax), bool(rescore)
        self.coord_scale = real_number("coord_scale", coord_scale)
        self.class_scale = real_number("class_scale", class_scale)
        self.object_scale = real_number("object_scale", object_scale)
        self.noobject_scale = real_number("noobject_scale", noobject_scale)

    def input_channels(self, classes: int) -> int:
        return self.side**2 * (classes + 5 * self.num)

    def class_of_inputs(self, classes: int) -> Array:
        cells = self.side**2
        return np.concatenate([np.tile(range(classes), cells), np.full(5 * self.num * cells, -1)])

    def output_shape(self, shape: Shape) -> Shape:
        needed = self.input_channels(self.classes)
        if not math.prod(shape[1:]) == shape[-1] == needed:
            raise Error(f"needs a flat input of {needed} numbers, not shape {shape[1:]}")
        return shape[0], self.side**2 * self.num, 5 + self.classes

    def _blocks(self, x: Array) -> tuple[Array, Array, Array]:
        """Views, by image and cell."""
        flat, cells = x.reshape(len(x), -1), self.side**2
        first, second = cells * self.classes, cells * (self.classes + self.num)
        return (
            flat[:, :first].reshape(len(x), cells, self.classes),
            flat[:, first:second].reshape(len(x), cells, self.num),
            flat[:, second:].reshape(len(x), cells, self.num, 4),
        )

    def _decode(self, x: Array, boxes: Array) -> None:
        scores, confidences, places = self._blocks(x)
        cells = module_of(x).arange(self.side**2)[:, None]
        boxes = boxes.reshape(*confidences.shape, -1)
        boxes[..., 0] = (cells % self.side + places[..., 0]) / self.side
        boxes[..., 1] = (cells // self.side + places[..., 1]) / self.side
        boxes[..., 2:4] = places[..., 2:] ** (1 + self.sqrt)
        boxes[..., OBJECTNESS] = confidences
        boxes[..., CLASSES] = (softmax(scores) if self.softmax else scores)[:, :, None]

    def _decode_gradient(self, x: Array, dy: Array, dx: Array) -> None:
        (scores, _, places), (by_score, by_confidence, by_place) = map(self._blocks, (x, dx))
        dy = dy.reshape(*by_confidence.shape, -1)
        by_class = dy[..., CLASSES].sum(2)
        by_score[...] = softmax_gradient(softmax(scores), by_class) if self.softmax else by_class
        by_confidence[...] = dy[..., OBJECTNESS]
        by_place[..., :2] = dy[..., :2] / self.side
        by_place[..., 2:] = dy[..., 2:4] * (2 * places[..., 2:] if self.sqrt else 1)

    def call(self, x: Value) -> Value:
        shape, onnx = self.output_shape(x.shape), partial(self._onnx, x.shape[0])
        return array_function(x, shape, self._decode, self._decode_gradient, onnx)

    def deltas(self, x: Array, truths: Truths, seen: int, dx: Array, factor: float) -> Array:
        _, confidences, places = self._blocks(x)
        decoded = np.empty((*confidences.shape, 5 + self.classes))
        self._decode(x, decoded)
        dx[...] = 0
        by_score, by_confidence, by_place = self._blocks(dx)
        by_confidence[...] = -self.noobject_scale * confidences

        corners = np.clip(truths.boxes[:, :2] * self.side, 0, self.side - 1).astype(np.intp)
        cells = corners[:, 1] * self.side + corners[:, 0]
        firsts = np.unique(truths.images * self.side**2 + cells, return_index=True)[1]
        cell, true = (truths.images[firsts], cells[firsts]), truths.boxes[firsts]
        wanted = truths.classes[firsts, None] == np.arange(self.classes)
        by_score[cell] = self.class_scale * (wanted - decoded[cell][:, 0, CLASSES])

        candidates = decoded[cell][..., :4]
        overlaps = iou(candidates, true[:, None])
        distances = np.square(candidates - true[:, None]).sum(-1)
        box = (*cell, np.where(overlaps.any(1), overlaps.argmax(1), distances.argmin(1)))
        certainty = overlaps.max(1) if self.rescore else 1
        by_confidence[box] = self.object_scale * (certainty - confidences[box])
        sizes = np.sqrt(true[:, 2:]) if self.sqrt else true[:, 2:]
        aims = np.hstack([true[:, :2] * self.side - corners[firsts], sizes])
        by_place[box] = self.coord_scale * (aims - places[box])

        losses = np.square(dx, dtype=float).reshape(len(x), -1).sum(1)
        dx *= factor
        return losses

    def _onnx(self, images: int, x: OnnxValue) -> OnnxValue:
        cells, flat = self.side**2, x.apply("Flatten")
        boxes, first = cells * self.num, cells * self.classes
        owners = np.arange(boxes) // self.num
        scores = flat.part(1, 0, first).reshape(images, cells, self.classes)
        scores = scores.apply("Softmax", axis=2) if self.softmax else scores
        confidences = flat.part(1, first, first + boxes).reshape(images, boxes, 1)
        places = flat.part(1, first + boxes, first + 5 * boxes).reshape(images, boxes, 4)
        centres = (places.part(2, 0, 2) + np.stack(divmod(owners, self.side)[::-1], 1)) / self.side
        sizes = places.part(2, 2, 4)
        sizes = sizes * sizes if self.sqrt else sizes
        return centres.joined(sizes, confidences, scores.apply("Gather", owners, axis=1), axis=2)
