"""precision=, from every way in to what a run stores."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet import layers
from nnet.backends import Cpu
from nnet.formats.cfg.shipped import editions_of, shipped_cfg
from nnet.formats.cfg.text import read_cfg
from nnet.learner.learner import learner_of
from nnet.report.profile import training_programs
from tests.helpers import ROOT, assert_close, cfg_text

needs_16_bits = pytest.mark.skipif(
    not Cpu().gains_from("mixed"), reason="this processor gains nothing from 16 bits"
)
RELEASED_RECIPES = json.loads((ROOT / "tests/released/recipes.json").read_text())
CONV = "[convolutional] filters=96 size=3 pad=1 batch_normalize=1 activation=relu"
NET = "[net] height=15 width=15 channels=3 batch=8 max_batches=6 valid_fraction=0.2"
IMAGES = np.random.default_rng(0).random((40, 15, 15, 3), np.float32)
LABELS = np.arange(40) % 3


def write_cfg(keys=""):
    layers = f"{CONV} {CONV} [avgpool] [connected] output=3 activation=linear [softmax]"
    Path("wide.cfg").write_text(cfg_text(f"{NET} {keys} {layers}"))
    np.savez("images.npz", x=IMAGES, y=LABELS)
    return "wide.cfg"


def bits_of(network):
    return b"".join(parameter.value.tobytes() for parameter in network.parameters.values())


def trained(out, keys="", **options):
    return nnet.train(write_cfg(keys), (IMAGES, LABELS), out, **options)


def rounds_in_training(network):
    return any(
        s.bits == 16 for program in training_programs(learner_of(network)) for s in program.steps
    )


def rounds_in_prediction(network):
    return any(s.bits == 16 for s in learner_of(network).model.runner.prediction(8).program.steps)


@needs_16_bits
@pytest.mark.parametrize(
    ("keys", "argument", "in_training", "in_prediction"),
    [
        ("", None, False, False),
        ("precision=mixed", None, True, False),
        ("", "mixed", True, True),
        ("precision=mixed", "float32", False, False),
    ],
)
def test_the_key_governs_training_and_the_argument_everything(
    keys, argument, in_training, in_prediction
):
    network = nnet.load(write_cfg(keys), precision=argument)
    refitted = pickle.loads(pickle.dumps(network))
    refitted.fit_classes(5)
    for same in (network, network.resized(20, 20), refitted):
        assert (rounds_in_training(same), rounds_in_prediction(same)) == (
            in_training,
            in_prediction,
        )


@needs_16_bits
def test_built_networks_compiled_functions_and_passes():
    def results(precision):
        stack = [layers.Conv(96, 3, seed=1), layers.Conv(96, 3, seed=2)]
        network = nnet.build(stack, (15, 15, 3), precision=precision)
        compiled = nnet.compile(lambda x: network(x), precision=precision)
        passed = network.forward(IMAGES).output
        return network.predict(IMAGES), network(IMAGES), passed, compiled(IMAGES)

    for ours, exact in zip(results("mixed"), results("float32"), strict=True):
        assert ours.dtype == np.float32 and not np.array_equal(ours, exact)
        assert_close(ours, exact, 1e-2)


@needs_16_bits
def test_the_same_bits_on_any_threads_by_any_way_in_and_across_a_resume():
    whole = bits_of(trained("whole", "precision=mixed", threads=1))
    assert whole != bits_of(trained("float32"))
    assert whole == bits_of(trained("argument", precision="mixed", threads=5))
    assert whole == bits_of(nnet.train("argument/final.cfg", (IMAGES, LABELS), "again"))
    stop = [lambda progress: progress.step == 3]
    trained("cut", precision="mixed", callbacks=stop, threads=3)
    assert whole == bits_of(trained("cut", "precision=mixed", resume=True, threads=2))


def test_a_run_keeps_its_precision():
    trained("run", precision="mixed", callbacks=[lambda progress: progress.step == 3])
    with pytest.raises(nnet.Error, match="that run had precision mixed, and this one has float32"):
        trained("run", resume=True)


@needs_16_bits
def test_a_refused_run_leaves_the_precision_as_it_was():
    network = nnet.load(write_cfg())
    with pytest.raises(nnet.Error):
        nnet.train(network, "no such data", precision="mixed")
    assert not rounds_in_training(network)


@needs_16_bits
def test_a_nan_reaches_the_loss_and_changes_nothing():
    network, images = nnet.load(write_cfg("precision=mixed")), np.tile(IMAGES, (2, 1, 1, 1))
    before, images[3, 4, 5, 1] = bits_of(network), np.nan
    assert np.isnan(network.train_step(images, np.tile(LABELS, 2)))
    assert bits_of(network) == before


def test_without_16_bit_products_mixed_is_float32(monkeypatch, run):
    monkeypatch.setenv("NNET_ISA", "baseline")
    assert bits_of(trained("a", "precision=mixed")) == bits_of(trained("b"))
    assert "mixed, which is float32 here" in run("bench", "wide.cfg", "--precision=mixed")[1]


@needs_16_bits
def test_commands_say_what_they_chose(run):
    said = run("train", write_cfg(), "--data=images.npz", "--out=run", "--precision=mixed")[1]
    assert "precision: mixed, with 16 bits" in said
    timed = json.loads(run("bench", "run/final.cfg", "--json")[0])
    chosen = {(row["layer"], row["precision"]) for row in timed["layers"] if row["gflops"]}
    assert timed["precision"] == "mixed" and {(3, "float32"), (1, "int16")} <= chosen
    losses = [
        json.loads(run("valid", "run/last.safetensors", "--json", *flag)[0])["loss"]
        for flag in ((), ("--precision=float32",), ("--precision=mixed",))
    ]
    assert losses[0] == losses[1] != losses[2] == pytest.approx(losses[0], 1e-3)


@pytest.mark.parametrize("precision", ["mixd", "bfloat16", 16, ""])
def test_an_unknown_precision_is_refused(precision):
    for call in (
        lambda: nnet.load("net", precision=precision),
        lambda: nnet.build([layers.Conv(4, 3)], (8, 8, 3), precision=precision),
        lambda: nnet.train("net", precision=precision),
        lambda: nnet.compile(abs, precision=precision),
    ):
        with pytest.raises(nnet.Error, match=r"unknown precision.*mixed"):
            call()
    with pytest.raises(nnet.Error, match="precision=bfloat16"):
        nnet.load(write_cfg("precision=bfloat16"))


@pytest.mark.parametrize("name", RELEASED_RECIPES)
def test_every_released_recipe_of_a_shipped_cfg_is_an_edition(name):
    editions = [edition.net.entries for edition in editions_of(read_cfg(shipped_cfg(name)))]
    recipes = [{key: entry.value for key, entry in entries.items()} for entries in editions]
    assert all(released in recipes for released in RELEASED_RECIPES[name])


def released_copy(name):
    """The shipped cfg as it was first released."""
    keys = "".join(f"{key}={value}\n" for key, value in RELEASED_RECIPES[name][0].items())
    text = shipped_cfg(name).read_text()
    Path(f"{name}.cfg").write_text(f"[net]\n{keys}{text[text.index('[convolutional]') :]}")
    return f"{name}.cfg"


@pytest.mark.parametrize("settings", [{}, {"max_batches": 4, "momentum": 0.5}])
def test_a_run_of_a_shipped_cfg_resumes_with_its_earlier_recipe(settings):
    def run(cfg, out, last, **options):
        stop = [lambda progress: progress.step == last]
        keys = settings | {"data": "fashion-sample", "valid_fraction": 0.01}
        return nnet.train(cfg, out=out, callbacks=stop, settings=keys, **options)

    old = released_copy("fashion")
    whole = run(old, "whole", 4)
    run(old, "cut", 2)
    assert bits_of(run("fashion", "cut", 4, resume=True)) == bits_of(whole)
    assert read_cfg("cut/final.cfg").keys() == read_cfg("whole/final.cfg").keys()
    with pytest.raises(nnet.Error, match="that run had seed 0"):
        run("fashion", "cut", 5, resume=True, seed=1)


def test_a_study_of_a_shipped_cfg_resumes_with_its_earlier_recipe(run):
    pytest.importorskip("optuna")
    options = "--space=momentum=0.5:0.9", "--data=fashion-sample", "--set=max_batches=2", "--out=s"
    run("tune", released_copy("fashion"), *options, "--trials=1")
    run("tune", "fashion", *options, "--trials=2", "--resume")
    first, second = (read_cfg(f"s/trial-{n}/final.cfg").keys() for n in range(2))
    assert first | {"momentum": ""} == second | {"momentum": ""}


def test_resuming_where_there_is_no_run_makes_one_folder():
    nnet.train("net", resume=True, settings={"max_batches": 1})
    assert [path.name for path in Path("runs").iterdir()] == ["net-1"]
