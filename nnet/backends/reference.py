"""Every operation as short array code, in any float type. It is the judge of all kernels.

NumPy's functions hand CuPy's arrays on to CuPy, so only making an array needs its module.
"""

from collections.abc import Iterator
from functools import partial, singledispatch

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array, Shape, module_of, on_host, placed_like
from nnet.backends.base import Backend, Program, Step
from nnet.ir import operations as op
from nnet.ir.activations import ACTIVATIONS
from nnet.ir.tensor import Tensor


class Reference(Backend):
    def describe(self) -> str:
        return "reference (NumPy)"

    def bind(self, operations: list[op.Operation], keep_packed_filters: bool = False) -> Program:
        return Program([reference_step(operation) for operation in operations])


def reference_step(operation: op.Operation) -> Step:
    # A diverging run is reported through its loss, not through NumPy's warnings.
    return Step(operation, np.errstate(all="ignore")(partial(perform, operation)))


@singledispatch
def perform(operation: op.Operation) -> None:
    raise NotImplementedError(type(operation).__name__)


def _rescaled(v: Array, scale: Tensor | None, shift: Tensor | None) -> Array:
    v = v if scale is None else v * scale.array
    return v if shift is None else v + shift.array


def _affine(operand: op.Affine) -> Array:
    return _rescaled(operand.tensor.array, operand.scale, operand.shift)


def _staged(v: Array, stage: op.Stage) -> Array:
    activation = ACTIVATIONS[stage.activation]
    v = _rescaled(v, stage.scale, stage.shift)
    if stage.addend:
        v = v + _affine(stage.addend)
    v = v * activation.slope(_affine(stage.gate)) if stage.gate else activation.value(v)
    if stage.sums:
        pixels = v.reshape(-1, v.shape[-1]).astype(np.float64)
        partner = _affine(stage.partner).reshape(pixels.shape) if stage.partner else pixels
        stage.sums.array[...] = np.stack([pixels.sum(0), (pixels * partner).sum(0)])
    return v


def _load(source: op.Load) -> Array:
    return _staged(source.tensor.array, source.stage)


def _store(v: Array, result: op.Store) -> None:
    v = _staged(v.reshape(result.shape) if result.tensor else v, result.stage)
    if result.tensor:
        result.tensor.array[...] = v


def _put(result: Tensor, v: Array, accumulate: bool) -> None:
    result.array[...] = result.array + v if accumulate else v


def _zeros(shape: Shape, like: Array) -> Array:
    return module_of(like).zeros(shape, like.dtype)


Region = tuple[slice, slice, slice]


