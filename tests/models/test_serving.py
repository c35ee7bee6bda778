"""Prediction in every precision, as a server uses it."""

import gc
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import nnet
from nnet import layers, ops
from nnet.backends import Cpu
from nnet.engine.compiler import Compiler
from nnet.learner.learner import learner_of
from tests.helpers import BRANCHING, assert_close, cfg_text, digest, normal

needs_bytes = pytest.mark.skipif(
    not Cpu().gains_from("int8"), reason="this processor has no 8-bit products"
)
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
every_precision = pytest.mark.parametrize("precision", ["float32", "mixed", "int8"])
WIDE = """
    [convolutional] filters=48 size=7 stride=2 pad=1 batch_normalize=1 activation=relu
    [convolutional] filters=160 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky
    [convolutional] filters=160 size=3 pad=1 groups=160 batch_normalize=1 activation=relu6
    [convolutional] filters=160 size=1 batch_normalize=1 activation=linear
    [shortcut] from=-3 activation=linear
    [convolutional] filters=160 size=3 pad=1 batch_normalize=1 activation=relu
    [maxpool] size=2 stride=2
    [connected] output=256 activation=relu
    [connected] output=3 activation=linear
    [softmax]
"""
IMAGES = np.random.default_rng(0).random((13, 48, 40, 3), np.float32)
LABELS = np.arange(13) % 3


def write_cfg(words=WIDE, keys=""):
    net = "[net] height=48 width=40 channels=3 batch=4 max_batches=3 valid_fraction=0.3"
    Path("wide.cfg").write_text(cfg_text(f"{net} {keys} {words}"))
    return "wide.cfg"


def modern(x):
    """Sums over an image's pixels, in every way that there is."""
    x = ops.silu(layers.GroupNorm(4)(layers.Conv(32, 3, padding=1)(x)))
    x = layers.GroupNorm(4)(layers.Conv(32, 3, padding=1, groups=32)(x))
    x = layers.GroupNorm(4)(layers.MaxPool(2)(layers.Conv(136, 3, padding=1)(x)))
    x = layers.GroupNorm(8)(layers.Conv(136, 1)(x * ops.sigmoid(x.mean((1, 2), keepdims=True))))
    x = layers.GroupNorm(8)(layers.Conv(136, 3, 2)(ops.tanh(x)) ** 2)
    x = x + layers.Attention(2)(layers.LayerNorm()(x))
    return layers.Linear(5)(x - x.mean((1, 2, 3), keepdims=True)).mean((1, 2))


NETWORKS = {
    "wide": lambda **options: nnet.load(write_cfg(), **options),
    "branching": lambda **options: nnet.load(write_cfg(BRANCHING), **options),
    "modern": lambda **options: nnet.build(modern, IMAGES.shape[1:], **options),
}


def program_of(network, images=1):
    return learner_of(network).model.runner.prediction(images).program


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("precision", ["mixed", "int8"])
@pytest.mark.parametrize("always_rounds", [False, True])
def test_an_image_gives_the_same_bits_in_any_batch_on_any_threads(
    name, precision, always_rounds, monkeypatch
):
    monkeypatch.setattr(Cpu, "always_rounds", always_rounds)
    network = NETWORKS[name](precision=precision, threads=2)
    alone = np.concatenate([network.predict(image[None]) for image in IMAGES])
    assert_close(alone, NETWORKS[name]().predict(IMAGES), {"mixed": 5e-3, "int8": 0.1}[precision])
    mates = np.concatenate([IMAGES[:2], 1000 * IMAGES[2:5], np.nan * IMAGES[5:7]])
    for threads in (1, 3, 24):
        network = NETWORKS[name](precision=precision, threads=threads)
        for images in (IMAGES, IMAGES[:3], IMAGES[:1]):
            assert network.predict(images).tobytes() == alone[: len(images)].tobytes()
        assert network.predict(mates)[:2].tobytes() == alone[:2].tobytes()


@every_precision
def test_no_size_of_batch_is_planned_twice(precision, monkeypatch):
    network, sizes = nnet.load(write_cfg(), precision=precision), [3, 1, 13, 2, 7, 4, 5, 12, 6]
    first = [network.predict(IMAGES[:size]) for size in sizes]
    monkeypatch.delattr(Compiler, "compile")
    for size, expected in zip(sizes, first, strict=True):
        assert network.predict(IMAGES[:size]).tobytes() == expected.tobytes()


