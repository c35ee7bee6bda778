"""Each layer in ONNX's operators. `shapes` have channels last, and values have them first."""

import math
from functools import singledispatch

import numpy as np

from nnet import layers
from nnet.arrays import on_host
from nnet.errors import Error
from nnet.formats.onnx.activations import ACTIVATIONS
from nnet.formats.onnx.values import Value
from nnet.layers.joins import overlap
from nnet.layers.loss import Loss
from nnet.layers.pooling import WindowPool
from nnet.layers.reorg import ORDER
from nnet.layers.standardize import VARIANCE_FLOOR
from nnet.operations import NORM_EPSILON, image_shape
from nnet.tensor import Array, Shape

Shapes = list[Shape]


@singledispatch
def exported(layer: layers.Layer, shapes: Shapes, /, *inputs: Value) -> Value:
    if isinstance(layer, Loss) and (type(layer).predict, type(layer).forward) == (
        Loss.predict,
        Loss.forward,
    ):
        return inputs[0]
    raise Error(
        f"{layer!r} is Python code, which ONNX cannot hold; keep this network as .safetensors"
    )


def _values(layer: layers.Layer, *names: str) -> list[Array]:
    return [on_host(layer.parameters[name]._value) for name in names if name in layer.parameters]


def as_image(x: Value, shape: Shape) -> Value:
    return x if len(shape) == 4 else x.reshape(shape[-1], 1, 1)


def _shaped(image: Value, shape: Shape) -> Value:
    return image if len(shape) == 4 else image.reshape(shape[-1])


@exported.register
def _unchanged(layer: layers.Dropout | layers.Cost, shapes: Shapes, x: Value) -> Value:
    return x


@exported.register
def _activation(layer: layers.Activation, shapes: Shapes, x: Value) -> Value:
    return ACTIVATIONS[layer.activation](x)


@exported.register
def _convolution(layer: layers.Conv | layers.Deconv, shapes: Shapes, x: Value) -> Value:
    (weight, *bias), window = _values(layer, "weight", "bias"), layer._window
    return as_image(x, shapes[0]).apply(
        "Conv" if isinstance(layer, layers.Conv) else "ConvTranspose",
        weight.transpose(3, 2, 0, 1),
        *bias,
        kernel_shape=window.size,
        strides=window.stride,
        pads=2 * window.padding,
        dilations=window.dilation,
        group=getattr(layer, "groups", 1),
    )


@exported.register
def _connected(layer: layers.Connected, shapes: Shapes, x: Value) -> Value:
    weight, *bias = _values(layer, "weight", "bias")
    by_channel = weight.reshape(-1, shapes[0][-1], layer.outputs).transpose(1, 0, 2)
    return x.apply("Flatten").apply("Gemm", by_channel.reshape(weight.shape), *bias)


@exported.register
def _local(layer: layers.Local, shapes: Shapes, x: Value) -> Value:
    (weight, bias), margin = _values(layer, "weight", "bias"), layer.padding
    rows, columns, filters = bias.shape
    padded = as_image(x, shapes[0]).apply("Pad", [0, 0, margin, margin] * 2)
    first, *others = (
        padded.part(2, i, i + rows * layer.stride, layer.stride).part(
            3, j, j + columns * layer.stride, layer.stride
        )
        for i, j in np.ndindex(layer.size, layer.size)
    )
    windows = first.joined(*others, axis=1).transpose(2, 3, 0, 1)
    products = windows.apply("MatMul", weight.reshape(rows, columns, -1, filters))
    return products.transpose(2, 3, 0, 1) + bias.transpose(2, 0, 1)


@exported.register
def _batchnorm(layer: layers.BatchNorm, shapes: Shapes, x: Value) -> Value:
    arrays = _values(layer, "scale", "bias", "mean", "variance")
    return x.apply("BatchNormalization", *arrays, epsilon=NORM_EPSILON)


@exported.register
def _standardize(layer: layers.Standardize, shapes: Shapes, x: Value) -> Value:
    axes = range(1, len(shapes[0]))
    if layer.per_image:
        centred = x - x.apply("ReduceMean", axes=axes)
        return centred / (
            (centred * centred).apply("ReduceMean", axes=axes) + VARIANCE_FLOOR
        ).apply("Sqrt")
    by_channel = -1, *[1] * (len(axes) - 1)
    return (x - np.reshape(layer.mean or 0, by_channel)) / np.reshape(layer.std or 1, by_channel)


