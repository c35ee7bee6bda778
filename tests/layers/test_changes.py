"""What a user changes in a model after making it takes effect and is saved, or else is refused."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import nnet
from nnet import ops
from nnet.layers import Activation, BatchNorm, Conv, Dropout, GroupNorm, Linear, MaxPool, Sequential
from nnet.layers.layer import KINDS
from tests.helpers import assert_close, normal

pytestmark = pytest.mark.filterwarnings("ignore:.*same random numbers")
X = normal(0, 2, 4, 4, 8)


class Stack(nnet.Layer):
    def __init__(self, factor=1.0):
        super().__init__()
        self.factor, self.parts, self.log = factor, [BatchNorm(), Linear(3)], []
        self.finish, self.mask = ops.relu, np.ones(8, np.float32)

    def call(self, x):
        x = x * self.mask
        for part in self.parts:
            x = part(x)
        return self.finish(x * self.factor)


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setitem(KINDS, "stack", Stack)
    monkeypatch.setattr(Stack, "kind", "stack")
    return Stack()


def test_a_layer_that_is_put_into_a_list_is_run_and_trained(stack):
    loss_of, optimizer = nnet.compile(lambda x: stack(x).sum()), nnet.optim.SGD(stack)
    loss_of.backprop(X)
    optimizer.step()
    assert stack(X).shape[-1] == 3
    stack.parts.append(Linear(7))
    assert stack(X).shape[-1] == 7
    before = stack.state_dict()["parts.2.weight"]
    loss_of.backprop(X)
    optimizer.step()
    assert (stack.all_parameters()["parts.2.weight"].value != before).any()
    stack.parts[2] = Linear(5)
    assert stack(X).shape[-1] == 5


def test_an_array_that_is_changed_in_place_is_followed_and_a_log_is_not(stack):
    run = nnet.compile(stack)
    for step in range(12):  # the tenth trace would warn
        stack.log.append(step)
        assert run(X).any()
    stack.mask *= 0
    assert not run(X).any()


def test_a_checkpoint_keeps_attributes_that_were_changed(stack):
    stack.parts[1] = Linear(5)
    net = nnet.build([stack], X.shape[1:])
    stack.factor, stack.parts[0].eps, stack.finish = 5.0, 1.0, ops.tanh
    net.save("changed.safetensors")
    np.testing.assert_equal(nnet.load("changed.safetensors").predict(X), net.predict(X))


@pytest.mark.parametrize("place", [slice(0, 1), slice(2, 2)])
def test_a_part_that_the_constructor_would_not_make_is_refused_before_training(stack, place):
    stack.parts[place] = [Activation("tanh")]
    net = nnet.build([stack, Linear(2), nnet.layers.Softmax()], (8,), settings={"epochs": 1})
    with pytest.raises(nnet.Error, match=rf"cannot save Stack.*'parts\.{place.start}'"):
        nnet.train(net, (normal(0, 10, 8), np.arange(10) % 2), "run")
    assert net.step == 0


def test_a_network_whose_function_read_its_size_keeps_to_it():
    net = nnet.build(lambda x: ops.resize(Conv(3, 2, 2)(x), x.shape[1:3]), (8, 8, 8))
    net.save("fixed.safetensors")
    for each in (net, nnet.load("fixed.safetensors"), pickle.loads(pickle.dumps(net))):
        with pytest.raises(nnet.Error, match="own size only"):
            each.resized(4, 4)
        with pytest.raises(nnet.Error, match="own size only"):
            each(X)
    free = nnet.build(lambda x: Conv(3)(x).reshape(x.shape[0], -1, 3) / x.shape[-1], (8, 8, 8))
    assert free.resized(4, 4).predict(X).shape == (2, 16, 3)


def test_a_parameter_is_changed_through_its_value():
    (layer := Linear(3))(X)
    weight = layer.parameters["weight"]
    with pytest.raises(nnet.Error, match=r"p\.value \*= 2"):
        weight *= 0
    with pytest.raises(nnet.Error, match=r"parameters\['weight'\]"):
        layer.weight = nnet.Parameter(np.zeros((8, 3)))
    assert weight in [0, weight] and weight != 0 and not np.iterable(weight)


def test_the_way_back_reads_a_statistic_as_the_way_there_did():
    (norm := BatchNorm())(X)
    gain = nnet.Parameter(np.ones(8, np.float32))
    f = nnet.compile(lambda x: ((x * gain / norm.parameters["variance"]).sum(), norm(x)))
    f.vjp(3 * X)[1]((1.0, None))
    assert_close(gain.grad, 3 * X.sum((0, 1, 2)), 1e-5)


def test_no_images_give_no_results_and_cannot_be_trained_on():
    model = Sequential(Conv(4, 3, padding=1), GroupNorm(2), ops.gelu, MaxPool(), ops.exp)
    assert model(X[:0]).shape == (0, 2, 2, 4) and ops.exp(X[:0]).shape == X[:0].shape
    with pytest.raises(nnet.Error, match="empty array only for inference"):
        model.vjp(X[:0])


def test_a_compiled_function_is_copied_without_its_programs():
    f = nnet.compile(Sequential(Linear(3), Dropout(0.5)), seed=3)
    f.vjp(X)
    twins = copy.deepcopy(f), pickle.loads(pickle.dumps(f))
    expected = f.vjp(X)[0]
    for twin in twins:
        np.testing.assert_equal(twin.vjp(X)[0], expected)


def test_mistakes_are_named(stack):
    class Torchlike(nnet.Layer):
        def forward(self, x):
            return x

    for mistake, message in [
        (lambda: Torchlike()(X), "name its forward pass `call`"),
        (lambda: stack(X, X), "Stack cannot take 2 inputs"),
        (lambda: stack(X, (X,)), "not in a tuple"),
        (lambda: Stack().load_state_dict(Stack().state_dict()), "until its first call"),
        (lambda: nnet.build([Linear(2)], (3,)).freeze(False), "layers or their numbers"),
    ]:
        with pytest.raises(nnet.Error, match=message):
            mistake()


def test_a_subclasss_vjp_and_attributes_stay_its_own():
    class AlwaysOn(Dropout):
        def vjp(self, x, training=True):
            return super().vjp(x, training=True)

    assert 0.4 < (AlwaysOn(0.5)(X) == 0).mean() < 0.6
    (layer := Linear(3))._frozen = True
    assert layer(X).dtype == np.float32 and not layer.parameters["weight"].frozen


def test_nnet_builds_function_may_ask_which_outputs_it_has():
    def model(x):
        y, other = Conv(8)(x), Conv(2)(x)
        assert x and x in [None, other, y, x] and x != y and [y, x].index(x) == 1
        return ops.where(x == y, 0, x)

    np.testing.assert_equal(nnet.build(model, X.shape[1:]).predict(X), X)


def test_dropping_a_network_frees_its_weights_at_once():
    net = nnet.load("net")
    net.train_step(np.zeros((4, 28, 28, 1)), np.arange(4))
    memory = weakref.ref(next(iter(net.parameters.values())).value.base)
    gc.disable()
    try:
        del net
        assert memory() is None
    finally:
        gc.enable()


def test_a_resized_network_outlives_the_one_whose_weights_it_shares():
    net = nnet.build([Conv(4, 3)], X.shape[1:])
    expected, same = net.predict(X), net.resized(4, 4)
    del net
    gc.collect()
    np.testing.assert_equal(same.predict(X), expected)
