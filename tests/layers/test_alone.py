"""Layers as a library."""

import numpy as np
import pytest

import nnet
from nnet import layers
from nnet.learner.learner import learner_of
from tests.helpers import assert_close, normal


class Gain(nnet.Layer):
    def __init__(self, start: float = 1.0):
        super().__init__()
        self.first_value = start

    def build(self, rng, shape):
        self.parameters["gain"] = nnet.Parameter(np.full(shape[-1], self.first_value))

    def forward(self, ctx, x):
        return x * self.parameters["gain"].value, x

    def backward(self, ctx, x, dy):
        gain = self.parameters["gain"]
        gain.grad += (x * dy).sum(axis=(0, 1, 2))
        return dy * gain.value


class Residual(nnet.Layer):
    def __init__(self):
        super().__init__()
        self.parts = [layers.Conv(3, 3, padding=1)]

    def forward(self, ctx, x):
        y, back = self.parts[0].vjp(x, training=ctx.training)
        return x + y, back

    def backward(self, ctx, back, dy):
        return dy + back(dy)


nnet.register("gain")(Gain)
nnet.register("residual")(Residual)


def test_gradients_add_up_until_they_are_zeroed():
    conv, x = layers.Conv(32, size=3, stride=1, padding=1, seed=0), normal(0, 2, 8, 8, 3)
    y, back = conv.vjp(x, training=True)
    weight = conv.parameters["weight"]
    assert (y.shape, y.dtype, weight.shape) == ((2, 8, 8, 32), np.float32, (3, 3, 3, 32))
    assert back(y).shape == x.shape
    once = weight.grad.copy()
    back(y)
    assert_close(weight.grad, 2 * once)
    conv.zero_grad()
    assert not weight.grad.any()


def test_parameters_are_live_and_follow_the_seed():
    x = normal(0, 2, 8, 8, 3)
    conv = layers.Conv(4, 3, seed=1)
    y = conv(x)
    assert (layers.Conv(4, 3, seed=1)(x) == y).all()
    assert (layers.Conv(4, 3, seed=2)(x) != y).all()
    conv.parameters["weight"].value *= 2
    assert (conv(x) == 2 * y).all()


def test_any_strides_and_any_number_of_images():
    conv, x = layers.Conv(4, 3), normal(0, 3, 5, 16, 9).transpose(0, 2, 3, 1)[::-1, ::2]
    x.flags.writeable = False
    assert (conv(x) == conv(x.copy())).all()
    assert conv(x[:0]).shape == (0, 6, 7, 4)


@pytest.mark.parametrize(
    "layer", [layers.Dropout(0), layers.Route(), layers.Activation("relu")], ids=repr
)
def test_results_are_the_callers_own(layer):
    x, dy = normal(0, 2, 3, 3, 4), normal(1, 2, 3, 3, 4)
    y, back = layer.vjp(x)
    dx = back(dy)
    assert not np.shares_memory(x, y) and not np.shares_memory(dx, dy)
    y[...] = 0
    assert (back(dy) == dx).all()


def test_several_inputs_get_gradients_of_their_own():
    x = normal(0, 1, 2, 2, 3)
    da, db = layers.Shortcut().vjp(x, x)[1](x)
    assert (da == x).all() and (db == x).all() and not np.shares_memory(da, db)


def test_wrong_shapes_get_the_expected_one():
    conv, x = layers.Conv(4, 3), normal(0, 2, 8, 8, 3)
    _, back = conv.vjp(x)
    for call, message in [
        (lambda: conv(x[0]), r"\(images, height, width, channels\)"),
        (lambda: conv(x[..., :2]), "built for 3 channels, not 2"),
        (lambda: conv(x[:, :2]), "3x3 filter does not fit the 2x8 input"),
        (lambda: conv(x, x), "cannot take 2 inputs"),
        (lambda: conv([["a"]]), "real numbers"),
        (lambda: back(x), r"\(2, 6, 6, 4\)"),
        (lambda: layers.Conv(4, 2.5), "size must be a whole number"),
    ]:
        with pytest.raises(nnet.Error, match=message):
            call()


def test_repr_shows_what_is_not_the_default():
    assert repr(layers.Conv(8, 3, (1, 2))) == "Conv(filters=8, size=3, stride=(1, 2))"


@pytest.mark.parametrize("layer", [Gain(2.0), Residual()], ids=repr)
def test_a_users_layer_passes_gradcheck(layer):
    nnet.gradcheck(layer, normal(0, 2, 4, 4, 3))


def test_gradcheck_catches_a_wrong_gradient():
    class Wrong(Gain):
        def backward(self, ctx, x, dy):
            return super().backward(ctx, 1.001 * x, dy)

    with pytest.raises(nnet.Error, match="parameter 'gain'"):
        nnet.gradcheck(Wrong(), normal(0, 2, 4, 4, 3))


def test_a_users_layers_train_in_a_cfg_and_are_saved(make_cfg):
    cfg = make_cfg(
        "[conv] filters=3 [gain] start=2 [residual] [conn] output=3 activation=linear [soft]"
    )
    before = {name: p.value.copy() for name, p in nnet.load(cfg).parameters.items()}
    assert (before["1.gain.gain"] == 2).all()
    with pytest.warns(nnet.InputWarning, match=r"Darknet has no \[gain\]"):
        network = nnet.train(cfg, out="run")
    for name in ("1.gain.gain", "2.residual.parts.0.weight"):
        assert (network.parameters[name].value != before[name]).all()
    x = normal(0, 2, 12, 12, 1)
    loaded = nnet.load("run/last.safetensors")
    assert (loaded.predict(x) == network.predict(x)).all()
    assert repr(learner_of(loaded).model.graph.nodes[2].layer) == "Gain(start=2.0)"


def test_a_layers_methods_may_be_static():
    class Double(nnet.Layer):
        output_shape = staticmethod(lambda shape: shape)
        forward = staticmethod(lambda ctx, x: (2 * x, None))

    assert (Double()(np.ones((2, 3))) == 2).all()


def test_a_subclass_of_a_built_in_layer_may_keep_a_record_of_its_own():
    class Noting(layers.Activation):
        def __init__(self):
            super().__init__("relu")
            self.record = []

    assert not Noting()(-np.ones((2, 3))).any()
