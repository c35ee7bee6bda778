"""Every instruction set and algorithm against the reference, on ragged shapes."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import nnet
from nnet import layers
from nnet._kernels._kernel import INSTRUCTION_SETS
from nnet._kernels._stage import FUSED_ACTIVATIONS
from nnet.backends import Cpu, Reference
from nnet.backends.cpu.methods import WINOGRAD
from nnet.layers.alone import differentiate
from tests.backends.ragged import channels, images, pairs, passes, posed, sides
from tests.helpers import assert_close, normal

every_instruction_set = pytest.mark.parametrize("isa", INSTRUCTION_SETS)


def compare(layer, xs, isa, algorithm=None, training=True):
    xs, exact = posed(layer, xs, training)
    found = passes(layer, xs, Cpu(3, isa, algorithm), training)
    for actual, expected in zip(found, exact, strict=True):
        assert_close(actual, expected)
    for threads in (1, 24):
        other = passes(layer, xs, Cpu(threads, isa, algorithm), training)
        assert [a.tobytes() for a in other] == [a.tobytes() for a in found]


def test_a_nan_fails_the_comparison():
    with pytest.raises(AssertionError):
        assert_close(np.array([1.0, np.nan]), np.array([1.0, 2.0]))


@every_instruction_set
@settings(max_examples=120)
@given(
    st.tuples(images, sides, sides), channels, channels, st.sampled_from([1, 1, 1, 2, 3]),
    pairs(1, 5), pairs(1, 4), pairs(0, 3), pairs(1, 3),
)  # fmt: skip
def test_direct_convolution(isa, shape, inputs, outputs, groups, size, stride, padding, dilation):
    conv = layers.Conv(outputs * groups, size, stride, padding, dilation, groups)
    compare(conv, [normal(0, *shape, inputs * groups)], isa, "direct")


@every_instruction_set
@pytest.mark.parametrize("algorithm", WINOGRAD)
@settings(max_examples=40)
@given(st.tuples(images, sides, sides), channels, channels, st.sampled_from([1, 1, 2]), pairs(0, 5))
def test_winograd(isa, algorithm, shape, inputs, outputs, groups, padding):
    conv = layers.Conv(outputs * groups, WINOGRAD[algorithm][1], 1, padding, groups=groups)
    compare(conv, [normal(0, *shape, inputs * groups)], isa, algorithm)


@every_instruction_set
@settings(max_examples=60)
@given(
    st.tuples(images, sides, sides, channels), pairs(1, 5), pairs(1, 3), pairs(0, 3), pairs(1, 2)
)
def test_depthwise_convolution(isa, shape, size, stride, padding, dilation):
    conv = layers.Conv(shape[3], size, stride, padding, dilation, groups=shape[3])
    compare(conv, [normal(0, *shape)], isa)


@every_instruction_set
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((2, 9, 300, 20), {"filters": 24, "size": 3, "padding": 1}),  # bands narrower than a row
        ((1, 5, 1100, 3), {"filters": 8, "size": 3, "stride": 2}),
        ((2, 7, 7, 300), {"filters": 280, "size": 3, "padding": 1}),  # filters outweigh the tiles
        ((9, 30, 30, 140), {"filters": 200, "size": 3, "padding": 1}),
        ((2, 27, 27, 96), {"filters": 80, "size": 5, "padding": 2}),
        ((3, 14, 14, 700), {"filters": 600, "size": 1}),
        ((2, 14, 14, 200), {"filters": 300, "size": 3, "stride": 2, "padding": 1}),
        ((2, 67, 67, 3), {"filters": 96, "size": 11, "stride": 4}),
        ((2, 40, 150, 300), {"filters": 300, "size": 3, "padding": 1, "groups": 300}),
        ((2, 14, 14, 128), {"filters": 128, "size": 3, "padding": 1, "groups": 32}),
        ((2, 5, 1, 2), {"filters": 3, "size": 1, "stride": (1, 2)}),
        ((3, 13, 20, 2), {"filters": 2, "size": 5, "padding": 5, "groups": 2}),  # sums that cancel
        ((2, 14, 14, 24), {"filters": 48, "size": 3, "stride": 2, "groups": 24}),
    ],
)
def test_convolutions_large_enough_for_every_kind_of_blocking(isa, shape, settings):
    compare(layers.Conv(**settings), [normal(0, *shape)], isa)


@pytest.mark.parametrize(
    ("shape", "filters", "size"),
    [((4, 14, 14, 1024), 1024, 3), ((4, 27, 27, 512), 512, 5), ((64, 56, 56, 32), 32, 5)],
)
def test_winograd_keeps_its_accuracy_over_long_sums(shape, filters, size):
    x = np.maximum(normal(0, *shape), 0)
    compare(layers.Conv(filters, size, padding=size // 2), [x], INSTRUCTION_SETS[0])


def test_winograd_can_be_turned_off(monkeypatch):
    conv, x = layers.Conv(64, 3), normal(0, 4, 18, 18, 64)
    direct = differentiate(conv, [x], False, Cpu(algorithm="direct"))[0]
    assert (conv(x) != direct).any()
    monkeypatch.setenv("NNET_WINOGRAD", "0")
    assert (conv(x) == direct).all()


@every_instruction_set
@settings(max_examples=30)
@given(
    st.sampled_from([1, 2, 7, 32, 200]),
    st.integers(1, 1500),
    st.sampled_from([1, 10, 64, 333, 1024]),
)
def test_connected(isa, images, inputs, outputs):
    compare(layers.Connected(outputs), [normal(0, images, inputs)], isa)


@every_instruction_set
@pytest.mark.parametrize("kind", [layers.MaxPool, layers.LocalAvgPool])
@settings(max_examples=60)
@given(st.tuples(images, sides, sides, channels), st.integers(1, 5), pairs(1, 4), st.integers(0, 8))
def test_window_pooling(isa, kind, shape, size, stride, padding):
    # Few distinct values, so that ties test which maximum wins.
    x = np.round(normal(0, *shape) * 2)
    compare(kind(size, stride, min(padding, 2 * size - 2)), [x], isa)


@every_instruction_set
def test_a_window_of_more_cells_than_a_byte_can_number(isa):
    compare(layers.MaxPool(19, 3), [normal(0, 2, 25, 22, 5)], isa)


@every_instruction_set
@pytest.mark.parametrize(
    "layer",
    [
        layers.AvgPool(),
        layers.Upsample(3, 0.5),
        layers.Dropout(0.3),
        layers.Softmax(temperature=2),
        layers.Crop(2, 1, flip=True),
        *map(layers.Activation, FUSED_ACTIVATIONS),
    ],
    ids=repr,
)
@settings(max_examples=12)
@given(st.tuples(images, sides, sides, channels))
def test_layers_without_parameters(isa, layer, shape):
    compare(layer, [2 * normal(0, *shape)], isa)


@every_instruction_set
def test_downsampling(isa):
    compare(layers.Upsample(-3, 0.5), [normal(0, 2, 9, 21, 19)], isa)


@every_instruction_set
@pytest.mark.parametrize("training", [True, False])
@settings(max_examples=25)
@given(st.tuples(st.integers(3, 9), sides, sides, channels))
def test_batch_norm(isa, training, shape):
    assume(np.prod(shape[:3]) > 8)
    compare(layers.BatchNorm(), [normal(0, *shape) * 3 + 1], isa, training=training)


@every_instruction_set
def test_a_large_mean_does_not_drown_the_variance(isa):
    x = normal(0, 8, 20, 20, 5) + 3000
    y, _ = differentiate(layers.BatchNorm(), [x], True, Cpu(2, isa))
    assert_close(y.std((0, 1, 2)), np.ones(5), 1e-3)


@every_instruction_set
@settings(max_examples=20)
@given(st.tuples(images, sides, sides), channels, channels)
def test_joins(isa, shape, first, second):
    a, b = normal(0, *shape, 2 * first), normal(1, *shape, 2 * second)
    for layer in (layers.Route(), layers.Route(2, 1), layers.Shortcut(0.5, 2)):
        compare(layer, [a, b], isa)


@every_instruction_set
@pytest.mark.parametrize("name", FUSED_ACTIVATIONS)
def test_activations_are_right_and_finite_far_out(isa, name):
    far = np.array([200, 89, 88, 87, 30, 1e10, 1e30, 3e38], np.float32)
    x = np.concatenate([far, -far, np.linspace(-20, 20, 1000, dtype=np.float32)])[None]
    found = passes(layers.Activation(name), [x], Cpu(1, isa))
    exact = passes(layers.Activation(name), [x.astype(np.float64)], Reference())
    for actual, expected in zip(found, exact, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, equal_nan=False)


@every_instruction_set
@pytest.mark.parametrize(
    "layer", [layers.MaxPool(2), *map(layers.Activation, FUSED_ACTIVATIONS)], ids=repr
)
def test_a_nan_is_passed_on(isa, layer):
    for place in range(4):
        x = np.ones(4, np.float32)
        x[place] = np.nan
        y, _ = differentiate(layer, [x.reshape(1, 2, 2, 1)], False, Cpu(1, isa))
        assert np.isnan(y).sum() == 1


def test_kernels_leave_the_callers_denormals_alone():
    layers.Conv(32, 3)(normal(0, 4, 20, 20, 16))
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_the_environment_chooses_the_instruction_set(monkeypatch):
    monkeypatch.setenv("NNET_ISA", "baseline")
    assert INSTRUCTION_SETS[-1] in Cpu().describe()
    monkeypatch.setenv("NNET_ISA", "avx9")
    with pytest.raises(nnet.Error, match=f"NNET_ISA=avx9 .* {INSTRUCTION_SETS[-1]}"):
        Cpu()
