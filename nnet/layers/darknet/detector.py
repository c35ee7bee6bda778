"""What the detection heads share."""

from functools import partial
from typing import NamedTuple

import numpy as np

from nnet._support.arrays import Array, Shape, assign, module_of, on_host, placed_like
from nnet._support.errors import Error
from nnet.ir import operations as op
from nnet.ir.activations import ACTIVATIONS
from nnet.ir.exported import OnnxValue
from nnet.layers import checks
from nnet.layers.layer import Head
from nnet.ops.array_code import array_loss
from nnet.ops.value import Value
from nnet.vision.boxes import Truths

OBJECTNESS, CLASSES = 4, slice(5, None)  # after a box's x, y, w and h
LARGEST_EXPONENT = 20  # of a size; it keeps boxes and their gradients finite

logistic = ACTIVATIONS["logistic"].value


class Detector(Head):
    """Its output is (N, boxes, 5 + classes): centre x and y, width and height as fractions of the
    input, objectness, and each class's probability. Its targets are `Truths.of`'s.

    It trains by Darknet's *deltas*, which are directions of improvement but no true gradients.
    As in Darknet, they are found on the host.
    """

    classes: int
    backward_reads_output = True

    def input_channels(self, classes: int) -> int:
        """The input channels that so many classes need."""
        raise NotImplementedError

    def class_of_inputs(self, classes: int) -> Array:
        """With so many classes, the class that each input channel scores, or -1."""
        raise NotImplementedError

    def deltas(self, x: Array, truths: Truths, seen: int, dx: Array, factor: float) -> Array:
        """Sets dx to the deltas times `factor`, and returns each image's loss. `seen` counts the
        images that the run has trained on."""
        raise NotImplementedError

    def record_loss(self, x: Value, targets: Value, weight: float) -> tuple[Value, Value]:
        counters = x.trace.recorder.counters

        def compare(x: Array, targets: Array, losses: Array, dx: Array) -> None:
            _, step, position = counters.array.tolist()
            seen = round(step / weight) + position + len(x)
            hosted = dx if module_of(dx) is np else np.empty(dx.shape, dx.dtype)
            truths = Truths.of(on_host(targets))
            assign(losses, self.deltas(on_host(x), truths, seen, hosted, -weight))
            if hosted is not dx:
                assign(dx, hosted)

        return array_loss(compare, x, targets)


