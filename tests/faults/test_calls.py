"""Whatever a public call is given, and from wherever it is made, the interpreter lives on."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnet
from nnet import layers
from nnet.data import Loader
from nnet.layers.base import settings_of
from tests.helpers import BRANCHING, assert_close, normal
from tests.layers.test_reference import CASES
from tests.systems import needs_fork
from tests.tasks.detect.shapes import TWO_HEADS, write_cfg

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::nnet.InputWarning")


def disguises(x):
    """The same float32 values, lying in memory in other ways."""
    unaligned = np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    strided = np.repeat(x[::-1], 3, -1)[::-1, ..., ::3]
    return [unaligned, strided, np.asfortranarray(x), x.astype(">f4"), np.ma.array(x)]


def nonsense(x):
    others = [x.astype(kind) for kind in (complex, object, str, "f2", "i1", "u8", bool, "m8[s]")]
    shapes = [x[:0], x[:, :0], x[..., :0], x[0], x[None], x.ravel(), x[..., :1], x[:, :1]]
    values = [x * np.nan, x * np.inf, x * 1e38, -x, np.broadcast_to(x[:1], x.shape)]
    return [
        *others,
        *shapes,
        *values,
        x.tolist(),
        None,
        "a",
        b"a",
        3,
        1.5,
        [],
        [[1], [1, 2]],
        {},
        object(),
    ]


def survive(call, *arguments):
    """Whether it gave a result. It may only refuse in nnet's own words."""
    try:
        call(*arguments)
    except nnet.Error:
        return False
    return True


@pytest.mark.parametrize(("layer", "shapes"), CASES, ids=repr)
def test_layers(layer, shapes):
    layer = type(layer)(**settings_of(layer))
    x, *others = (normal(number, *shape) for number, shape in enumerate(shapes))
    y, back = layer.vjp(x, *others, training=False)
    dx = back(y)
    for same_x, same_y in zip(disguises(x), disguises(y), strict=True):
        found, back = layer.vjp(same_x, *others, training=False)
        assert_close(found, y)
        np.testing.assert_equal(back(same_y), dx)
    for wrong_x, wrong_y in zip(nonsense(x), nonsense(y), strict=True):
        survive(lambda x: (run := layer.vjp(x, *others))[1](run[0]), wrong_x)
        survive(back, wrong_y)


@pytest.fixture(params=["classifier", "detector"])
def net_and_batch(request, make_cfg):
    if request.param == "classifier":
        net, targets = nnet.load(make_cfg(BRANCHING)), np.eye(3, dtype="f4")
    else:
        net, targets = nnet.load(write_cfg(TWO_HEADS)), np.float32([[[1, 0.5, 0.5, 0.2, 0.2]]] * 3)
    return net, np.abs(normal(0, 3, *net.input_shape)), targets


def test_networks(net_and_batch):
    net, x, targets = net_and_batch
    assert all((net.predict(same) == net.predict(x)).all() for same in disguises(x))
    for wrong in nonsense(x):
        for call in (net.predict, net.outputs, net.forward, net.infer, lambda x: net.infer([x])):
            survive(call, wrong)
        survive(net.train_step, wrong, targets)
    for wrong in nonsense(targets):
        survive(net.train_step, x, wrong)
        survive(net.forward(x).backward, wrong)
        survive(net.predict, x, wrong)


def test_a_parameter_cannot_be_pulled_from_under_the_kernels():
    x = normal(0, 2, 5, 5, 3)
    for name, shape in (("weight", (1, 1, 3, 4)), ("weight", (3, 3, 3, 1)), ("bias", (1,))):
        net = nnet.build([conv := layers.Conv(4, 3)], x.shape[1:])
        conv.parameters[name] = nnet.Parameter(np.zeros(shape, "f4"))
        for call, message in ((conv, f"as its '{name}'"), (net.predict, "was replaced")):
            with pytest.raises(nnet.Error, match=message):
                call(x)
    (conv := layers.Conv(4, 3))(x)
    conv.filters = 400
    with pytest.raises(nnet.Error, match="needs a Parameter of shape"):
        conv(x)


def test_loaders():
    images, labels = np.abs(normal(0, 4, 6, 6, 3)), np.arange(4)

    def first(images, labels=labels):
        return next(iter(Loader((images, labels), 4, (5, 5), {"angle": 9}, workers=0))).images

    assert all((first(same) == first(images)).all() for same in disguises(images))
    assert sum(survive(first, wrong) for wrong in nonsense(images)) >= 5
    assert sum(survive(first, images, wrong) for wrong in nonsense(labels[:, None])) >= 5


def test_predictions_from_several_threads(net_and_batch):
    net, x, _ = net_and_batch
    conv, batches = layers.Conv(8, 3), [x[: n % 3 + 1] + n for n in range(60)]
    for call in (net.predict, conv):
        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(call, batches))
        assert all((y == call(batch)).all() for y, batch in zip(found, batches, strict=True))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_fork
def test_a_child_that_is_forked_while_a_thread_predicts(net_and_batch):
    net, x, targets = net_and_batch
    expected, context, done = net.predict(x), multiprocessing.get_context("fork"), threading.Event()

    def keep_predicting():
        while not done.is_set():
            net.predict(2 * x)

    def child():
        assert (net.predict(x) == expected).all() and np.isfinite(net.train_step(x, targets))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_predicting)
        children = [context.Process(target=child, daemon=True) for _ in range(5)]
        for process in children:
            process.start()
        done.set()
    for process in children:
        process.join(30)
    assert [process.exitcode for process in children] == [0] * 5


@pytest.mark.parametrize(("layer", "shapes"), {c[0].kind: c for c in CASES}.values(), ids=repr)
def test_settings_of_layers(layer, shapes):
    xs = [normal(number, *shape) for number, shape in enumerate(shapes)]

    def use(settings):
        y, back = type(layer)(**settings).vjp(*xs)
        back(y)

    for name in settings_of(layer):
        for wrong in (None, "a", -1, 0, 2.5, np.nan, 10**20, (), (1, 2, 3), [None], {}):
            survive(use, settings_of(layer) | {name: wrong})


@pytest.mark.parametrize(
    "call",
    [
        lambda net: nnet.load(None),
        lambda net: nnet.load("net", weights=1.5),
        lambda net: nnet.load("net", settings="a"),
        lambda net: nnet.load("net", threads="2"),
        lambda net: nnet.build([layers.AvgPool()], (2, 2, 1), settings="a"),
        lambda net: nnet.train("net", settings="a"),
        lambda net: nnet.train(net, out=1.5),
        lambda net: nnet.train(net, callbacks=None),
        lambda net: nnet.data.open_data(None),
        lambda net: nnet.optim.Adam(net, epsilon=None),
        lambda net: net.save(None),
        lambda net: net.infer([], top=1.5),
    ],
)
def test_arguments_of_the_wrong_type(call):
    with pytest.raises(nnet.Error, match="must be"):
        call(nnet.load("net"))
