"""The shapes that every kernel faces, and how a layer is run on them."""

import copy

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import nnet
from nnet import layers
from nnet._support.arrays import on_host, placed_like
from nnet.backends import Reference
from nnet.ir.parameter import move_beside
from nnet.layers.alone import differentiate
from nnet.layers.building import build_once
from tests.helpers import normal

images = st.integers(1, 3)
sides = st.integers(1, 23)
channels = st.sampled_from([1, 2, 3, 5, 8, 16, 17, 33, 48, 70, 130])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def without_cancelling(array):
    """With one or two channels, a whole gradient may be a sum that happens to be near zero, and no
    float32 sum is accurate relative to that. Positive terms cannot cancel."""
    return np.abs(array) if array.shape[-1] <= 2 else array


def passes(layer, xs, backend, training=True):
    """The output and all gradients, from a copy of the layer."""
    layer = copy.deepcopy(layer)
    for parameter in layer.parameters.values():
        move_beside(parameter, xs[0])
    y, back = differentiate(layer, xs, training, backend)
    dy = without_cancelling(normal(1, *y.shape)).astype(y.dtype)
    if isinstance(layer, layers.BatchNorm) and y.shape[-1] <= 2:
        dy += on_host(y)  # its scale's gradient weighs dy by values of both signs
    dxs = back(placed_like(dy, y))
    state = [p.value if p.role == "statistic" else p.grad for p in layer.parameters.values()]
    return list(map(on_host, [y, *(dxs if len(xs) > 1 else [dxs]), *state]))


def posed(layer, xs, training=True):
    """Builds the layer. Returns inputs for it, and what `passes` should give for them."""
    xs = list(map(without_cancelling, xs))
    try:
        build_once(layer, [x.shape for x in xs], np.float32, 0)
        layer.output_shape(*(x.shape for x in xs))
    except nnet.Error:
        assume(False)
    for number, parameter in enumerate(layer.parameters.values()):
        if parameter.role != "weight":
            parameter.value = 0.5 + np.abs(normal(number, *parameter.shape))
    return xs, passes(layer, [x.astype(np.float64) for x in xs], Reference(), training)
