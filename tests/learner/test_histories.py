"""Parameters that have been trained for different numbers of steps."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet.layers import BatchNorm, Connected, Conv, Softmax
from nnet.learner.learner import learner_of
from tests.helpers import assert_close, digest, normal, stripes

X, Y = normal(0, 16, 6), np.arange(16) % 3
ADAM = {"optimizer": "adam", "learning_rate": 0.001, "decay": 0}


def two_layers():
    return nnet.build([Connected(5), Connected(3), Softmax()], (6,), settings=ADAM)


def step_sizes(network, name, x=X, y=Y):
    """In learning rates. Adam's first step for a parameter is exactly one."""
    before = network.parameters[name].value.copy()
    network.train_step(x, y)
    return np.abs(network.parameters[name].value - before) / ADAM["learning_rate"]


@pytest.mark.parametrize("carried", ["itself", "checkpoint", "pickle"])
def test_a_thawed_layer_takes_adams_first_step(carried):
    network = two_layers()
    network.freeze(0)
    for _ in range(200):
        network.train_step(X, Y)
    if carried == "checkpoint":
        network.save("a.safetensors")
        network = nnet.load("a.safetensors")
    network = pickle.loads(pickle.dumps(network)) if carried == "pickle" else network
    network.freeze(0, False)
    assert_close(step_sizes(network, "0.connected.weight"), np.ones((6, 5)), 1e-3)


def test_the_cfgs_optimizer_follows_one_of_ones_own_through_freezing_and_a_bad_step():
    ours, theirs = two_layers(), two_layers()
    optimizer = nnet.optim.Adam(theirs, learning_rate=0.001)
    for step in range(30):
        for network in (ours, theirs):
            network.freeze(0, step % 7 < 3)
        assert np.isnan(ours.train_step(X * np.nan, Y))
        ours.train_step(X, Y)
        run = theirs.forward(X, to=1)
        optimizer.zero_grad()
        run.backward((Softmax()(run.output) - np.eye(3)[Y]) / len(X))
        optimizer.step()
    for name, parameter in ours.parameters.items():
        assert_close(parameter.value, theirs.parameters[name].value, 1e-4)


def test_a_run_resumes_across_a_thaw_to_the_same_bits(make_cfg):
    body = "[connected] output=4 stopbackward=10 [connected] output=3 activation=linear [softmax]"
    cfg = make_cfg(body, **ADAM)
    for stop in (5, 12):
        nnet.train(cfg, out="parts", resume=True, callbacks=lambda at, stop=stop: at.step == stop)
    assert digest(nnet.train(cfg, out="parts", resume=True)) == digest(nnet.train(cfg, out="whole"))


def test_darknets_weights_bring_a_step_but_no_history(make_cfg, run):
    Path("images").mkdir()
    for number, (image, label) in enumerate(zip(*stripes(6, 0), strict=True)):
        nnet.vision.images.Image.fromarray(image).save(f"images/{number}_{'abc'[label]}.png")
    Path("list.txt").write_text("\n".join(map(str, Path("images").iterdir())))
    Path("labels.txt").write_text("a\nb\nc\n")
    Path("a.data").write_text("train=list.txt\nlabels=labels.txt\nclasses=3\nbackup=backup\n")
    body = "[connected] output=3 activation=linear [softmax]"
    network = nnet.load(cfg := make_cfg(body, data=None, max_batches=501, **ADAM))
    learner_of(network).state.seen = 500 * 16
    network.save("start.weights")
    run("classifier", "train", "a.data", cfg, "start.weights")
    after = nnet.load(cfg, "backup/small_final.weights").parameters["0.connected.bias"].value
    assert_close(np.abs(after), np.full(3, 0.001), 1e-3)


@pytest.mark.parametrize("frozen", ["scale", "bias"])
def test_either_of_batch_norms_gradients_adds_up_while_the_other_is_frozen(frozen):
    network = nnet.build([Conv(4, 3), norm := BatchNorm()], (8, 8, 1))
    norm.parameters[frozen].frozen = True
    other, sums = norm.parameters["bias" if frozen == "scale" else "scale"], []
    for _ in range(2):
        network.vjp(normal(0, 4, 8, 8, 1))[1](normal(1, 4, 6, 6, 4))
        sums.append(other.grad.copy())
    assert_close(sums[1], 2 * sums[0])
    assert not norm.parameters[frozen].grad.any()


@pytest.mark.parametrize("name", ["scale", "bias"])
def test_batch_norms_that_share_only_one_parameter(name):
    def gradients(by_step):
        first, second = BatchNorm(), BatchNorm()
        for norm in (first, second):
            norm(X[:, :3])
        second.parameters[name] = first.parameters[name]
        stack = [Connected(3), first, Connected(3), second, Softmax()]
        network = nnet.build(stack, (6,), settings={"learning_rate": 0})
        for _ in range(2 * by_step):
            network.train_step(X, Y)
        if not by_step:
            run = network.forward(X, to=-2)
            run.backward((Softmax()(run.output) - np.eye(3)[Y]) / len(X))
        return np.concatenate(
            [n.parameters[k].grad for n in (first, second) for k in ("scale", "bias")]
        )

    assert_close(gradients(by_step=True), gradients(by_step=False), 1e-4)
