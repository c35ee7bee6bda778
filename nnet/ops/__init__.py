"""Differentiable functions, with NumPy's arguments and broadcasting.

They take the values of a layer's `call` or of a compiled function. They also take plain arrays, and
then return one.
"""

from nnet.ops.activations import gelu, hardsigmoid, hardswish, relu, sigmoid, silu, softplus, tanh
from nnet.ops.draws import normal, uniform
from nnet.ops.elementwise import (
    abs,
    clip,
    cos,
    exp,
    log,
    maximum,
    minimum,
    sin,
    sqrt,
    stop_gradient,
    where,
)
from nnet.ops.indices import pad, take
from nnet.ops.products import attention
from nnet.ops.reductions import log_softmax, logsumexp, softmax
from nnet.ops.shapes import broadcast_to, concatenate, roll, split, stack
from nnet.ops.windows import resize

__all__ = [
    "abs",
    "attention",
    "broadcast_to",
    "clip",
    "concatenate",
    "cos",
    "exp",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "log",
    "log_softmax",
    "logsumexp",
    "maximum",
    "minimum",
    "normal",
    "pad",
    "relu",
    "resize",
    "roll",
    "sigmoid",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "split",
    "sqrt",
    "stack",
    "stop_gradient",
    "take",
    "tanh",
    "uniform",
    "where",
]

# Pickles then name these functions by their public place, and their files are free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
