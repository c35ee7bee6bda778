"""Networks made in Python."""

import copy
import pickle

import numpy as np
import pytest

import nnet
from nnet.layers import (
    Activation,
    AvgPool,
    BatchNorm,
    Connected,
    Conv,
    Cost,
    Dropout,
    MaxPool,
    Route,
    Softmax,
)
from nnet.learner.learner import learner_of
from nnet.report.profile import training_programs
from tests.helpers import assert_close, digest, normal, stripes

IMAGES, LABELS = stripes(48, 0)[0][..., None], stripes(48, 0)[1]
SETTINGS = {"batch": 16, "max_batches": 24, "learning_rate": 0.02}


def chain():
    block = [Conv(8, 3, padding=1, bias=False), BatchNorm(), Activation("leaky"), MaxPool(2)]
    return [*block, Dropout(0.1), Connected(3), Softmax()]


def branching(x):
    x, shared = Conv(8, 3, padding=1)(x), Conv(8, 3, padding=1)
    y = Activation("relu")(BatchNorm()(shared(x)))
    return Softmax()(Connected(3)(AvgPool()(Route()(shared(y) + x, y))))


def test_it_runs_the_program_of_the_same_cfg(make_cfg):
    built, read = nnet.build(chain(), (12, 12, 1), settings=SETTINGS), nnet.load(make_cfg())
    kernels = [
        [step.kernel for step in training_programs(learner_of(n))[0].steps] for n in (built, read)
    ]
    assert kernels[0] == kernels[1]
    for ours, theirs in zip(built.parameters.values(), read.parameters.values(), strict=True):
        ours.value = theirs.value
    assert (built.predict(IMAGES) == read.predict(IMAGES)).all()


def test_a_layer_called_twice_shares_its_parameters():
    conv, x = Conv(2, 3, padding=1), normal(0, 2, 5, 5, 2)
    net = nnet.build(lambda x: conv(conv(x)) + x, x.shape[1:])
    assert len(net.parameters) == 2
    alone = copy.deepcopy(conv)
    middle, back_first = alone.vjp(x)
    y, back_second = alone.vjp(middle)
    output, back = net.vjp(x)
    assert_close(output, y + x)
    assert_close(back(y), back_first(back_second(y)) + y)
    assert_close(conv.parameters["weight"].grad, alone.parameters["weight"].grad)


def saved(net):
    net.save("net.safetensors")
    return nnet.load("net.safetensors")


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net)), saved]
)
@pytest.mark.parametrize("from_cfg", [False, True])
def test_a_duplicate_goes_on_alike_and_apart(duplicate, from_cfg, make_cfg):
    settings = SETTINGS | {"optimizer": "adam"}
    net = nnet.build(branching, (12, 12, 1), settings=settings)
    net = nnet.load(make_cfg(), settings=settings) if from_cfg else net
    net.names = "abc"
    net.freeze(0)
    net.set_rate(-2, 0.5)
    net.train_step(IMAGES, LABELS)
    other, before = duplicate(net), digest(net)
    assert (other.names, other.step, str(other)) == (list("abc"), 1, str(net))
    loss = other.train_step(IMAGES, LABELS)
    assert digest(net) == before != digest(other)
    assert net.train_step(IMAGES, LABELS) == loss and digest(other) == digest(net)


def test_it_trains_resumes_and_serves_the_commands(run, stripes_data):
    def train(out, **options):
        net = nnet.build(branching, (12, 12, 1), settings=SETTINGS | {"optimizer": "adam"})
        return nnet.train(net, stripes_data, out, **options)

    train("parts", callbacks=[lambda progress: progress.step == 7])
    assert digest(train("parts", resume=True)) == digest(train("whole"))
    assert "top-1 1.0000" in run("valid", "whole/best.safetensors").out
    error = run("export", "whole/best.safetensors", "--to", "a.cfg", status=2).err
    assert "built in Python" in error


def test_several_outputs():
    first, second = Connected(2), Connected(4)
    net, x = nnet.build(lambda x: (second(x), first(x)), (5,)), normal(0, 3, 5)
    for network in (net, saved(net)):
        found = network.forward(x).output
        assert_close(found[0], second(x))
        assert_close(found[1], first(x))