def _taps(window: op.Window, full: Shape, small: Shape) -> Iterator[tuple[int, Region, Region]]:
    """For each tap: its number, the pixels that it reads, and the windows that those belong to."""

    def overlaps(axis: int) -> Iterator[tuple[slice, slice]]:
        stride = window.stride[axis]
        for k in range(window.size[axis]):
            offset = k * window.dilation[axis] - window.padding[axis]
            first = max(0, -(offset // stride))
            stop = max(first, min(small[axis + 1], -((offset - full[axis + 1]) // stride)))
            start = first * stride + offset
            yield slice(start, start + (stop - first) * stride, stride), slice(first, stop)

    for i, (rows, small_rows) in enumerate(overlaps(0)):
        for j, (columns, small_columns) in enumerate(overlaps(1)):
            every = slice(None)
            yield i * window.size[1] + j, (every, rows, columns), (every, small_rows, small_columns)


def _grouped(array: Array, groups: int) -> Array:
    """Images as (n, h, w, group, channel); a flat batch is one pixel each."""
    *pixels, channels = op.image_shape(array.shape)
    return array.reshape(*pixels, groups, channels // groups)


def _by_tap(filters: Array, groups: int) -> Array:
    rows, columns, inputs, outputs = filters.shape
    return filters.reshape(rows * columns, inputs, groups, outputs // groups)


_einsum = partial(np.einsum, optimize=True)


@perform.register
def _pointwise(o: op.Pointwise) -> None:
    _store(o.x.array, o.result)


@perform.register
def _convolve(o: op.Convolve) -> None:
    x, w = _grouped(_load(o.source), o.groups), _by_tap(o.filters.array, o.groups)
    y = _grouped(_zeros(o.result.shape, x), o.groups)
    for tap, full, small in _taps(o.window, x.shape, y.shape):
        y[small] += _einsum("nhwgc,cgf->nhwgf", x[full], w[tap])
    _store(y, o.result)


@perform.register
def _input_gradient(o: op.InputGradient) -> None:
    dy, w = _grouped(_load(o.source), o.groups), _by_tap(o.filters.array, o.groups)
    dx = _grouped(_zeros(o.result.shape, dy), o.groups)
    for tap, full, small in _taps(o.window, dx.shape, dy.shape):
        dx[full] += _einsum("nhwgf,cgf->nhwgc", dy[small], w[tap])
    _store(dx, o.result)


@perform.register
def _filter_gradient(o: op.FilterGradient) -> None:
    x, dy = _grouped(_load(o.source), o.groups), _grouped(_load(o.gradient), o.groups)
    dw = [
        _einsum("nhwgc,nhwgf->cgf", x[full], dy[small])
        for _, full, small in _taps(o.window, x.shape, dy.shape)
    ]
    _put(o.result, np.stack(dw).reshape(o.result.shape), o.accumulate)


def _divisors(window: op.Window, full: Shape, small: Array) -> Array:
    counts = _zeros((1, *small.shape[1:3], 1), small)
    for _, _, windows in _taps(window, full, small.shape):
        counts[windows] += 1
    return counts


@perform.register
def _pool(o: op.Pool) -> None:
    x = _load(o.source)
    y = _zeros(o.result.shape, x) - (np.inf if o.reduction == "max" else 0)
    winners = module_of(x).zeros(y.shape, np.int32)
    for tap, full, small in _taps(o.window, x.shape, y.shape):
        if o.reduction == "max":
            winners[small] = np.where(x[full] > y[small], tap, winners[small])
            y[small] = np.maximum(y[small], x[full])
        else:
            y[small] += x[full]
    if o.winners:
        o.winners.array[...] = winners
    _store(y / _divisors(o.window, x.shape, y) if o.reduction == "mean" else y, o.result)


@perform.register
def _unpool(o: op.Unpool) -> None:
    dy = _load(o.source)
    dx = _zeros(o.result.shape, dy)
    if o.reduction == "mean":
        dy = dy / _divisors(o.window, dx.shape, dy)
    for tap, full, small in _taps(o.window, dx.shape, dy.shape):
        dx[full] += (
            np.where(o.winners.array[small] == tap, dy[small], 0) if o.winners else dy[small]
        )
    _store(dx, o.result)


@perform.register
def _moments(o: op.Moments) -> None:
    mean, mean_square = o.sums.array / o.count
    o.mean.array[...] = mean
    o.variance.array[...] = np.maximum(mean_square - mean**2, 0)
    _put(o.mean_total, o.mean.array, o.accumulate)
    _put(o.variance_total, o.variance.array, o.accumulate)


@perform.register
def _normalize(o: op.Normalize) -> None:
    scale, shift, minus_mean, inverse_deviation = (tensor.array for tensor in o.result)
    inverse_deviation[...] = 1 / np.sqrt(o.variance.array + op.NORM_EPSILON)
    minus_mean[...] = -o.mean.array
    scale[...] = o.gain.array * inverse_deviation
    shift[...] = o.bias.array + minus_mean * scale


@perform.register
def _normalize_gradient(o: op.NormalizeGradient) -> None:
    scale, _, minus_mean, inverse_deviation = (tensor.array for tensor in o.normalizer)
    sums, products = o.sums.array
    _put(o.gain_gradient, products * inverse_deviation, o.accumulate)
    _put(o.bias_gradient, sums, o.accumulate)
    o.x_scale.array[...] = -scale * products / o.count * inverse_deviation**2
    o.x_shift.array[...] = -scale * sums / o.count + o.x_scale.array * minus_mean


@perform.register
def _bias_gradient(o: op.BiasGradient) -> None:
    _put(o.result, o.sums.array[0], o.accumulate)


def image_keys(counters: Array, stream: int, images: int) -> Array:
    """A layer's random key for each image, from its position in the whole batch."""
    counters = on_host(counters)
    positions = counters[op.FIRST_POSITION] + np.arange(images)
    return random.bits(random.Stream.LAYER, counters[op.SEED], counters[op.STEP], stream, positions)


@perform.register
def _dropout(o: op.Dropout) -> None:
    x = o.x.array
    bits = random.element_bits(image_keys(o.counters.array, o.stream, len(x)), x[0].size)
    kept = bits.reshape(x.shape) >= int(o.probability * 2**32)
    o.result.array[...] = x * placed_like(kept, x) / (1 - o.probability)


def _log_softmax(x: Array, temperature: float) -> Array:
    x = (x - x.max(-1, keepdims=True)) / temperature
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


@perform.register
def _softmax(o: op.Softmax) -> None:
    o.result.array[...] = np.exp(_log_softmax(o.x.array, o.temperature))


@perform.register
def _softmax_loss(o: op.SoftmaxLoss) -> None:
    log_p, targets = _log_softmax(o.x.array, o.temperature), o.targets.array
    o.losses.array[...] = -(targets * log_p).sum((1, 2))
    o.gradient.array[...] = (np.exp(log_p) * targets.sum(-1, keepdims=True) - targets) * o.weight


@perform.register
def _add_loss(o: op.AddLoss) -> None:
    o.scalars.array[op.LOSS] += o.weight * o.losses.array.sum(dtype=np.float64)


@perform.register
def _update(o: op.Update) -> None:
    if not np.isfinite(o.scalars.array[op.LOSS]):
        return
    rule = o.rule
    trained = [o.gradients.array[s.start : s.stop] for s in o.segments if not s.observations]
    length = np.sqrt(sum(np.sum(gradient**2, dtype=np.float64) for gradient in trained))
    clipping = rule.clip_norm / max(rule.clip_norm, length) if rule.clip_norm else 1
    for start, stop, decay, observations, factor, missed in o.segments:
        rate, step = factor * o.scalars.array[op.RATE], o.counters.array[op.STEP] + 1 - missed
        value, gradient, velocity, second_moment = (
            tensor.array[start:stop]
            for tensor in (o.values, o.gradients, o.velocity, o.second_moment)
        )
        if observations:
            value += rule.statistics_rate * (gradient / observations - value)
            continue
        gradient = gradient * clipping
        if rule.method == "adamw":
            value *= 1 - rate * decay
        else:
            gradient += decay * value
        if rule.method == "sgd":
            velocity[...] = rule.momentum * velocity + gradient
            value -= rate * (rule.momentum * velocity + gradient if rule.nesterov else velocity)
        else:
            velocity += (1 - rule.momentum) * (gradient - velocity)
            second_moment += (1 - rule.energy_momentum) * (gradient**2 - second_moment)
            deviation = np.sqrt(second_moment / (1 - rule.energy_momentum**step))
            value -= rate * velocity / (1 - rule.momentum**step) / (deviation + rule.epsilon)


@perform.register
def _call(o: op.Call) -> None:
    o.function(*(tensor.array for tensor in (*o.inputs, *o.results)))
