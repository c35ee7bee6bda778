"""Arithmetic, comparisons and the other functions of each element, with NumPy's broadcasting.

Work that a stage can do is recorded as one, so that it joins the convolutions around it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet.engine.merge import LEAST_STAGE_CHANNELS
from nnet.ir import operations as op
from nnet.ir.exported import BOOL, FLOAT, OnnxValue
from nnet.ir.formulas import formula_of
from nnet.ir.tensor import Tensor
from nnet.ops.axes import broadcast, padded
from nnet.ops.dispatch import function
from nnet.ops.value import Kind, OnnxForm, Value, alias, as_value, exported_as, gradient_of

MOST_MULTIPLIED_POWER = 64

# From the result's gradient and the result, to each input's gradient in the result's shape.
Gradients = Callable[[Value, Value], Sequence[Value | None]]


def mapped(
    name: str,
    inputs: Sequence[Value],
    gradients: Gradients | None,
    onnx: OnnxForm,
    kind: Kind = "f",
) -> Value:
    """A function of nnet.ir.formulas."""
    broadcast(*(x.shape for x in inputs))
    tensor = inputs[0].trace.recorder.map(name, *(x.tensor for x in inputs))

    def backward(dy: Value) -> list[Value | None]:
        found = gradients(dy, Value(tensor)) if gradients else [None] * len(inputs)
        return [
            None if dx is None or x.number is not None else summed_to(dx, x.shape)
            for x, dx in zip(inputs, found, strict=True)
        ]

    return Value(tensor, inputs, backward, in_any_layout(onnx, inputs), kind)


def in_any_layout(onnx: OnnxForm, inputs: Sequence[Value]) -> OnnxForm:
    """The ONNX form of an elementwise function, which leaves channels first where they are."""
    shapes = [x.shape for x in inputs]

    def form(*operands: OnnxValue) -> OnnxValue:
        if max(map(len, shapes)) > 4 or not any(operand.planes for operand in operands):
            return onnx(*operands)
        return onnx(*map(OnnxValue.channels_first, operands, shapes)).channels_last()

    return form


def summed_to(x: Value, shape: Shape) -> Value:
    """The gradient of broadcasting from this shape."""
    if x.shape == shape:
        return x
    recorder = x.trace.recorder
    sums = recorder.tensor(padded(shape, x.ndim))
    if x.size:
        recorder.emit(op.Map(formula_of(None), (x.tensor,), x.shape, sums, "sum"))
    else:
        recorder.map(None, recorder.constant(0), result=sums)
    return Value(sums.reshape(*shape))


def expanded(x: Value, shape: Shape) -> Value:
    """x, repeated to a shape that it broadcasts to."""
    recorder = x.trace.recorder
    y = (
        x.tensor
        if x.shape == shape
        else recorder.map(None, x.tensor, result=recorder.tensor(shape))
    )
    sizes = np.array(shape, np.int64)
    return Value(
        y, (x,), lambda dy: (summed_to(dy, x.shape),), lambda v: v.apply("Expand", sizes), x.kind
    )


def common_kind(*inputs: Value, least: Kind = "b") -> Kind:
    return max([least, *(x.kind for x in inputs)], key="bif".index)


# Stages


def rescale(x: Value, scale: Value | None = None, shift: Value | None = None) -> Value:
    """x * scale + shift, as a stage. Both are numbers, or else have one of a stage's shapes."""
    recorder, pixels, channels = x.trace.recorder, x.pixels, x.shape[-1]
    factors = [factor for factor in (scale, shift) if factor is not None]

    def for_stage(factor: Value | None) -> Tensor | None:
        if factor is None or factor.size > channels:
            return None if factor is None else factor.dense
        if factor.number is not None:
            return recorder.constant(factor.number, (channels,))
        return factor.dense.reshape(channels)

    stage = op.Stage(for_stage(scale), for_stage(shift))

    def backward(dy: Value) -> list[Value | None]:
        by_factor: list[Value | None] = [None] * len(factors)
        if factors[0].number is None:
            partner = op.Affine(pixels) if stage.scale else None
            sums = recorder.channel_sums(dy.pixels, partner, by_image=factors[0].size > channels)
            products = sums.part((slice(1, 2), *[slice(None)] * (len(sums.shape) - 1)))
            by_factor = [
                gradient_of(factor, partial(_take_sums, factor, row))
                for factor, row in ((scale, products), (shift, sums))
                if factor is not None
            ]
        dx = Value(recorder.pointwise(dy.pixels, op.Stage(stage.scale))) if stage.scale else dy
        return [dx, *by_factor]

    def onnx(v: OnnxValue, *others: OnnxValue) -> OnnxValue:
        v = v * others[0] if stage.scale else v
        return v + others[-1] if stage.shift else v

    inputs = x, *factors
    return Value(recorder.pointwise(pixels, stage), inputs, backward, in_any_layout(onnx, inputs))


