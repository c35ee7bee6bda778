"""Batch, layer and group normalisation."""

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error, real_number, whole_number
from nnet.ir.parameter import Parameter, set_momentum
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register
from nnet.ops import norms
from nnet.ops.elementwise import rescale
from nnet.ops.value import Value, as_value

EPSILON = 1e-5


class Norm(BuiltIn):
    """scale * (x - mean) / sqrt(variance + eps) + bias, with each channel's own scale and bias."""

    eps = EPSILON

    def __init__(self, eps: float = EPSILON) -> None:
        super().__init__()
        if not 0 <= real_number("eps", eps) < np.inf:
            raise Error(f"eps must be at least 0, not {eps}")
        self.eps = float(eps)

    def output_shape(self, shape: Shape) -> Shape:
        checks.built_for(self.parameters.get("scale"), 0, shape[-1], "channels")
        return shape

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "bias"), shape[-1:])

    def build(self, rng: "np.random.Generator", shape: Shape) -> None:
        self.parameters["scale"] = Parameter(np.ones(shape[-1], np.float32), "bias")
        self.parameters["bias"] = Parameter(np.zeros(shape[-1], np.float32), "bias")


@register("batchnorm")
class BatchNorm(Norm):
    """scale * (x - mean) / sqrt(variance + eps) + bias, for each channel.

    Training uses the batch's mean and variance, and moves the running ones `momentum` of the way
    toward them. Inference uses the running ones, as does training if they are frozen.
    """

    momentum = 0.1

    def __init__(self, eps: float = EPSILON, momentum: float = 0.1) -> None:
        super().__init__(eps)
        if not 0 <= real_number("momentum", momentum) <= 1:
            raise Error(f"momentum must be from 0 to 1, not {momentum}")
        self.momentum = float(momentum)

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "bias", "mean", "variance"), shape[-1:])

    def build(self, rng: "np.random.Generator", shape: Shape) -> None:
        super().build(rng, shape)
        self.parameters["mean"] = Parameter(np.zeros(shape[-1], np.float32), "statistic")
        self.parameters["variance"] = Parameter(np.ones(shape[-1], np.float32), "statistic")

    def call(self, x: Value, training: bool) -> Value:
        gain, bias, mean, variance = (
            self.parameters[n] for n in ("scale", "bias", "mean", "variance")
        )
        for statistic in (mean, variance):
            set_momentum(statistic, self.momentum)
        return norms.batch_norm(
            x, gain, bias, (mean, variance), self.eps, training and not mean.frozen
        )


@register("layernorm")
class LayerNorm(Norm):
    """scale * (x - mean) / sqrt(variance + eps) + bias, over the last axis."""

    least_axes = 1

    def call(self, x: Value) -> Value:
        if x.ndim == 1:
            return LayerNorm.call(self, x[None])[0]
        scale, bias = (as_value(self.parameters[name]) for name in ("scale", "bias"))
        return rescale(norms.standardize(x, self.eps), scale, bias)


@register("groupnorm")
class GroupNorm(Norm):
    """scale * (x - mean) / sqrt(variance + eps) + bias, with the mean and the variance of each
    image's pixels in each of `groups` runs of channels."""

    def __init__(self, groups: int, eps: float = EPSILON) -> None:
        super().__init__(eps)
        self.groups = whole_number("groups", groups)

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-1] % self.groups:
            raise Error(f"groups={self.groups} must divide the input's {shape[-1]} channels")
        return super().output_shape(shape)

    def call(self, x: Value) -> Value:
        if x.ndim == 2:
            return GroupNorm.call(self, x[:, None])[:, 0]
        gain, bias = self.parameters["scale"], self.parameters["bias"]
        return norms.group_norm(x, gain, bias, self.groups, self.eps)
