"""Functions that slide a window over maps: convolution, pooling and resizing."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet.ir import operations as op
from nnet.ir.exported import OnnxValue
from nnet.ir.tensor import Tensor
from nnet.ops.axes import lengths
from nnet.ops.dispatch import function, operand
from nnet.ops.value import OnnxForm, Value, gradient_of

Reduction = Literal["max", "mean", "sum"]


def as_image(x: Value) -> Value:
    return x if x.ndim == 4 else x.reshape(op.image_shape(x.shape))


def on_planes(onnx: OnnxForm) -> OnnxForm:
    """An ONNX form that wants the channels of its first input, and gives its own, first."""
    return lambda x, *others: onnx(x.channels_first(), *others).channels_last()


def convolve(
    x: Value,
    weight: Value,
    bias: Value | None,
    shape: Shape,
    window: op.Window,
    groups: int = 1,
    transposed: bool = False,
) -> Value:
    """The cross-correlation of x with a weight, in this shape, or the transpose of one.

    A weight with two axes makes a matrix product with the last axis of x.
    """
    recorder, source = x.trace.recorder, op.Load(x.pixels)
    filter_shape = (*window.size, *weight.shape[-2:])
    filters, y = weight.dense.reshape(*filter_shape), recorder.tensor(shape)
    there, back = (op.InputGradient, op.Convolve) if transposed else (op.Convolve, op.InputGradient)
    stage = op.Stage(shift=None if bias is None else bias.dense)
    recorder.emit(there(source, filters, op.Store(y, stage), window, groups))

    def backward(dy: Value) -> list[Value | None]:
        gradient, dx = op.Load(dy.pixels), recorder.tensor(x.shape)
        sides = (gradient, source) if transposed else (source, gradient)

        def bias_gradient(place: Tensor, accumulate: bool) -> None:
            recorder.emit(op.BiasGradient(recorder.channel_sums(dy.pixels), place, accumulate))

        def filter_gradient(place: Tensor, accumulate: bool) -> None:
            dw = place.reshape(*filter_shape)
            recorder.emit(op.FilterGradient(*sides, dw, window, groups, accumulate))

        by_bias = [] if bias is None else [gradient_of(bias, bias_gradient)]
        by_weight = gradient_of(weight, filter_gradient)
        recorder.emit(back(gradient, filters, op.Store(dx), window, groups))
        return [Value(dx), by_weight, *by_bias]

    def product_onnx(v: OnnxValue, w: OnnxValue, *shift: OnnxValue) -> OnnxValue:
        return v.apply("MatMul", w) + shift[0] if shift else v.apply("MatMul", w)

    def window_onnx(v: OnnxValue, w: OnnxValue, *shift: OnnxValue) -> OnnxValue:
        return v.apply(
            "ConvTranspose" if transposed else "Conv",
            w.transpose(3, 2, 0, 1),
            *shift,
            kernel_shape=window.size,
            strides=window.stride,
            pads=2 * window.padding,
            dilations=window.dilation,
            group=groups,
        )

    inputs = [x, weight] if bias is None else [x, weight, bias]
    return Value(y, inputs, backward, product_onnx if weight.ndim == 2 else on_planes(window_onnx))


def pool(
    x: Value,
    shape: Shape,
    window: op.Window,
    reduction: Reduction,
    onnx: Callable[[OnnxValue], OnnxValue],
    transposed: bool = False,
) -> Value:
    """Reduces each window of a map, to this shape, or spreads each pixel over its window. The ONNX
    form has channels first."""
    recorder, winners = x.trace.recorder, None
    there, back = (op.Unpool, op.Pool) if transposed else (op.Pool, op.Unpool)
    if reduction == "max":
        cells = window.size[0] * window.size[1]
        winners = recorder.tensor(shape, np.uint8 if cells <= 256 else np.int32)
    y = recorder.tensor(shape)
    recorder.emit(there(op.Load(x.pixels), op.Store(y), window, reduction, winners))

    def backward(dy: Value) -> tuple[Value]:
        dx = recorder.tensor(x.shape)
        recorder.emit(back(op.Load(dy.pixels), op.Store(dx), window, reduction, winners))
        return (Value(dx),)

    return Value(y, (x,), backward, on_planes(onnx))


@function
def resize(x: Any, size: tuple[int, int]) -> Value:
    """Brings (N, H, W, C) maps to a (height, width), bilinearly and without antialiasing. Pixels
    are squares, as with PyTorch's align_corners=False."""
    x, sides = operand(x), lengths("size", size)
    if x.ndim != 4 or len(sides) != 2:
        raise Error(
            f"expected (images, height, width, channels) and (height, width), not {x.shape} and "
            f"{sides}"
        )
    recorder = x.trace.recorder

    def resized(source: Value, shape: Shape, transposed: bool) -> Tensor:
        result = recorder.tensor(shape)
        recorder.emit(op.Resize(op.Load(source.pixels), op.Store(result), transposed))
        return result

    def onnx(v: OnnxValue) -> OnnxValue:
        return v.apply("Resize", None, None, [x.shape[0], x.shape[3], *sides], mode="linear")

    y = resized(x, (x.shape[0], *sides, x.shape[3]), False)
    return Value(y, (x,), lambda dy: (Value(resized(dy, x.shape, True)),), on_planes(onnx))


def repeated(x: Value, times: int) -> Value:
    """Enlarges (N, H, W, C) maps by repeating each pixel so many times each way."""
    images, height, width, channels = x.shape

    def onnx(planes: OnnxValue) -> OnnxValue:
        rule = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return planes.apply("Resize", None, [1.0, 1.0, times, times], mode="nearest", **rule)

    shape = images, height * times, width * times, channels
    return pool(x, shape, op.Window((times, times), (times, times)), "sum", onnx, transposed=True)
