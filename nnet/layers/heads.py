"""Softmax and cost: the heads of classifiers and regressors."""

import math

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, printable, real_number, suggest, whole_number
from nnet.ir import operations as op
from nnet.ir.exported import Value
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.layer import Head, register

COSTS = "sse", "L1", "smooth", "masked"
MASKED = -1234


def _channels_first(x: Array, result: Array) -> None:
    result.reshape(len(x), x.shape[-1], *x.shape[1:-1])[...] = np.moveaxis(x, -1, 1)


def _channels_last(flat: Array, result: Array) -> None:
    np.moveaxis(result, -1, 1)[...] = flat.reshape(len(flat), result.shape[-1], *result.shape[1:-1])


@register("softmax")
class Softmax(Head):
    """Probabilities (N, K) from an input flattened channel by channel, as in Darknet.

    Each of `groups` equal slices sums to one. The loss is the cross-entropy; Darknet's gradient for
    it, which this follows, leaves out the factor 1 / temperature.
    """

    backward_reads_output = True

    def __init__(self, groups: int = 1, temperature: float = 1.0) -> None:
        super().__init__()
        self.groups = whole_number("groups", groups)
        if not real_number("temperature", temperature) > 0:
            raise Error(f"temperature must be above 0, not {temperature}")
        self.temperature = float(temperature)

    def output_shape(self, shape: Shape) -> Shape:
        count = math.prod(shape[1:])
        if count % self.groups:
            raise Error(f"groups={self.groups} must divide the input's {count} values")
        return shape[0], count

    def _grouped(self, recorder: Recorder, x: Tensor) -> Tensor:
        shape = x.shape[0], self.groups, math.prod(x.shape[1:]) // self.groups
        if x.size == x.shape[0] * x.shape[-1]:
            return x.reshape(*shape)
        return recorder.call(_channels_first, [x], shape)

    def _ungrouped(self, recorder: Recorder, grouped: Tensor, shape: Shape) -> Tensor:
        if grouped.size == shape[0] * shape[-1]:
            return grouped.reshape(*shape)
        return recorder.call(_channels_last, [grouped], shape)

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        logits = self._grouped(recorder, x)
        p = recorder.tensor(logits.shape)
        recorder.emit(op.Softmax(logits, p, self.temperature))

        def jacobian(p: Array, dy: Array, dx: Array) -> None:
            dx[...] = p * (dy - (p * dy).sum(-1, keepdims=True)) / self.temperature

        def backward(dy: Tensor) -> tuple[Tensor]:
            dx = recorder.call(jacobian, [p, dy.reshape(*p.shape)], p.shape)
            return (self._ungrouped(recorder, dx, x.shape),)

        return p.reshape(*self.output_shape(x.shape)), backward

    def record_loss(
        self, recorder: Recorder, x: Tensor, targets: Tensor, weight: float
    ) -> tuple[Tensor, Tensor]:
        logits = self._grouped(recorder, x)
        losses, dx = recorder.tensor(x.shape[:1]), recorder.tensor(logits.shape)
        targets = targets.reshape(*logits.shape)
        recorder.emit(op.SoftmaxLoss(logits, targets, losses, dx, self.temperature, weight))
        return losses, self._ungrouped(recorder, dx, x.shape)

    def validation_loss(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        p = np.maximum(outputs.reshape(targets.shape), np.finfo(outputs.dtype).tiny)
        return outputs, -(targets * np.log(p)).sum(1)

    def export(self, shapes: list[Shape], x: Value) -> Value:
        count = self.output_shape(shapes[0])[1]
        logits = x.reshape(self.groups, count // self.groups) * (1 / self.temperature)
        return logits.apply("Softmax", axis=2).reshape(count)


@register("cost")
class Cost(Head):
    """Passes its input on, and compares it with targets of the same size.

    With d = x - target, the loss sums d² for "sse", |d| for "L1", and for "smooth" d² below 1 and
    2|d| - 1 above. "masked" is "sse" without targets of -1234. As in Darknet, the gradient is
    `scale` times d, the sign of d, or d clipped to ±1: for the squares, half the derivative.
    """

    def __init__(self, type: str = "sse", scale: float = 1.0) -> None:
        super().__init__()
        if type not in COSTS:
            raise Error(f"unknown type '{printable(type)}'; {suggest(type, COSTS)}")
        self.type = type
        self.scale = real_number("scale", scale)

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        return x, lambda dy: (dy,)

    def record_loss(
        self, recorder: Recorder, x: Tensor, targets: Tensor, weight: float
    ) -> tuple[Tensor, Tensor]:
        def compare(x: Array, targets: Array, losses: Array, dx: Array) -> None:
            losses[...], slopes = self._compare(x, targets)
            dx[...] = slopes * (weight * self.scale)

        losses, dx = recorder.tensor(x.shape[:1]), recorder.tensor(x.shape)
        recorder.emit(op.Call(compare, (x, targets), (losses, dx)))
        return losses, dx

    def validation_loss(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        return outputs, self._compare(outputs, targets)[0]

    def _compare(self, x: Array, targets: Array) -> tuple[Array, Array]:
        targets = targets.reshape(x.shape)
        d = slopes = x - targets
        if self.type == "masked":
            d = slopes = np.where(targets == MASKED, 0, d)
        elif self.type != "sse":
            slopes = np.sign(d) if self.type == "L1" else np.clip(d, -1, 1)
        errors = slopes * (2 * d - slopes) if self.type == "smooth" else slopes * d
        return errors.reshape(len(x), -1).sum(1), slopes

    def export(self, shapes: list[Shape], x: Value) -> Value:
        return x