class Grid(NamedTuple):
    """A head's boxes, by row, column and anchor. Each pair is across, then down."""

    cells: Array  # how many there are
    corners: Array  # of each box's cell, in cells
    anchors: Array  # each box's, as fractions of the input

    def box_at(self, truths: Truths, anchors: Array) -> Array:
        """The number, among all of the batch, of these anchors' boxes in each truth's cell."""
        cells = self.cells.astype(np.intp)
        column, row = np.clip(truths.boxes[:, :2] * cells, 0, cells - 1).astype(np.intp).T
        cell = (truths.images * cells[1] + row) * cells[0] + column
        return cell * (len(self.anchors) // cells.prod()) + anchors


class Deltas(NamedTuple):
    """For a batch's boxes in one row. Only a few have any for their classes."""

    placing: Array  # x, y, w, h and objectness of each box
    chosen: Array
    classes: Array  # of the chosen

    def squares(self, images: int, first: int = 0) -> Array:
        """Each image's sum, from a box's `first` number on."""
        sums = np.einsum("bi,bi->b", self.placing[:, first:], self.placing[:, first:])
        sums[self.chosen] += np.square(self.classes).sum(1)
        return sums.reshape(images, -1).sum(1)

    def write(self, dx: Array, factor: float) -> None:
        rows = dx.reshape(len(self.placing), -1)
        rows[...] = 0
        rows[:, :5] = self.placing * factor
        rows[self.chosen, CLASSES] = self.classes * factor


class AnchoredDetector(Detector):
    """Each cell of its input has a box for each of some anchors."""

    def _anchors_in_cells(self) -> Array:
        raise NotImplementedError

    def _decode(self, grid: Grid, raw: Array, squashed: Array, boxes: Array) -> None:
        """`boxes` starts as a copy of `squashed`, which is the logistic of `raw`."""
        raise NotImplementedError

    def _decode_gradient(self, grid: Grid, raw: Array, boxes: Array, dy: Array) -> Array:
        raise NotImplementedError

    def _export_decoding(self, *parts: OnnxValue) -> tuple[OnnxValue, ...]:
        """Offsets in a cell, factors of the anchor, objectness and classes, from raw values."""
        raise NotImplementedError

    def input_channels(self, classes: int) -> int:
        return len(self._anchors_in_cells()) * (5 + classes)

    def class_of_inputs(self, classes: int) -> Array:
        return np.tile(np.arange(-5, classes).clip(-1), len(self._anchors_in_cells()))

    def output_shape(self, shape: Shape) -> Shape:
        images, height, width, channels = checks.images(shape)
        anchors, numbers = len(self._anchors_in_cells()), 5 + self.classes
        if channels != anchors * numbers:
            raise Error(
                f"{anchors} anchors with {self.classes} classes need {anchors * numbers} channels, "
                f"not {channels}"
            )
        return images, height * width * anchors, numbers

    def _grid(self, shape: Shape) -> Grid:
        _, height, width, _ = op.image_shape(shape)
        anchors, cells = self._anchors_in_cells(), np.array([width, height], float)
        rows, columns, which = np.indices((height, width, len(anchors))).reshape(3, -1)
        return Grid(cells, np.stack([columns, rows], 1).astype(float), anchors[which] / cells)

    def call(self, x: Value) -> Value:
        recorder, raw, shape = x.trace.recorder, x.dense, self.output_shape(x.shape)
        like = recorder.counters.array
        grid = Grid(*(placed_like(part.astype(raw.dtype), like) for part in self._grid(x.shape)))

        def decode(x: Array, squashed: Array, boxes: Array) -> None:
            boxes[...] = squashed.reshape(shape)
            self._decode(grid, x.reshape(shape), squashed.reshape(shape), boxes)

        def gradient(x: Array, boxes: Array, dy: Array, dx: Array) -> None:
            dx[...] = self._decode_gradient(grid, x.reshape(shape), boxes, dy).reshape(dx.shape)

        def backward(dy: Value) -> tuple[Value]:
            return (Value(recorder.call(gradient, [raw, y, dy.dense], x.shape)),)

        squashed = recorder.pointwise(raw, op.Stage(activation="logistic"))
        y = recorder.call(decode, [raw, squashed], shape)
        return Value(y, (x,), backward, partial(self._onnx, x.shape))

    def _onnx(self, shape: Shape, x: OnnxValue) -> OnnxValue:
        grid, raw = self._grid(shape), x.reshape(*self.output_shape(shape))
        parts = (raw.part(2, *ends) for ends in ((0, 2), (2, 4), (4, 5), (5, 5 + self.classes)))
        offsets, growth, *scores = self._export_decoding(*parts)
        centres = (offsets + grid.corners) / grid.cells
        return centres.joined(growth * grid.anchors, *scores, axis=2)


def exponential(exponents: Array) -> Array:
    return np.exp(np.clip(exponents, -LARGEST_EXPONENT, LARGEST_EXPONENT))


def exported_exponential(exponents: OnnxValue) -> OnnxValue:
    return exponents.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT).apply("Exp")


def softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def softmax_gradient(p: Array, dy: Array) -> Array:
    return p * (dy - (p * dy).sum(-1, keepdims=True))


def last_of_each(numbers: Array) -> Array:
    """Where each distinct number stands last, in the numbers' sorted order."""
    return len(numbers) - 1 - np.unique(numbers[::-1], return_index=True)[1]
