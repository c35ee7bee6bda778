"""Sums of very many float32 numbers. Equal ones are the worst case, since errors do not cancel."""

import numpy as np
import pytest

import nnet
from nnet import layers
from nnet._kernels._kernel import INSTRUCTION_SETS
from tests.helpers import assert_close

VALUE = float(np.float32(0.7))


@pytest.fixture(params=INSTRUCTION_SETS, autouse=True)
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("NNET_ISA", request.param)


def constant(*shape):
    return np.full(shape, VALUE, np.float32)


@pytest.mark.parametrize(
    ("layer", "shape", "factor"),
    [
        (layers.AvgPool(), (1, 1024, 1024, 1), 1),
        (layers.AvgPool(), (2, 1, 300_001, 3), 1),
        (layers.LocalAvgPool(500, 300), (1, 700, 700, 2), 1),
        (layers.Upsample(-512), (1, 512, 1024, 1), 512**2),
    ],
    ids=repr,
)
def test_pooling(layer, shape, factor):
    y = layer(constant(*shape))
    assert_close(y, np.full(y.shape, VALUE * factor), 3e-6)


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan])
def test_a_long_sum_keeps_what_is_not_finite(odd):
    x = constant(1, 40, 40, 2)
    x[0, 3, 3, 0] = odd
    np.testing.assert_allclose(layers.AvgPool()(x).ravel(), [odd, VALUE], 1e-5)


def test_the_gradient_of_a_gate():
    x = constant(1, 1024, 1024, 2)
    by_gate, _ = layers.ScaleChannels().vjp(constant(1, 1, 1, 2), x)[1](x)
    assert_close(by_gate, np.full((1, 1, 1, 2), VALUE**2 * 1024**2), 1e-6)


@pytest.mark.parametrize("groups", [1, 2])
def test_the_gradients_of_filters_and_biases(groups):
    conv, x = layers.Conv(2, 1, groups=groups), constant(2, 1024, 1024, 2)
    conv.vjp(x)[1](x)
    for name, each in (("weight", VALUE**2), ("bias", VALUE)):
        grad = conv.parameters[name].grad
        assert_close(grad, np.full(grad.shape, each * 2 * 1024**2), 3e-5)


@pytest.mark.parametrize(("outputs", "images"), [(1, 1), (16, 8)])
def test_a_dense_layer(outputs, images):
    layer, x = layers.Connected(outputs), constant(images, 1 << 20)
    layer(x)
    layer.parameters["weight"].value = VALUE
    assert_close(layer(x), np.full((images, outputs), VALUE**2 * 2**20), 3e-5)


def test_clipping_a_long_gradient():
    parameter = nnet.Parameter(np.zeros(1 << 23, np.float32))
    parameter.grad = VALUE
    nnet.optim.SGD(parameter, learning_rate=1, clip_norm=1).step()
    assert_close(np.linalg.norm(parameter.value.astype(float)), 1.0, 1e-6)
