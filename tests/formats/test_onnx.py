"""ONNX Runtime gives nnet's numbers."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet import layers
from nnet.ir.activations import ACTIVATIONS as ELEMENTWISE
from nnet.layers.base import settings_of
from nnet.layers.darknet.channel_shares import ACROSS_CHANNELS
from tests.helpers import BRANCHING, ROOT, assert_close, normal
from tests.layers.inventions import LAYERS
from tests.layers.test_reference import CASES as LAYER_CASES
from tests.tasks.detect.shapes import GRID, REGION, TWO_HEADS, write_cfg

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
CASES = sorted((ROOT / "tests/darknet_cases").glob("*.cfg"))


def assert_exports(network, x=None):
    network.save("model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    session = onnxruntime.InferenceSession("model.onnx")
    if x is None:
        x = np.random.default_rng(0).random((3, *network.input_shape), np.float32)
    for images in (x, x[:1]):
        found = session.run(None, {"images": np.moveaxis(images, -1, 1)})[0]
        assert_close(found, network.predict(images), 1e-4)
    return session


@pytest.mark.filterwarnings("ignore::nnet.InputWarning")
@pytest.mark.parametrize("cfg", CASES, ids=lambda path: path.stem)
def test_darknets_cases(cfg):
    assert_exports(nnet.load(cfg, cfg.with_suffix(".weights")))


@pytest.mark.parametrize("name", [*ELEMENTWISE, *ACROSS_CHANNELS])
def test_activations_far_from_zero_too(name):
    x = normal(0, 3, 4, 4, 8) * np.float32([0.1, 3, 60])[:, None, None, None]
    for part in x:
        assert_exports(nnet.build([layers.Activation(name)], x.shape[1:]), part[None])


@pytest.mark.parametrize(("layer", "shapes"), LAYER_CASES, ids=repr)
def test_every_layer_has_a_form(layer, shapes):
    compiled = nnet.compile(type(layer)(**settings_of(layer)))
    xs = [normal(number, *shape) for number, shape in enumerate(shapes)]
    compiled.export("layer.onnx", *xs)
    session, xs = onnxruntime.InferenceSession("layer.onnx"), [x[:1] for x in xs]
    (found,) = session.run(None, {p.name: x for p, x in zip(session.get_inputs(), xs, strict=True)})
    assert_close(found, compiled(*xs), 1e-4)


@pytest.mark.filterwarnings("ignore:Darknet does not normalise")
@pytest.mark.parametrize("normalize", ["dataset", "image"])
def test_normalisation_names_and_every_head_are_inside(make_cfg, normalize):
    network = nnet.train(make_cfg(BRANCHING, normalize=normalize, max_batches=3), out="run")
    network.names = ["é", 'a "b"', "c,\nd"]
    session = assert_exports(network)
    assert json.loads(session.get_modelmeta().custom_metadata_map["names"]) == network.names
    assert session.get_inputs()[0].shape == ["N", 1, 12, 12] and len(session.get_outputs()) == 2


@pytest.mark.parametrize("heads", [TWO_HEADS, REGION, GRID], ids=["yolo", "region", "detection"])
def test_detectors(heads):
    assert_exports(nnet.load(write_cfg(heads)))


def test_a_published_detector(third_party):
    (cfg,) = (third_party / "darknet/yolo-fastest").glob("*.cfg")
    assert_exports(nnet.load(cfg, cfg.with_suffix(".weights")))


def test_a_network_on_vectors():
    stack = [layers.Connected(6), layers.BatchNorm(), layers.Connected(2), layers.Softmax()]
    assert_exports(nnet.build(stack, (5,)))


def test_a_layer_that_cannot_go_is_named(make_cfg, run):
    error = run("export", make_cfg(LAYERS), "--to", "model.onnx", status=2).err
    assert "layer 2: NoisyBlock(filters=4)" in error and not Path("model.onnx").exists()