def test_layers_of_another_network_are_copied_with_their_weights():
    layers = chain()
    whole = nnet.build(layers, (12, 12, 1), settings=SETTINGS)
    whole.train_step(IMAGES, LABELS)
    front, features = nnet.build(layers[:4], (12, 12, 1)), whole.predict(IMAGES, layers[3])
    whole.train_step(IMAGES, LABELS)
    assert (front.predict(IMAGES) == features).all()
    assert (whole.predict(IMAGES, 3) != features).any()


def test_fit_classes_keeps_the_rest():
    net = nnet.build(chain(), (12, 12, 1))
    features = net.predict(IMAGES, 3)
    net.fit_classes(5)
    assert net.predict(IMAGES).shape == (48, 5) and (net.predict(IMAGES, 3) == features).all()


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        ([Conv(4, 3)], (8, 8), "input_shape must be"),
        ([Conv(4, 9)], (8, 8, 1), "9x9 filter does not fit"),
        ([Conv], (8, 8, 1), "expected layers"),
        ([], (8, 8, 1), "must return what a layer gave"),
        (np.sort, (8, 8, 1), "np.sort.*nnet.ops"),
        (lambda x: Route()(x, np.ones((1, 8, 8, 1))), (8, 8, 1), "put array code in a nnet.Layer"),
    ],
)
def test_mistakes_are_explained(model, shape, message):
    with pytest.raises(nnet.Error, match=message):
        nnet.build(model, shape)


def test_sums_need_shapes_that_broadcast():
    net = nnet.build(lambda x: sum([x, Activation("linear")(x), x]), (2, 2, 1))
    assert (net.predict(np.ones((1, 2, 2, 1))) == 3).all()
    with pytest.raises(nnet.Error, match="do not broadcast"):
        nnet.build(lambda x: x + Conv(4)(x), (2, 2, 3))


@pytest.mark.parametrize("duplicate", [lambda net: net, saved])
def test_fit_classes_keeps_sharing_freezing_and_rates(duplicate):
    net = duplicate(nnet.build(branching, (12, 12, 1)))
    net.freeze(0)
    net.set_rate(1, 0.5)
    before, features = learner_of(net).model.graph.learning, net.predict(IMAGES, -3)
    net.fit_classes(5)
    assert (
        learner_of(net).model.graph.learning == before
        and (net.predict(IMAGES, -3) == features).all()
    )


def test_a_saved_network_keeps_what_was_thawed(make_cfg):
    net = nnet.load(make_cfg(freeze=1))
    net.freeze(0, frozen=False)
    assert not any(parameter.frozen for parameter in saved(net).parameters.values())


def test_a_checkpoint_can_be_thawed_by_a_setting():
    saved(nnet.build(chain(), (12, 12, 1), settings={"freeze": 2}))
    net = nnet.load("net.safetensors", settings={"freeze": 0})
    assert not any(parameter.frozen for parameter in net.parameters.values())


def test_a_run_does_not_resume_with_other_wiring(stripes_data):
    def train(skips, **options):
        def model(x):
            first = Conv(2)(x)
            second = Conv(2)(first)
            return Softmax()(Connected(3)(Conv(2)(second) + (first if skips else second)))

        nnet.train(
            nnet.build(model, (12, 12, 1), settings=SETTINGS), stripes_data, "run", **options
        )

    train(True, callbacks=lambda progress: True)
    with pytest.raises(nnet.Error, match=r"that run had 3\.inputs"):
        train(False, resume=True)


def test_a_cost_on_rows_of_numbers_is_scored_by_its_loss():
    x, settings = normal(0, 200, 4), {"batch": 20, "epochs": 20, "learning_rate": 0.05}
    targets = x[:, :2] - x[:, 2:]
    net = nnet.train(nnet.build([Connected(2), Cost()], (4,), settings=settings), (x, targets))
    assert_close(net.predict(x), targets, 0.01)
    assert learner_of(saved(net)).task.metric == "loss"
