"""Layers for sequences of tokens: attention, and a table of embeddings."""

import math

import numpy as np

from nnet import ops
from nnet._support.arrays import Shape
from nnet._support.errors import Error, whole_number
from nnet.ir.parameter import Parameter
from nnet.layers import checks
from nnet.layers.convolution import Linear
from nnet.layers.layer import BuiltIn, register
from nnet.ops.indices import gather, is_index, require
from nnet.ops.value import Value, as_value


@register("attention")
class Attention(BuiltIn):
    """Self-attention between the tokens of (N, ..., width), such as a map's pixels, row by row.

    It holds the Linears `qkv` and `out`. As in PyTorch, the first gives all heads' queries, then
    their keys, then their values. If `causal`, a token sees no later one.
    """

    holds_layers, least_axes = True, 3

    def __init__(self, heads: int, causal: bool = False, seed: int = 0) -> None:
        super().__init__(seed)
        self.heads, self.causal = whole_number("heads", heads), bool(causal)

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-1] % self.heads:
            raise Error(f"heads={self.heads} must divide the input's {shape[-1]} channels")
        if hasattr(self, "qkv"):
            checks.built_for(self.qkv.parameters.get("weight"), 0, shape[-1], "channels")
        return shape

    def build(self, rng: "np.random.Generator", shape: Shape) -> None:
        self.qkv, self.out = Linear(3 * shape[-1]), Linear(shape[-1])

    def call(self, x: Value) -> Value:
        images, tokens, width = x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1] // self.heads
        q, k, v = self.qkv(x).reshape(images, tokens, 3, self.heads, width).transpose(2, 0, 3, 1, 4)
        attended = ops.attention(q, k, v, causal=self.causal)
        return self.out(attended.transpose(0, 2, 1, 3).reshape(x.shape))


@register("embedding")
class Embedding(BuiltIn):
    """Replaces each whole number from 0 to `count` - 1 by its row of the weight, (count, width),
    which starts from the standard normal distribution."""

    least_axes, looks_up_integers = 0, True

    def __init__(self, count: int, width: int, seed: int = 0) -> None:
        super().__init__(seed)
        self.count, self.width = whole_number("count", count), whole_number("width", width)

    def output_shape(self, shape: Shape) -> Shape:
        return *shape, self.width

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"weight": (self.count, self.width)}

    def build(self, rng: "np.random.Generator", shape: Shape) -> None:
        self.parameters["weight"] = Parameter(
            rng.standard_normal((self.count, self.width), np.float32)
        )

    def call(self, x: Value) -> Value:
        message = f"{self!r}: each input must be a whole number from 0 to {self.count - 1}"
        require(is_index(x, 0, self.count), message)
        return gather(as_value(self.parameters["weight"]), x, 0)
