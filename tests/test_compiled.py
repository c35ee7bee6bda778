"""nnet.compile"""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import nnet
from nnet import losses, ops
from nnet.layers import BatchNorm, Conv, Dropout, Linear, Sequential, programs
from tests.helpers import assert_close, normal
from tests.layers.composed import Block, Restless

X, LABELS = normal(0, 6, 5), np.arange(6) % 3


def counting(function):
    """The compiled function, and a list that grows with each trace."""
    traces = []
    return nnet.compile(lambda *xs: traces.append(1) or function(*xs)), traces


def gradients(layer):
    return [parameter.grad.copy() for parameter in layer.parameters.values()]


def test_a_loop_by_hand_learns_and_goes_on_from_its_state_to_the_same_bits():
    def start():
        model = Sequential(Linear(16), BatchNorm(), ops.gelu, Dropout(0.1), Linear(3))
        loss_of = nnet.compile(lambda x, labels: losses.cross_entropy(model(x), labels).mean())
        return model, nnet.optim.AdamW(model, learning_rate=0.03), loss_of

    def train(model, optimizer, loss_of):
        for _ in range(20):
            optimizer.zero_grad()
            loss_of.backprop(X, LABELS)
            optimizer.step()
        return loss_of(X, LABELS)

    first, second = start(), start()
    train(*first)
    for source, target in zip(first[:2], second, strict=False):
        target.load_state_dict(source.state_dict())
    second[2].step = first[2].step
    assert first[2].step == 20 and train(*first) == train(*second) < 0.1


def test_backprop_returns_all_results_and_adds_into_grad():
    linear = Linear(3)
    f = nnet.compile(lambda x: (linear(x).sum(), linear(x).argmax(1), x > 0))
    total, best, signs = f.backprop(X)
    assert total == pytest.approx(linear(X).sum()) and (best == linear(X).argmax(1)).all()
    assert (best.dtype, signs.dtype) == (np.int64, bool)
    f.backprop(X)
    assert (linear.parameters["bias"].grad == 12).all()
    with pytest.raises(nnet.Error, match="one float"):
        nnet.compile(linear).backprop(X)


def test_vjp_gives_none_for_integers_and_several_can_wait():
    f = nnet.compile(lambda x, n, scale: x * n * scale)
    backs = [f.vjp(X, LABELS[:, None], scale)[1] for scale in (2.0, 3.0)]
    for scale, back in zip((2, 3), backs, strict=True):
        dx, dn, dscale = back(np.ones_like(X))
        assert dn is None and (dx == scale * LABELS[:, None]).all()
        assert dscale == pytest.approx((X * LABELS[:, None]).sum(), 1e-5)


def test_only_what_is_wanted_and_not_frozen_changes():
    first, second = Sequential(Linear(4), BatchNorm()), Sequential(Linear(4), BatchNorm())
    f = nnet.compile(lambda x: ops.tanh(second(first(x + 1) + 1)).sum())

    def changed(**options):
        before = [model.state_dict().get("1.mean", 0) for model in (first, second)]
        first.zero_grad(), second.zero_grad()
        f.backprop(X, **options)
        return [
            (
                any(g.any() for g in gradients(model[0])),
                (model.state_dict()["1.mean"] != mean).any(),
            )
            for model, mean in zip((first, second), before, strict=True)
        ]

    yes, no = (True, True), (False, False)
    assert changed(wrt=[first]) == [yes, no] and changed(wrt=second) == [no, yes]
    first.freeze()
    assert changed() == [no, yes]
    first.freeze(False)
    assert changed() == [yes, yes]


def test_statistics_move_once_for_each_use_and_not_in_inference():
    norm = BatchNorm()
    f = nnet.compile(lambda x: (norm(x) + norm(2 * x) + norm(5 * x, training=False)).sum())
    f(X), f.backprop(X)
    assert_close(norm.parameters["mean"].value, (0.9 * 0.1 + 0.1 * 2) * X.mean(0))


def test_what_is_traced_again_and_what_is_not():
    layer, x = Restless(), normal(0, 2, 3, 3, 8)
    f, traces = counting(lambda x, factor, flag: (layer(x, x) * (factor if flag else 1)).sum())
    assert f(x, 4.0, True) == 2 * f(x + 0, 2.0, True) and len(traces) == 1
    before = f(x.astype(np.float64), 1.0, True)
    layer.parameters["gain"].value += 1
    assert f(x, 1.0, True) != before and len(traces) == 1
    for count, change in enumerate(
        [
            lambda: f(x, 1.0, False),
            lambda: f(x[:1], 1.0, True),
            lambda: f.backprop(x, 1.0, True),
            lambda: setattr(layer, "noise", 0.5) or f.backprop(x, 1.0, True),
            lambda: setattr(layer.drop, "probability", 0.0) or f.backprop(x, 1.0, True),
        ]
    ):
        change(), change()
        assert len(traces) == 2 + count


def test_tracing_again_and_again_warns_once_and_keeps_bounded_memory(monkeypatch):
    monkeypatch.setattr(programs, "KEPT_BYTES", 10 << 20)
    f, x = nnet.compile(ops.exp), np.zeros((1000, 250), np.float32)
    tracemalloc.start()
    with pytest.warns(nnet.InputWarning, match="exp has been traced 10 times") as caught:
        for rows in range(960, 1000):
            f(x[:rows])
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(caught) == 1 and held < 12 << 20