def _take_sums(factor: Value, sums: Tensor, place: Tensor, accumulate: bool) -> None:
    factor.trace.recorder.emit(op.BiasGradient(sums, place, accumulate))


def _as_factor(x: Value, other: Value) -> Value | None:
    """The other operand as a scale or a shift for a stage on x, if it can be one."""
    if not (x.size and x.tensor.has_even_pixels) or broadcast(x.shape, other.shape) != x.shape:
        return None
    if other.number is not None:
        return other
    images, *pixel, channels = padded(other.shape, x.ndim)
    if x.shape[-1] < LEAST_STAGE_CHANNELS or max(pixel, default=images) > 1:
        return None
    return other if channels > 1 else expanded(other, (images, *pixel, x.shape[-1]))


def _by_stage(a: Value, b: Value, part: str) -> Value | None:
    for x, other in ((a, b), (b, a)):
        if (factor := _as_factor(x, other)) is not None:
            return rescale(x, **{part: factor})
    return None


def _commutative(result: Value, a: Value, b: Value, onnx: OnnxForm) -> Value:
    value = exported_as(result, (a, b), in_any_layout(onnx, (a, b)))
    value.kind = common_kind(a, b, least="i")
    return value


# Operators


@function
def add(a: Any, b: Any) -> Value:
    a, b = as_value(a), as_value(b)
    if a.shape == b.shape and a.size and a.tensor.has_even_pixels and b.tensor.has_even_pixels:
        total = a.trace.recorder.pointwise(a.tensor, op.Stage(addend=op.Affine(b.tensor)))
        y = Value(total, (a, b), lambda dy: (dy, dy))
    elif (staged := _by_stage(a, b, "shift")) is not None:
        y = staged
    else:
        y = mapped("add", (a, b), lambda dy, _: (dy, dy), OnnxValue.__add__)
    return _commutative(y, a, b, OnnxValue.__add__)


@function
def multiply(a: Any, b: Any) -> Value:
    a, b = as_value(a), as_value(b)
    if (y := _by_stage(a, b, "scale")) is None:
        y = mapped("multiply", (a, b), lambda dy, _: (dy * b, dy * a), OnnxValue.__mul__)
    return _commutative(y, a, b, OnnxValue.__mul__)


@function
def subtract(a: Any, b: Any) -> Value:
    a, b = as_value(a), as_value(b)
    kind = common_kind(a, b, least="i")
    return mapped("subtract", (a, b), lambda dy, _: (dy, -dy), OnnxValue.__sub__, kind)


@function
def divide(a: Any, b: Any) -> Value:
    a, b = as_value(a), as_value(b)

    def gradients(dy: Value, y: Value) -> tuple[Value, Value]:
        by_a = dy / b
        return by_a, -(by_a * y)

    return mapped("divide", (a, b), gradients, OnnxValue.__truediv__)


@function
def power(a: Any, b: Any) -> Value:
    a, b = as_value(a), as_value(b)
    if b.number == 0.5:
        return sqrt(a)
    if b.number is not None and b.number in range(1, MOST_MULTIPLIED_POWER + 1):
        return alias(_multiplied(a, int(b.number)), common_kind(a, b, least="i"))

    def gradients(dy: Value, y: Value) -> tuple[Value, Value]:
        by_base = where(b == 0, 0, b * a ** (b - 1))
        return dy * by_base, dy * where((a == 0) & (b >= 0), 0, y * log(a))

    return mapped("power", (a, b), gradients, lambda x, y: x.apply("Pow", y))