def resident_bytes():
    gc.collect()
    return 1024 * int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0])


@needs_linux
@every_precision
def test_more_sizes_of_batch_cost_little_memory(precision):
    stack = [layers.Conv(256, 3, padding=1), layers.Conv(256, 3, padding=1), layers.AvgPool()]
    network, images = (
        nnet.build(stack, (16, 16, 256), precision=precision),
        normal(0, 24, 16, 16, 256),
    )
    for size in (24, 1):
        network.predict(images[:size])
    before = resident_bytes()
    for size in range(2, 24):
        network.predict(images[:size])
    assert resident_bytes() - before < 40e6  # on their own, their tensors would take 200 MB


@every_precision
def test_programs_share_their_packed_filters(precision):
    network = nnet.load(write_cfg(), precision=precision)
    kept = [sum(k.kept_floats for k in program_of(network, n)._kernels) for n in (1, 2, 3, 4, 13)]
    assert kept[0] > 0 and kept[1:] == [0] * 4


@every_precision
def test_changed_weights_reach_every_size_of_batch(precision):
    network, other = (nnet.load(write_cfg(), precision=precision, seed=seed) for seed in (1, 2))
    for size in (1, 2, 9):
        network.predict(IMAGES[:size])
    network.load_state_dict(other.state_dict())
    for size in (3, 2, 1, 9):
        assert network.predict(IMAGES[:size]).tobytes() == other.predict(IMAGES[:size]).tobytes()


class WeighsItself(nnet.Layer):
    def call(self, x):
        return ops.stack([x[n] @ x[n, 0] for n in range(x.shape[0])])


@every_precision
def test_filters_that_come_from_the_image_are_not_kept(precision):
    network = nnet.build([WeighsItself()], (6, 144, 144), precision=precision)
    for seed in range(3):
        x = normal(seed, 2, 6, 144, 144)
        assert_close(network.predict(x), x @ x[:, :1], 0.1)


@needs_bytes
def test_int8_by_every_way_in(run):
    np.savez("images.npz", x=IMAGES, y=LABELS)
    run("train", write_cfg(), "--data=images.npz", "--out=run")
    network, exact = (nnet.load("run/last.safetensors", precision=p) for p in ("int8", None))
    for same in (network, pickle.loads(pickle.dumps(network)), network.resized(48, 40)):
        assert {8, 32} <= {step.bits for step in program_of(same).steps}
        assert same.predict(IMAGES).tobytes() == network.predict(IMAGES).tobytes()
    losses = [
        json.loads(run("valid", "run/last.safetensors", "--json", f"--precision={p}")[0])["loss"]
        for p in ("float32", "int8")
    ]
    assert losses[0] != losses[1] == pytest.approx(losses[0], 0.1)
    for flags in (["--inference"], []):
        timed = run("bench", "wide.cfg", "--precision=int8", "--json", *flags)
        assert "int8" in {row["precision"] for row in json.loads(timed.out)["layers"]}
        assert "precision: int8, with 8 bits" in timed.err
    network.save("again.safetensors")
    exact.save("same.safetensors")
    assert Path("again.safetensors").read_bytes() == Path("same.safetensors").read_bytes()


def test_without_8_bit_products_int8_is_float32(monkeypatch, run):
    monkeypatch.setenv("NNET_ISA", "baseline")
    cfg = write_cfg(WIDE.replace("output=256", "output=2048"))
    asked, exact = (nnet.load(cfg, precision=p) for p in ("int8", None))
    alone = np.concatenate([exact.predict(image[None]) for image in IMAGES])
    assert asked.predict(np.tile(IMAGES, (2, 1, 1, 1))).tobytes() == 2 * alone.tobytes()
    assert "int8, which is float32 here" in run("bench", "wide.cfg", "--precision=int8").err


