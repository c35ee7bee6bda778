"""Users' own layers and losses, with all that a built-in one can do."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet import layers
from nnet.learner.learner import learner_of
from tests.helpers import ROOT, assert_close, digest, normal
from tests.layers.inventions import LAYERS, Hinge, NoisyBlock, Pinball
from tests.training.ranks.launch import metrics, needs_mpi, nnet_on

pytestmark = pytest.mark.filterwarnings("ignore:Darknet has no")
IMPORT = "--import", "tests.layers.inventions"


@pytest.fixture
def cfg(make_cfg):
    return make_cfg(LAYERS, learning_rate=0.001, max_batches=60)


def test_gradcheck_takes_layers_and_losses():
    x = normal(0, 4, 3)
    nnet.gradcheck(NoisyBlock(2), normal(0, 2, 4, 4, 2), normal(1, 2, 4, 4, 2))
    nnet.gradcheck(Hinge(), x, [0, 2, 1, 1])
    nnet.gradcheck(Pinball(0.9), x[:, :1], x[:, 1])

    class Halved(Hinge):
        def loss(self, ctx, x, targets):
            losses, gradient = super().loss(ctx, x, targets)
            return losses, gradient / 2

    with pytest.raises(nnet.Error, match=r"Halved\(\): backward gives .* for input 0"):
        nnet.gradcheck(Halved(), x, [0, 2, 1, 1])


def test_they_learn_and_resume_to_the_same_bits(cfg):
    nnet.train(cfg, out="parts", callbacks=lambda progress: progress.step == 11)
    whole = nnet.train(cfg, out="whole")
    assert digest(nnet.train(cfg, out="parts", resume=True)) == digest(whole)
    assert metrics("whole")[-1]["top1"] > 0.9
    for name in ("2.noisy_block.norm.mean", "5.hinge.offset"):
        assert whole.parameters[name].value.all()


@needs_mpi
def test_ranks_are_subdivisions(cfg):
    nnet_on(2, "train", cfg, "--out", "many", *IMPORT)
    one = nnet.train(cfg, out="one", settings={"subdivisions": 2})
    many = nnet.load("many/last.safetensors")
    assert_close(
        learner_of(many).model.runner.weights.values,
        learner_of(one).model.runner.weights.values,
        1e-4,
    )


def test_tune_searches_their_keys(cfg, run, monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    run("tune", cfg, "--grid", "--space", "hinge.margin=0.5,2", "--out", "study", *IMPORT)
    trials = list(map(json.loads, Path("study/trials.jsonl").read_text().splitlines()))
    assert len(trials) == 2 and "margin=" in Path("study/best.cfg").read_text()
    assert learner_of(nnet.load("study/best.safetensors")).model.graph.nodes[-1].layer.margin in (
        0.5,
        2,
    )


def test_files_cause_no_import(cfg):
    nnet.load(cfg).save("model.safetensors")
    for model in (cfg, "model.safetensors"):
        words = [sys.executable, "-m", "nnet", "init", model]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(words, env=environment, capture_output=True, text=True)
        assert done.returncode == 2 and "noisy_block" in done.stderr and "--import" in done.stderr


def test_a_loss_on_numbers_finds_their_quantile():
    x, noise = normal(0, 2000, 2), np.random.default_rng(1).random(2000)
    settings = {"batch": 100, "epochs": 30, "learning_rate": 0.05, "policy": "cosine"}
    net = nnet.build([layers.Connected(1), Pinball(0.9)], (2,), settings=settings)
    nnet.train(net, (x, x @ (2, -1) + noise), "run")
    assert net.predict([[0.0, 0.0], [1.0, 1.0]])[:, 0] == pytest.approx([0.9, 1.9], abs=0.05)
    assert metrics("run")[-1]["valid_loss"] == pytest.approx(0.045, abs=0.01)


def test_a_held_batch_norm_follows_as_one_in_the_graph():
    x, block = normal(0, 4, 6, 6, 2), NoisyBlock(2)
    net = nnet.build(lambda x: Hinge()(layers.Connected(2)(block(x, x))), x.shape[1:])
    expected = 0.1 * block.conv(x).mean((0, 1, 2))
    net.train_step(x, [0, 1, 0, 1])
    assert_close(block.norm.parameters["mean"].value, expected, 1e-4)


def test_a_wrong_result_names_the_method():
    class Lazy(nnet.Loss):
        def loss(self, ctx, x, targets):
            return 0.0, x

    with pytest.raises(nnet.Error, match=r"Lazy.loss returned shape \(\), where \(4,\)"):
        nnet.build([layers.Connected(2), Lazy()], (3,)).train_step(normal(0, 4, 3), [0, 1, 0, 1])


def test_array_code_in_a_built_in_layers_subclass_is_not_ignored():
    with pytest.raises(nnet.Error, match="hold the built-in one"):

        class Doubled(layers.Conv):
            def forward(self, ctx, x):
                return 2 * x, None


def test_a_parameter_that_would_not_learn_is_refused():
    class Stray(nnet.Layer):
        def build(self, rng, shape):
            self.gain = nnet.Parameter(np.ones(1))

    class Late(nnet.Layer):
        def __init__(self):
            self.dense = layers.Connected(3)

        def forward(self, ctx, x):
            return self.dense(x) if ctx.training else x, None

    with pytest.raises(nnet.Error, match=r"Stray\.gain would be neither trained nor saved"):
        nnet.build([Stray()], (3,))
    with pytest.raises(nnet.Error, match=r"'dense\.bias' too late"):
        nnet.build([Late()], (3,)).forward(normal(0, 2, 3))


@nnet.register("twins")
class Twins(nnet.Layer):
    def __init__(self):
        self.parts = [layers.Connected(3), layers.Dropout(0.5), layers.Connected(3)]

    def forward(self, ctx, x):
        backs = []
        for part in self.parts:
            x, back = part.vjp(x, training=ctx.training)
            backs.append(back)
        return x, backs

    def backward(self, ctx, backs, dy):
        return backs[0](backs[1](backs[2](dy)))


def test_held_layers_draw_apart_and_alike_after_a_save():
    net, x = nnet.build([Twins(), layers.Softmax()], (3,)), normal(0, 8, 3)
    first, second = (net.parameters[f"0.twins.parts.{n}.weight"].value for n in (0, 2))
    assert (first != second).all()
    net.train_step(x, np.arange(8) % 3)
    net.save("net.safetensors")
    other = nnet.load("net.safetensors")
    assert other.train_step(x, np.arange(8) % 3) == net.train_step(x, np.arange(8) % 3)