def _multiplied(x: Value, times: int) -> Value:
    if times == 1:
        return x
    half = _multiplied(x, times // 2)
    return half * half * x if times % 2 else half * half


@function
def negative(x: Any) -> Value:
    x = as_value(x)
    kind = common_kind(x, least="i")
    return mapped("negative", (x,), lambda dy, _: (-dy,), lambda v: v.apply("Neg"), kind)


# Truth


def _comparison(name: str, formula: str, operator: str, swaps: bool = False) -> Callable[..., Any]:
    def onnx(a: OnnxValue, b: OnnxValue) -> OnnxValue:
        truth = a.apply(operator, b)
        return (truth.apply("Not") if formula == "not_equal" else truth).cast(FLOAT)

    def compare(a: Any, b: Any) -> Value:
        a, b = as_value(a), as_value(b)
        broadcast(a.shape, b.shape)
        return mapped(formula, (b, a) if swaps else (a, b), None, onnx, "b")

    return function(compare, name)


less, greater = _comparison("less", "less", "Less"), _comparison("greater", "less", "Less", True)
less_equal = _comparison("less_equal", "less_equal", "LessOrEqual")
greater_equal = _comparison("greater_equal", "less_equal", "LessOrEqual", True)
equal, not_equal = (_comparison(name, name, "Equal") for name in ("equal", "not_equal"))


def _truths(*operands: Any) -> list[Value]:
    values = [as_value(x) for x in operands]
    if any(value.kind != "b" for value in values):
        raise Error("`&`, `|` and `~` need booleans, such as comparisons give")
    return values


@function
def bitwise_and(a: Any, b: Any) -> Value:
    return mapped("multiply", _truths(a, b), None, OnnxValue.__mul__, "b")


@function
def bitwise_or(a: Any, b: Any) -> Value:
    return mapped("maximum", _truths(a, b), None, lambda x, y: x.apply("Max", y), "b")


@function
def invert(x: Any) -> Value:
    return equal(*_truths(x), 0)


@function
def where(condition: Any, x: Any, y: Any) -> Value:
    """x where the condition holds, and y elsewhere."""
    condition, x, y = map(as_value, (condition, x, y))
    return mapped(
        "where",
        (condition, x, y),
        lambda dy, _: (None, where(condition, dy, 0), where(condition, 0, dy)),
        lambda holds, yes, no: holds.cast(BOOL).apply("Where", yes, no),
        common_kind(x, y),
    )


def _extreme(name: str, operator: str, a: Any, b: Any) -> Value:
    a, b = as_value(a), as_value(b)

    def gradients(dy: Value, y: Value) -> tuple[Value, Value]:
        share = where(a == b, dy * 0.5, dy)
        return where(a == y, share, 0), where(b == y, share, 0)

    return mapped(name, (a, b), gradients, lambda x, y: x.apply(operator, y), common_kind(a, b))


@function
def maximum(a: Any, b: Any) -> Value:
    """The larger of each pair. Equal ones share the gradient."""
    return _extreme("maximum", "Max", a, b)


@function
def minimum(a: Any, b: Any) -> Value:
    """The smaller of each pair. Equal ones share the gradient."""
    return _extreme("minimum", "Min", a, b)


@function
def clip(
    x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Value:
    """x, held between two bounds. As in NumPy, each has two names, and may be left out."""
    y, low, high = as_value(x), min if a_min is None else a_min, max if a_max is None else a_max
    y = y if low is None else where(y < low, low, y)
    return alias(y) if high is None else where(y > high, high, y)


# Functions of one number


def unary(name: str, x: Any, gradient: Callable[[Value, Value, Value], Value]) -> Value:
    """gradient(dy, x, y) is that of x. ONNX has the same name."""
    x = as_value(x)
    return mapped(name, (x,), lambda dy, y: (gradient(dy, x, y),), lambda v: v.apply(name.title()))


@function
def exp(x: Any) -> Value:
    return unary("exp", x, lambda dy, x, y: dy * y)


@function
def log(x: Any) -> Value:
    return unary("log", x, lambda dy, x, y: dy / x)


@function
def sqrt(x: Any) -> Value:
    return unary("sqrt", x, lambda dy, x, y: dy / (y + y))


@function
def sin(x: Any) -> Value:
    return unary("sin", x, lambda dy, x, y: dy * cos(x))


@function
def cos(x: Any) -> Value:
    return unary("cos", x, lambda dy, x, y: -(dy * sin(x)))


@function
def abs(x: Any) -> Value:
    y = unary("abs", x, lambda dy, x, y: dy * ((x > 0) - (x < 0)))
    y.kind = y.inputs[0].kind
    return y


def floor(x: Value) -> Value:
    return mapped("floor", (x,), None, lambda v: v.apply("Floor"))


@function
def stop_gradient(x: Any) -> Value:
    """x, as a constant to the backward pass."""
    value = alias(as_value(x))
    value.inputs, value.backward = (), None
    return value
