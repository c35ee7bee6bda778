"""The reference code against finite differences and SciPy, in float64."""

import numpy as np
import pytest
from scipy import ndimage, signal, special

import nnet
from nnet import layers
from nnet._support.arrays import on_host
from nnet.ir.activations import ACTIVATIONS
from nnet.layers.base import settings_of
from nnet.layers.darknet.channel_shares import ACROSS_CHANNELS
from nnet.layers.layer import KINDS, is_nnets_own
from nnet.layers.layer_scale import LayerScale
from nnet.layers.patches import PatchTokens, TokenMap
from nnet.layers.sizing import Enlarge, SamePadding
from nnet.layers.task_heads import LabelsHead, MaskHead, MeasurementsHead
from tests.helpers import assert_close, normal

IMAGE = (2, 6, 7, 4)

CASES = [
    (layers.Conv(5, 3, padding=1), [IMAGE]),
    (layers.Conv(3, 3, stride=2), [(2, 6, 6, 2)]),
    (layers.Conv(6, (2, 3), (3, 2), (1, 2), (2, 1), groups=2), [IMAGE]),
    (layers.Conv(4, 3, stride=2, padding=1, groups=4, bias=False), [IMAGE]),
    (layers.Conv(3), [(4, 5)]),
    (layers.Connected(5), [IMAGE]),
    (layers.BatchNorm(), [IMAGE]),
    (layers.BatchNorm(), [(6, 3)]),
    (layers.MaxPool(2), [IMAGE]),
    (layers.MaxPool(3, 2, 0), [IMAGE]),
    (layers.LocalAvgPool(3, 2), [IMAGE]),
    (layers.AvgPool(), [IMAGE]),
    (layers.Dropout(0.4), [IMAGE]),
    (layers.Crop(4, 3, flip=True), [IMAGE]),
    (layers.Route(), [IMAGE, (2, 6, 7, 3)]),
    (layers.Route(2, 1), [IMAGE, IMAGE]),
    (layers.Route(), [(2, 1, 1, 3), (2, 4)]),
    (layers.Shortcut(), [IMAGE, IMAGE, IMAGE]),
    (layers.Shortcut(0.5, 2), [(2, 3, 3, 5), (2, 6, 7, 4)]),
    (layers.Shortcut(0.5, 2), [IMAGE, (2, 3, 3, 5)]),
    (layers.Upsample(2, 0.7), [IMAGE]),
    (layers.Upsample(-2), [(2, 6, 4, 3)]),
    (layers.Softmax(), [(3, 5)]),
    (layers.Softmax(2, 2.5), [IMAGE]),
    (layers.Cost(), [IMAGE]),
    (layers.Standardize([0.5], [1, 2, 3, 4]), [IMAGE]),
    (layers.Standardize(per_image=True), [IMAGE]),
    *((layers.Activation(name), [IMAGE]) for name in (*ACTIVATIONS, *ACROSS_CHANNELS)),
    (layers.Deconv(3, 4, 2, 1), [IMAGE]),
    (layers.Deconv(3, 2, 3, bias=False), [(2, 5)]),
    (layers.Local(3, 3, 2, 1), [IMAGE]),
    (layers.Normalization(4, 0.05, kappa=3), [IMAGE]),
    (layers.Normalization(9, 0.1), [IMAGE]),
    (layers.Reorg(2), [(2, 4, 6, 8)]),
    (layers.Reorg3d(2), [(2, 4, 6, 3)]),
    (layers.Sam(), [IMAGE, IMAGE]),
    (layers.ScaleChannels(), [(2, 4), IMAGE]),
    (layers.ScaleChannels(scale_wh=True), [(2, 6, 7, 1), IMAGE]),
    (layers.Yolo(2, [3, 4, 5, 2], scale_x_y=1.2), [(2, 2, 3, 14)]),
    (layers.Yolo(2, [3, 4, 5, 2], [1], new_coords=True), [(2, 2, 3, 7)]),
    (layers.Region(2, [0.03, 0.04], softmax=True), [(2, 2, 3, 7)]),
    (layers.Region(2, [0.03, 0.04]), [(2, 2, 3, 7)]),
    (layers.Region(2, [0.03, 0.04], pjreddie=True), [(2, 2, 3, 7)]),
    (layers.Detection(3, 2, 2, sqrt=True, softmax=True), [(2, 52)]),
    (layers.Detection(3, 2, 1), [(2, 32)]),
    (layers.Linear(5), [IMAGE]),
    (layers.Linear(9, bias=False), [(3, 5, 11)]),
    (layers.LayerNorm(), [(2, 5, 19)]),
    (layers.LayerNorm(0.1), [(3, 4)]),
    (layers.GroupNorm(2), [IMAGE]),
    (layers.GroupNorm(3, 0.1), [(2, 5, 21)]),
    (layers.BatchNorm(0.1, 0.5), [IMAGE]),
    (layers.Attention(2), [IMAGE]),
    (layers.Attention(3, causal=True), [(2, 5, 9)]),
    (layers.DropPath(0.4), [(6, 3, 4)]),
    (layers.Upsample(3, mode="bilinear"), [IMAGE]),
    *((layers.Conv(4, size, 1, size // 2, groups=4), [IMAGE]) for size in (5, 7)),
    (LayerScale(), [IMAGE]),
    (SamePadding(3, 2), [IMAGE]),
    (Enlarge(), [(2, 4, 3, 2), IMAGE]),
    (Enlarge(repeats=True), [(2, 3, 2, 2), (2, 6, 4, 1)]),
    (PatchTokens((6, 7)), [IMAGE]),
    (PatchTokens((3, 9), antialias=True), [IMAGE]),
    (TokenMap(), [(2, 43, 5), IMAGE]),
    (LabelsHead(), [(3, 1, 1, 5)]),
    (MeasurementsHead([10, -2], [3, 0.5]), [(3, 2)]),
    (MaskHead(), [IMAGE]),
]
# These take whole numbers, layers or a function, and tests/layers/test_call.py has them.
WITHOUT_A_CASE = {"embedding", "sequential", "function"}


def doubles(seed, *shape):
    return normal(seed, *shape, dtype=np.float64)


def test_every_kind_of_layer_has_a_case():
    built_in = {kind for kind, layer in KINDS.items() if is_nnets_own(layer)}
    assert {layer.kind for layer, _ in CASES} == built_in - WITHOUT_A_CASE


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("layer", "shapes"), CASES, ids=repr)
def test_gradients_match_finite_differences(layer, shapes, training):
    xs = [3 * doubles(number, *shape) for number, shape in enumerate(shapes)]
    assert layer(*xs).shape == layer.output_shape(*shapes)
    for number, parameter in enumerate(layer.parameters.values()):
        parameter.value = 0.5 + np.abs(doubles(number, *parameter.shape))
    nnet.gradcheck(layer, *xs, training=training)


def assert_alone_as_the_reference(layer, shapes, moved=np.asarray):
    """In float32, on reversed and strided views of what `moved` makes of an array."""

    def view(array):
        return moved(np.repeat(array[::-1], 2, -1).astype(np.float32))[::-1, ..., ::2]

    ours, reference = (type(layer)(**settings_of(layer)) for _ in range(2))
    xs = [normal(number, *shape).astype(np.float64) for number, shape in enumerate(shapes)]
    (y, back), (expected, reference_back) = ours.vjp(*map(view, xs)), reference.vjp(*xs)
    dy = doubles(9, *y.shape)
    dxs, wanted = back(view(dy)), reference_back(dy)
    assert y.dtype == np.float32 and type(y) is type(view(dy))
    pairs = [(y, expected), *(zip(dxs, wanted, strict=True) if xs[1:] else [(dxs, wanted)])]
    pairs += [(p.grad, reference.parameters[name].grad) for name, p in ours.parameters.items()]
    for found, right in pairs:
        assert_close(on_host(found), right, 1e-4)


@pytest.mark.parametrize(("layer", "shapes"), CASES, ids=repr)
@pytest.mark.filterwarnings("ignore:.*same random numbers")  # twins are wanted
def test_alone_on_any_strides(layer, shapes):
    assert_alone_as_the_reference(layer, shapes)


@pytest.mark.parametrize(
    ("size", "stride", "padding", "dilation", "groups"),
    [((3, 3), 1, 1, 1, 1), ((2, 5), 2, 0, 1, 1), ((3, 2), 3, 2, 2, 2), ((1, 1), 2, 1, 1, 4)],
)
def test_convolution_matches_scipy(size, stride, padding, dilation, groups):
    conv, x = layers.Conv(8, size, stride, padding, dilation, groups), doubles(0, 2, 9, 11, 4)
    conv(x)
    conv.parameters["bias"].value = bias = doubles(1, 8)
    weight, inputs = conv.parameters["weight"].value, 4 // groups
    spread = np.zeros(((size[0] - 1) * dilation + 1, (size[1] - 1) * dilation + 1, inputs, 8))
    spread[::dilation, ::dilation] = weight
    padded = np.pad(x, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    maps = [
        signal.correlate(
            np.split(padded, groups, 3)[f * groups // 8], spread[None, ..., f], "valid"
        )
        for f in range(8)
    ]
    assert_close(conv(x), np.concatenate(maps, 3)[:, ::stride, ::stride] + bias, 1e-12)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 3), (2, 2), (4, 1)])
def test_pooling_matches_scipy(size, stride):
    x = doubles(0, 2, 9, 11, 3)
    shift = size % 2 - 1  # Darknet's even windows reach further forward than back
    window = {"size": (1, size, size, 1), "origin": (0, shift, shift, 0), "mode": "constant"}
    largest = ndimage.maximum_filter(x, cval=-np.inf, **window)
    mean = ndimage.uniform_filter(x, **window) / ndimage.uniform_filter(np.ones_like(x), **window)
    assert_close(layers.MaxPool(size, stride)(x), largest[:, ::stride, ::stride], 0)
    assert_close(layers.LocalAvgPool(size, stride)(x), mean[:, ::stride, ::stride], 1e-12)
    assert_close(layers.AvgPool()(x), x.mean((1, 2), keepdims=True), 1e-12)


def test_softmax_matches_scipy():
    x = 100 * doubles(0, 4, 7)
    assert_close(layers.Softmax(temperature=3)(x), special.softmax(x / 3, 1), 1e-12)


def test_batch_norm_uses_the_variance_over_n_and_moves_a_tenth():
    norm, x = layers.BatchNorm(), 2 * doubles(0, 3, 2, 2, 4) + 5
    mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
    assert_close(norm.vjp(x)[0], (x - mean) / np.sqrt(variance + 1e-5), 1e-12)
    assert_close(norm(x), (x - 0.1 * mean) / np.sqrt(0.9 + 0.1 * variance + 1e-5), 1e-12)


def test_dropout_keeps_the_mean_and_draws_afresh():
    dropout, x = layers.Dropout(0.25), np.ones((20, 5000), np.float32)
    first, second = dropout.vjp(x)[0], dropout.vjp(x)[0]
    assert set(np.unique(first)) == {0, np.float32(4 / 3)}
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert np.mean((first == 0) & (other == 0)) == pytest.approx(0.25**2, abs=0.005)
    assert (dropout(x) == x).all()


def test_training_crops_cover_every_offset_and_both_directions():
    x = np.tile(np.arange(12.0).reshape(1, 3, 4, 1), (300, 1, 1, 1))
    y, _ = layers.Crop(2, 2, flip=True, noadjust=True).vjp(x)
    corners = {
        (a, b)
        for top in (0, 4)
        for left in range(top, top + 3)
        for a, b in [(left, left + 1), (left + 1, left)]
    }
    assert set(map(tuple, y[:, 0, :, 0])) == corners
