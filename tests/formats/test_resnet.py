"""ResNets from PyTorch, against their definition written out by the arrays' names."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from safetensors.numpy import load_file, save_file

import nnet
from nnet.learner.learner import learner_of
from tests.helpers import assert_close, make_classes

SMALL = {"height": 64, "width": 64}
DEPTHS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}


@cache
def state_dict(name, classes=7):
    rng, arrays = np.random.default_rng(0), {}

    def add(conv, norm, inputs, outputs, size):
        spread = (inputs * size**2) ** -0.5
        arrays[f"{conv}.weight"] = rng.normal(0, spread, (outputs, inputs, size, size))
        for key in ("weight", "bias", "running_mean", "running_var"):
            arrays[f"{norm}.{key}"] = rng.random(outputs) + (0.5 if key[-1] in "tr" else -0.5)

    add("conv1", "bn1", 3, inputs := 64, 7)
    for stage, count in enumerate(DEPTHS[name]):
        width = 64 << stage
        plan = [(width, 3)] * 2 if name == "resnet18" else [(width, 1), (width, 3), (4 * width, 1)]
        for block in (f"layer{stage + 1}.{number}" for number in range(count)):
            if inputs != plan[-1][0]:
                add(f"{block}.downsample.0", f"{block}.downsample.1", inputs, plan[-1][0], 1)
            for number, (outputs, size) in enumerate(plan, 1):
                add(f"{block}.conv{number}", f"{block}.bn{number}", inputs, outputs, size)
                inputs = outputs
    arrays |= {"fc.weight": rng.normal(0, 0.02, (classes, inputs)), "fc.bias": rng.random(classes)}
    counter = {"bn1.num_batches_tracked": np.array(5)}
    return {key: array.astype(np.float32) for key, array in arrays.items()} | counter


def logits_by_name(arrays, image):
    def windows(x, size, stride):
        padded = np.pad(x, [(size // 2,) * 2] * 2 + [(0, 0)])
        return sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride]

    def layer(x, conv, norm, stride=1):
        weight = arrays[f"{conv}.weight"]
        y = np.tensordot(windows(x, weight.shape[-1], stride), weight, [(2, 3, 4), (1, 2, 3)])
        y = (y - arrays[f"{norm}.running_mean"]) / np.sqrt(arrays[f"{norm}.running_var"] + 1e-5)
        return y * arrays[f"{norm}.weight"] + arrays[f"{norm}.bias"]

    x = (image - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    x = windows(layer(x, "conv1", "bn1", 2).clip(0), 3, 2).max((3, 4))
    for block in sorted({key[:8] for key in arrays if key.startswith("layer")}):
        count = 3 if f"{block}.conv3.weight" in arrays else 2
        y, stride = x, 2 if block[-1] == "0" and block != "layer1.0" else 1
        for n in range(1, count + 1):
            y = layer(y, f"{block}.conv{n}", f"{block}.bn{n}", stride if n == count - 1 else 1)
            y = y.clip(0) if n < count else y
        if f"{block}.downsample.0.weight" in arrays:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + y).clip(0)
    return arrays["fc.weight"] @ x.mean((0, 1)) + arrays["fc.bias"]


def assert_same_logits(network, arrays):
    image = np.random.default_rng(1).random(network.input_shape, np.float32)
    assert_close(network.predict(image[None], -2).ravel(), logits_by_name(arrays, image), 1e-4)


@pytest.mark.parametrize(("name", "prefix"), [("resnet18", "module."), ("resnet50", "")])
def test_a_local_file(name, prefix):
    save_file({prefix + key: array for key, array in state_dict(name).items()}, "r.safetensors")
    network = nnet.load(name, "r.safetensors", settings=SMALL | {"connected.output": 7})
    assert_same_logits(network, state_dict(name))


def test_fine_tuning_is_one_command(run):
    save_file(state_dict("resnet18"), "r.safetensors")
    make_classes("photos", cat=10, dog=10)
    small = "--set", "height=32", "--set", "width=32", "--set", "epochs=1", "--freeze", "backbone"
    words = "--weights", "r.safetensors", "--data", "photos", "--fit-classes", "--out", "run"
    run("train", "resnet18", *words, *small)
    network = nnet.load("run/last.safetensors")
    first = network.parameters["0.convolutional.weight"].value.transpose(3, 2, 0, 1)
    assert (
        network.names == ["cat", "dog"] and (first == state_dict("resnet18")["conv1.weight"]).all()
    )


def test_timms_preprocessing_is_pillows():
    save_file(state_dict("resnet18"), "model.safetensors")
    stated = {"interpolation": "bicubic", "crop_pct": 0.8, "mean": [0.5] * 3, "std": [0.25] * 3}
    Path("config.json").write_text(json.dumps({"pretrained_cfg": stated}))
    network = nnet.load("resnet18", "model.safetensors", settings=SMALL | {"connected.output": 7})
    network.save("kept.safetensors")
    network = nnet.load("kept.safetensors")
    assert learner_of(network).model.graph.normalization.std == (0.25,) * 3

    noise = np.random.default_rng(0).integers(40, 215, (50, 75, 3), np.uint8)
    photo = Image.fromarray(noise).resize((300, 200), Image.Resampling.BILINEAR)
    expected = photo.resize((120, 80), Image.Resampling.BICUBIC).crop((28, 8, 92, 72))
    assert np.abs(255 * learner_of(network).model.as_inputs([photo])[0][0] - expected).max() < 1.5


@pytest.mark.parametrize(
    ("cfg", "arrays", "message"),
    [
        ("resnet50", lambda: state_dict("resnet18"), "use the cfg of its depth"),
        ("resnet18", lambda: state_dict("resnet18"), "add --fit-classes"),
        ("resnet18", lambda: {"embeddings": np.zeros(3)}, "no ResNet with timm's"),
    ],
)
def test_a_misfit_is_explained(cfg, arrays, message):
    save_file(arrays(), "r.safetensors")
    with pytest.raises(nnet.Error, match=f"r.safetensors: .*{message}"):
        nnet.load(cfg, "r.safetensors")


def test_the_hubs_weights(hub_resnet):
    network = nnet.load("resnet18", "hf:timm/resnet18.a1_in1k")
    assert (
        learner_of(network).model.preprocess.bicubic,
        learner_of(network).model.preprocess.crop_fraction,
    ) == (True, 0.95)
    assert_same_logits(network, load_file(hub_resnet))


@pytest.mark.parametrize(("precision", "limit"), [("mixed", 0.02), ("int8", 0.2)])
@pytest.mark.usefixtures("hub_resnet")
def test_fewer_bits_move_the_published_logits_little(third_party, precision, limit):
    exact, rounded = (
        nnet.load("resnet18", "hf:timm/resnet18.a1_in1k", precision=p) for p in (None, precision)
    )
    photographs = sorted((third_party / "coffee/leaves/leaf").glob("*.jpg"))[:4]
    images = learner_of(exact).model.as_inputs(photographs)[0]
    logits = exact.predict(images, -2)
    assert np.sqrt(np.mean(np.square(rounded.predict(images, -2) - logits))) < limit * logits.std()


def test_a_last_layer_behind_a_dropout_loads_and_a_stray_array_does_not():
    arrays, settings = state_dict("resnet18"), SMALL | {"connected.output": 7}
    save_file({k.replace("fc.", "fc.1."): v for k, v in arrays.items()}, "r.safetensors")
    assert_same_logits(nnet.load("resnet18", "r.safetensors", settings=settings), arrays)
    save_file(arrays | {"conv1.bias": np.ones(64, np.float32)}, "r.safetensors")
    with pytest.raises(nnet.Error, match=r"no place for conv1\.bias"):
        nnet.load("resnet18", "r.safetensors", settings=settings)
