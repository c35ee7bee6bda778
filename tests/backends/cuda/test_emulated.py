"""The kernels' own source and launch code against the reference, in both orders of threads."""

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from nnet import layers
from nnet._support.arrays import on_host
from nnet.backends import Cpu, Reference
from nnet.backends.cuda import Cuda
from nnet.backends.cuda.arguments import FUSED_ACTIVATIONS
from nnet.backends.cuda.convolutions import RAGGED, tiles_for
from nnet.ir import operations as op
from nnet.layers.alone import differentiate
from tests.backends.cuda import standin
from tests.backends.cuda.emulator import KernelFault
from tests.backends.cuda.standin.machine import machine
from tests.backends.ragged import channels, images, pairs, passes, posed, sides
from tests.helpers import BRANCHING, SMALL, Stepper, assert_close, graph_of, normal
from tests.models.test_runner import NET, RULE, batch, exact, is_clear_of_kinks, networks

pytestmark = pytest.mark.emulated

# TF32 keeps 11 bits of each factor.
TOLERANCES = {False: 2e-5, True: 2e-3}
both_arithmetics = pytest.mark.parametrize("tf32", [False, True], ids=["strict", "tf32"])


def examples(count):
    return settings(max_examples=count, suppress_health_check=list(HealthCheck))


def compare(cupy, layer, xs, tf32=False, tile=None, training=True):
    backend = Cuda(tf32=tf32, tile=tile)
    if tf32 and not backend.tf32:
        pytest.skip("this GPU has no TF32")
    xs, expected = posed(layer, xs, training)
    found = passes(layer, list(map(cupy.asarray, xs)), backend, training)
    for actual, exactly in zip(found, expected, strict=True):
        assert_close(actual, exactly, TOLERANCES[tf32])
    return found


@both_arithmetics
@examples(120)
@given(
    st.tuples(images, sides, sides), channels, channels, st.sampled_from([1, 1, 1, 2, 3]),
    pairs(1, 5), pairs(1, 4), pairs(0, 3), pairs(1, 3),
)  # fmt: skip
def test_convolution(
    cupy, order, tf32, shape, inputs, outputs, groups, size, stride, padding, dilation
):
    conv = layers.Conv(outputs * groups, size, stride, padding, dilation, groups)
    compare(cupy, conv, [normal(0, *shape, inputs * groups)], tf32)


@pytest.mark.parametrize(
    ("tf32", "tile"), [(tf32, tile) for tf32 in (False, True) for tile in tiles_for(tf32)], ids=str
)
def test_every_tile_with_ragged_edges_and_cut_sums(cupy, order, tf32, tile):
    extra = tile == RAGGED
    conv = layers.Conv(2 * (132 + extra), (3, 2), (1, 2), 1, groups=2)
    compare(cupy, conv, [normal(0, 1, 13, 19, 2 * (12 + extra))], tf32, tile)
    compare(cupy, layers.Conv(8, 3, padding=1), [normal(0, 2, 17, 17, 60 + extra)], tf32, tile)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 5, 1100, 3), {"filters": 8, "size": 3, "stride": 2}),
        ((2, 7, 7, 300), {"filters": 280, "size": 3, "padding": 1}),
        ((3, 14, 14, 700), {"filters": 600, "size": 1}),
        ((2, 67, 67, 3), {"filters": 96, "size": 11, "stride": 4}),
        ((2, 40, 50, 300), {"filters": 300, "size": 3, "padding": 1, "groups": 300}),
        ((2, 14, 14, 128), {"filters": 128, "size": 3, "padding": 1, "groups": 32}),
        ((2, 5, 1, 2), {"filters": 3, "size": 1, "stride": (1, 2)}),
        ((2, 14, 14, 24), {"filters": 48, "size": 3, "stride": 2, "groups": 24}),
    ],
)
def test_larger_convolutions(cupy, order, shape, settings):
    compare(cupy, layers.Conv(**settings), [normal(0, *shape)], tf32=True)


def test_tf32_rounds_its_factors_to_the_nearest_and_sums_in_float32(cupy):
    backend, dense = Cuda(), layers.Connected(8, bias=False)
    if not backend.tf32:
        pytest.skip("this GPU has no TF32")
    x = np.round(normal(0, 5, 40) * 8).astype(np.float32)
    dense(cupy.asarray(x))
    weight = np.round(normal(1, 40, 8) * 8)
    dense.parameters["weight"].value = weight * (1 - 2**-13)
    assert (differentiate(dense, [cupy.asarray(x)], False, backend)[0].get() == x @ weight).all()


