"""Activations as functions."""

from typing import Any

from nnet._support.errors import Error
from nnet.ir import operations as op
from nnet.ir.activations import ACTIVATIONS
from nnet.ir.formulas import SLOPE
from nnet.ops.dispatch import function
from nnet.ops.elementwise import in_any_layout, mapped, unary
from nnet.ops.value import Value, as_value


def activate(x: Any, name: str) -> Value:
    """One of nnet.ir.activations, as a stage wherever x has channels."""
    x, activation = as_value(x), ACTIVATIONS[name]
    recorder = x.trace.recorder
    if not (x.size and x.tensor.has_even_pixels):
        return mapped(
            name,
            (x,),
            lambda dy, _: (dy * Value(recorder.map(name + SLOPE, x.tensor)),),
            activation.onnx,
        )
    y = recorder.pointwise(x.tensor, op.Stage(activation=name))
    # The next layer keeps y anyway, so where y tells the slope, x need not be kept.
    stage = op.Stage(
        activation=name, gate=op.Affine(y if activation.slope_from_output else x.tensor)
    )
    onnx = in_any_layout(activation.onnx, (x,))
    return Value(y, (x,), lambda dy: (Value(recorder.pointwise(dy.pixels, stage)),), onnx)


@function
def relu(x: Any) -> Value:
    return activate(x, "relu")


@function
def sigmoid(x: Any) -> Value:
    return activate(x, "logistic")


@function
def tanh(x: Any) -> Value:
    return activate(x, "tanh")


@function
def silu(x: Any) -> Value:
    """x * sigmoid(x), which a cfg calls swish."""
    return activate(x, "swish")


@function
def hardsigmoid(x: Any) -> Value:
    """clip(x / 6 + 1 / 2, 0, 1)"""
    return activate(x, "hardsigmoid")


@function
def hardswish(x: Any) -> Value:
    """x * hardsigmoid(x)"""
    return activate(x, "hardswish")


@function
def gelu(x: Any, approximate: bool = False) -> Value:
    """x times the normal distribution's share below x or, if `approximate`, a tanh in its place."""
    if approximate not in (False, True):
        raise Error(f"approximate must be True or False, not {approximate!r}")
    return activate(x, "gelu" if approximate else "gelu_exact")


@function
def softplus(x: Any) -> Value:
    """log(1 + exp(x))"""
    return unary("softplus", x, lambda dy, x, y: dy * sigmoid(x))
