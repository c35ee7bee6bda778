"""Each task by the same commands, from a cfg, from a published backbone and from Python."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet import layers
from nnet.learner.learner import learner_of
from nnet.vision.images import size_of
from tests.helpers import assert_close, digest, make_classes
from tests.models.families.cases import write_published
from tests.tasks.detect.shapes import write_images
from tests.tasks.spots import (
    COLOURS,
    KEYS,
    MAP_NET,
    ROW_NET,
    arrays,
    as_json,
    save,
    spots,
    write_masks,
    write_table,
)
from tests.training.ranks.launch import metrics, needs_mpi, nnet_on

METRICS = {
    "classify": ["top1"],
    "multilabel": ["map", "macro_f1", "micro_f1"],
    "regress": ["mae", "rmse", "r2"],
    "segment": ["miou", "dice", "pixel_accuracy"],
    "detect": ["map50"],
}
SMALL = {"height": 32, "width": 64, "max_batches": 4, "valid_every": 2}


def write_data(task):
    """The data, and the keys that it needs."""
    if task == "classify":
        make_classes("data", cat=8, dog=8)
    elif task == "detect":
        write_images("data", range(12))
    elif task == "segment":
        write_masks(coded=lambda mask: COLOURS[mask])
    else:
        keys = (
            {"label_column": "green,red"}
            if task == "multilabel"
            else {"label_column": "area", "task": task}
        )
        return write_table(), keys
    return "data", {}


def flags(keys):
    return [f"--set={key}={value}" for key, value in keys.items()]


@pytest.mark.parametrize(
    ("task", "family"),
    [
        *((task, "resnet") for task in METRICS),
        ("segment", "hf-dinov2"),
        ("detect", "vit"),
        ("segment", "tf-mobilenet"),
        ("regress", "convnext"),
    ],
)
def test_one_command_and_all_that_follows(run, task, family):
    runtime = pytest.importorskip("onnxruntime")
    (data, keys), model = write_data(task), write_published(family)
    words = model, "--data", data, *flags(keys | SMALL)
    trained = run("train", *words, "--out", "run")
    assert f"task: {task};" in trained.err and "precision=mixed" in trained.err
    if family == "resnet":
        assert "no faults" in run("check", *words).out
        run("visualize", "run/best.safetensors")
        assert (
            Path("pictures/batch.png").exists() and Path("pictures/class-activation.png").exists()
        )
    model.rename("gone")
    (scores,) = as_json(run("valid", "run/last.safetensors", "--json"))
    assert list(scores["intervals"]) == METRICS[task]
    for key, (low, high) in scores["intervals"].items():
        assert low <= high and scores[key] == pytest.approx(metrics("run")[-1][key])
    save(spots(1)[0], "new.png")
    outputs = "--csv", "found.csv", "--draw", "drawn", "--precision", "int8"
    (record,) = as_json(run("predict", "run/last.safetensors", "new.png", "--json", *outputs))
    assert record["file"] == "new.png" and size_of("drawn/new.png") == (24, 48)
    assert len(list(csv.reader(Path("found.csv").read_text().splitlines()))) == 1 + max(
        1, len(record["predictions"])
    )
    network, x = nnet.load("run/last.safetensors"), arrays(3, 32, 64)[0]
    network.save("model.onnx")
    (exported,) = runtime.InferenceSession("model.onnx").run(
        None, {"images": np.float32(x.transpose(0, 3, 1, 2) / 255)}
    )
    assert_close(exported, network.predict(x), 1e-4)


@pytest.mark.parametrize("task", METRICS)
def test_a_resumed_run_has_the_same_bits_on_other_threads(task):
    (data, keys), model = write_data(task), write_published("resnet")
    common = {"settings": keys | SMALL}
    whole = nnet.train(model, data, "whole", threads=2, **common)
    nnet.train(
        model, data, "run", callbacks=lambda progress: progress.step == 3, threads=1, **common
    )
    assert digest(nnet.train(model, data, "run", resume=True, **common)) == digest(whole)


@needs_mpi
@pytest.mark.parametrize(
    ("task", "more"), [("segment", {}), ("regress", {}), ("multilabel", {"freeze": "backbone"})]
)
def test_ranks_learn_and_score_as_one_process_does(run, task, more):
    (data, keys), model = write_data(task), write_published("resnet")
    # After a solved head the gradients are mere rounding, which Adam makes whole steps of.
    steps = {} if more else {"max_batches": 2, "sync_batchnorm": 1, "solve_head": "no"}
    words = (
        model,
        "--data",
        data,
        *flags(keys | more | steps | {"height": 32, "precision": "float32"}),
    )
    run("train", *words, "--out", "one")
    nnet_on(2, "train", *words, "--out", "two")
    for key in ("loss", "valid_loss"):
        assert metrics("two")[-1][key] == pytest.approx(metrics("one")[-1][key], rel=0.02)


def test_a_study_of_a_backbone(run):
    pytest.importorskip("optuna")
    space = "--space", "backbone_rate=0.1,1", "--grid", "--jobs", "2"
    output = run(
        "tune",
        write_published("resnet"),
        "--data",
        write_masks(),
        "--task",
        "segment",
        *space,
        *flags(SMALL),
    )
    assert "miou" in output.out and "2 finished" in output.out


@pytest.mark.parametrize("head", ["", "[softmax]", "[activation] activation=logistic [cost]"])
def test_several_labels_from_a_cfg(make_cfg, run, head):
    cfg = make_cfg(f"{ROW_NET} {head}", **KEYS, max_batches=120, valid_every=120)
    run(
        "train",
        cfg,
        "--data",
        write_table(),
        "--task",
        "multilabel",
        "--set",
        "label_column=tags",
        "--out",
        "run",
    )
    assert metrics("run")[-1]["map"] == 1
    found = as_json(
        run(
            "predict",
            "run/final.cfg",
            "--weights",
            "run/final.weights",
            "data/0.png",
            "data/1.png",
            "--json",
        )
    )
    assert [sorted(p["name"] for p in record["predictions"]) for record in found] == [
        [],
        ["green", "red"],
    ]


def test_measurements_come_back_in_their_unit(make_cfg, run):
    cfg = make_cfg(f"{ROW_NET} [cost]", **KEYS, max_batches=300, policy="cosine", valid_every=300)
    run(
        "train",
        cfg,
        "--data",
        write_table(),
        "--task",
        "regress",
        "--set",
        "label_column=area",
        "--fit-classes",
        "--out",
        "run",
    )
    assert (
        metrics("run")[-1]["r2"] > 0.9
        and "Predicted against true" in Path("run/report.html").read_text()
    )
    true = 1e9 + (spots(1)[1] == 2).sum() / 8
    for model in (
        ["run/last.safetensors", "--set", "damaged=skip"],
        ["run/final.cfg", "--weights", "run/final.weights"],
    ):
        (record,) = as_json(run("predict", *model, "data/1.png", "--json", "--csv", "found.csv"))
        assert record["predictions"] == [{"name": "area", "value": pytest.approx(true, abs=3)}]
        assert float(Path("found.csv").read_text().split(",")[-1]) == pytest.approx(true, abs=3)


def test_masks_come_back_at_the_images_size_in_their_colours(make_cfg, run):
    cfg = make_cfg(
        MAP_NET, **KEYS, task="segment", max_batches=100, valid_every=100, resize="letterbox"
    )
    run("train", cfg, "--data", write_masks(coded=lambda mask: COLOURS[mask]), "--out", "run")
    assert (
        metrics("run")[-1]["miou"] > 0.85 and "the true mask" in Path("run/report.html").read_text()
    )
    image, mask = spots(101, 80, 100)
    save(image, "new/1.jpg")
    for _ in range(2):  # it replaces its own
        (record,) = as_json(
            run("predict", "run/last.safetensors", "new", "--masks", "new/found", "--json")
        )
    picture = Image.open("new/found/1.png")
    assert (np.asarray(picture) == mask).mean() > 0.93
    assert (np.asarray(picture.convert("RGB")) == COLOURS[np.asarray(picture)]).all()
    assert {p["class"]: p["pixels"] for p in record["predictions"]} == dict(
        enumerate(np.bincount(np.ravel(picture)))
    )
    assert (
        "did not predict"
        in run(
            "predict", "run/last.safetensors", "data/images", "--masks", "data/masks", status=2
        ).err
    )
    # Other data is read by the training masks' colours, though it has fewer of them.
    for number in (2, 4):
        write_masks(1, "red/images/{}.png", "red/masks/{}.png", lambda mask: COLOURS[mask], number)
    (scores,) = as_json(run("valid", "run/last.safetensors", "--data", "red", "--json", "--flips"))
    assert scores["per_class"][1]["pixels"] == 0 and scores["per_class"][2]["iou"] > 0.8


def test_a_rare_small_class_does_not_vanish():
    images = np.random.default_rng(0).integers(0, 100, (40, 32, 32, 1), np.uint8)
    masks = np.zeros((40, 32, 32), np.int64)
    masks[::3, 9:11, 20:22], masks[:, :2] = 1, -1
    images[masks == 1] += 100
    stack = [layers.Conv(8, 3, padding=1), layers.Activation("relu"), layers.Conv(2)]
    keys = {
        "optimizer": "adamw",
        "learning_rate": 0.02,
        "max_batches": 450,
        "batch": 8,
        "ignore_label": -1,
    }
    network = nnet.train(
        nnet.build(stack, (32, 32, 1), settings=keys),
        (images, masks),
        "run",
        task="segment",
    )
    assert metrics("run")[-1]["per_class"][1]["iou"] > 0.7
    assert np.isfinite(network.train_step(images[:4], masks[:4]))
    assert nnet.load("run/last.safetensors").infer(images[0])[0]["mask"].shape == (32, 32)


def test_the_mask_losss_gradient():
    network = nnet.build(
        [layers.Conv(3)],
        (4, 5, 2),
        settings={"task": "segment", "learning_rate": 1, "momentum": 0, "decay": 0},
    )
    rng, head = np.random.default_rng(0), learner_of(network).task.head
    x, masks = rng.random((2, 4, 5, 2), np.float32), rng.choice([0, 1, 255], (2, 4, 5))
    weight = network.state_dict()["0.convolutional.weight"][0, 0].astype(float)

    def loss(weight):
        powers = np.exp(x @ weight)
        return head.validation_loss(powers / powers.sum(-1, keepdims=True), masks)[1].mean()

    slopes = [
        (loss(weight + h) - loss(weight - h)) / 2e-4 for h in 1e-4 * np.eye(6).reshape(6, 2, 3)
    ]
    assert network.train_step(x, masks) == pytest.approx(loss(weight), rel=1e-5)
    assert_close(
        (weight - network.state_dict()["0.convolutional.weight"][0, 0]).ravel(),
        np.array(slopes),
        1e-3,
    )


def test_the_shipped_unet_follows_its_data(run):
    tifffile = pytest.importorskip("tifffile")
    for number in range(6):
        image, mask = spots(number, 32, 96)
        save(mask, f"data/masks/{number}.png")
        Path("data/images").mkdir(exist_ok=True)
        tifffile.imwrite(
            f"data/images/{number}.tif",
            np.dstack([image, image[..., :2]]),
            photometric="minisblack",
            planarconfig="contig",
        )
    for _ in range(2):
        run("train", "unet", "--data", "data", "--set", "max_batches=2", "--out", "run", "--resume")
    for network in (
        nnet.load("run/last.safetensors"),
        nnet.load("run/final.cfg", "run/final.weights"),
    ):
        assert network.predict(np.zeros((1, 32, 96, 5))).shape == (1, 32, 96, 3)


@pytest.mark.parametrize(
    ("stack", "task", "message"),
    [
        (ROW_NET, "segment", "ends in a map"),
        (MAP_NET, "multilabel", "one row of outputs"),
        (f"{ROW_NET} [activation] activation=relu", "regress", "activation=linear, not relu"),
    ],
)
def test_a_network_that_cannot_do_a_task(make_cfg, stack, task, message):
    with pytest.raises(nnet.Error, match=f"task={task}: .*{message}"):
        nnet.load(make_cfg(stack, **KEYS, task=task))


def test_a_refused_run_leaves_the_backbone_as_it_was():
    network = nnet.load(write_published("resnet"))
    before = digest(network)
    with pytest.raises(nnet.Error, match="set task=classify or task=regress"):
        nnet.train(network, (arrays(8)[0], np.linspace(0, 1, 8)), "run")
    with pytest.raises(nnet.Error, match="no training image has a value"):
        nnet.train(network, (arrays(8)[0], np.full(8, np.nan)), "run", task="regress")
    assert digest(network) == before and learner_of(network).pretrained.overrides == {}


@pytest.mark.filterwarnings("ignore:Darknet has no")
def test_measurements_in_another_unit_are_scaled_anew(make_cfg):
    cfg, (images, _) = make_cfg(ROW_NET, **KEYS, task="regress", max_batches=1), arrays(10)
    network = nnet.train(cfg, (images, np.arange(1000.0, 2000, 100)), "grams", fit_classes=True)
    with pytest.warns(nnet.InputWarning, match="scaled anew"):
        nnet.train(network, (images, np.arange(1, 2, 0.1)), "kilograms")
    assert 0 < network.predict(images).mean() < 3