def test_a_card_without_tensor_cores_or_asynchronous_copies(fake, order):
    fake.capability = 75
    assert Cuda().describe() == "cuda:0: Stand-in, sm_75, strict float32"
    for inputs in (3, 20):
        compare(standin.cupy, layers.Conv(36, 3, 2, 1), [normal(0, 2, 15, 14, inputs)])


@examples(60)
@given(
    st.tuples(images, sides, sides, channels), pairs(1, 5), pairs(1, 3), pairs(0, 3), pairs(1, 2)
)
def test_depthwise_convolution(cupy, order, shape, size, stride, padding, dilation):
    conv = layers.Conv(shape[3], size, stride, padding, dilation, groups=shape[3])
    compare(cupy, conv, [normal(0, *shape)])


@examples(10)
@given(st.sampled_from([1, 2, 7, 32, 200]), st.integers(1, 1500), st.sampled_from([1, 10, 64, 333]))
def test_connected(cupy, order, images, inputs, outputs):
    compare(cupy, layers.Connected(outputs), [normal(0, images, inputs)])


@pytest.mark.parametrize("kind", [layers.MaxPool, layers.LocalAvgPool])
@examples(30)
@given(st.tuples(images, sides, sides, channels), st.integers(1, 5), pairs(1, 4), st.integers(0, 8))
def test_window_pooling(cupy, order, kind, shape, size, stride, padding):
    x = np.round(normal(0, *shape) * 2)
    compare(cupy, kind(size, stride, min(padding, 2 * size - 2)), [x])


def test_large_windows_and_downsampling(cupy, order):
    compare(cupy, layers.MaxPool(19, 3), [normal(0, 2, 25, 22, 5)])
    compare(cupy, layers.Upsample(-3, 0.5), [normal(0, 2, 9, 21, 20)])


@pytest.mark.parametrize(
    "layer",
    [
        layers.AvgPool(),
        layers.Upsample(3, 0.5),
        layers.Dropout(0.3),
        layers.Softmax(temperature=2),
        layers.Crop(2, 1, flip=True),
        layers.Standardize(per_image=True),
        *map(layers.Activation, (*FUSED_ACTIVATIONS, "selu", "plse", "stair", "hard_mish")),
    ],
    ids=repr,
)
@examples(5)
@given(st.tuples(images, sides, sides, channels))
def test_layers_without_parameters(cupy, order, layer, shape):
    compare(cupy, layer, [2 * normal(0, *shape)])


@pytest.mark.parametrize("training", [True, False])
@examples(12)
@given(st.tuples(st.integers(3, 9), sides, sides, channels))
def test_batch_norm(cupy, order, training, shape):
    assume(np.prod(shape[:3]) > 8)
    compare(cupy, layers.BatchNorm(), [normal(0, *shape) * 3 + 1], training=training)


def test_a_large_mean_does_not_drown_the_variance(cupy):
    x = cupy.asarray(normal(0, 16, 70, 70, 33) + 3000)
    assert_close(layers.BatchNorm().vjp(x)[0].get().std((0, 1, 2), float), np.ones(33), 1e-3)


@examples(10)
@given(st.tuples(images, sides, sides), channels, channels)
def test_joins(cupy, order, shape, first, second):
    a, b = normal(0, *shape, 2 * first), normal(1, *shape, 2 * second)
    for layer in (layers.Route(), layers.Route(2, 1), layers.Shortcut(0.5, 2)):
        compare(cupy, layer, [a, b])


@pytest.mark.parametrize("name", FUSED_ACTIVATIONS)
def test_activations_are_right_and_finite_far_out_and_pass_a_nan_on(cupy, name):
    far = np.array([200, 89, 88, 87, 30, 1e10, 1e30, 3e38], np.float32)
    x = np.concatenate([far, -far, np.linspace(-20, 20, 1000, dtype=np.float32)])[None]
    found = passes(layers.Activation(name), [cupy.asarray(x)], Cuda())
    expected = passes(layers.Activation(name), [x.astype(np.float64)], Reference())
    for actual, exactly in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, exactly, rtol=1e-5, atol=1e-5, equal_nan=False)
    x = cupy.asarray(np.array([1, np.nan, 2, -1], np.float32).reshape(1, 2, 2, 1))
    for layer in (layers.Activation(name), layers.MaxPool(2)):
        assert np.isnan(layer(x).get()).sum() == 1


