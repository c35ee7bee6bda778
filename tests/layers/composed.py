"""A user's module of layers that are written with `call`."""

import numpy as np

import nnet
from nnet import losses, ops
from nnet.layers import Attention, BatchNorm, Conv, DropPath, GroupNorm, LayerNorm, Linear


@nnet.register("block")
class Block(nnet.Layer):
    def __init__(self, width: int, heads: int):
        super().__init__()
        self.norm1, self.attend, self.norm2 = LayerNorm(), Attention(heads), LayerNorm()
        self.grow, self.shrink = Linear(2 * width), Linear(width)

    def call(self, x):
        x = x + self.attend(self.norm1(x))
        return x + self.shrink(ops.gelu(self.grow(self.norm2(x))))


@nnet.register("restless")
class Restless(nnet.Layer):
    """It has a parameter of its own, statistics, random draws, two modes and a second input."""

    def __init__(self, noise: float = 0.1):
        super().__init__()
        self.noise, self.norms, self.drop = noise, [BatchNorm(), GroupNorm(2)], DropPath(0.2)

    def build(self, rng, shape):
        self.parameters["gain"] = nnet.Parameter(1 + 0.1 * rng.standard_normal(shape[-1]), "bias")
        self.mix = Conv(shape[-1], 5, padding=2, groups=shape[-1])

    def call(self, x, other, training: bool):
        y = self.norms[1](self.mix(self.norms[0](x))) * self.parameters["gain"]
        return other + self.drop(y + self.noise * ops.normal(x.shape) if training else y)


@nnet.register("around")
class Around(nnet.Layer):
    """Its constructor takes a layer or a network."""

    def __init__(self, inner, outputs: int):
        super().__init__()
        self.inner, self.head = inner, Linear(outputs)

    def call(self, x):
        return self.head(ops.tanh(self.inner(x)).reshape(len(x), -1))


@nnet.register("tempered")
class Tempered(nnet.Loss):
    def build(self, rng, shape):
        self.parameters["warmth"] = nnet.Parameter(np.zeros(1), "bias")

    def call(self, x, targets):
        return losses.cross_entropy(x * ops.exp(-self.parameters["warmth"]), targets)


LAYERS = """
    [convolutional] filters=8 size=3 stride=3 activation=hardswish
    [block] width=8 heads=2
    [restless] from=0
    [connected] output=3 activation=linear
    [tempered]
"""
