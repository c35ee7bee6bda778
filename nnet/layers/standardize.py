"""Normalisation of a network's input."""

from collections.abc import Sequence

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error
from nnet.ir import operations as op
from nnet.ir.exported import Value
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register

VARIANCE_FLOOR = 1e-10  # keeps a blank image finite


@register("standardize")
class Standardize(BuiltIn):
    """(x - mean) / std, with one of each for all channels or for every channel. With `per_image`,
    they are each image's own, over all its values."""

    def __init__(
        self, mean: Sequence[float] = (), std: Sequence[float] = (), per_image: bool = False
    ) -> None:
        super().__init__()
        self.mean, self.std = checks.numbers("mean", mean), checks.numbers("std", std)
        self.per_image = bool(per_image)
        if not all(deviation > 0 for deviation in self.std):
            raise Error("std must be above 0")

    @property
    def awaits_moments(self) -> bool:
        return not (self.per_image or self.mean or self.std)

    def output_shape(self, shape: Shape) -> Shape:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (0, 1, shape[-1]):
                raise Error(f"{name} has {len(values)} numbers, for {shape[-1]} channels")
        return shape

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        if self.per_image:
            y = recorder.call(_forward, [x], x.shape)
            return y, lambda dy: (recorder.call(_backward, [x, dy], x.shape),)
        factors = 1 / np.array(self.std or (1,))
        scale = recorder.constant(factors, x.shape[-1])
        shift = recorder.constant(-np.array(self.mean or (0,)) * factors, x.shape[-1])
        y = recorder.pointwise(x, op.Stage(scale, shift))
        return y, lambda dy: (recorder.pointwise(dy, op.Stage(scale)),)

    def export(self, shapes: list[Shape], x: Value) -> Value:
        axes = range(1, len(shapes[0]))
        if self.per_image:
            centred = x - x.apply("ReduceMean", axes=axes)
            variance = (centred * centred).apply("ReduceMean", axes=axes)
            return centred / (variance + VARIANCE_FLOOR).apply("Sqrt")
        by_channel = -1, *[1] * (len(axes) - 1)
        return (x - np.reshape(self.mean or 0, by_channel)) / np.reshape(self.std or 1, by_channel)


def _mean(x: Array) -> Array:
    return x.mean(tuple(range(1, x.ndim)), keepdims=True)


def _forward(x: Array, y: Array) -> Array:
    """Returns the deviations."""
    np.subtract(x, _mean(x), out=y)
    deviations = np.sqrt(_mean(y * y) + VARIANCE_FLOOR)
    y /= deviations
    return deviations


def _backward(x: Array, dy: Array, dx: Array) -> None:
    deviations = _forward(x, dx)
    dx[...] = (dy - _mean(dy) - dx * _mean(dy * dx)) / deviations
