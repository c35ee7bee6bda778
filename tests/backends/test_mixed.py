"""16-bit products and bfloat16 tensors, on every instruction set that has them."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import nnet
from nnet import layers
from nnet._kernels._kernel import INSTRUCTION_SETS, Machine
from nnet.backends.cpu.methods import WINOGRAD
from nnet.compiled import Compiled
from nnet.engine import narrow
from nnet.engine.compiler import Compiler
from nnet.ir import operations as op
from nnet.ir.tensor import BFLOAT16
from tests.backends.ragged import channels, images, pairs, sides
from tests.backends.rounding import AlwaysRounding, error_of, exact
from tests.helpers import normal

pytestmark = pytest.mark.parametrize(
    "isa", [isa for isa in INSTRUCTION_SETS if Machine(isa, 1).speed(16)]
)
# Rounding one array to bfloat16 costs 1.7e-3, and PyTorch rounds both operands and the result.
BFLOAT16_ERROR = 2.9e-3
DIRECT_ERROR = 5e-4
# Each kind of 16-bit product: an algorithm, its filters' size and stride, and its error.
PRODUCTS = {
    "1x1": ("direct", 1, 1, DIRECT_ERROR),
    "strided": ("direct", 3, 2, DIRECT_ERROR),
    **{name: (name, size, 1, BFLOAT16_ERROR) for name, (_, size) in WINOGRAD.items()},
    "matrices": (None, 1, 1, DIRECT_ERROR),
}
every_product = pytest.mark.parametrize("kind", PRODUCTS)


def mixed(function, backend):
    return Compiled(function, Compiler(backend, np.dtype(np.float32), precision="mixed"), 0)


def conv_passes(compile_, conv, x, weight, dy=None):
    """y, dx and dw, from a copy of the layer."""
    conv = layers.Conv(weight.shape[3], **conv, bias=False)
    conv.load_state_dict({"weight": weight})
    y, back = compile_(conv).vjp(x)
    dx = back(normal(1, *y.shape) if dy is None else dy)
    return y, dx, np.array(conv.parameters["weight"].grad)


def product_passes(compile_, kind, x, weight, dy=None):
    _, size, stride, _ = PRODUCTS[kind]
    if kind != "matrices":
        conv = {"size": size, "stride": stride, "padding": size // 2}
        return conv_passes(compile_, conv, x, weight, dy)
    y, back = compile_(lambda x, w: x.reshape(len(x), -1, x.shape[3]) @ w[0, 0]).vjp(x, weight)
    dy = normal(1, *y.shape) if dy is None else dy.reshape(y.shape)
    return y.reshape(*x.shape[:3], -1), *back(dy)


def both_ways(isa, kind, x, weight, dy=None):
    """The three results in 16 bits, and in float64."""
    backend = AlwaysRounding(2, isa, PRODUCTS[kind][0])
    with np.errstate(all="ignore"):
        found = product_passes(lambda f: mixed(f, backend), kind, x, weight, dy)
        expected = product_passes(exact, kind, x, weight, dy)
    assert sum(step.bits == 16 for step in backend.steps) == 3
    return found, expected


def operands(kind, inputs=64, filters=48, side=12):
    _, size, stride, _ = PRODUCTS[kind]
    x, weight = (
        np.maximum(normal(2, 3, side, side, inputs), 0),
        normal(3, size, size, inputs, filters),
    )
    return x, weight, normal(4, 3, side // stride, side // stride, filters)


def check(isa, kind, x, weight, dy):
    for found, expected in zip(*both_ways(isa, kind, x, weight, dy), strict=True):
        assert error_of(found, expected) < PRODUCTS[kind][3]


def compare_conv(isa, algorithm, shape, inputs, outputs, limit, **conv):
    groups = conv.get("groups", 1)
    x = normal(0, *shape, inputs * groups)
    weight = normal(2, *conv["size"], inputs, outputs * groups)
    x, weight = (np.abs(x), np.abs(weight)) if min(inputs, outputs) <= 2 else (x, weight)
    try:
        expected = conv_passes(exact, conv, x, weight)
    except nnet.Error:
        assume(False)
    dy = np.abs(normal(1, *expected[0].shape))  # so that no small sum cancels to nothing
    expected = conv_passes(exact, conv, x, weight, dy)
    found, *others = (
        conv_passes(lambda f, n=n: mixed(f, AlwaysRounding(n, isa, algorithm)), conv, x, weight, dy)
        for n in (3, 1, 24)
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert error_of(ours, theirs) < limit
    for other in others:
        assert [a.tobytes() for a in other] == [a.tobytes() for a in found]


@settings(max_examples=100)
@given(
    st.tuples(images, sides, sides), channels, channels, st.sampled_from([1, 1, 1, 2, 3]),
    pairs(1, 5), pairs(1, 4), pairs(0, 3), pairs(1, 3),
)  # fmt: skip
def test_direct_convolution(isa, shape, inputs, outputs, groups, size, stride, padding, dilation):
    window = {"size": size, "stride": stride, "padding": padding, "dilation": dilation}
    compare_conv(isa, "direct", shape, inputs, outputs, 2 * DIRECT_ERROR, groups=groups, **window)


@pytest.mark.parametrize("algorithm", WINOGRAD)
@settings(max_examples=25)
@given(
    st.tuples(images, st.integers(5, 23), st.integers(5, 23)), channels, channels,
    st.sampled_from([1, 1, 2]), pairs(1, 3),
)  # fmt: skip
def test_winograd(isa, algorithm, shape, inputs, outputs, groups, padding):
    window = {"size": (WINOGRAD[algorithm][1],) * 2, "padding": padding}
    compare_conv(isa, algorithm, shape, inputs, outputs, BFLOAT16_ERROR, groups=groups, **window)


@pytest.mark.parametrize(
    ("shape", "inputs", "outputs", "size", "stride"),
    [
        ((2, 9, 300), 20, 24, 3, 1),  # bands narrower than a row
        ((2, 7, 7), 520, 470, 3, 1),  # each task transforms the filters
        ((5, 30, 30), 140, 200, 3, 1),  # tiles are rounded ahead
        ((2, 27, 27), 96, 80, 5, 1),
        ((3, 14, 14), 1301, 600, 1, 1),  # several blocks of channels, the last one odd
        ((2, 14, 14), 150, 330, 3, 2),
        ((2, 67, 67), 3, 96, 11, 4),
        ((200, 1, 1), 3000, 70, 1, 1),  # a dense layer
    ],
)
def test_layers_that_need_several_blocks(isa, shape, inputs, outputs, size, stride):
    window = {"size": (size, size), "stride": stride, "padding": size // 2}
    compare_conv(isa, None, shape, inputs, outputs, BFLOAT16_ERROR, **window)


@pytest.mark.parametrize("rows, depth, columns", [(1, 1, 1), (7, 33, 5), (200, 601, 300)])
@pytest.mark.parametrize("flips_a", [False, True])
@pytest.mark.parametrize("flips_b", [False, True])
def test_matrix_products(isa, rows, depth, columns, flips_a, flips_b):
    def product(a, b):
        return (a.transpose(0, 2, 1) if flips_a else a) @ (b.transpose(1, 0) if flips_b else b)

    a = normal(0, 2, *((depth, rows) if flips_a else (rows, depth)))
    b = normal(1, *((columns, depth) if flips_b else (depth, columns)))
    found = [mixed(product, AlwaysRounding(threads, isa))(a, b) for threads in (1, 3, 24)]
    assert 0 < error_of(found[0], exact(product)(a, b)) < DIRECT_ERROR
    assert len({y.tobytes() for y in found}) == 1


@every_product
@pytest.mark.parametrize("signs", ["equal", "opposite", "alternating"])
def test_no_sum_overflows_with_every_value_at_the_limit(isa, kind, signs):
    """Parallel operands give the largest sums that there can be."""
    x, weight, dy = (np.ones_like(a) for a in operands(kind, 640, 272, side=10))
    if signs == "alternating":
        x[..., ::2] = weight[:, :, ::2] = -1
    check(isa, kind, x, -weight if signs == "opposite" else weight, dy)


@every_product
def test_lone_values_reach_the_limit_of_16_bits(isa, kind):
    x, weight, dy = (np.zeros_like(a) for a in operands(kind))
    x[0, 4, 4, :2], weight[:, :, :2, 5], dy[0, 2:5, 2:5, 5] = -3, -7, -1
    check(isa, kind, x, weight, dy)


@every_product
@pytest.mark.parametrize("which", range(3))
def test_one_huge_outlier(isa, kind, which):
    arrays = operands(kind)
    arrays[which][0, 0, 2, 3] = 1e8
    found, expected = both_ways(isa, kind, *arrays)
    for ours, theirs in zip(found, expected, strict=True):
        assert error_of(ours, theirs) < PRODUCTS[kind][3]
    if which != 1:  # the other images know nothing of it
        for ours, theirs in zip(found[:2], expected, strict=False):
            assert error_of(ours[1:], theirs[1:]) < PRODUCTS[kind][3]


@every_product
@pytest.mark.parametrize("pattern", ["one large", "half", "spread"])
@pytest.mark.parametrize("side", ["inputs", "filters"])
def test_channels_whose_scales_differ_by_ten_thousand(isa, kind, pattern, side):
    """The weights make up for the scales, so every channel matters. Each is judged alone."""
    x, weight, dy = operands(kind)
    count = x.shape[3] if side == "inputs" else dy.shape[3]
    powers = {"one large": np.arange(count) == 5, "half": np.arange(count) % 2}
    scales = (1e4 ** powers.get(pattern, np.linspace(0, 1, count))).astype(np.float32)
    if side == "inputs":
        x, weight = x * scales, weight / scales[:, None]
    else:
        dy, weight = dy * scales, weight / scales
    (y, dx, dw), expected = both_ways(isa, kind, x, weight, dy)
    assert error_of(y, expected[0], (0, 1, 2)) < 1.5 * PRODUCTS[kind][3]
    assert error_of(dx, expected[1], (0, 1, 2)) < 1.5 * PRODUCTS[kind][3]
    assert error_of(dw, expected[2], (0, 1, 3 if side == "inputs" else 2)) < 1.5 * PRODUCTS[kind][3]


@every_product
def test_blocks_of_zeros_give_zeros(isa, kind):
    x, weight, dy = operands(kind)
    x[1] = x[..., :20] = dy[2] = dy[..., 8:30] = weight[..., 40:] = weight[:, :, 60:] = 0
    check(isa, kind, x, weight, dy)
    (y, dx, dw), _ = both_ways(isa, kind, x, weight, dy)
    for zeros in (y[1], y[..., 40:], dx[2], dx[..., 60:], dw[:, :, :20], dw[..., 8:30]):
        assert not zeros.any()
    for found in both_ways(isa, kind, 0 * x, 0 * weight, 0 * dy)[0]:
        assert not found.any()


@every_product
@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1e-14, 1e16, 1e28])
@pytest.mark.parametrize("which", range(3))
def test_tiny_and_vast_values(isa, kind, scale, which):
    arrays = operands(kind)
    arrays[which][...] *= np.float32(scale)
    check(isa, kind, *arrays)


@every_product
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("which", range(3))
def test_what_is_not_finite_stays_so(isa, kind, value, which):
    arrays = operands(kind)
    arrays[which][0, 0, 2, 3] = value
    found, expected = both_ways(isa, kind, *arrays)
    for number, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        # The reference also multiplies weights by the padding.
        inner = np.s_[:, 2:-2, 2:-2] if number < 2 and which == 1 else np.s_[...]
        assert not np.isfinite(ours[inner][~np.isfinite(theirs[inner])]).any()
    if which != 1:
        assert np.isfinite(found[0][1:]).all() and np.isfinite(found[1][1:]).all()


@pytest.mark.parametrize("kind", ["1x1", "strided", "winograd 4x3"])
def test_a_faint_background_in_a_gradient_is_not_lost(isa, kind):
    """As behind batch norm and pooling, the spikes and the background cancel."""
    x, weight, dy = operands(kind, 16, 16, side=96)
    spikes = np.where(np.random.default_rng(0).random(dy.shape) < 0.01, dy, 0)
    dy = (spikes + np.float32(1e-5)).astype(np.float32)
    x = np.ones_like(x)
    (*_, dw), (*_, expected) = both_ways(isa, kind, x, weight, dy)
    background = 1e-5 * dy[..., 0].size
    assert np.abs(np.mean(dw - expected)) < 0.05 * background


@every_product
def test_an_image_is_rounded_by_itself(isa, kind):
    x, weight, dy = operands(kind)
    other = x.copy()
    other[1:] *= 1000
    first, second = (both_ways(isa, kind, images, weight, dy)[0][0] for images in (x, other))
    assert first[0].tobytes() == second[0].tobytes()


class Blocks(nnet.Layer):
    """Every kind of load and store: a shortcut, a join, pools, a gate, resizing and groups."""

    def __init__(self):
        super().__init__()
        self.convs = [layers.Conv(24, 3, padding=1, seed=n) for n in (1, 2)]
        self.norms = [layers.BatchNorm(), layers.BatchNorm(), layers.GroupNorm(4)]
        self.depthwise = layers.Conv(24, 3, padding=1, groups=24, seed=3)
        self.grouped = layers.Conv(40, 1, groups=4, seed=4)
        self.pool, self.last = layers.LocalAvgPool(2, 2), layers.Conv(16, 1, seed=5)

    def call(self, x):
        x = nnet.ops.silu(self.norms[0](self.convs[0](x)))
        x = nnet.ops.tanh(x + self.norms[1](self.convs[1](x)))
        x = nnet.ops.concatenate([x, self.norms[2](self.depthwise(x))], axis=-1)
        x = self.last(self.pool(nnet.ops.resize(self.grouped(x), (26, 22))))
        return x * nnet.ops.sigmoid(x.mean(axis=(1, 2), keepdims=True))


def test_tensors_in_bfloat16(isa, monkeypatch):
    monkeypatch.setattr(narrow, "LEAST_ELEMENTS", 1)

    def results(compile_):
        model = Blocks()
        y, back = compile_(model).vjp(normal(0, 3, 13, 11, 8))
        weights = [conv.parameters["weight"] for conv in (*model.convs, model.depthwise)]
        return [y, back(normal(1, *y.shape)), *(np.array(weight.grad) for weight in weights)]

    backends = [AlwaysRounding(threads, isa) for threads in (1, 3, 24)]
    found, *others = (results(lambda f, b=backend: mixed(f, b)) for backend in backends)
    for ours, theirs in zip(found, results(exact), strict=True):
        assert error_of(ours, theirs) < 3 * BFLOAT16_ERROR  # there are some ten roundings in a row
    for other in others:
        assert [a.tobytes() for a in other] == [a.tobytes() for a in found]
    narrow_writers = {
        type(step.operation)
        for step in backends[0].steps
        if any(tensor.root.dtype == BFLOAT16 for tensor in step.operation.writes)
    }
    assert narrow_writers >= {op.Convolve, op.InputGradient, op.Pointwise, op.Resize, op.Unpool}


def copying_conv(channels):
    """A convolution that gives its input exactly, and after which a tensor may be narrow."""
    conv = layers.Conv(channels, 1, groups=channels, bias=False)
    conv.load_state_dict({"weight": np.ones((1, 1, 1, channels), np.float32)})
    return conv


def test_bfloat16_is_the_nearest_and_keeps_what_is_not_finite(isa):
    x = normal(0, 2, 64, 64, 16) * np.float32(10) ** np.arange(-24, 24, 3, np.float32)
    x[0, 0, 0, :5] = np.nan, np.inf, -np.inf, 1e35, np.finfo(np.float32).min
    x[0, 0, 0].view(np.uint32)[5:7] = 0x7FFFFFFF, 0xFFFFFFFF  # NaNs that a carry would make zero
    copies = layers.Sequential(copying_conv(16), layers.MaxPool(1, 1))
    y, is_finite = mixed(copies, AlwaysRounding(2, isa)).vjp(x)[0], np.isfinite(x)
    np.testing.assert_array_equal(y[~is_finite], x[~is_finite])
    x, y = x[is_finite], y[is_finite]
    assert not (y.view(np.uint32) & 0xFFFF).any()
    assert (np.abs(y - x) <= 2**-8 * np.where(np.abs(x) < 1e33, 1.01, 2) * np.abs(x)).all()
    assert abs(np.mean(y / x.astype(np.float64) - 1)) < 2e-5


def test_batch_norm_takes_the_statistics_of_what_was_stored(isa):
    """Or the rounding of an even channel would be magnified."""
    model = layers.Sequential(copying_conv(16), layers.BatchNorm())
    y, _ = mixed(model, AlwaysRounding(2, isa)).vjp(np.full((2, 64, 64, 16), 10.03, np.float32))
    assert np.abs(y).max() < 1e-3


def test_whole_numbers_stay_exact(isa):
    numbers = np.random.default_rng(0).integers(0, 3000, (3, 8, 32, 32, 16))
    larger, smaller = layers.Upsample(2), layers.MaxPool(2, 2)
    total = mixed(lambda a, b, c: smaller(larger(a + b + c + a)), AlwaysRounding(2, isa))
    np.testing.assert_array_equal(total.vjp(*numbers)[0], numbers.sum(0) + numbers[0])


def test_a_mask_of_minus_infinity_still_masks(isa):
    x = normal(0, 2, 64, 64, 16)
    mask = np.where(normal(1, *x.shape) > 0, np.float32(-np.inf), np.float32(0))
    mask[:, ::2, ::2] = 0
    conv, pool = copying_conv(16), layers.MaxPool(2, 2)
    y, _ = mixed(lambda x, mask: pool(conv(x) + mask), AlwaysRounding(2, isa)).vjp(x, mask)
    assert 0 < error_of(y, pool(x + mask)) < BFLOAT16_ERROR


@pytest.mark.parametrize("width", [2, 4, 24])
def test_groups_do_not_spoil_each_other(isa, width):
    x, weight = normal(0, 2, 9, 9, 8 * width), normal(1, 3, 3, width, 8 * width)
    x[..., 0] *= 1e5
    conv = {"size": 3, "padding": 1, "groups": 8}
    found = conv_passes(lambda f: mixed(f, AlwaysRounding(2, isa)), conv, x, weight)[0]
    assert error_of(found, conv_passes(exact, conv, x, weight)[0], (0, 1, 2)) < BFLOAT16_ERROR


def test_matrices_with_one_strided_row_or_column(isa):
    a, b = normal(0, 6, 12), normal(1, 6, 20)
    for product in (lambda a, b: a[:1, ::2] @ b, lambda a, b: a[:, :1] @ b[:1]):
        found = mixed(product, AlwaysRounding(2, isa))(a, b)
        assert error_of(found, product(a, b)) < DIRECT_ERROR
