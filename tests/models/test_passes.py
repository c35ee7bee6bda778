"""A training loop of one's own."""

import pickle

import numpy as np
import pytest

import nnet
from nnet import layers, optim
from tests.helpers import BRANCHING, SMALL, assert_close, digest, normal, stripes
from tests.tasks.detect.shapes import write_cfg

IMAGES, LABELS = stripes(16, 0)[0][..., None], stripes(16, 0)[1]
STEADY = SMALL.replace("probability=0.1", "probability=0")


def stack():
    block = [layers.Conv(16, 3, padding=1), layers.BatchNorm(), layers.Activation("swish")]
    return [*block, layers.LocalAvgPool(2), layers.Connected(3)]


@pytest.mark.parametrize("training", [True, False])
def test_every_output_and_gradient_is_that_of_the_layers_alone(training):
    parts, x = stack(), normal(0, 4, 8, 8, 3)
    net = nnet.build(parts, x.shape[1:])
    alone, ys, backs = pickle.loads(pickle.dumps(parts)), [x.astype(np.float64)], []
    for layer in alone:
        y, back = layer.vjp(ys[-1], training=training)
        ys, backs = [*ys, y], [*backs, back]
    dys = [normal(1, 4, 3, dtype=np.float64)]
    for back in reversed(backs):
        dys.insert(0, back(dys[0]))

    for kept in [["input", *parts], *([name] for name in ("input", 0, 1, 2, -2))]:
        copy = pickle.loads(pickle.dumps(net)) if len(kept) == 1 else net
        run = copy.forward(x, training, keep=kept)
        run.backward(dys[-1])
        for name in kept:
            at = 0 if name == "input" else 1 + (parts.index(name) if name in parts else name % 5)
            assert_close(run.outputs[name], ys[at])
            assert_close(run.gradients[name], dys[at], 1e-4)
    for ours, theirs in zip(parts, alone, strict=True):
        for name, parameter in ours.parameters.items():
            assert_close(parameter.value, theirs.parameters[name].value)  # the statistics move
            if name == "weight":
                assert_close(parameter.grad, theirs.parameters[name].grad)


def test_passes_can_wait_together_and_their_gradients_add_up(make_cfg):
    net, dy = nnet.load(make_cfg(BRANCHING)), normal(0, 8, 3)
    weight, gradients = net.parameters["0.convolutional.weight"], []
    for half in np.split(IMAGES, 2):
        net.zero_grad()
        net.forward(half, training=False).backward(dy)
        gradients.append(weight.grad.copy())
    net.zero_grad()
    runs = [net.forward(half, training=False) for half in np.split(IMAGES, 2)]
    net.predict(IMAGES)
    for run in runs:
        run.backward(dy)
    assert_close(weight.grad, sum(gradients))


def test_dropout_differs_between_passes_and_backward_uses_its_own():
    net, x = nnet.build([layers.Dropout(0.5)], (64,)), np.ones((2, 64))
    first, second = (net.forward(x, keep=["input"]) for _ in range(2))
    first.backward(x)
    assert (first.gradients["input"] == first.output).all()
    assert (first.output != second.output).any()


