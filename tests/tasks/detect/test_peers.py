"""Published models run here, and ours run elsewhere."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

import nnet
from nnet.formats.weights import floats_of
from nnet.learner.learner import learner_of
from nnet.report.profile import random_batch
from tests.tasks.detect.shapes import NAMES, picture, write_images

DEBIAN = Path("/usr/share/darknet")
needs_darknet = pytest.mark.skipif(
    not shutil.which("darknet"), reason="Debian's darknet is not installed"
)
pytestmark = pytest.mark.filterwarnings("ignore::nnet.InputWarning")


def census(folder, source):
    with (folder / "darknet/census.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["source"] == source]
    home = folder / "darknet/cfg" if source == "cfg" else DEBIAN / "cfg"
    return {home / Path(row["cfg"]).name: int(row["floats"]) for row in rows}


@pytest.mark.parametrize("source", ["cfg", pytest.param("debian", marks=needs_darknet)])
def test_every_published_cfg_has_darknets_number_of_weights(third_party, source):
    expected = census(third_party, source)
    assert {
        cfg: max(floats_of(learner_of(nnet.load(cfg)).model.graph).values()) for cfg in expected
    } == expected


@pytest.mark.parametrize(
    "name",
    ["efficientnet_b0", "tiny-yolo", "yolo-voc", "yolov3-tiny-prn", "yolov7-tiny", "yolov4-csp"],
)
def test_published_cfgs_of_each_kind_train(third_party, name):
    settings = {"subdivisions": 1, "burn_in": 0, "learning_rate": 1e-5}
    settings |= {} if name == "tiny-yolo" else {"height": 64, "width": 64}
    network = nnet.load(third_party / f"darknet/cfg/{name}.cfg", settings=settings)
    x, targets = random_batch(learner_of(network), 2)
    before = network.predict(x)
    assert np.isfinite(network.train_step(x, targets))
    assert np.isfinite(after := network.predict(x)).all() and (after != before).any()


@needs_darknet
def test_yolo_fastest_finds_darknets_boxes(third_party):
    home = third_party / "darknet/yolo-fastest"
    network = nnet.load(home / "yolo-fastest-1.1.cfg", home / "yolo-fastest-1.1.weights")
    for name, expected in json.loads((home / "detections.json").read_text()).items():
        (record,) = network.infer(DEBIAN / "data" / name)
        ours, theirs = (
            np.array(
                [
                    [p["class"], p["score"], *p["box"]]
                    for p in sorted(side, key=lambda p: (p["class"], p["box"]))
                ]
            )
            for side in (record["predictions"], expected)
        )
        assert ours[:, :2] == pytest.approx(theirs[:, :2], abs=0.01)
        assert ours[:, 2:] == pytest.approx(theirs[:, 2:], abs=1)


def test_opencv_runs_what_was_trained_here(trained):
    net = cv2.dnn.readNetFromDarknet(str(trained / "final.cfg"), str(trained / "final.weights"))
    x = picture(7, 64, 64)[0][None].astype(np.float32) / 255
    net.setInput(x.transpose(0, 3, 1, 2))
    theirs = np.concatenate(net.forward(net.getUnconnectedOutLayersNames()))
    (ours,) = nnet.load(trained / "last.safetensors").predict(x)
    scores = ours[:, 4:5] * ours[:, 5:]
    assert scores.max() > 0.5
    assert theirs == pytest.approx(np.c_[ours[:, :5], scores * (scores > 0.2)], abs=5e-3)


@needs_darknet
def test_darknet_runs_what_was_trained_here(trained):
    write_images(".", range(600, 608), False)
    Path("all.txt").write_text("".join(f"{seed}.png\n" for seed in range(600, 608)))
    Path("a.data").write_text(f"valid=all.txt\nnames={trained}/final.names\nresults=.\n")
    model = trained / "final.cfg", trained / "final.weights"
    subprocess.run(
        ["darknet", "detector", "valid", "a.data", *model, "-out", "found_"],
        capture_output=True,
        timeout=60,
        check=True,
    )
    theirs = [
        [number, *map(float, line.split())]
        for number, name in enumerate(NAMES)
        for line in Path(f"found_{name}.txt").read_text().splitlines()
        if float(line.split()[1]) > 0.1
    ]
    network, ours = nnet.load(*model, settings={"fork": "pjreddie"}), []
    for seed in range(600, 608):
        for found in network.infer(f"{seed}.png", threshold=0.1)[0]["predictions"]:
            corners = np.cumsum(np.reshape(found["box"], (2, 2)), 0) + 1  # it counts from 1
            ours.append([found["class"], seed, found["score"], *corners.clip(1, (80, 60)).ravel()])
    ours, theirs = np.array(sorted(ours)), np.array(sorted(theirs))
    assert len(ours) >= 8 and ours[:, :3] == pytest.approx(theirs[:, :3], abs=2e-3)
    assert ours[:, 3:] == pytest.approx(theirs[:, 3:], abs=0.1)
