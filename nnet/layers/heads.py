"""Softmax and cost: the heads of classifiers and regressors."""

import math

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, printable, real_number, suggest, whole_number
from nnet.ir import operations as op
from nnet.layers.layer import Head, register
from nnet.ops.array_code import array_loss
from nnet.ops.reductions import softmax_of_rows
from nnet.ops.value import Value

COSTS = "sse", "L1", "smooth", "masked"
MASKED = -1234


def by_channel(x: Value) -> Value:
    """(N, K) numbers, from an input flattened channel by channel."""
    planes = x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))
    return planes.reshape(x.shape[0], math.prod(x.shape[1:]))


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

    def _grouped(self, x: Value) -> Value:
        return by_channel(x).reshape(x.shape[0], self.groups, math.prod(x.shape[1:]) // self.groups)

    def call(self, x: Value) -> Value:
        p = softmax_of_rows(self._grouped(x), self.temperature)
        return p.reshape(x.shape[0], math.prod(x.shape[1:]))

    def record_loss(self, x: Value, targets: Value, weight: float) -> tuple[Value, Value]:
        recorder, logits = x.trace.recorder, self._grouped(x).dense
        losses, dx = recorder.tensor(x.shape[:1]), recorder.tensor(logits.shape)
        wanted = targets.dense.reshape(*logits.shape)
        recorder.emit(op.SoftmaxLoss(logits, wanted, losses, dx, self.temperature, weight))
        planes = Value(dx).reshape(x.shape[0], x.shape[-1], *x.shape[1:-1])
        return Value(losses), planes.transpose(0, *range(2, x.ndim), 1)

    def validation_loss(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        p = np.maximum(outputs.reshape(targets.shape), np.finfo(outputs.dtype).tiny)
        return outputs, -(targets * np.log(p)).sum(1)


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

    def call(self, x: Value) -> Value:
        return x

    def record_loss(self, x: Value, targets: Value, weight: float) -> tuple[Value, Value]:
        def compare(x: Array, targets: Array, losses: Array, dx: Array) -> None:
            losses[...], slopes = self._compare(x, targets)
            dx[...] = slopes * (weight * self.scale)

        return array_loss(compare, x, targets)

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
