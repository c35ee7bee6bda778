"""Products of bytes, on every instruction set that has them."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import nnet
from nnet import layers
from nnet._kernels._kernel import INSTRUCTION_SETS, Machine
from nnet.backends.cpu import methods
from nnet.compiled import Compiled
from nnet.engine.compiler import Compiler
from tests.backends.ragged import channels, images, pairs, sides
from tests.backends.rounding import AlwaysRounding, error_of, exact
from tests.helpers import normal

pytestmark = pytest.mark.parametrize(
    "isa", [isa for isa in INSTRUCTION_SETS if Machine(isa, 1).speed(8)]
)
# On white noise. Spreading the weights' errors, which halves them on photographs, adds half here.
ERROR = 0.03
# Each way to lay out a patch: the channels, and the filters' size and stride.
KINDS = {"1x1": (136, 1, 1), "3x3": (40, 3, 1), "strided": (33, 3, 2), "colours": (3, 7, 2)}
every_kind = pytest.mark.parametrize("kind", KINDS)


def conv_of(weight, **window):
    conv = layers.Conv(weight.shape[3], weight.shape[:2], **window, bias=False)
    conv.load_state_dict({"weight": weight})
    return conv


def in_bytes(isa, conv, x, threads=2):
    backend = AlwaysRounding(threads, isa)
    y = Compiled(conv, Compiler(backend, np.dtype(np.float32), precision="int8"), 0)(x)
    return y, [step.bits for step in backend.steps]


def operands(kind, filters=48, side=12):
    inputs, size, _ = KINDS[kind]
    return np.maximum(normal(2, 3, side, side, inputs), 0), normal(3, size, size, inputs, filters)


def both_ways(isa, kind, x, weight):
    _, size, stride = KINDS[kind]
    conv = conv_of(weight, stride=stride, padding=size // 2)
    with np.errstate(all="ignore"):
        (found, bits), expected = in_bytes(isa, conv, x), exact(conv)(x)
    assert bits == [8]
    return found, expected


def compare(isa, shape, inputs, outputs, size, groups=1, **window):
    x, weight = normal(0, *shape, inputs * groups), normal(1, *size, inputs, outputs * groups)
    x, weight = (np.abs(x), np.abs(weight)) if min(inputs, outputs) <= 3 else (x, weight)
    conv = conv_of(weight, groups=groups, **window)
    try:
        expected = exact(conv_of(weight, groups=groups, **window))(x)
    except nnet.Error:
        assume(False)
    found, bits = in_bytes(isa, conv, x, threads=3)
    assert bits == [8] or min(inputs, outputs) <= 8  # depthwise layers and joined groups are wider
    # A few results, or those that meet mostly padding, can be small by chance.
    assert (
        np.abs(found - expected).max()
        < 6 * ERROR * np.sqrt(inputs * size[0] * size[1]) + ERROR * np.abs(expected).max()
    )
    assert error_of(found, expected) < ERROR or expected.size < 500 or min(shape[1:]) < 5
    for threads in (1, 24):
        assert in_bytes(isa, conv, x, threads)[0].tobytes() == found.tobytes()
    assert in_bytes(isa, conv, x[-1:])[0].tobytes() == found[-1:].tobytes()


@settings(max_examples=150)
@given(
    st.tuples(images, sides, sides), channels, channels, st.sampled_from([1, 1, 1, 2, 3]),
    pairs(1, 5), pairs(1, 4), pairs(0, 3), pairs(1, 3),
)  # fmt: skip
def test_any_convolution(isa, shape, inputs, outputs, groups, size, stride, padding, dilation):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(methods, "LEAST_TERMS_IN_BYTES", 1)
        compare(
            isa,
            shape,
            inputs,
            outputs,
            size,
            groups,
            stride=stride,
            padding=padding,
            dilation=dilation,
        )


@pytest.mark.parametrize(
    ("shape", "inputs", "outputs", "size", "stride"),
    [
        ((2, 9, 900), 20, 24, 3, 1),  # bands narrower than a row
        ((9, 5, 5), 521, 470, 3, 1),  # several images in a band, and a short block of channels
        ((3, 30, 30), 140, 200, 3, 1),
        ((3, 14, 14), 4701, 130, 1, 1),
        ((3, 14, 14), 200, 600, 1, 2),
        ((2, 67, 67), 3, 96, 11, 4),
        ((200, 1, 1), 70000, 7, 1, 1),  # more terms than one int32 can sum
    ],
)
def test_layers_that_need_several_blocks(isa, shape, inputs, outputs, size, stride):
    compare(isa, shape, inputs, outputs, (size, size), stride=stride, padding=size // 2)


@every_kind
@pytest.mark.parametrize("signs", ["plus", "minus", "pairs", "few"])
@pytest.mark.parametrize("value", [1, -1])
def test_nothing_saturates_with_every_value_at_the_limit(isa, kind, signs, value):
    x, weight = operands(kind)
    x[...] = value
    weight = {
        "plus": np.ones_like(weight),
        "minus": -np.ones_like(weight),
        "pairs": np.where(np.arange(weight.shape[2])[:, None] % 4 < 2, 1, -0.2) + 0 * weight,
        "few": np.where(weight > 0.5, 1, 0.01),
    }[signs].astype(np.float32)
    assert error_of(*both_ways(isa, kind, x, weight)) < ERROR


@every_kind
@pytest.mark.parametrize("pattern", ["one large", "half", "spread"])
@pytest.mark.parametrize("side", ["inputs", "filters"])
def test_channels_whose_scales_differ_by_ten_thousand(isa, kind, pattern, side):
    x, weight = operands(kind)
    count = weight.shape[2 if side == "inputs" else 3]
    powers = {"one large": np.arange(count) == 2, "half": np.arange(count) % 2}
    scales = (1e4 ** powers.get(pattern, np.linspace(0, 1, count))).astype(np.float32)
    x, weight = (x * scales, weight / scales[:, None]) if side == "inputs" else (x, weight / scales)
    assert error_of(*both_ways(isa, kind, x, weight), axis=(0, 1, 2)) < 2 * ERROR


@every_kind
@pytest.mark.parametrize("offset", [-0.5, -10, 10])
def test_values_of_either_sign(isa, kind, offset):
    x, weight = operands(kind)
    assert error_of(*both_ways(isa, kind, x + np.float32(offset), weight)) < ERROR


@every_kind
def test_zeros_give_zeros(isa, kind):
    x, weight = operands(kind)
    x -= 0.3
    x[1] = x[2, :8] = weight[..., 40:] = 0
    y, expected = both_ways(isa, kind, x, weight)
    assert error_of(y, expected) < ERROR
    assert not (y[1].any() or y[2, :2].any() or y[..., 40:].any())
    assert not both_ways(isa, kind, 0 * x, 0 * weight)[0].any()


@every_kind
@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1e-14, 1e16, 1e28])
@pytest.mark.parametrize("which", range(2))
def test_tiny_and_vast_values(isa, kind, scale, which):
    arrays = operands(kind)
    arrays[which][...] *= np.float32(scale)
    assert error_of(*both_ways(isa, kind, *arrays)) < ERROR


@every_kind
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf, 1e8])
def test_a_bad_pixel_shows_in_its_own_image_and_in_no_other(isa, kind, value):
    x, weight = operands(kind)
    clean = both_ways(isa, kind, x, weight)[0]
    x[1, 4, 2, 1] = value
    found, expected = both_ways(isa, kind, x, weight)
    assert not np.isfinite(found[~np.isfinite(expected)]).any()
    assert found[::2].tobytes() == clean[::2].tobytes()


@every_kind
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_weight_that_is_not_finite_shows(isa, kind, value):
    x, weight = operands(kind)
    weight[0, 0, 2, 3] = value
    assert not np.isfinite(both_ways(isa, kind, x, weight)[0][..., 3]).any()


def test_the_errors_of_neighbouring_taps_cancel_on_a_smooth_image(isa):
    weight = normal(0, 3, 3, 64, 64)
    rough = np.abs(normal(1, 8, 12, 12, 64))
    smooth = np.tile(rough[:, :1, :1], (1, 12, 12, 1))
    for x in (rough, smooth):
        x[...] = np.round(x / x.max() * 255)
    rough, smooth = (
        error_of(in_bytes(isa, conv_of(weight), x)[0], exact(conv_of(weight))(x))
        for x in (rough, smooth)
    )
    assert smooth < 0.7 * rough


@pytest.mark.parametrize(
    ("layer", "inputs", "bits"),
    [
        (lambda: layers.Conv(64, 1), 127, 16),
        (lambda: layers.Conv(64, 1), 128, 8),
        (lambda: layers.Conv(64, 3), 3, 16),
        (lambda: layers.Conv(256, 3, groups=256), 256, 32),
        (lambda: layers.Deconv(64, 2, 2), 256, 16),
    ],
)
def test_layers_that_cannot_bear_8_bits_stay_wider(isa, layer, inputs, bits):
    assert in_bytes(isa, layer(), normal(0, 1, 9, 9, inputs))[1][0] == bits
