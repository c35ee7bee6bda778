"""Uses that would be wrong without a sign: each is right, refused or warned of."""

import copy
import warnings

import numpy as np
import pytest

import nnet
from nnet.data import Loader
from nnet.layers import Activation, Connected, Conv, Dropout, MaxPool, Softmax
from nnet.layers.layer import KINDS
from nnet.learner.learner import learner_of
from tests.helpers import assert_close, digest, normal, stripes

X, Y = normal(0, 8, 4), np.arange(8) % 2


def set_in_place(network):
    network.parameters["1.connected.weight"].value[0, 0] += 1


def optimizer_step(network):
    network.vjp(X)[1](normal(1, 8, 2))
    nnet.optim.SGD(network).step()


@pytest.mark.parametrize("change", [set_in_place, optimizer_step, lambda n: n.train_step(X, Y)])
def test_going_backward_after_the_weights_have_changed_is_refused(change):
    network = nnet.build([Connected(4), Connected(2), Softmax()], (4,))
    waiting = network.forward(X)
    change(network)
    network.zero_grad()
    with pytest.raises(nnet.Error, match="weights have changed"):
        waiting.backward(waiting.output)
    assert not any(parameter.grad.any() for parameter in network.parameters.values())


def test_a_large_layer_on_its_own_refuses_that_too():
    y, back = (layer := Connected(5000, bias=False)).vjp(X)
    back(y)
    nnet.optim.SGD(layer).step()
    with pytest.raises(nnet.Error, match="weights have changed"):
        back(y)


def test_changes_that_a_pass_does_not_depend_on_are_allowed():
    network = nnet.build([Connected(4), nnet.layers.BatchNorm(), Connected(2)], (4,))
    first = network.forward(X, to=1, keep=["input"])
    second = network.forward(X, to=1, keep=["input"])  # moves the running statistics
    network.parameters["2.connected.weight"].value += 1
    for run in (first, second):
        run.backward(X)
    assert (first.gradients["input"] == second.gradients["input"]).all()


def test_a_layers_own_seed_counts_in_a_network_as_it_does_alone():
    for seed in (0, 9):
        built = nnet.build([Connected(8, seed=3)], (4,), seed=seed)
        assert_close(built.predict(X), Connected(8, seed=3)(X))


def test_one_seed_for_all_layers_makes_no_twins():
    nnet.build(stack := [Connected(4, seed=3), Connected(4, seed=3)], (4,))
    assert not np.allclose(*(layer(X) for layer in stack))


def test_a_dropouts_own_seed_decides_its_masks_and_is_saved():
    def masks(network):
        return network.forward(np.ones((8, 100))).output.tobytes()

    networks = [nnet.build([Dropout(0.5, seed=seed)], (100,)) for seed in (0, 1, 2)]
    networks[2].save("a.safetensors")
    drawn = list(map(masks, networks))
    assert len(set(drawn)) == 3 and masks(nnet.load("a.safetensors")) == drawn[2]


class Holder(nnet.Layer):
    def __init__(self, inner, training=True):
        super().__init__()
        self.inner, self.training = inner, training

    def forward(self, ctx, x):
        inner = (
            self.inner() if callable(self.inner) and not hasattr(self.inner, "vjp") else self.inner
        )
        return inner.vjp(x, training=ctx.training and self.training)

    def backward(self, ctx, back, dy):
        return back(dy)


@pytest.mark.parametrize("make", [lambda **k: Connected(4, **k), lambda **k: Dropout(0.5, **k)])
def test_twins_get_a_warning_unless_they_were_asked_for(make):
    first = make()
    first(X)
    for layer in (make(seed=0), make(seed=1), Connected(5), Activation("relu"), Activation("relu")):
        layer(X)
    with pytest.warns(nnet.InputWarning, match="same random numbers"):
        make()(X)


def test_layers_that_hold_unseeded_ones_are_twins_too():
    (first := Holder(Connected(4)))(X)
    with pytest.warns(nnet.InputWarning, match="this Holder draws the same"):
        assert (Holder(Connected(4))(X) == first(X)).all()


@pytest.mark.parametrize("is_network", [True, False])
def test_weights_that_a_step_would_not_train_are_refused_unless_they_are_fixed(is_network):
    inner = nnet.build([Connected(4)], (4,)) if is_network else Connected(4, seed=1)

    def around(**options):
        holder = Holder(inner if is_network else lambda: inner, **options)
        return nnet.build([holder, Connected(2), Softmax()], (4,))

    network = around()
    with pytest.raises(nnet.Error, match="its network would never train"):
        network.train_step(X, Y)
    assert network.step == 0 and np.isfinite(around(training=False).train_step(X, Y))
    for parameter in inner.parameters.values():
        parameter.frozen = True
    assert np.isfinite(network.train_step(X, Y))