def test_dropout_draws_the_cpus_masks(cupy):
    x = 1 + np.abs(normal(0, 3, 50, 50, 3))
    ours, theirs = (layers.Dropout(0.4, seed=2**62).vjp(v)[0] for v in (cupy.asarray(x), x))
    assert ((ours.get() == 0) == (theirs == 0)).all()


def assert_same_training(words, rule=RULE, subdivisions=1, steps=1, tolerance=1e-4):
    x, targets = batch()
    ours, plain = Stepper(graph_of(words), Cuda(tf32=False)), exact(words)
    for step in range(steps):
        losses = [e.train(x, targets, rule, subdivisions, step, 0.01) for e in (ours, plain)]
        assert_close(*losses, tolerance)
        assert_close(ours.weights.gradients.get(), plain.weights.gradients, tolerance)
    assert_close(ours.weights.values.get(), plain.weights.values, tolerance)
    for found, expected in zip(ours.predict(x), plain.predict(x), strict=True):
        assert_close(found, expected, tolerance)


@pytest.mark.parametrize("subdivisions", [1, 4])
def test_a_branching_network_trains_as_the_reference_does(cupy, order, subdivisions):
    assert_same_training(NET + BRANCHING, subdivisions=subdivisions, steps=3)


@examples(25)
@given(networks().filter(is_clear_of_kinks))
def test_kernels_run_every_fused_stage(cupy, order, words):
    assert_same_training(words, tolerance=1e-3)


@pytest.mark.parametrize(
    "rule",
    [
        op.UpdateRule("sgd", 0.1, nesterov=True),
        op.UpdateRule("sgd", 0.1, clip_norm=0.05),
        op.UpdateRule("adam", 0.1, epsilon=1e-4),
        op.UpdateRule("adamw", 0.1, momentum=0, epsilon=1e-4, clip_norm=500),
    ],
)
def test_optimizers(cupy, order, rule):
    assert_same_training(NET + SMALL, rule, steps=3)


@pytest.mark.parametrize("head", ["[softmax] groups=3 temperature=2", "[cost] type=smooth"])
def test_heads(cupy, head):
    assert_same_training(f"{NET} [connected] output=3 activation=linear {head}")


@pytest.mark.parametrize(("tf32", "tolerance"), [(False, 1e-4), (True, 1e-2)])
def test_a_small_network_trains_to_the_cpus_result_and_repeats_its_bits(cupy, tf32, tolerance):
    def trained(backend):
        runner = Stepper(graph_of(NET + SMALL), backend)
        losses = [runner.train(*batch(), RULE, 1, step, 0.002) for step in range(20)]
        assert losses[-1] < losses[0] / 4
        return on_host(runner.weights.values)

    first = trained(Cuda(tf32=tf32))
    assert_close(first, trained(Cpu()), tolerance)
    machine.reverse = True
    assert trained(Cuda(tf32=tf32)).tobytes() == first.tobytes()


SABOTAGE = {
    "a round's barrier": ("2>();\n        __syncthreads();", "2>();"),
    "the barrier before the result": ("packs.\n    __syncthreads();", "packs."),
    "the barrier after the result": ("PITCH);\n    __syncthreads();", "PITCH);"),
    "a sum's barrier": ("half /= 2) {\n        __syncthreads();", "half /= 2) {"),
    "a wait for copies": ("await_copies<BUFFERS - 2>", "await_copies<BUFFERS - 1>"),
    "a window's edge": ("unsigned(x) < unsigned(window", "unsigned(x) <= unsigned(window"),
    "a harmless read past the end": (
        "row < rows && column < columns;\n        start",
        "row < rows && column <= columns;\n        start",
    ),
    "a fragment's layout": ("i % 2 * 8, k + i / 2 * 4", "i / 2 * 8, k + i % 2 * 4"),
}


@pytest.mark.parametrize(("old", "new"), SABOTAGE.values(), ids=SABOTAGE)
def test_the_emulator_catches_a_broken_kernel(fake, old, new):
    fake.edit = lambda source: source.replace(old, new)
    with pytest.raises((AssertionError, KernelFault)):
        for fake.reverse in (False, True):
            compare(standin.cupy, layers.Conv(12, 3, padding=1), [normal(0, 2, 9, 9, 8)], tf32=True)
