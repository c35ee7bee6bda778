"""Research code on the cuda device."""

import copy

import numpy as np
import pytest

import nnet
from nnet._support.arrays import on_host
from nnet.learner.learner import learner_of
from tests.helpers import assert_close, normal, stripes
from tests.layers.inventions import LAYERS
from tests.layers.test_reference import CASES, assert_alone_as_the_reference

pytestmark = [pytest.mark.standin, pytest.mark.usefixtures("strict")]

IMAGES = stripes(8, 0)[0][..., None]


def assert_same_weights(ours, theirs):
    assert_close(
        *(on_host(learner_of(net).model.runner.weights.values) for net in (ours, theirs)), 1e-4
    )


@pytest.mark.parametrize(("layer", "shapes"), CASES, ids=repr)
@pytest.mark.filterwarnings("ignore:.*same random numbers")  # twins are wanted
def test_every_layer_alone(cupy, layer, shapes):
    assert_alone_as_the_reference(layer, shapes, cupy.asarray)


def test_adam_counts_a_thawed_layers_own_steps(make_cfg, device):
    networks = [nnet.load(make_cfg(optimizer="adam"), device=where) for where in (device, "cpu")]
    for network in networks:
        for step in range(4):
            network.freeze(3, step < 3)
            network.train_step(IMAGES, np.arange(8) % 3)
    assert_same_weights(*networks)


@pytest.mark.parametrize("kind", [nnet.optim.SGD, nnet.optim.AdamW])
def test_a_loop_of_ones_own(make_cfg, cupy, device, kind):
    with cupy.cuda.Device(int(device[5:])):
        there = cupy.asarray(IMAGES), cupy.asarray(normal(0, 8, 3))
    networks, gradients = [], []
    for where, (x, dy) in ((device, there), ("cpu", (IMAGES, normal(0, 8, 3)))):
        net = copy.deepcopy(nnet.load(make_cfg(), device=where))
        net.set_rate(0, 0.5)
        optimizer = kind(net, clip_norm=1)
        for _ in range(2):
            run = net.forward(x, keep=["input", 1])
            optimizer.zero_grad()
            run.backward(dy)
            optimizer.step()
        assert type(run.output) is type(run.gradients[1]) is type(x)
        networks, gradients = [*networks, net], [*gradients, on_host(run.gradients["input"])]
    assert_same_weights(*networks)
    assert_close(*gradients, 1e-3)


@pytest.mark.filterwarnings("ignore:Darknet has no")
def test_a_users_loss_layers_rates_and_the_average(make_cfg, device):
    cfg = make_cfg(LAYERS, max_batches=10, batch=4, learning_rate=0.001, ema_alpha=0.9)
    settings = {"1.learning_rate": 3}
    assert_same_weights(*(nnet.train(cfg, device=d, settings=settings) for d in (device, "cpu")))


def test_pictures_and_onnx(make_cfg, device, run):
    pytest.importorskip("onnx")
    assert "class-activation" in run("visualize", make_cfg(), "--device", device).out
    for name, where in (("gpu.onnx", device), ("cpu.onnx", "cpu")):
        nnet.load(make_cfg(), device=where).save(name)
    assert np.array_equal(*(np.fromfile(name, np.uint8) for name in ("gpu.onnx", "cpu.onnx")))
