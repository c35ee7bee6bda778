"""Batch norm, group norm, and the heart of layer norm.

The first two sum their input once, and then are a stage, which joins the loads of what follows.
"""

import math

import numpy as np

from nnet.ir import operations as op
from nnet.ir.exported import OnnxValue
from nnet.ir.parameter import Parameter
from nnet.ir.tensor import Tensor
from nnet.ops.value import Value, as_value


def standardize(x: Value, epsilon: float) -> Value:
    """(x - mean) / sqrt(variance + epsilon), over the last axis."""
    recorder = x.trace.recorder
    y, inverses = recorder.tensor(x.shape), recorder.tensor((*x.shape[:-1], 1))
    recorder.emit(op.Standardize(op.Load(x.pixels), op.Store(y), inverses, epsilon))

    def backward(dy: Value) -> tuple[Value]:
        dx = recorder.tensor(x.shape)
        recorder.emit(op.StandardizeGradient(op.Load(dy.pixels), y, inverses, op.Store(dx)))
        return (Value(dx),)

    def onnx(v: OnnxValue) -> OnnxValue:
        return v.apply("LayerNormalization", np.ones(x.shape[-1]), axis=-1, epsilon=epsilon)

    return Value(y, (x,), backward, onnx)


def batch_norm(
    x: Value,
    gain: Parameter,
    bias: Parameter,
    running: tuple[Parameter, Parameter],
    epsilon: float,
    uses_batch: bool,
) -> Value:
    """Normalises each channel by the batch's mean and variance, or else by the running ones."""
    recorder, pixels, count = x.trace.recorder, x.pixels, math.prod(x.shape[:-1])
    if recorder.sharing:
        count = count * recorder.sharing.images // recorder.sharing.own_images
    constants = [as_value(parameter) for parameter in (gain, bias, *running)]

    def vectors(number: int) -> list[Tensor]:
        return [recorder.tensor(x.shape[-1:]) for _ in range(number)]

    mean, variance = vectors(2) if uses_batch else (value.tensor for value in constants[2:])
    if uses_batch:
        sums = recorder.across_ranks(recorder.channel_sums(pixels, for_variance=True))
        recorder.emit(op.Moments(sums, count, mean, variance, *recorder.gradient_pair(*running)))
    norm = op.Normalizer(*vectors(4))
    recorder.emit(
        op.Normalize(constants[0].tensor, constants[1].tensor, mean, variance, norm, epsilon)
    )

    def backward(dy: Value) -> list[Value | None]:
        sums = recorder.channel_sums(dy.pixels, op.Affine(pixels, shift=norm.minus_mean))
        x_scale, x_shift = vectors(2)
        gradients = recorder.gradient_pair(gain, bias)
        recorder.emit(op.NormalizeGradient(sums, count, norm, x_scale, x_shift, *gradients))
        if recorder.sharing:  # dx needs all ranks' sums; the parameters' get added up later
            (x_scale, x_shift, *unused), sums = vectors(4), recorder.across_ranks(sums)
            recorder.emit(
                op.NormalizeGradient(
                    sums, count, norm, x_scale, x_shift, unused[0], unused[1], False
                )
            )
        through_statistics = op.Affine(pixels, x_scale, x_shift) if uses_batch else None
        dx = recorder.pointwise(dy.pixels, op.Stage(norm.scale, addend=through_statistics))
        return [Value(dx), *[None] * len(constants)]

    def onnx(v: OnnxValue, *arrays: OnnxValue) -> OnnxValue:
        if x.ndim == 4:
            return (
                v.channels_first()
                .apply("BatchNormalization", *arrays, epsilon=epsilon)
                .channels_last()
            )
        return (v - arrays[2]) / (arrays[3] + epsilon).apply("Sqrt") * arrays[0] + arrays[1]

    y = recorder.pointwise(pixels, op.Stage(norm.scale, norm.shift))
    return Value(y, (x, *constants), backward, None if uses_batch else onnx)


def group_norm(x: Value, gain: Parameter, bias: Parameter, groups: int, epsilon: float) -> Value:
    """Normalises each group of channels of each image, which has at least one axis of pixels."""
    recorder, pixels, (images, *sides, channels) = x.trace.recorder, x.pixels, x.shape
    gain_value, bias_value, count = as_value(gain), as_value(bias), math.prod(sides)

    def by_image(number: int) -> list[Tensor]:
        return [recorder.tensor((images, *[1] * len(sides), channels)) for _ in range(number)]

    norm = op.Normalizer(*by_image(4))
    sums = recorder.channel_sums(pixels, for_variance=True, by_image=True)
    recorder.emit(
        op.GroupNormalize(sums, count, groups, gain_value.tensor, bias_value.tensor, norm, epsilon)
    )

    def backward(dy: Value) -> tuple[Value, None, None]:
        centred, (x_scale, x_shift) = op.Affine(pixels, shift=norm.minus_mean), by_image(2)
        sums = recorder.channel_sums(dy.pixels, centred, by_image=True)
        results = x_scale, x_shift, *recorder.gradient_pair(gain, bias)
        recorder.emit(
            op.GroupNormalizeGradient(sums, count, groups, norm, gain_value.tensor, *results)
        )
        stage = op.Stage(norm.scale, addend=op.Affine(pixels, x_scale, x_shift))
        return Value(recorder.pointwise(dy.pixels, stage)), None, None

    def onnx(v: OnnxValue, scale: OnnxValue, shift: OnnxValue) -> OnnxValue:
        planes = (
            v.channels_first() if x.ndim == 4 else v.transpose(0, x.ndim - 1, *range(1, x.ndim - 1))
        )
        planes = planes.reshape(images, groups, count * channels // groups)
        planes = planes.apply(
            "InstanceNormalization", np.ones(groups), np.zeros(groups), epsilon=epsilon
        )
        each = channels, *[1] * len(sides)
        planes = planes.reshape(images, channels, *sides) * scale.reshape(*each) + shift.reshape(
            *each
        )
        return planes.channels_last() if x.ndim == 4 else planes.transpose(0, *range(2, x.ndim), 1)

    y = recorder.pointwise(pixels, op.Stage(norm.scale, norm.shift))
    return Value(y, (x, gain_value, bias_value), backward, onnx)