def test_a_held_network_trains_in_a_loop_of_ones_own_and_is_not_lost_in_silence(monkeypatch):
    monkeypatch.setitem(KINDS, "wrapper", type("Placeholder", (), {}))  # restored afterwards

    @nnet.register("wrapper")
    class Wrapper(Holder):
        def __init__(self):
            super().__init__(nnet.build([Connected(4)], (4,)))

    network = nnet.build([Connected(4), wrapper := Wrapper()], (4,))
    before = digest(wrapper.inner)
    network.vjp(X)[1](X)
    nnet.optim.SGD([network, wrapper.inner]).step()
    assert digest(wrapper.inner) != before
    with pytest.warns(nnet.InputWarning, match="Wrapper.inner is a Network"):
        network.save("a.safetensors")


def test_a_setting_that_is_changed_after_use_counts_everywhere():
    def network(activation, probability):
        stack = [
            Connected(6),
            Activation(activation),
            Dropout(probability),
            Connected(2),
            Softmax(),
        ]
        return nnet.build(stack, (4,), settings={"learning_rate": 0}), stack

    def results(net):
        return net.predict(X), net.forward(X).output, net.train_step(X, Y)

    (changed, stack), (expected, _) = network("relu", 0.5), network("tanh", 0)
    results(changed)
    waiting = changed.forward(X)
    stack[1].activation, stack[2].probability = "tanh", 0.0
    changed.predict(X)
    del waiting  # its program must not be used again
    np.testing.assert_equal(results(changed), results(expected))


def test_a_window_that_is_changed_counts_alone_and_is_refused_in_a_network():
    x, pool = normal(0, 1, 8, 8, 2), MaxPool(2)
    pool(x)
    pool.stride = 4
    assert (pool(x) == MaxPool(2, 4)(x)).all()
    network = nnet.build([conv := Conv(2, 3), dropout := Dropout()], (8, 8, 2))
    before = network.predict(x)
    for layer, name, value in [
        (conv, "stride", 2),
        (conv, "bias", False),
        (dropout, "probability", 2),
    ]:
        was = getattr(layer, name)
        setattr(layer, name, value)
        for call in (lambda: network.predict(x), lambda: network.save("a.safetensors")):
            with pytest.raises(nnet.Error, match=r"^layer \d"):
                call()
        setattr(layer, name, was)
    assert (network.predict(x) == before).all()
    conv.parameters["bias"] = nnet.Parameter(np.ones(2, np.float32))
    with pytest.raises(nnet.Error, match="was replaced"):
        network.predict(x)


def test_a_loader_uses_the_settings_that_it_has_as_each_iteration_starts():
    data = stripes(8, 0)
    loader = Loader(data, 4, sampler="sequential", epochs=1, workers=0)
    running = iter(loader)
    loader.batch, loader.augment = 8, {"shift": 3}
    assert [len(batch.images) for batch in running] == [4, 4]
    (expected,) = Loader(data, 8, augment={"shift": 3}, sampler="sequential", epochs=1)
    assert (next(iter(loader)).images == expected.images).all()
    loader.batch = 0
    with pytest.raises(nnet.Error, match="batch must be"):
        iter(loader)


def test_a_learning_rate_is_checked_when_it_is_used():
    (layer := Connected(2)).vjp(X)[1](X[:, :2])
    optimizer, before = nnet.optim.SGD(layer), copy.deepcopy(layer)
    optimizer.learning_rate = float("nan")
    with pytest.raises(nnet.Error, match="learning_rate must be"):
        optimizer.step()
    assert (layer(X) == before(X)).all()


def test_a_refused_build_leaves_its_layers_free():
    stack = [Connected(2), Softmax()]
    with pytest.raises(nnet.Error, match="does not use 'bogus'"):
        nnet.build(stack, (9,), settings={"bogus": 1})
    network = nnet.build(stack, (4,))
    assert network.parameters["0.connected.weight"] is stack[0].parameters["weight"]


def test_a_refused_step_or_pass_measures_no_moments():
    network = nnet.build([Connected(2), Softmax()], (4,), settings={"normalize": "dataset"})
    for call in (lambda: network.train_step(X + 9, Y + 9), lambda: network.forward(X + 9, to=7)):
        with pytest.raises(nnet.Error):
            call()
    assert learner_of(network).model.awaits_moments


def test_a_refused_fit_keeps_an_estimators_labels_with_its_network():
    pytest.importorskip("sklearn")
    model = nnet.NetClassifier(epochs=1).fit(X, np.array(["a", "b"])[Y])
    before = model.predict(X)
    with pytest.raises(nnet.Error), warnings.catch_warnings(action="ignore"):
        model.set_params(settings={"bogus": 1}).fit(X[:, :3], np.array(["c", "d"])[Y])
    assert (model.predict(X) == before).all()
