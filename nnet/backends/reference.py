"""Every operation as short array code, in any float type. It is the judge of all kernels.

NumPy's functions hand CuPy's arrays on to CuPy, so only making an array needs its module.
"""

import math
from collections.abc import Iterable, Iterator
from functools import partial, singledispatch

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array, Shape, module_of, on_host, placed_like
from nnet._support.errors import Error
from nnet.backends.base import PLAIN, Backend, Binding, Program, Step
from nnet.ir import operations as op
from nnet.ir.activations import ACTIVATIONS
from nnet.ir.formulas import evaluate
from nnet.ir.interpolation import blends
from nnet.ir.tensor import Tensor

QUERIES_AT_ONCE = 256


class Reference(Backend):
    def describe(self) -> str:
        return "reference (NumPy)"

    def bind(self, operations: list[op.Operation], binding: Binding = PLAIN) -> Program:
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
        pixels = v.reshape(*stage.sums.shape[1:-1], -1, v.shape[-1]).astype(np.float64)
        partner = _affine(stage.partner).reshape(pixels.shape) if stage.partner else pixels
        stage.sums.array[...] = np.stack([pixels.sum(-2), (pixels * partner).sum(-2)])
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
def _map(o: op.Map) -> None:
    v = evaluate(o.formula, [tensor.array for tensor in o.inputs])
    if o.reduction:
        axes = tuple(axis for axis, length in enumerate(o.result.shape) if length == 1)
        v = getattr(np.broadcast_to(v, o.shape), o.reduction)(axes, keepdims=True)
    o.result.array[...] = v


@perform.register
def _gather(o: op.Gather) -> None:
    o.result.array[...] = np.take(o.x.array, o.indices.array.astype(np.intp), 1)


@perform.register
def _scatter(o: op.Scatter) -> None:
    # On the host, since a GPU would add in any order.
    x, indices = on_host(o.x.array), on_host(o.indices.array).astype(np.intp)
    sums = np.zeros(o.result.shape, x.dtype)
    np.add.at(sums.swapaxes(0, 1), indices, x.swapaxes(0, 1))
    _put(o.result, placed_like(sums, o.x.array), o.accumulate)


@perform.register
def _refuse(o: op.Refuse) -> None:
    if float(o.wrong.array):
        raise Error(o.message)


@perform.register
def _multiply(o: op.Multiply) -> None:
    o.result.array[...] = o.a.array @ o.b.array


def _scores(inputs: op.Attending) -> Iterator[tuple[tuple[slice, ...], Array]]:
    """Some queries at a time, so that memory grows with the tokens, and not with their square."""
    q, k, bias = inputs.q.array, inputs.k.array, inputs.bias
    for first in range(0, q.shape[2], QUERIES_AT_ONCE):
        queries = np.s_[:, :, first : first + QUERIES_AT_ONCE]
        scores = q[queries] @ k.transpose(0, 1, 3, 2) / math.sqrt(q.shape[3])
        if bias:
            scores += bias.array[queries] if bias.shape[2] > 1 else bias.array
        if inputs.causal:
            visible = placed_like(np.tri(scores.shape[2], scores.shape[3], first, bool), scores)
            scores = np.where(visible, scores, -np.inf)
        yield queries, scores


@perform.register
def _attend(o: op.Attend) -> None:
    for queries, scores in _scores(o.inputs):
        peaks = np.maximum(scores.max(-1), float(np.finfo(scores.dtype).min))
        weights = np.exp(scores - peaks[..., None])
        inverses = np.where(weights.sum(-1) == 0, 0, 1 / weights.sum(-1))
        o.result.array[queries] = weights @ o.inputs.v.array * inverses[..., None]
        o.normalizers.array[..., queries[-1]] = np.stack([peaks, inverses], 2)


