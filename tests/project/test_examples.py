"""Each program in examples/ runs as its user would run it, and does what it says."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import nnet
from tests.helpers import ROOT
from tests.tasks.detect.shapes import picture


def output_of(name, *arguments, path=ROOT, epochs=None):
    program = ROOT / f"examples/{name}.py"
    if epochs:
        text = re.sub(r'(epochs(=|": ))\d+', rf"\g<1>{epochs}", program.read_text())
        (program := Path("shortened.py")).write_text(text)
    words = [sys.executable, program, *arguments]
    environment = os.environ | {"PYTHONPATH": str(path)}
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def figure(output, title="accuracy"):
    return float(re.findall(rf"{title} ([0-9.]+)", output)[-1])


@pytest.mark.parametrize("name", ["custom_layer", "own_loop", "sampler"])
def test_it_learns(name):
    assert figure(output_of(name)) > 0.8


def test_autoencoder():
    assert figure(output_of("autoencoder"), "variance explained") > 0.85
    with Image.open("restored.png") as pairs:
        assert pairs.size == (12 * 28, 2 * 28)


def test_transformer():
    assert figure(output_of("transformer", epochs=1)) > 0.6


def test_the_transformers_cfg(run):
    assert figure(run("train", "transformer", "--set", "epochs=1").out, "top-1") > 0.6


def test_variational():
    assert figure(output_of("variational", epochs=1), "unseen loss") < 300  # 544 untrained


def test_diffusion():
    assert figure(output_of("diffusion", epochs=1), "loss") < 0.4  # 1.3 untrained
    assert Path("drawn.png").exists()


def test_gan():
    assert figure(output_of("gan", epochs=1), "spread") > 0.6


def test_contrastive():
    output = output_of("contrastive", epochs=3)
    assert figure(output, "\ntrained accuracy") > figure(output, "untrained accuracy")


def test_adversarial():
    output = output_of("adversarial")
    assert figure(output, "adversarial accuracy") < figure(output, "random accuracy") - 0.1


def test_features(hub_resnet):
    pytest.importorskip("sklearn")
    assert figure(output_of("features")) > 0.7


@pytest.mark.parametrize("letterbox", [0, 1])
def test_onnx_boxes(trained, tmp_path, letterbox):
    pytest.importorskip("onnxruntime")
    network = nnet.load(trained / "best.safetensors", settings={"letter_box": letterbox})
    network.save("detector.onnx")
    Image.fromarray(picture(905, 72, 96)[0]).save("photo.png")
    (tmp_path / "nnet.py").write_text("raise SystemExit('the example must do without nnet')")
    output = output_of("onnx_boxes", "detector.onnx", "photo.png", path=tmp_path)
    found, expected = (
        sorted((box["name"], *box["box"]) for box in boxes if box["score"] > 0.5)
        for boxes in (
            map(json.loads, output.splitlines()),
            network.infer("photo.png")[0]["predictions"],
        )
    )
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(found, expected, strict=True):
        assert ours == pytest.approx(theirs, abs=2)