@pytest.mark.parametrize("isa", [None, "baseline"])
def test_training_in_int8_is_refused_and_changes_nothing(run, monkeypatch, isa):
    monkeypatch.setenv("NNET_ISA", isa or "")
    np.savez("images.npz", x=IMAGES, y=LABELS)
    network = nnet.load(write_cfg(), precision="int8")
    before, compiled = digest(network), nnet.compile(lambda x: network(x).sum(), precision="int8")
    for call in (
        lambda: network.train_step(IMAGES, LABELS),
        lambda: nnet.train(network, "images.npz", "run"),
        lambda: nnet.train("wide.cfg", "images.npz", "run", precision="int8"),
        lambda: nnet.load("wide.cfg", settings={"precision": "int8"}),
        lambda: network.forward(IMAGES, training=True),
        lambda: network.forward(IMAGES, training=False).backward(np.ones((13, 3))),
        lambda: compiled.backprop(IMAGES),
        lambda: compiled.vjp(IMAGES, training=False)[1](1.0),
    ):
        with pytest.raises(nnet.Error, match="int8 only predicts"):
            call()
    options = "wide.cfg", "--data=images.npz", "--out=run", "--precision=int8"
    assert "int8 only predicts" in run("train", *options, status=2).err
    Image.new("RGB", (9, 9)).save("a.png")
    drawn = run("visualize", "wide.cfg", "--image=a.png", "--out=run", "--precision=int8", status=2)
    assert "int8 only predicts" in drawn.err
    assert digest(network) == before and not Path("run").exists()
    assert nnet.train(network, "images.npz", "run", precision="float32").step == 3


@pytest.mark.parametrize("precision", ["float32", "mixed", "int8", "float64"])
def test_a_pickled_function_keeps_its_precision(precision):
    compiled, x = (
        nnet.compile(layers.Conv(96, 3, seed=1), precision=precision),
        normal(0, 1, 40, 40, 96),
    )
    assert compiled(x).tobytes() == pickle.loads(pickle.dumps(compiled))(x).tobytes()


@needs_linux
def test_a_loaded_checkpoint_holds_its_weights_and_no_more():
    large = "[connected] output=4096 activation=relu [connected] output=3 [softmax]"
    nnet.train(write_cfg(large, "adam=1 ema_alpha=0.9"), (IMAGES, LABELS), "run")
    weights, before = 4 * IMAGES[0].size * 4096, resident_bytes()
    assert Path("run/last.safetensors").stat().st_size > 4 * weights
    network = nnet.load("run/last.safetensors")
    for size in (1, 2, 3):
        network.predict(IMAGES[:size])
    assert resident_bytes() - before < 1.3 * weights


@pytest.mark.parametrize("has_room", [True, False])
def test_training_goes_on_from_a_checkpoint_that_has_been_overwritten(has_room, monkeypatch):
    trained = nnet.train(write_cfg(keys="adam=1 ema_alpha=0.9"), (IMAGES, LABELS), "run")
    if not has_room:
        monkeypatch.setattr(tempfile, "tempdir", "no such folder")
    loaded = nnet.load("run/last.safetensors")
    loaded.predict(IMAGES)
    shutil.copyfile("wide.cfg", "run/last.safetensors")
    for name, network in (("a", trained), ("b", loaded)):
        network.train_step(IMAGES, LABELS)
        network.save(f"{name}.safetensors")
    first, second = load_file("a.safetensors"), load_file("b.safetensors")
    assert first.keys() == second.keys() and any(key.endswith(".shadow") for key in first)
    assert all(np.array_equal(first[key], second[key]) for key in first)


def test_a_slim_export_has_the_weights_alone(run):
    trained = nnet.train(write_cfg(keys="adam=1 ema_alpha=0.9"), (IMAGES, LABELS), "run")
    run("export", "run/last.safetensors", "--slim", "--to=slim.safetensors")
    slim = nnet.load("slim.safetensors")
    assert load_file("slim.safetensors").keys() == trained.parameters.keys()
    assert (digest(slim), slim.names, slim.step) == (digest(trained), trained.names, 0)
    assert slim.predict(IMAGES).tobytes() == trained.predict(IMAGES).tobytes()
    assert np.isfinite(slim.train_step(IMAGES, LABELS))
    said = run("export", "slim.safetensors", "--to=same.safetensors", "--precision=int8").err
    assert "needs no conversion" in said and digest(nnet.load("same.safetensors")) == digest(
        trained
    )
