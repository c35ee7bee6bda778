"""visualize, and what init and valid add to their figures."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet import layers
from nnet.learner.learner import learner_of
from nnet.report.pictures import evidence
from tests.helpers import BRANCHING, stripes
from tests.tasks.detect.shapes import picture


def test_visualize_draws_each_kind(make_cfg, run):
    nnet.train(make_cfg(BRANCHING, max_batches=2), out="run")
    printed = run("visualize", "run/last.safetensors", "--out", "seen").out.split()
    assert sorted(printed) == sorted(map(Path.as_posix, Path("seen").iterdir()))
    for name in ("batch", "filters-000", "activations-000", "activations-004", "class-activation"):
        with Image.open(f"seen/{name}.png") as drawn:
            assert np.asarray(drawn).std() > 10


def test_without_data_it_says_what_is_missing(make_cfg, run):
    assert "give --image or --data" in run("visualize", make_cfg(data=None)).err
    assert [path.name for path in Path("pictures").iterdir()] == ["filters-000.png"]


def test_a_classifiers_map_lies_on_what_tells_the_class():
    rng, labels = np.random.default_rng(0), np.arange(128) % 2
    images, corners = rng.random((128, 16, 16, 3)) / 4, rng.integers(0, 12, (128, 2))
    for image, label, (top, left) in zip(images, labels, corners, strict=True):
        image[top : top + 4, left : left + 4, label] = 1
    trunk = [layers.Conv(8, 3, padding=1), layers.Activation("relu"), layers.AvgPool()]
    settings = {"batch": 16, "epochs": 20, "optimizer": "adam", "learning_rate": 0.03}
    net = nnet.build(
        [*trunk, layers.Connected(2), layers.Softmax()], (16, 16, 3), settings=settings
    )
    nnet.train(net, (images, labels), "run")
    for image, label, corner in zip(images[:4], labels, corners, strict=False):
        heat, found = evidence(learner_of(net), image)
        offset = np.unravel_index(heat.argmax(), heat.shape) - corner
        assert found["class"] == label and (offset >= 0).all() and (offset < 4).all()


def test_a_detectors_map_lies_on_its_box(trained, run):
    pixels, (row,) = picture(901, 64, 64, 1)
    heat, found = evidence(learner_of(nnet.load(trained / "best.safetensors")), pixels)
    place = (np.add(np.unravel_index(heat.argmax(), heat.shape), 0.5) / heat.shape)[::-1]
    assert found["class"] == row[0] and place == pytest.approx(row[1:3], abs=0.2)
    assert "batch.png" in run("visualize", trained / "best.safetensors").out


@pytest.mark.parametrize(("factor", "flag"), [(1, None), (0.02, "dies"), (50, "explodes")])
def test_init_flags_a_signal_out_of_scale(make_cfg, run, factor, flag):
    deep = "[convolutional] filters=16 size=3 pad=1 activation=leaky " * 5
    net = nnet.load(make_cfg(deep + "[connected] output=3 activation=linear [softmax]"))
    for parameter in net.parameters.values():
        parameter.value *= factor
    net.save("net.safetensors")
    output = run("init", "net.safetensors")
    assert f"output {flag}" in output.out if flag else "flagged" not in output.err


def test_valid_gives_each_class_and_averages_views(make_cfg, run):
    net, (images, labels) = nnet.train(make_cfg(max_batches=3), out="run"), stripes(30, 1)

    def scores(*options):
        return json.loads(run("valid", "run/last.safetensors", "--json", *options).out)

    plain, mirrored = (net.predict(x[..., None]) for x in (images, images[:, :, ::-1]))
    expected = -np.log((plain + mirrored)[np.arange(30), labels] / 2).mean()
    assert scores("--flips")["loss"] == pytest.approx(expected, rel=1e-4)

    larger = [Image.fromarray(x / np.float32(255)).resize((13, 13), 2) for x in images]
    larger = np.stack(larger)[..., None]
    views = [net.predict(larger[:, y : y + 12, x : x + 12]) for y, x in np.ndindex(2, 2)]
    expected = -np.log(np.mean(views, 0)[np.arange(30), labels]).mean()
    assert scores("--crops")["loss"] == pytest.approx(expected, rel=1e-2)

    for number, row in enumerate(scores("--per-class")["per_class"]):
        assert row["name"] == net.names[number] and row["images"] == 10
        assert row["recall"] == pytest.approx(np.mean(plain.argmax(1)[labels == number] == number))
    assert "columns" in run("valid", "run/last.safetensors", "--per-class").out


def test_a_detectors_mirrored_boxes_come_back_to_their_places(trained, run):
    words = "valid", trained / "last.safetensors", "--json"
    assert json.loads(run(*words, "--flips").out)["map50"] > 0.8
    assert "--crops is for classify" in run(*words, "--crops", status=2).err