def test_attention_keeps_no_array_of_tokens_by_tokens():
    block, x = Block(16, 2), normal(0, 1, 4096, 16)
    tracemalloc.start()
    nnet.compile(lambda x: block(x).sum(), threads=2).backprop(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes < peak < 4096 * 4096  # a byte for each pair


def test_types():
    pixels = np.full((2, 2), 255, np.uint8)
    assert (nnet.compile(lambda x: x / 1)(pixels) == 255).all()
    assert nnet.compile(ops.exp)(X.astype(np.float16)).dtype == np.float32
    exact = nnet.compile(ops.exp, precision="float64")(X.astype(np.float64))
    assert_close(exact, np.exp(X.astype(np.float64)), 1e-15)
    with pytest.raises(nnet.Error, match="exact only up to"):
        nnet.compile(lambda n: n + 1)(np.array([2**24 + 1]))


def test_layers_start_from_the_seed_and_are_no_twins():
    def weights(seed):
        pair = Linear(5), Linear(5)
        nnet.compile(lambda x: pair[0](x) + pair[1](x), seed=seed)(X)
        return [layer.parameters["weight"].value.tobytes() for layer in pair]

    assert weights(1) == weights(1) and len({*weights(1), *weights(2)}) == 4


@pytest.mark.parametrize(("draw", "law"), [(ops.normal, "norm"), (ops.uniform, "uniform")])
def test_draws_follow_their_law_the_seed_and_the_step(draw, law):
    def make(**options):
        return nnet.compile(lambda: (draw((200, 250)), draw((200, 250))), **options)

    f = make(threads=1)
    (first, second), (later, _) = f.vjp()[0], f.vjp()[0]
    assert stats.kstest(first.ravel(), law).pvalue > 0.001
    for other in (second, later, make(seed=1)()[0], np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02
    (again := make(threads=3)).step = 1
    assert (again.vjp()[0][0] == later).all()
    assert_close(make(precision="float64")()[0], first, 1e-4)


def test_stop_gradient():
    y, back = nnet.compile(lambda x: x * ops.stop_gradient(x)).vjp(X)
    assert (y == X * X).all() and (back(np.ones_like(X)) == X).all()


def test_a_query_that_sees_no_key_gives_zeros():
    q, bias = normal(0, 1, 1, 3, 4), np.float32([[0, 0, 0], [-np.inf] * 3, [0, -np.inf, 0]])
    y, back = nnet.compile(lambda q: ops.attention(q, q, q, bias)).vjp(q)
    assert not y[0, 0, 1].any() and np.isfinite(back(y)).all()


def test_threads_may_share_one():
    block, xs = Block(8, 2), [normal(seed, 2, 9, 8) for seed in range(24)]
    f = nnet.compile(block)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_equal(list(pool.map(f, xs)), [f(x) for x in xs])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x + x[:, :2], ["add", "(6, 5)", "(6, 2)"]),
        (lambda x: x @ x, ["matmul", "(6, 5) and (6, 5)"]),
        (lambda x: x.reshape(4, -1), ["reshape", "(6, 5)", "(4, -1)"]),
        (lambda x: ops.concatenate([x, x[1:]], 1), ["concatenate", "(6, 5)", "(5, 5)"]),
        (lambda x: losses.squared_error(x[:, :1], x[:, 0]), ["squared_error", "(6,)", "(6, 1)"]),
        (lambda x: losses.cross_entropy(x, x[:5, 0]), ["cross_entropy", "(5,)", "(6, 5)"]),
        (lambda x: losses.cross_entropy(x, LABELS + 3), ["class number from 0 to 4"]),
        (lambda x: ops.take(x, LABELS + 4, 1), ["take", "from -5 to 4"]),
        (lambda x: x if x.sum() > 0 else -x, ["`if`", "ops.where"]),
        (lambda x: x.reshape(x.argmax(), -1), ["a shape"]),
        (lambda x: np.sort(x), ["np.sort"]),
        (lambda x: x[x > 0], ["ops.where"]),
    ],
)
def test_a_mistake_is_named_with_the_users_own_line(function, words):
    with pytest.raises(nnet.Error) as caught:
        nnet.compile(function)(X)
    line = f"test_compiled.py:{function.__code__.co_firstlineno}"
    assert [word for word in (*words, line) if word not in str(caught.value)] == []


@pytest.mark.parametrize("make", [lambda: Conv(3), lambda: nnet.Parameter(np.ones(1))])
def test_nothing_with_weights_is_made_in_a_trace(make):
    with pytest.raises(nnet.Error, match="make it beforehand"):
        nnet.compile(lambda x: make())(X)


def test_a_layer_names_both_sizes():
    (linear := Linear(2))(X)
    with pytest.raises(nnet.Error, match=r"Linear.*\(6, 4\).*5 inputs"):
        nnet.compile(lambda x: linear(x[:, 1:]))(X)


@pytest.mark.parametrize(
    "function", [lambda x: x[: len(x) // 2], lambda x: x * np.arange(len(x))[:, None]]
)
def test_export_refuses_what_depends_on_the_batch_size_in_other_ways(function):
    pytest.importorskip("onnx")
    with pytest.raises(nnet.Error, match="any number of images"):
        nnet.compile(function).export("model.onnx", X)
