"""The heads against Darknet's deltas, and at their extremes."""

from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet.layers import Detection, Region, Yolo
from nnet.layers.darknet.detector import logistic
from nnet.layers.darknet.overlap import LOSSES
from nnet.learner.learner import learner_of
from nnet.models.runner import Runner
from nnet.vision.boxes import Truths
from tests.helpers import ROOT, normal
from tests.tasks.detect.shapes import TWO_HEADS, write_cfg

FOLDER = ROOT / "tests/darknet_cases"
CASES = [p.stem for p in FOLDER.glob("*.cfg") if p.stem.startswith(("yolo", "region", "detection"))]


def deltas(head, x, rows, seen=10**6):
    rows = np.reshape(rows, (-1, 6)).astype(float)
    truths = Truths(*rows[:, :2].T.astype(np.intp), rows[:, 2:].copy())
    found = np.full_like(x, np.nan)
    return found, head.deltas(x, truths, seen, found, 1)


@pytest.mark.parametrize("name", sorted(set(CASES) - {"yolo_two_heads"}))
def test_a_training_step_gets_darknets_deltas(name):
    case, text = dict(np.load(FOLDER / f"{name}.npz")), (FOLDER / f"{name}.cfg").read_text()
    x, expected = case["head_input"], case["delta"]
    settings = {"fork": "pjreddie"} if name.endswith("_pj") else {}
    network = nnet.load(FOLDER / f"{name}.cfg", settings=settings)
    if name == "region_pj":  # he leaves the logistic's slope to his backward pass
        raw = x.reshape(-1, 8)[:, [0, 1, 4]]
        expected.reshape(-1, 8)[:, [0, 1, 4]] *= logistic(raw) * logistic(-raw)
    graph = nnet.models.graph.Graph(x.shape[1:])
    graph.add(
        learner_of(network).model.graph.nodes[-1].layer, [graph.add(nnet.layers.Route(), [-1])]
    )
    runner = Runner(graph, learner_of(network).model.runner.backend)
    runner.clock.start_step(200 if "seen is 640," in text else 20_000, 0, False)
    targets = [case["boxes"][case["boxes"][:, 0] == image, 1:] for image in range(3)]
    (_, gradient), _ = runner.inspect(x, learner_of(network).task.targets.encode(targets, 3))
    np.testing.assert_allclose(-3 * gradient, expected, rtol=1e-5, atol=1e-5, equal_nan=False)
    if "mse" in name or name.startswith(("region_ab", "detection")):
        assert np.isclose(
            deltas(graph.nodes[-1].layer, x, case["boxes"], 640 if "early" in name else 10**6)[
                1
            ].sum(),
            np.square(expected).sum(),
        )


HEADS = [
    *((Yolo(2, [9, 9, 30, 40], iou_loss=loss, iou_thresh=0.2), (3, 4, 14)) for loss in LOSSES),
    (Yolo(2, [9, 9], new_coords=True, iou_loss="ciou", objectness_smooth=True), (3, 4, 7)),
    (Region(2, [1, 2], softmax=True, rescore=True), (3, 4, 7)),
    (Detection(2, 3, 2, sqrt=True, softmax=True, rescore=True), (108,)),
]


@pytest.mark.parametrize(("head", "shape"), HEADS, ids=repr)
def test_extreme_inputs_and_edge_boxes_stay_finite(head, shape):
    rows = [[0, 0, 0, 0, 0.2, 0.2], [0, 1, 1, 1, 1, 1], [2, 1, 0.5, 0.5, 1e-4, 1e-4]]
    for x in (200 * np.sign(normal(0, 3, *shape)), np.zeros((3, *shape), np.float32)):
        for boxes in (rows, []):
            with np.errstate(all="ignore"):
                found, losses = deltas(head, x, boxes)
            assert np.isfinite(found).all() and np.isfinite(losses).all()
        assert np.isfinite(head(x)).all()


def test_a_box_above_truth_thresh_is_a_positive():
    x, row = np.zeros((1, 1, 2, 7)), [0, 1, 0.49, 0.5, 1, 1]  # the left cell's, overlapping both
    found = [
        deltas(Yolo(2, [64, 32], ignore_thresh=0.9, truth_thresh=t), x, row)[0] for t in (1, 0.3)
    ]
    assert found[0][0, 0, 1].tolist() == [0, 0, 0, 0, -0.5, 0, 0]
    assert found[1][0, 0, 1] == pytest.approx([0.75 * (0.98 - 1.5), 0, 0, 0, 0.5, -0.5, 0.5])


def test_the_reported_iou_loss_and_label_smoothing():
    head = Yolo(
        2, [32, 32], iou_loss="iou", iou_normalizer=2, obj_normalizer=3, label_smooth_eps=0.2
    )
    found, (loss,) = deltas(head, np.zeros((1, 1, 1, 7)), [0, 1, 0.5, 0.5, 0.5, 1])
    assert found.ravel()[4:] == pytest.approx([1.5, -0.4, 0.4])
    assert loss == pytest.approx(3 * (1.5**2 + 2 * 0.4**2) + 2 * 0.5)


def test_wrong_filters_are_named_for_every_head():
    cfg = write_cfg(TWO_HEADS.replace("classes=3", "classes=7"))
    lines = [
        n for n, line in enumerate(Path(cfg).read_text().split("\n"), 1) if line == "filters=16"
    ]
    each = (
        f"shapes.cfg:{n}: filters=16, but the .yolo. after it needs filters=24" for n in lines[1:]
    )
    with pytest.raises(nnet.Error, match="; ".join(each) + ".*--fit-classes"):
        nnet.load(cfg)
    network = nnet.load(write_cfg(), settings={"yolo.classes": 7})
    assert network.predict(np.zeros((2, 64, 64, 3))).shape == (2, 2 * (16 + 64), 12)
    assert network.predict(np.zeros((0, 64, 64, 3))).shape == (0, 160, 12)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ([[]], "expected 2 arrays of boxes"),
        ([0, 1], r"image 0: expected boxes as rows .* not shape \(\)"),
        ([[], [[3, 0.5, 0.5, 0.1, 0.1]]], "image 1: label 3 is outside"),
        ([[], [[0, 50, 50, 10, 10]]], "image 1: the box 0 50 50 10 10 needs .* from 0 to 1"),
        ([[[0, 0.5, np.nan, 0.1, 0.1]], []], "image 0: the box"),
    ],
)
def test_bad_targets(targets, message):
    with pytest.raises(nnet.Error, match=message):
        nnet.load(write_cfg()).train_step(np.zeros((2, 64, 64, 3)), targets)


def test_any_number_of_boxes_counts():
    rows = np.c_[np.zeros(700), np.random.default_rng(0).uniform(0.1, 0.4, (700, 4))]
    rows[-1] = 2, 0.9, 0.9, 0.1, 0.1
    losses = [
        nnet.load(write_cfg()).train_step(normal(0, 2, 64, 64, 3), [r, []])
        for r in (rows, rows[:-1])
    ]
    assert losses[0] != losses[1]
