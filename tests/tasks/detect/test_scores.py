"""Suppression by hand, and mean average precision against pycocotools."""

import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from nnet.data import Batch, open_data
from nnet.data.batch import FramedBatch
from nnet.tasks.detect.anchors import fit_anchors
from nnet.tasks.detect.scores import CocoScores, DarknetScores
from nnet.tasks.detect.selection import Selection, select
from tests.tasks.detect.shapes import coco_of, in_pixels, picture, write_coco, write_images

KEYS = Selection(0.25, 0.45, 0)


def pycocotools_scores(annotations, results):
    truth = COCO(annotations)
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return {"map": evaluation.stats[0], "map50": evaluation.stats[1]}


def test_suppression_is_by_class_and_of_darknets_kinds():
    # The second overlaps the first by 0.5, and their distance term is (0.01 / 0.25) ** 0.6 = 0.14.
    output = np.array(
        [
            [0.3, 0.5, 0.3, 0.3, 0.9, 1, 0],
            [0.4, 0.5, 0.3, 0.3, 0.8, 1, 0.5],
            [0.9, 0.9, 0.1, 0.1, 0.5, 0.5, 0],
        ]
    )
    plain, diou = (select(output, 0.25, replace(KEYS, nms_beta=beta)) for beta in (0, 0.6))
    assert (plain.classes.tolist(), plain.scores.tolist()) == ([0, 1], [0.9, 0.4])
    assert (diou.classes.tolist(), diou.scores.tolist()) == ([0, 0, 1], [0.9, 0.8, 0.4])


@pytest.mark.parametrize("seed", range(4))
def test_ties_crowds_and_an_absent_class(seed):
    rng, seeds, content = np.random.default_rng(seed), range(30), coco_of(range(30))
    content["categories"].append({"id": 7, "name": "absent"})
    for annotation in content["annotations"][::5]:
        annotation["iscrowd"] = 1
    write_coco("a.json", content)
    source, keys = open_data("a.json").unsplit, replace(KEYS, nms_threshold=1)
    halves, results = [CocoScores(4, keys, source) for _ in range(2)], []
    for index in seeds:
        rows = rng.choice(picture(index)[1], 400 if index == 3 else 8)
        rows[:, 1:] += rng.normal(0, 0.015, (len(rows), 4))
        rows[::3, 0] = rng.integers(4, size=len(rows[::3]))
        scores = rng.integers(1, 9, len(rows)) / 8
        output = np.c_[rows[:, 1:], scores, np.eye(4)[rows[:, 0].astype(int)]]
        halves[index % 2].add(output[None], Batch(None, None, np.array([index])))
        results += [
            {
                "image_id": 7 * index,
                "category_id": 2 * int(row[0]) + 1,
                "bbox": in_pixels(row),
                "score": score,
            }
            for row, score in zip(rows, scores, strict=True)
        ]
    halves[1].merge(halves[0])
    metrics, expected = halves[1].metrics(None), pycocotools_scores("a.json", results)
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-9)
    assert 0.1 < metrics["map"] < metrics["map50"] < 0.9
    assert metrics["per_class"][3] == {
        "class": 3,
        "name": "3",
        "boxes": 0,
        "ap50": None,
        "ap": None,
    }


def test_valid_equals_pycocotools_on_what_predict_writes(trained, run):
    write_images("d", range(600, 640), False)
    write_coco("d/boxes.json", coco_of(range(600, 640)))
    for settings in ([], ["--set", "letter_box=1", "--set", "yolo.nms_kind=diounms"]):
        model = trained / "last.safetensors", *settings
        ours = json.loads(
            run("valid", *model, "--data", "d/boxes.json", "--json").out.splitlines()[-1]
        )
        run(
            "predict",
            *model,
            "d",
            "--threshold",
            0.001,
            "--coco",
            "found.json",
            "--coco-ids",
            "d/boxes.json",
        )
        theirs = pycocotools_scores("d/boxes.json", "found.json")
        assert ours["images"] == 40 and ours["map50"] > 0.3
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize(("points", "expected"), [(0, (1 + 2 / 3) / 2), (11, (6 + 5 * 2 / 3) / 11)])
def test_darknets_protocol(points, expected):
    truths = np.array([[0, 0.2, 0.2, 0.2, 0.2], [0, 0.7, 0.7, 0.2, 0.2]])
    output = np.c_[truths[[0, 0, 1], 1:], [0.9, 0.8, 0.1], np.ones(3), np.zeros(3)]
    scores = DarknetScores(2, replace(KEYS, nms_threshold=2), 0.5, points, 0.25, [None])
    scores.add(output[None], FramedBatch(None, [truths], np.array([0]), np.array([[0, 0, 1, 1]])))
    first, _ = (metrics := scores.metrics(None))["per_class"]
    assert (first["ap"], first["hits"], first["misses"]) == (pytest.approx(expected), 1, 1)
    assert metrics["map"] == pytest.approx(expected / 2)


def test_anchors_find_the_clusters():
    centres = np.array([[10, 12], [40, 20], [30, 90]])
    sizes = np.repeat(centres, 200, 0) * np.random.default_rng(0).normal(1, 0.05, (600, 2))
    assert fit_anchors(sizes, 3, 0) == pytest.approx(centres, rel=0.02)