def test_a_detectors_boxes_have_a_gradient():
    net, x = nnet.load(write_cfg()), normal(0, 2, 64, 64, 3)
    (boxes, back), change = net.vjp(x, training=False), normal(1, 2, 64, 64, 3) / 1000
    assert_close(boxes, net.predict(x))
    dy = normal(2, *boxes.shape)
    dx = back(dy)
    change = np.sign(dx) * np.abs(change)
    difference = np.sum((net.predict(x + change) - net.predict(x - change)) * dy) / 2
    assert np.sum(dx * change) == pytest.approx(difference, rel=0.05)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        (optim.SGD, {"nesterov": True, "clip_norm": 0.5}),
        (optim.SGD, {"momentum": 0.5}),
        (optim.Adam, {}),
        (optim.AdamW, {}),
    ],
)
def test_an_optimizer_makes_the_cfgs_steps(make_cfg, kind, keys):
    keys = keys | {"learning_rate": 0.01, "decay": 0.1}
    cfg = make_cfg(STEADY, optimizer=kind.__name__.lower())
    ours, theirs = (nnet.load(cfg, settings=keys | {"3.learning_rate": 0.5}) for _ in range(2))
    optimizer = kind(ours, **keys)
    for step in range(4):
        if step == 2:
            ours, optimizer = pickle.loads(pickle.dumps((ours, optimizer)))
        theirs.train_step(IMAGES, LABELS)
        run = ours.forward(IMAGES)
        optimizer.zero_grad()
        run.backward(-np.eye(3)[LABELS] / run.output / len(LABELS))
        optimizer.step()
        assert_close(ours.predict(IMAGES[:2]), theirs.predict(IMAGES[:2]), 1e-3)
    for name, parameter in theirs.parameters.items():
        assert_close(ours.parameters[name].value, parameter.value, 1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lone_layers_and_parameters_learn(dtype):
    dense, offset = layers.Connected(16, bias=False), nnet.Parameter(np.zeros(3, dtype))
    x, weight = normal(0, 64, 4, dtype=dtype), normal(1, 4, 16)
    optimizer = optim.SGD([dense, {"offset": offset}], 0.1)
    for _ in range(200):
        y, back = dense.vjp(x)
        optimizer.zero_grad()
        back((y - x @ weight) / len(x))
        offset.grad += offset.value - (1, 2, 3)
        optimizer.step()
    assert_close(dense.parameters["weight"].value, weight, 1e-3)
    assert_close(offset.value, (1, 2, 3), 1e-3)


@pytest.mark.parametrize("by_hand", [False, True])
def test_layers_are_frozen_thawed_and_slowed(make_cfg, by_hand):
    def changes(adjust):
        net = nnet.load(make_cfg(STEADY, decay=0))
        before = {name: p.value.copy() for name, p in net.parameters.items()}
        adjust(net)
        if by_hand:
            net.forward(IMAGES, to=-2).backward(normal(0, 16, 3))
            optim.SGD(net).step()
        else:
            net.train_step(IMAGES, LABELS)
        return {name: p.value - before[name] for name, p in net.parameters.items()}

    usual, frozen = changes(lambda net: None), changes(lambda net: net.freeze(0))
    assert [name for name in usual if frozen[name].any()] == [n for n in usual if n[0] == "3"]
    thawed = changes(lambda net: (net.freeze(range(4)), net.freeze([0, 3], False)))
    slowed = changes(lambda net: net.set_rate(3, 0.25))
    for name, change in usual.items():
        assert (thawed[name] == change).all()
        assert_close(slowed[name], change / (4 if name[0] == "3" else 1), 1e-3)


def test_mistakes_are_explained_and_change_nothing(make_cfg):
    net = nnet.load(make_cfg())
    before, run = digest(net), net.forward(IMAGES, training=False)
    for call, message in [
        (lambda: net.forward(IMAGES, keep=[9]), "from 0 to 4"),
        (lambda: net.forward(IMAGES, to=layers.AvgPool()), "there is no layer"),
        (lambda: net.forward(IMAGES[:0]), "at least one image"),
        (lambda: run.backward(np.ones(3)), r"shape \(16, 3\)"),
        (lambda: [run.backward(run.output) for _ in range(2)], "backward already"),
        (lambda: net.set_rate(0, -1), "at least 0"),
        (lambda: optim.SGD(net, momentum=1), "momentum must be"),
        (lambda: optim.Adam(np.zeros(3)), "expected a network"),
        (lambda: optim.SGD(layers.Conv(3)).step(), "until its first call"),
    ]:
        with pytest.raises(nnet.Error, match=message):
            call()
    assert digest(net) == before


def test_adam_starts_afresh_for_a_parameter_that_thaws():
    early, late = nnet.Parameter(np.zeros(16, "f4")), nnet.Parameter(np.zeros(16, "f4"))
    optimizer, late.frozen = nnet.optim.Adam([early, late], 0.1), True
    for step in range(31):
        early.grad, late.grad, late.frozen = 1, 1, step < 30
        optimizer.step()
    assert late.value == pytest.approx(-0.1, rel=1e-4)
    early.frozen = late.frozen = True
    with pytest.raises(nnet.Error, match="all parameters are frozen"):
        optimizer.step()
