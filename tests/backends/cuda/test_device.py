"""The cuda device as its users meet it."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet import layers
from nnet.data import Loader, open_data
from nnet.layers.base import settings_of
from nnet.layers.layer import KINDS
from nnet.learner.learner import learner_of
from nnet.report.profile import random_batch
from nnet.training.trainer import Trainer
from tests.helpers import ROOT, assert_close, digest, normal, stripes
from tests.tasks.detect.shapes import TWO_HEADS, write_cfg, write_shapes

pytestmark = [pytest.mark.standin, pytest.mark.usefixtures("strict")]

IMAGES, LABELS = stripes(16, 0)[0][..., None], stripes(16, 0)[1]


def losses(run):
    lines = Path(run, "metrics.jsonl").read_text().splitlines()
    return {line["step"]: line["loss"] for line in map(json.loads, lines)}


def test_the_commands_give_the_cpus_results(run, make_cfg, device, order):
    cfg = make_cfg(subdivisions=3, normalize="dataset", label_smooth_eps=0.1, valid_every=7)
    with pytest.warns(nnet.InputWarning, match="Darknet does not normalise"):
        nnet.train(cfg, out="cpu")
    assert f"{device}: " in run("train", cfg, "--out", "gpu", "--device", device).err
    assert list(losses("gpu")) == list(range(1, 25))
    assert_close(list(losses("gpu").values()), list(losses("cpu").values()), 1e-3)
    scores = [
        json.loads(run("valid", f"{trained}/last.safetensors", "--json", "--device", where).out)
        for trained, where in (("gpu", "cpu"), ("cpu", device))
    ]
    assert scores[0].pop("intervals") == scores[1].pop("intervals")
    assert scores[0] == pytest.approx(scores[1], abs=1e-3) and scores[0]["top1"] > 0.9
    assert run("init", cfg, "--device", device).out.count("\n") == run("init", cfg).out.count("\n")
    assert "expected GPU memory" in run("check", cfg, "--device", device).out


def test_bench_names_what_runs_as_the_reference(run, make_cfg, device):
    cfg = make_cfg("[conv] filters=4 size=3 activation=selu [connected] output=3 [softmax]")
    rows = json.loads(run("bench", cfg, "--device", device, "--json").out)["layers"]
    kernels = [row["kernel"] for row in rows if (row["layer"], row["pass"]) == (0, "forward")]
    assert kernels == ["float32 128x32", "reference"]
    assert "reference" in run("bench", cfg, "--device", device, "--inference").out


def test_files_move_between_devices_whole(make_cfg, device):
    cfg = make_cfg(optimizer="adam", max_batches=3)
    trained = nnet.train(cfg, out="run", device=device)
    nnet.load("run/last.safetensors").save("cpu.safetensors")
    nnet.load("cpu.safetensors", device=device).save("gpu.safetensors")
    assert Path("gpu.safetensors").read_bytes() == Path("run/last.safetensors").read_bytes()
    for weights in ("run/final.weights", "cpu.safetensors"):
        assert digest(nnet.load(cfg, weights, device)) == digest(trained)


def test_a_stopped_run_resumes_to_the_same_bits(make_cfg, device):
    cfg = make_cfg(max_batches=12)
    with (
        pytest.raises(nnet.Interrupted),
        Trainer(nnet.load(cfg, device=device), None, "stopped") as trainer,
    ):
        for progress in trainer.steps():
            if progress.step == 2:
                signal.raise_signal(signal.SIGTERM)
    assert nnet.load("stopped/last.safetensors").step == max(losses("stopped")) < 6
    resumed = nnet.train(cfg, out="stopped", resume=True, device=device)
    assert digest(resumed) == digest(nnet.train(cfg, out="whole", device=device))
    assert losses("stopped") == losses("whole")


@pytest.mark.parametrize("fault", [nnet.TrainingError, KeyError])
def test_a_fault_leaves_the_state_before_it_though_the_next_step_has_started(
    make_cfg, device, fault
):
    def spoil(image, target, rng):
        seen.append(target)
        if len(seen) == 40 and fault is KeyError:
            raise KeyError
        return np.full(image.shape, np.nan) if len(seen) == 40 else image, target

    cfg, source, seen = make_cfg(), open_data("stripes").train, []
    network, good = (nnet.load(cfg, device=device) for _ in range(2))
    with pytest.raises(fault):
        nnet.train(network, Loader(source, 16, augment=spoil, workers=0), "run")
    for batch, _ in zip(Loader(source, 16), range(network.step), strict=False):
        good.train_step(batch.images, batch.targets)
    assert digest(network) == digest(good) and list(losses("run")) == [1, 2][: network.step]
    assert network.step == 2 or fault is KeyError
    assert np.isfinite(network.train_step(IMAGES, LABELS))


def test_cupy_arrays_go_in_and_come_out(make_cfg, cupy, device):
    ours, theirs = (nnet.load(make_cfg(), device=where) for where in (device, "cpu"))
    with cupy.cuda.Device(int(device[5:])):
        x, labels = cupy.asarray(np.repeat(IMAGES, 2, 0))[::2], cupy.asarray(LABELS)
    assert_close(ours.train_step(x, labels), theirs.train_step(IMAGES, LABELS), 1e-4)
    first, _ = ours.predict(x), ours.predict(x[::-1])
    assert isinstance(first, cupy.ndarray) and isinstance(ours.predict(IMAGES), np.ndarray)
    assert_close(first.get(), theirs.predict(IMAGES), 1e-4)
    assert ours.predict(x[:0]).shape == (0, 3) and ours.infer(x[0]) == ours.infer(IMAGES[0])
    bias = ours.parameters["3.connected.bias"]
    bias.value = [0, 0, 99]
    assert isinstance(bias.grad, cupy.ndarray) and (ours.predict(IMAGES).argmax(1) == 2).all()
    with pytest.raises(nnet.Error, match=f"array is on {device}, and the network on cpu"):
        theirs.predict(x)
    with pytest.raises(nnet.Error, match="label 2 is outside"):
        nnet.load(make_cfg("[connected] output=2 [softmax]"), device=device).train_step(x, labels)


def test_a_caller_may_change_streams(make_cfg, cupy):
    ours, theirs = (nnet.load(make_cfg(), device=where) for where in ("cuda", "cpu"))
    for _ in range(2):
        with cupy.cuda.Stream(non_blocking=True):
            assert_close(ours.predict(IMAGES), theirs.predict(IMAGES), 1e-4)
        for network in (ours, theirs):
            network.parameters["3.connected.bias"].value = [0, 0, 9]


def test_a_layer_stays_on_the_device_of_its_first_input(cupy, device):
    x, conv = normal(0, 2, 9, 9, 8), layers.Conv(4, 3)
    with cupy.cuda.Device(int(device[5:])):
        shifted = cupy.asarray(np.append(np.float32(0), x))[1:].reshape(x.shape)  # misaligned
    y, back = conv.vjp(shifted)
    assert_close(y.get(), layers.Conv(4, 3, seed=0)(x))
    assert back(y).device.id == conv.parameters["weight"].grad.device.id == int(device[5:])
    nnet.gradcheck(conv, shifted)
    for call in (lambda: conv(x), lambda: back(y.get())):
        with pytest.raises(nnet.Error, match=f"lie on cpu and {device}"):
            call()


@pytest.mark.parametrize(
    "layer",
    [
        layers.Conv(4, 3, 2, 1, groups=2),
        layers.BatchNorm(),
        layers.MaxPool(3, 2),
        layers.LocalAvgPool(3, 2),
        layers.Dropout(),
        layers.Softmax(),
        *map(layers.Activation, nnet.ir.activations.ACTIVATIONS),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:.*same random numbers")  # twins are wanted
def test_float64_runs_as_the_reference_on_cupy(cupy, layer):
    x, twin = normal(0, 2, 5, 6, 4, dtype=float), type(layer)(**settings_of(layer))
    (y, back), (expected, twins_back) = layer.vjp(cupy.asarray(x)), twin.vjp(x)
    assert_close(y.get(), expected, 1e-12)
    assert_close(back(y * y).get(), twins_back(expected * expected), 1e-9)


def test_a_users_layer_needs_no_change(make_cfg, device, monkeypatch):
    monkeypatch.setitem(KINDS, "noisy", type("Placeholder", (), {}))  # restored afterwards

    @nnet.register("noisy")
    class Noisy(nnet.Layer):
        def __init__(self):
            super().__init__()
            self.conv = layers.Conv(4, 3, padding=1)

        def build(self, rng, shape):
            self.parameters["gain"] = nnet.Parameter(np.ones(shape[-1]))

        def forward(self, ctx, x):
            y, back = self.conv.vjp(x, training=ctx.training)
            y = ctx.xp.tanh(y) + 0.1 * ctx.rng.normal(size=y.shape)
            return y * self.parameters["gain"].value, (y, back)

        def backward(self, ctx, saved, dy):
            self.parameters["gain"].grad += (saved[0] * dy).sum(axis=(0, 1, 2))
            return saved[1]((dy * self.parameters["gain"].value).astype(np.float32))

    cfg = make_cfg(
        "[conv] filters=4 [noisy] [crop] crop_height=9 crop_width=9 [connected] output=3 [softmax]"
    )
    ours, theirs = (nnet.load(cfg, device=where) for where in (device, "cpu"))
    for _ in range(3):
        assert_close(*(net.train_step(IMAGES, LABELS) for net in (ours, theirs)), 1e-4)
    for name, parameter in ours.parameters.items():
        assert_close(parameter.value.get(), theirs.parameters[name].value, 1e-4)


def test_too_little_memory_is_explained(run, make_cfg, device):
    # Each tensor, of 7.5 GB, is within nnet's limit, but no card holds forty.
    block = "[conv] filters=64 batch_normalize=1 "
    cfg = make_cfg(f"{block} [upsample] stride=32 {block * 40} [avgpool] [softmax]")
    error = run("bench", cfg, "--set", "batch=200", "--device", device, status=2).err
    assert "has too little memory" in error and "use more subdivisions" in error


@pytest.mark.parametrize(
    "name",
    [
        "activations_channelwise",
        "deconvolutional",
        "detection",
        "local",
        "normalization",
        "region_ab",
        "reorg",
        "scale_channels_sam",
        "yolo_ciou_new_coords",
        "yolo_two_heads",
    ],
)
def test_rare_layers_and_detection_heads(name, device, cupy):
    stem = ROOT / "tests/darknet_cases" / name
    detects = name.startswith(("yolo", "region", "detection"))
    Path("a.cfg").write_text(stem.with_suffix(".cfg").read_text() + "\n[cost]" * (not detects))
    cpu, gpu = (
        nnet.load("a.cfg", stem.with_suffix(".weights"), where) for where in ("cpu", device)
    )
    x, targets = random_batch(learner_of(cpu), 2)
    assert_close(gpu.predict(x), cpu.predict(x), 1e-4)
    with cupy.cuda.Device(int(device[5:])):
        assert_close(gpu.predict(cupy.asarray(x)).get(), cpu.predict(x), 1e-4)
    assert gpu.train_step(x, targets) == pytest.approx(cpu.train_step(x, targets), rel=1e-4)
    assert_close(
        learner_of(gpu).model.runner.weights.gradients.get(),
        learner_of(cpu).model.runner.weights.gradients,
        1e-3,
    )


def test_a_detector_is_fine_tuned_as_on_the_cpu(device):
    write_shapes(train=8, valid=2)
    cfg = write_cfg(
        TWO_HEADS + " random=1",
        batch=2,
        max_batches=3,
        optimizer="sgd",
        learning_rate=1e-4,
        height=32,
        width=32,
    )
    nnet.load(cfg, settings={"yolo.classes": 5}).save("five.weights")
    for where in ("cpu", device):
        nnet.train(
            cfg, out=where[:3], weights="five.weights", fit_classes=True, freeze=1, device=where
        )
    assert_close(list(losses("cud").values()), list(losses("cpu").values()), 1e-3)
