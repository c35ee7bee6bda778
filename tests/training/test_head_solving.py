"""A frozen backbone's head, which is solved and not trained."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet.learner.learner import learner_of
from nnet.models.model import Model
from nnet.tasks.classify import _cross_entropy
from nnet.training.linear_fit import Examples, Problem, fit_linear
from tests.helpers import assert_close, digest, make_classes
from tests.models.families.cases import write_published
from tests.tasks.spots import arrays
from tests.training.ranks.launch import metrics

IMAGES, LABELS = arrays(60, 32, 32)[0], np.arange(60) % 2
SMALL = {"height": 32, "width": 32}


@pytest.mark.parametrize("family", ["resnet", "hf-dinov2"])
def test_each_image_passes_once_and_the_backbone_stays(monkeypatch, family):
    model, outputs, seen = write_published(family), Model.outputs, []
    monkeypatch.setattr(
        Model, "outputs", lambda self, x, ends=(): seen.append(len(x)) or outputs(self, x, ends)
    )
    network = nnet.train(model, (IMAGES, LABELS), "run", freeze="backbone", settings=SMALL)
    assert sum(seen) == len(IMAGES) and metrics("run")[-1]["top1"] > 0.8
    assert_close(network.embed(IMAGES), nnet.load(model).embed(IMAGES))
    assert (
        Path("run/last.safetensors").stat().st_size
        < 1.5 * (model / "model.safetensors").stat().st_size
    )
    on_disk = nnet.train(
        model,
        (IMAGES, LABELS),
        "disk",
        freeze="backbone",
        threads=1,
        settings=SMALL | {"cache_mb": 0},
    )
    assert digest(on_disk) == digest(network)
    assert digest(
        nnet.train(model, (IMAGES, LABELS), "run", freeze="backbone", settings=SMALL, resume=True)
    ) == digest(network)


def test_a_length_has_no_effect_and_says_so():
    with pytest.warns(nnet.InputWarning, match="epochs has no effect.*solve_head=first"):
        network = nnet.train(
            write_published("resnet"),
            (IMAGES, LABELS),
            "run",
            freeze="backbone",
            settings=SMALL | {"epochs": 9},
        )
    assert network.step == 1


def test_the_solution_is_scikit_learns():
    linear_model, rng = pytest.importorskip("sklearn.linear_model"), np.random.default_rng(0)
    labels, weights = rng.integers(3, size=80), rng.integers(1, 4, 80).astype(float)
    x = (rng.normal(size=(80, 6)) + np.eye(3, 6)[labels]).astype(np.float32)
    problem = Problem(_cross_entropy, x.mean(0), np.ones(6), lambda: None)
    weight, _ = problem.layer(
        problem.solved(Examples(x, np.eye(3)[labels], weights), 2, np.zeros((7, 3)), 1e-12)
    )
    assert_close(
        weight.T,
        linear_model.LogisticRegression(C=0.5, tol=1e-8).fit(x, labels, weights).coef_,
        2e-3,
    )


def test_the_penalty_keeps_it_from_learning_noise():
    rng = np.random.default_rng(0)
    noise = Examples(rng.normal(size=(60, 200)).astype(np.float32), np.eye(2)[LABELS], np.ones(60))
    assert fit_linear(noise, _cross_entropy, lambda: None).loss > 0.4  # unpenalised, it would be 0


def test_embed_by_command_and_a_backbone_without_a_classifier(run):
    make_classes("photos", cat=2, dog=1)
    model = write_published("hf-dinov2")
    Path("photos/bad.jpg").write_text("?")
    run("embed", model, "photos", "--to", "found.npz", "--set", "damaged=skip")
    found, network = np.load("found.npz"), pickle.loads(pickle.dumps(nnet.load(model)))
    assert [Path(file).parent.name for file in found["files"]] == ["cat", "cat", "dog"]
    assert_close(
        found["embeddings"],
        network.embed(learner_of(network).model.as_inputs(found["files"].tolist())[0]),
    )
    np.savez("data.npz", images=IMAGES)
    assert (
        "something else than embeddings"
        in run("embed", model, "photos", "--to", "data.npz", status=2).err
    )
    assert "without a classifier" in run("predict", model, "photos/cat", status=2).err
    run("visualize", model, "--image", found["files"][0])
    run("visualize", write_published("hf-vit"), "--image", found["files"][0], "--out", "vit")
    assert Path("vit/class-activation.png").exists()


def test_a_saved_backbone_is_frozen_and_then_thawed():
    nnet.load(write_published("hf-dinov2")).save("saved.safetensors")
    with pytest.raises(nnet.Error, match="without a classifier"):
        nnet.load("saved.safetensors").infer(IMAGES[0])
    data = IMAGES, LABELS
    frozen = nnet.train("saved.safetensors", data, "frozen", freeze="backbone", settings=SMALL)
    thawed = nnet.train("frozen/best.safetensors", data, "thawed", freeze=0, settings={"epochs": 1})
    assert (frozen.step, thawed.step) == (1, 3) and learner_of(thawed).recipe.rule.method == "adamw"
    assert (thawed.embed(IMAGES) != frozen.embed(IMAGES)).any()
    assert nnet.train("thawed/best.safetensors", data, "again", freeze="backbone").step == 1


def test_rates_that_were_set_by_hand_hold():
    network = nnet.load(write_published("resnet"), settings=SMALL | {"max_batches": 2})
    network.set_rate(0, 0)
    before = network.state_dict()
    after = nnet.train(network, (IMAGES, LABELS), "run").state_dict()
    assert [
        (after[k] == before[k]).all() for k in ("0.convolutional.weight", "4.convolutional.weight")
    ] == [True, False]
