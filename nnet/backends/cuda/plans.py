"""The launches for every operation but convolutions."""

from functools import singledispatch

import numpy as np

from nnet._support import random
from nnet.backends.cuda.arguments import Struct, can_apply, image, load
from nnet.backends.cuda.launches import (
    BLOCKS,
    THREADS,
    WARP,
    Plan,
    Sweep,
    ceil_div,
    pack_width,
    pixels_of,
)
from nnet.backends.cuda.sources import kernel
from nnet.backends.cuda.windows import Walk
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor

DROPPED_AT_ONCE = 8  # elements for each thread, which first has to work out its image's key


@singledispatch
def plan_for(operation: op.Operation) -> Plan | None:
    """None if there is no kernel."""
    return None


@plan_for.register
def _pointwise(o: op.Pointwise) -> Plan | None:
    if not can_apply(o.result.stage):
        return None
    plan, width = Plan("pointwise"), pack_width(o)
    sweep = Sweep(pixels_of(o.x.shape), o.x.shape[-1], width)
    plan.sweeps(kernel("pointwise", "pointwise", width), [(sweep, (image(o.x),))], o.result)
    return plan


@plan_for.register
def _pool(o: op.Pool | op.Unpool) -> Plan:
    plan, width, shapes = Plan("pool"), pack_width(o), (o.source.tensor.shape, o.result.shape)
    walk = Walk.of(o.window, *(shapes if isinstance(o, op.Pool) else shapes[::-1]))
    winners = [o.winners if o.winners and o.winners.dtype == t else None for t in ("u1", "i4")]
    sweep = Sweep(pixels_of(o.result.shape), o.result.shape[-1], width)
    function = kernel("pool", type(o).__name__.lower(), o.reduction.upper(), width)
    plan.sweeps(function, [(sweep, (load(o.source), walk.struct, *winners))], o.result)
    return plan


def _by_channel(name: str, channels: int, *arguments: object) -> Plan:
    plan = Plan()
    plan.launch(
        kernel("norm", name), (ceil_div(channels, THREADS),), (np.int32(channels), *arguments)
    )
    return plan


@plan_for.register
def _moments(o: op.Moments) -> Plan:
    results = o.mean, o.variance, o.mean_total, o.variance_total
    return _by_channel(
        "moments", o.mean.size, o.sums, np.float64(o.count), *results, np.int32(o.accumulate)
    )


@plan_for.register
def _normalize(o: op.Normalize) -> Plan:
    operands = o.gain, o.bias, o.mean, o.variance, np.float32(o.epsilon)
    return _by_channel("normalize", o.gain.size, *operands, *o.result)


@plan_for.register
def _normalize_gradient(o: op.NormalizeGradient) -> Plan:
    scale, _, minus_mean, inverse_deviation = o.normalizer
    operands = o.sums, np.float64(o.count), scale, minus_mean, inverse_deviation
    results = o.x_scale, o.x_shift, o.gain_gradient, o.bias_gradient
    return _by_channel(
        "normalize_gradient", scale.size, *operands, *results, np.int32(o.accumulate)
    )


@plan_for.register
def _bias_gradient(o: op.BiasGradient) -> Plan:
    return _by_channel("bias_gradient", o.result.size, o.sums, o.result, np.int32(o.accumulate))


@plan_for.register
def _dropout(o: op.Dropout) -> Plan:
    plan, images = Plan(), o.x.shape[0]
    count = pixels_of((*o.x.shape[1:], 1))
    blocks = ceil_div(count, THREADS * DROPPED_AT_ONCE)
    key = o.counters, np.int32(random.Stream.LAYER), np.int32(o.stream)
    mask = np.uint32(int(o.probability * 2**32)), np.float32(1 / (1 - o.probability))
    arguments = o.x, np.int32(count), np.int32(blocks), *key, *mask, o.result
    plan.launch(kernel("dropout", "dropout"), (images * blocks,), arguments)
    return plan


@plan_for.register
def _softmax(o: op.Softmax) -> Plan:
    plan, arguments = Plan(), (o.x, np.int32(o.x.shape[-1]), np.float32(o.temperature), o.result)
    plan.launch(kernel("loss", "softmax"), (pixels_of(o.x.shape),), arguments, WARP)
    return plan


@plan_for.register
def _softmax_loss(o: op.SoftmaxLoss) -> Plan:
    plan, sizes = Plan(), map(np.int32, o.x.shape[1:])
    factors = np.float32(o.temperature), np.float32(o.weight)
    arguments = o.x, o.targets, *sizes, *factors, o.losses, o.gradient
    plan.launch(kernel("loss", "softmax_loss"), o.x.shape[:1], arguments, WARP)
    return plan


@plan_for.register
def _add_loss(o: op.AddLoss) -> Plan:
    plan, arguments = Plan(), (o.losses, np.int32(o.losses.size), np.float64(o.weight), o.scalars)
    plan.launch(kernel("loss", "add_loss"), (1,), arguments, WARP, 8 * WARP)
    return plan


@plan_for.register
def _update(o: op.Update) -> Plan:
    plan, rule = Plan(), o.rule
    squares = _sum_squares(plan, o) if rule.clip_norm else None
    for segment in o.segments:
        grid, bounds = (_blocks(segment),), (np.int64(segment.start), np.int64(segment.stop))
        if segment.observations:
            factors = np.float32(segment.observations), np.float32(segment.rate)
            following = o.values, o.gradients, *bounds, *factors, o.scalars
            plan.launch(kernel("update", "follow_statistics"), grid, following)
            continue
        struct = Struct(
            "Rule",
            adam=rule.method != "sgd",
            decoupled=rule.method == "adamw",
            nesterov=rule.nesterov,
            decay=segment.decay,
            momentum=rule.momentum,
            rest=1 - rule.momentum,
            energy_rest=1 - rule.energy_momentum,
            epsilon=rule.epsilon,
            clip_norm=rule.clip_norm,
            rate=segment.rate,
        )
        buffers, missed = (
            (o.values, o.gradients, o.velocity, o.second_moment),
            np.int64(segment.missed),
        )
        arguments = *buffers, *bounds, struct, squares, o.counters, o.scalars, missed
        plan.launch(kernel("update", "update"), grid, arguments)
    return plan


def _blocks(segment: op.Segment) -> int:
    return max(1, min(BLOCKS, ceil_div(segment.stop - segment.start, 4 * THREADS)))


def _sum_squares(plan: Plan, o: op.Update) -> Tensor:
    trained = [segment for segment in o.segments if not segment.observations]
    parts, first = plan.tensor((sum(map(_blocks, trained)), 1), np.float64), 0
    for segment in trained:
        arguments = (
            o.gradients,
            np.int64(segment.start),
            np.int64(segment.stop),
            parts,
            np.int32(first),
        )
        plan.launch(
            kernel("update", "sum_squares"), (_blocks(segment),), arguments, THREADS, 8 * THREADS
        )
        first += _blocks(segment)
    squares = plan.tensor((1,), np.float64)
    plan.add_sums(parts, squares)
    return squares
