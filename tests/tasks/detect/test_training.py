"""Detection on the one trainer."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet.ir import operations as op
from nnet.learner.learner import learner_of
from nnet.report.profile import random_batch, training_programs
from nnet.training.trainer import Trainer
from tests.helpers import ROOT, assert_close, digest, normal
from tests.tasks.detect.shapes import (
    GRID,
    NAMES,
    REGION,
    TWO_HEADS,
    picture,
    write_cfg,
    write_shapes,
)
from tests.training.ranks.launch import metrics, needs_mpi, nnet_on

BUSY = {
    "mosaic": 1,
    "hue": 0.1,
    "subdivisions": 2,
    "max_batches": 125,
    "valid_every": 100,
    "batch": 4,
}
RANDOM = TWO_HEADS + " random=1 jitter=0.2"


def test_it_learns_and_boxes_come_in_the_images_pixels(trained):
    assert metrics(trained)[-1]["map50"] > 0.85
    network, (pixels, (row,)) = nnet.load(trained / "best.safetensors"), picture(901, 300, 480, 1)
    (record,) = network.infer(pixels)
    best, expected = record["predictions"][0], np.r_[row[1:3] - row[3:] / 2, row[3:]]
    assert (record["height"], record["width"], best["name"]) == (300, 480, NAMES[int(row[0])])
    assert np.divide(best["box"], (480, 300, 480, 300)) == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("layers", [REGION, GRID], ids=["region", "detection"])
def test_the_older_heads_learn_from_a_users_source(layers):
    cfg = write_cfg(layers, max_batches=300, learning_rate=0.003, policy="cosine", valid_every=300)
    nnet.train(cfg, [picture(seed) for seed in range(400)], "run")
    assert metrics("run")[-1]["map50"] > 0.25


def test_resuming_and_threads_keep_the_bits_at_random_sizes(shapes):
    cfg = write_cfg(RANDOM, checkpoint_every=17, **BUSY)
    whole, sizes = nnet.train(cfg, out="whole", threads=1), set()
    network = nnet.load(cfg, threads=3)
    with Trainer(network, None, "parts") as trainer:
        for progress in trainer.steps():
            sizes.add(learner_of(network).model.runner._step[1].shape.images[1:3])
            if progress.step == 22:
                break
    assert len(sizes) > 1 and (112, 112) in sizes
    assert digest(nnet.train(cfg, out="parts", resume=True, threads=2)) == digest(whole)
    assert metrics("parts")[-1]["per_class"] == metrics("whole")[-1]["per_class"]


@needs_mpi
def test_ranks_are_subdivisions(shapes):
    cfg = write_cfg(RANDOM, mosaic=1, batch=7, max_batches=5, optimizer="sgd", learning_rate=1e-4)
    nnet_on(2, "train", cfg, "--out", "many", "--freeze", 1)
    one = nnet.train(cfg, out="one", freeze=1, settings={"subdivisions": 2})
    assert_close(
        learner_of(nnet.load("many/last.safetensors")).model.runner.weights.values,
        learner_of(one).model.runner.weights.values,
        1e-4,
    )


@needs_mpi
def test_ranks_share_a_validation(trained, run):
    words = "valid", trained / "last.safetensors", "--json"
    assert json.loads(nnet_on(3, *words)[0]) == json.loads(run(*words).out)


def test_tune(shapes, run, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    cfg = write_cfg(TWO_HEADS.replace("classes=3", "classes=80"))
    output = run(
        "tune",
        cfg,
        "--fit-classes",
        "--grid",
        "--space",
        "yolo.ignore_thresh=0.5,0.7",
        "--out",
        "study",
    )
    assert "map50" in output.out and "2 finished" in output.out and "--fit-classes" in output.out
    assert nnet.load("study/best.safetensors").names == NAMES


@pytest.mark.parametrize("weights", ["last.safetensors", "final.weights"])
@pytest.mark.parametrize("stated", [3, 9], ids=["as trained", "edited by hand"])
def test_fit_classes_keeps_all_but_the_new_classes(trained, weights, stated):
    data = Path(write_shapes())
    data.write_text(data.read_text().replace("classes=3", "classes=4"))
    Path("shapes/shapes.names").write_text("blue\nnew\nred\nnewer")
    cfg = write_cfg(
        TWO_HEADS.replace("classes=3", f"classes={stated}"), learning_rate=0, max_batches=1
    )
    old = nnet.load(trained / "last.safetensors")
    new = nnet.train(cfg, out="run", weights=trained / weights, fit_classes=True, freeze=10)
    x = np.abs(normal(0, 2, 64, 64, 3)) / 3
    before, after = old.predict(x), nnet.load("run/final.cfg", "run/final.weights").predict(x)
    assert new.names == ["blue", "new", "red", "newer"]
    assert_close(after[..., :5], before[..., :5])
    assert (after[..., [6, 8]] == 0.5).all()
    assert_close(after[..., [5, 7]], before[..., [7, 5]])
    again = nnet.train(
        cfg, out="run", weights=trained / weights, fit_classes=True, freeze=10, resume=True
    )
    assert digest(again) == digest(new)


def test_fit_classes_on_a_classifier(make_cfg, run):
    nnet.load(make_cfg(), settings={"3.output": 7}).save("seven.weights")
    assert (
        "seem to be for 7 classes"
        in run("train", make_cfg(), "--weights", "seven.weights", status=2).err
    )
    run(
        "train",
        make_cfg(max_batches=100),
        "--weights",
        "seven.weights",
        "--fit-classes",
        "--freeze",
        "backbone",
        "--out",
        "run",
    )
    tuned, old = (
        nnet.load("run/last.safetensors"),
        nnet.load(make_cfg(), "seven.weights", settings={"3.output": 7}),
    )
    same = [
        n for n, p in tuned.parameters.items() if np.array_equal(p.value, old.parameters[n].value)
    ]
    assert same == [name for name in old.parameters if name.startswith("0.")]
    assert metrics("run")[-1]["top1"] > 0.9


@pytest.mark.parametrize(
    ("settings", "count"),
    [({"freeze": "backbone"}, 4), ({"freeze": 2}, 2), ({"2.stopbackward": 1}, 3)],
)
def test_frozen_layers_stay_and_cost_no_backward_pass(settings, count):
    network, fresh = nnet.load(write_cfg(), settings=settings), nnet.load(write_cfg())
    network.train_step(normal(0, 8, 64, 64, 3), [picture(n)[1] for n in range(8)])
    for name, parameter in network.parameters.items():
        is_frozen = int(name.split(".")[0]) < count
        assert np.array_equal(parameter.value, fresh.parameters[name].value) == is_frozen
    done = [step.operation for step in training_programs(learner_of(network))[0].steps]
    sections = {
        learner_of(network).model.graph.nodes[o.origin[0]].section
        for o in done
        if o.origin and o.origin[1]
    }
    assert min(sections) == count
    assert not any(
        isinstance(o, op.Moments)
        and learner_of(network).model.graph.nodes[o.origin[0]].section < count
        for o in done
    )


def test_stopbackward_with_a_step_ends_there():
    network = nnet.load(write_cfg(), settings={"1.stopbackward": 3})
    weight, moved = network.parameters["0.convolutional.weight"], []
    for _ in range(4):
        before = weight.value.copy()
        network.train_step(normal(0, 2, 64, 64, 3), [picture(0)[1], []])
        moved.append(bool((weight.value != before).any()))
    assert moved == [False, False, True, True]


def test_warnings_and_refusals(shapes, run):
    assert "batch=1 is how cfgs are saved for testing" in run("train", write_cfg(batch=1)).err
    assert (
        "no weights that are not frozen" in run("train", write_cfg(), "--freeze", 12, status=2).err
    )
    assert "up to 12" in run("train", write_cfg(), "--freeze", 13, status=2).err
    assert "set random=0" in run("train", write_cfg(GRID + " random=1"), status=2).err
    assert "does not use 'max_crop'" in run("init", write_cfg(max_crop=80)).err
    assert "no boxes" in run("pack", shapes, "--to", "packed", status=2).err
    Path("shapes/labels/004.txt").write_text("0 0.5 0.5 0.1 0.1\n3 0.5 0.5 0.1 0.1")
    Path("shapes/labels/005.txt").write_text("0 5 5 1 1")
    output = run("check", write_cfg(), status=2).out
    assert "004.txt:2 has label 3, outside the network's 3 classes" in output
    assert "005.txt:1: 5 is more than 1" in output and "all boxes" in output


@pytest.mark.filterwarnings("ignore:none of the .* has a box")
def test_background_alone_has_a_finite_loss(shapes):
    for label in Path("shapes/labels").iterdir():
        label.write_text("")
    nnet.train(write_cfg(), out="run")
    assert metrics("run")[-1]["loss"] > 0 and metrics("run")[-1]["map50"] is None
    assert Path("run/best.safetensors").exists()


@pytest.mark.parametrize("name", ["alexnet", "cifar", "detector"])
def test_the_shipped_cfgs_learn_a_batch(name):
    rate = {"alexnet": 1e-3, "cifar": 0.01, "detector": 1e-3}[name]
    network = nnet.load(name, settings={"max_batches": 12, "burn_in": 0, "learning_rate": rate})
    x, targets = random_batch(learner_of(network), 2)
    losses = [network.train_step(x, targets) for _ in range(12)]
    assert losses[-1] < 0.9 * losses[0]
