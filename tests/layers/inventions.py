"""A user's module of layers."""

import numpy as np

import nnet
from nnet.layers import BatchNorm, Conv


@nnet.register("noisy_block")
class NoisyBlock(nnet.Layer):
    """It holds layers with statistics, draws random numbers, and takes two inputs."""

    def __init__(self, filters: int, noise: float = 0.1):
        super().__init__()
        self.conv, self.norm, self.noise = Conv(filters, 3, padding=1), BatchNorm(), noise

    def forward(self, ctx, x, other):
        y, back_conv = self.conv.vjp(x, training=ctx.training)
        y, back_norm = self.norm.vjp(y, training=ctx.training)
        noise = self.noise * ctx.rng.random(y.shape) if ctx.training else 0
        return y + other + noise, (back_conv, back_norm)

    def backward(self, ctx, backs, dy):
        return backs[0](backs[1](dy)), dy


@nnet.register("hinge")
class Hinge(nnet.Loss):
    """With a parameter of its own."""

    def __init__(self, margin: float = 1.0):
        super().__init__()
        self.margin = margin

    def build(self, rng, shape):
        self.parameters["offset"] = nnet.Parameter(np.zeros(shape[-1]), "bias")

    def loss(self, ctx, x, targets):
        signs, offset = 2 * targets - 1, self.parameters["offset"]
        shortfall = ctx.xp.maximum(0, self.margin - signs * (x + offset.value))
        offset.grad -= (2 * shortfall * signs).sum(0)
        return (shortfall**2).sum(1), -2 * shortfall * signs


@nnet.register("pinball")
class Pinball(nnet.Loss):
    classifies = False

    def __init__(self, quantile: float):
        super().__init__()
        self.quantile = quantile

    def loss(self, ctx, x, targets):
        error = x[:, 0] - targets
        slope = (error > 0) - self.quantile
        return slope * error, slope[:, None]


LAYERS = """
    [convolutional] filters=4 size=3 pad=1 activation=leaky
    [convolutional] filters=4 size=1 activation=leaky
    [noisy_block] filters=4 from=0
    [maxpool] stride=2
    [connected] output=3 activation=linear
    [hinge] margin=0.5
"""
