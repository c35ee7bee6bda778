"""Sums and extremes over axes, and the softmax."""

import math
from typing import Any

import numpy as np

from nnet._support.arrays import Shape
from nnet.ir import operations as op
from nnet.ir.exported import FLOAT, OnnxValue
from nnet.ir.formulas import formula_of
from nnet.ir.operand import Axes
from nnet.ops.axes import integer, one_axis, several_axes
from nnet.ops.dispatch import function, operand
from nnet.ops.elementwise import common_kind, exp, log, stop_gradient, summed_to, where
from nnet.ops.shapes import moved_last
from nnet.ops.value import Value, alias, as_value, exported_as


def _kept(shape: Shape, axes: Shape) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def _dropping(y: Value, axes: Shape, keepdims: bool) -> Value:
    return y if keepdims else y.reshape([n for axis, n in enumerate(y.shape) if axis not in axes])


def sum_over(x: Any, axis: Axes = None, keepdims: bool = False) -> Value:
    axes = several_axes(axis, (x := as_value(x)).shape)
    y = Value(
        summed_to(x, _kept(x.shape, axes)).tensor,
        (x,),
        lambda dy: (dy,),
        lambda v: v.apply("ReduceSum", axes) if axes else v,
        common_kind(x, least="i"),
    )
    return _dropping(y, axes, keepdims)


@function
def mean(x: Any, axis: Axes = None, keepdims: bool = False) -> Value:
    axes = several_axes(axis, (x := operand(x)).shape)
    y = x.sum(axes, keepdims=True) / math.prod(x.shape[each] for each in axes)
    y = exported_as(y, (x,), lambda v: v.apply("ReduceMean", axes=axes) if axes else v)
    return _dropping(y, axes, keepdims)


@function
def var(x: Any, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Value:
    centred = (x := operand(x)) - x.mean(axis, keepdims=True)
    squares = (centred * centred).sum(axis, keepdims=keepdims)
    return squares / (x.size // squares.size - integer("ddof", ddof))


def max_over(x: Any, axis: Axes = None, keepdims: bool = False) -> Value:
    """Equal maxima share the gradient."""
    axes = several_axes(axis, (x := operand(x)).shape)
    peaks = x.trace.recorder.tensor(_kept(x.shape, axes))
    x.trace.recorder.emit(op.Map(formula_of(None), (x.tensor,), x.shape, peaks, "max"))

    def backward(dy: Value) -> tuple[Value]:
        wins = x == Value(peaks)
        return (where(wins, dy / wins.sum(axes, keepdims=True), 0),)

    y = Value(
        peaks, (x,), backward, lambda v: v.apply("ReduceMax", axes=axes) if axes else v, x.kind
    )
    return _dropping(y, axes, keepdims)


def min_over(x: Any, axis: Axes = None, keepdims: bool = False) -> Value:
    x = operand(x)
    return alias(-(-x).max(axis, keepdims=keepdims), x.kind)


function(sum_over, "sum")
function(max_over, "max")
function(min_over, "min")


@function
def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Value:
    """The index of the first maximum, or of the first NaN."""
    x = operand(x)
    if axis is None:
        return argmax(x.reshape(-1), 0).reshape((1,) * x.ndim if keepdims else ())
    count = x.shape[axis := one_axis(axis, x.shape)]
    places = as_value(np.arange(count).reshape(-1, *[1] * (x.ndim - axis - 1)))
    wins = (x == x.max(axis, keepdims=True)) | (x != x)
    first = stop_gradient(where(wins, places, count).min(axis, keepdims=keepdims))
    return exported_as(
        first, (x,), lambda v: v.apply("ArgMax", axis=axis, keepdims=int(keepdims)).cast(FLOAT)
    )


def _peaks(x: Value, axis: Axes) -> Value:
    """What to subtract so that no exponential overflows. It has no effect on the gradient."""
    peaks = stop_gradient(x.max(axis, keepdims=True))
    return where(abs(peaks) < math.inf, peaks, 0)


@function
def logsumexp(x: Any, axis: Axes = -1, *, keepdims: bool = False) -> Value:
    """log(sum(exp(x))), without overflow."""
    peaks = _peaks(x := operand(x), axis)
    y = peaks + log(exp(x - peaks).sum(axis, keepdims=True))
    return _dropping(y, several_axes(axis, x.shape), keepdims)


@function
def log_softmax(x: Any, axis: Axes = -1) -> Value:
    shifted = (x := operand(x)) - _peaks(x, axis)
    y = (shifted - log(exp(shifted).sum(axis, keepdims=True))).tensor

    def backward(dy: Value) -> tuple[Value]:
        return (dy - exp(Value(y)) * dy.sum(axis, keepdims=True),)

    def onnx(v: OnnxValue) -> OnnxValue:
        axes = several_axes(axis, x.shape)
        if len(axes) == 1:
            return v.apply("LogSoftmax", axis=axes[0])
        return v - v.apply("ReduceLogSumExp", axes=axes)

    return Value(y, (x,), backward, onnx)


@function
def softmax(x: Any, axis: Axes = -1) -> Value:
    axes = several_axes(axis, (x := operand(x)).shape)
    if len(axes) != 1:
        return exp(log_softmax(x, axes))
    if axes[0] == x.ndim - 1:
        return softmax_of_rows(x)
    rows, order = moved_last(x, axes[0])
    return softmax_of_rows(rows).transpose(order)


def softmax_of_rows(x: Value, temperature: float = 1.0) -> Value:
    """Of x / temperature, over the last axis."""
    p, rows = x.trace.recorder.tensor(x.shape), (x.size // x.shape[-1], 1, x.shape[-1])
    x.trace.recorder.emit(op.Softmax(x.dense.reshape(*rows), p.reshape(*rows), temperature))

    def backward(dy: Value) -> tuple[Value]:
        dx = Value(p) * (dy - (Value(p) * dy).sum(-1, keepdims=True))
        return (dx if temperature == 1 else dx / temperature,)

    def onnx(v: OnnxValue) -> OnnxValue:
        return (v if temperature == 1 else v / temperature).apply("Softmax", axis=-1)

    return Value(p, (x,), backward, onnx)