@exported.register
def _normalization(layer: layers.Normalization, shapes: Shapes, x: Value) -> Value:
    weights = (layer._bases(np.eye(shapes[0][-1])) - layer.kappa).T[:, :, None, None]
    sums = as_image(x * x, shapes[0]).apply("Conv", weights)
    return x * (_shaped(sums, shapes[0]) + layer.kappa).apply("Pow", -layer.beta)


@exported.register
def _window_pool(layer: WindowPool, shapes: Shapes, x: Value) -> Value:
    window, after = layer._window, layer.padding - layer.padding // 2
    geometry = {
        "kernel_shape": window.size,
        "strides": window.stride,
        "pads": (*window.padding, after, after),
    }
    return as_image(x, shapes[0]).apply(
        "MaxPool" if layer._reduction == "max" else "AveragePool", **geometry
    )


@exported.register
def _average(layer: layers.AvgPool, shapes: Shapes, x: Value) -> Value:
    return as_image(x, shapes[0]).apply("GlobalAveragePool")


@exported.register
def _upsample(layer: layers.Upsample, shapes: Shapes, x: Value) -> Value:
    image, side = as_image(x, shapes[0]), layer._window.size
    if layer.stride < 0:
        return image.apply("AveragePool", kernel_shape=side, strides=side) * (
            layer.scale * math.prod(side)
        )
    rule = {
        "mode": "nearest",
        "nearest_mode": "floor",
        "coordinate_transformation_mode": "asymmetric",
    }
    return image.apply("Resize", None, np.array([1.0, 1.0, *side]), **rule) * layer.scale


@exported.register
def _crop(layer: layers.Crop, shapes: Shapes, x: Value) -> Value:
    for axis, side in ((2, layer.crop_height), (3, layer.crop_width)):
        start = (shapes[0][axis - 1] - side) // 2
        x = x.part(axis, start, start + side)
    return x if layer.noadjust else x * 2 - 1


@exported.register
def _reorg(layer: layers.Reorg3d, shapes: Shapes, x: Value) -> Value:
    _, height, width, channels = layer.output_shape(shapes[0])
    return (
        x.reshape(*layer._parted(shapes[0])[1:]).transpose(*ORDER).reshape(channels, height, width)
    )


@exported.register
def _route(layer: layers.Route, shapes: Shapes, *inputs: Value) -> Value:
    parts = []
    for x, shape in zip(inputs, shapes, strict=True):
        count, x = (
            shape[-1] // layer.groups,
            x if len(shape) == len(shapes[0]) else _shaped(as_image(x, shape), shapes[0]),
        )
        parts.append(
            x.part(1, layer.group_id * count, (layer.group_id + 1) * count)
            if layer.groups > 1
            else x
        )
    return parts[0].joined(*parts[1:], axis=1)


@exported.register
def _gate(layer: layers.Sam, shapes: Shapes, gate: Value, x: Value) -> Value:
    return _shaped(as_image(gate, shapes[0]) * as_image(x, shapes[1]), shapes[1])


@exported.register
def _shortcut(layer: layers.Shortcut, shapes: Shapes, x: Value, *others: Value) -> Value:
    (shape, *sources), y = shapes, None
    for other, source in zip(others, sources, strict=True):
        alpha: float | Array = layer.alpha
        if source != shape:
            other, receives = _moved(other, source, shape)
            alpha = np.where(receives, layer.alpha, 1) if layer.alpha != 1 else 1.0
        y = (y or x * alpha) + other * layer.beta
    return y or x


def _moved(x: Value, source: Shape, shape: Shape) -> tuple[Value, Array]:
    """The part of x that meets a tensor of this shape, in that shape; and where it does."""
    x, (taken, given), receives = (
        as_image(x, source),
        overlap(source, shape),
        np.zeros(image_shape(shape)),
    )
    for axis, theirs in ((1, 2), (2, 3), (3, 1)):
        picks = np.zeros(receives.shape[axis], np.int64)
        picks[given[axis]] = np.arange(image_shape(source)[axis])[taken[axis]]
        x = x.apply("Gather", picks, axis=theirs)
    receives[given] = 1
    mask = np.moveaxis(receives, -1, 1) if len(shape) == 4 else receives.reshape(shape)
    return _shaped(x, shape) * mask, mask