@perform.register
def _attend_gradient(o: op.AttendGradient) -> None:
    q, k, v = o.inputs.q.array, o.inputs.k.array, o.inputs.v.array
    dk, dv, scale = _zeros(k.shape, k), _zeros(v.shape, v), 1 / math.sqrt(q.shape[3])
    for queries, scores in _scores(o.inputs):
        peaks, inverses = (o.normalizers.array[:, :, row, queries[-1], None] for row in (0, 1))
        weights, dy = np.exp(scores - peaks) * inverses, o.dy.array[queries]
        by_mean = (dy * o.y.array[queries]).sum(-1, keepdims=True)
        by_score = weights * (dy @ v.transpose(0, 1, 3, 2) - by_mean)
        o.dq.array[queries] = by_score @ k * scale
        dk += by_score.transpose(0, 1, 3, 2) @ q[queries] * scale
        dv += weights.transpose(0, 1, 3, 2) @ dy
        if o.by_score:
            o.by_score.array[queries] = by_score
    o.dk.array[...], o.dv.array[...] = dk, dv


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
def _resize(o: op.Resize) -> None:
    x = _load(o.source)
    down, across = (
        placed_like(blends(old, new, o.transposed).matrix(new, old).astype(x.dtype), x)
        for old, new in zip(x.shape[1:3], o.result.shape[1:3], strict=True)
    )
    _store(_einsum("ih,nhwc,jw->nijc", down, x, across), o.result)


def _mean(x: Array) -> Array:
    return x.mean(-1, keepdims=True)


@perform.register
def _standardize(o: op.Standardize) -> None:
    centred = (x := _load(o.source)) - _mean(x)
    inverses = 1 / np.sqrt(_mean(centred * centred) + o.epsilon)
    o.inverse_deviations.array[...] = inverses
    _store(centred * inverses, o.result)


@perform.register
def _standardize_gradient(o: op.StandardizeGradient) -> None:
    dy, y = _load(o.source), o.y.array
    _store((dy - _mean(dy) - y * _mean(dy * y)) * o.inverse_deviations.array, o.result)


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
    inverse_deviation[...] = 1 / np.sqrt(o.variance.array + o.epsilon)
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


def _group_means(sums: Array, groups: int, pixels: int) -> Array:
    """From sums for each image and channel, the mean of its group for each."""
    grouped = sums.reshape(len(sums), groups, -1)
    return np.broadcast_to(_mean(grouped) / pixels, grouped.shape).reshape(sums.shape)


def _by_image(tensors: Iterable[Tensor]) -> list[Array]:
    return [tensor.array.reshape(tensor.shape[0], -1) for tensor in tensors]


@perform.register
def _group_normalize(o: op.GroupNormalize) -> None:
    mean, mean_square = (_group_means(sums, o.groups, o.count) for sums in o.sums.array)
    scale, shift, minus_mean, inverse_deviation = _by_image(o.result)
    inverse_deviation[...] = 1 / np.sqrt(np.maximum(mean_square - mean**2, 0) + o.epsilon)
    minus_mean[...] = -mean
    scale[...] = o.gain.array * inverse_deviation
    shift[...] = o.bias.array + minus_mean * scale


@perform.register
def _group_normalize_gradient(o: op.GroupNormalizeGradient) -> None:
    _, _, minus_mean, inverse, x_scale, x_shift = _by_image((*o.normalizer, o.x_scale, o.x_shift))
    sums, products = o.sums.array
    _put(o.gain_gradient, (products * inverse).sum(0), o.accumulate)
    _put(o.bias_gradient, sums.sum(0), o.accumulate)
    x_scale[...] = -_group_means(products * o.gain.array, o.groups, o.count) * inverse**3
    through_mean = -_group_means(sums * o.gain.array, o.groups, o.count) * inverse
    x_shift[...] = through_mean + x_scale * minus_mean


@perform.register
def _bias_gradient(o: op.BiasGradient) -> None:
    _put(o.result, o.sums.array[0].reshape(o.result.shape), o.accumulate)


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


@perform.register
def _uniform(o: op.Uniform) -> None:
    y = o.result.array
    bits = random.element_bits(image_keys(o.counters.array, o.stream, len(y)), y.size // len(y))
    y[...] = placed_like((bits >> 8).reshape(y.shape) / 2**24, y)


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
            value += factor * (gradient / observations - value)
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
