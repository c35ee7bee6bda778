"""The heads for several labels, measurements and masks. A task puts its own on a network."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnet import ops
from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error
from nnet.layers import checks
from nnet.layers.layer import Head, register
from nnet.ops.array_code import array_loss
from nnet.ops.gradients import record_gradients
from nnet.ops.value import Value, as_value

TINY = 1e-7  # a probability in float32 comes no nearer to 1
SPECK = 0.002  # of an image; a smaller class's pixels weigh hardly more than this one's


class RowHead(Head):
    """A head for a row of scores, which gives (N, scores)."""

    def output_shape(self, shape: Shape) -> Shape:
        if math.prod(shape[1:]) != shape[-1]:
            raise Error(
                f"this task needs one row of outputs for each image, not a map of "
                f"{checks.dimensions(shape)}; end with [avgpool] or [connected]"
            )
        return shape[0], shape[-1]

    def compare(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        """Each image's loss, and its gradient by the scores."""
        raise NotImplementedError

    def record_loss(self, x: Value, targets: Value, weight: float) -> tuple[Value, Value]:
        def compare(x: Array, targets: Array, losses: Array, dx: Array) -> None:
            losses[...], slopes = self.compare(x.reshape(targets.shape), targets)
            dx[...] = (slopes * weight).reshape(dx.shape)

        return array_loss(compare, x, targets)


@register("multilabel")
class LabelsHead(RowHead):
    """Each class's own probability. The loss is the sum of their cross-entropies."""

    def __init__(self) -> None:
        super().__init__()

    def call(self, x: Value) -> Value:
        return ops.sigmoid(x.reshape(self.output_shape(x.shape)))

    def compare(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        return (softplus - targets * scores).sum(1), np.exp(scores - softplus) - targets

    def validation_loss(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        p = np.clip(outputs.astype(float), TINY, 1 - TINY)
        return outputs, -(targets * np.log(p) + (1 - targets) * np.log1p(-p)).sum(1)


@register("regress")
class MeasurementsHead(RowHead):
    """mean + std * x, so that the layers before it learn standardised numbers.

    Its targets are standardised too, and NaN where there is none. The loss is half the sum of the
    squared errors.
    """

    def __init__(self, mean: Sequence[float] = (), std: Sequence[float] = ()) -> None:
        super().__init__()
        self.mean, self.std = checks.numbers("target_mean", mean), checks.numbers("target_std", std)
        if not all(deviation > 0 for deviation in self.std):
            raise Error("target_std must be above 0")

    def scaling(self, outputs: int) -> tuple[Array, Array]:
        """The mean and the deviation of each output, in float64."""
        for name, values in (("target_mean", self.mean), ("target_std", self.std)):
            if len(values) not in (0, outputs):
                raise Error(f"{name} has {len(values)} numbers, for {outputs} outputs")
        return np.array(self.mean or [0.0] * outputs), np.array(self.std or [1.0] * outputs)

    def call(self, x: Value) -> Value:
        mean, std = self.scaling(x.shape[-1])
        return x.reshape(self.output_shape(x.shape)) * as_value(std) + as_value(mean)

    def compare(self, scores: Array, targets: Array) -> tuple[Array, Array]:
        errors = np.where(np.isnan(targets), 0, scores - targets)
        return (errors * errors).sum(1) / 2, errors

    def validation_loss(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        mean, std = self.scaling(outputs.shape[-1])
        return outputs, self.compare((outputs - mean) / std, targets)[0]


@register("segment")
class MaskHead(Head):
    """Each pixel's probabilities. Its targets are class numbers; any other number does not count.

    The loss is the cross-entropy, in which a pixel weighs by the inverse root of its class's size,
    plus the mean Dice loss of the classes that the image has. Dice alone cannot wake a small class
    whose probability has sunk to zero.
    """

    def __init__(self) -> None:
        super().__init__()

    def output_shape(self, shape: Shape) -> Shape:
        return checks.images(shape)

    def call(self, x: Value) -> Value:
        return ops.softmax(x)

    def record_loss(self, x: Value, targets: Value, weight: float) -> tuple[Value, Value | None]:
        own, (images, *_, classes) = Value(x.tensor), x.shape  # the walk back stops at `own`
        # Pixels go last, since the kernels work along the last axis, and classes are few.
        planes = own.reshape(images, -1, classes).transpose(0, 2, 1)
        numbers = targets.reshape(images, 1, -1)
        logs = planes - ops.stop_gradient(planes.max(1, keepdims=True))
        logs = logs - ops.log(ops.exp(logs).sum(1, keepdims=True))
        truth = numbers == np.arange(classes)[:, None]
        losses = _mask_losses(logs, ops.exp(logs) * (numbers < classes), truth * 1.0, ops.maximum)
        seeds = [(losses, as_value(np.full(images, weight)))]
        return losses, record_gradients(seeds, [own])[0]

    def validation_loss(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        images, classes = len(outputs), outputs.shape[-1]
        p = np.ascontiguousarray(outputs.reshape(images, -1, classes).transpose(0, 2, 1))
        numbers = targets.reshape(images, 1, -1)
        truth = (numbers == np.arange(classes)[:, None]).astype(np.float32)
        logs = np.log(np.maximum(p, np.finfo(p.dtype).tiny))
        return outputs, _mask_losses(logs, p * (numbers < classes), truth, np.maximum)


def _mask_losses(logs: Any, chances: Any, truth: Any, maximum: Callable[..., Any]) -> Any:
    """For values or arrays of (N, classes, pixels). Pixels that do not count have no truth and no
    chances."""
    sizes = truth.sum(2)
    weights = (sizes + SPECK * truth.shape[2]) ** -0.5
    entropy = -((truth * logs).sum(2) * weights).sum(1) / maximum((sizes * weights).sum(1), TINY)
    dice = (2 * (chances * truth).sum(2) + 1) / (chances.sum(2) + sizes + 1)
    is_present = (sizes > 0) * 1.0
    return entropy + ((1 - dice) * is_present).sum(1) / maximum(is_present.sum(1), 1)
