"""The meaning of a target is never guessed in silence."""

import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet._support.errors import refuse
from nnet.data import Loader
from nnet.data.dataset import Dataset
from nnet.data.targets.classes import ClassTargets
from tests.helpers import stripes

IMAGES = stripes(32, 0)[0][..., None]
MAP = "[convolutional] filters=2 size=1 activation=linear [cost]"
NUMBER = "[avgpool] [connected] output=1 activation=linear [cost]"
ROW = "[connected] output=3 activation=logistic [cost]"
MASKS = np.repeat(IMAGES > 100, 2, 3).astype(np.float32)
STILL = {"flip": None, "shift": None, "max_batches": 2}


def table(labels, brightness=lambda number: number):
    with Path("t.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["file", "label"])
        for number in range(30):
            Image.new("L", (12, 12), brightness(number)).save(f"{number}.png")
            rows.writerow([f"{number}.png", labels[number % len(labels)]])
    return "t.csv"


@pytest.mark.parametrize("targets", [MASKS, MASKS.reshape(32, -1)], ids=["maps", "flattened"])
@pytest.mark.parametrize(
    "key",
    ["flip=1", "shift=1", "angle=5", "max_crop=20", "crop_area=0.5", "aspect=1.2", "cutmix=1"],
)
def test_augmentation_that_would_leave_a_map_behind_is_refused(make_cfg, key, targets):
    name, value = key.split("=")
    with pytest.raises(nnet.Error, match=f"{name} would move the images but not"):
        nnet.train(make_cfg(MAP, **STILL | {name: value}), (IMAGES, targets))


def test_so_is_a_crop_layer_but_not_what_moves_nothing(make_cfg):
    cfg = make_cfg(f"[crop] crop_height=12 crop_width=12 flip=1 {MAP}", **STILL)
    with pytest.raises(nnet.Error, match="would move the images at random"):
        nnet.train(cfg, (IMAGES, MASKS))
    assert nnet.train(make_cfg(MAP, exposure=1.5, cutout=3, **STILL), (IMAGES, MASKS)).step == 2


@pytest.mark.parametrize("targets", [MASKS, MASKS[..., 0], MASKS.transpose(0, 3, 1, 2)])
def test_a_loader_on_its_own_refuses_that_too(targets):
    with pytest.raises(nnet.Error, match="flip would move"):
        next(iter(Loader((IMAGES, targets), augment={"flip": 1})))
    assert next(iter(Loader((IMAGES, np.ones((32, 4, 4))), augment={"flip": 1}))).targets.all()


def test_targets_with_their_axes_in_another_order_are_refused(make_cfg):
    network = nnet.load(make_cfg(MAP))
    with pytest.raises(nnet.Error, match=r"\(2, 12, 12\).*\(12, 12, 2\)"):
        network.train_step(IMAGES, MASKS.transpose(0, 3, 1, 2))
    with pytest.raises(nnet.Error, match=r"\(12, 12, 2\).*\(2, 12, 12\)"):
        nnet.load(make_cfg(MAP.replace("cost", "softmax"))).train_step(IMAGES, MASKS)
    assert network.step == 0


def test_unsigned_targets(make_cfg):
    def loss(body, targets, images=IMAGES, **keys):
        return nnet.load(make_cfg(body, regress=1, **keys)).train_step(images, targets)

    pixels, rows = np.repeat(IMAGES, 2, 3), np.arange(96, dtype=np.uint8).reshape(32, 3)
    assert loss(MAP, pixels) == loss(MAP, pixels / np.float32(255))
    deep = pixels.astype(np.uint16) * 16
    assert loss(MAP, deep, pixel_range=4095) == loss(MAP, deep / np.float32(4095), pixel_range=4095)
    assert loss(MAP, pixels, pixel_range=4095) == loss(
        MAP, pixels / np.float32(255), pixel_range=4095
    )
    with pytest.raises(nnet.Error, match="rows of 0 and 1"):
        nnet.train(make_cfg(ROW), (IMAGES, rows % 2))
    with pytest.warns(nnet.InputWarning, match="divided by 255"):
        assert loss(ROW, rows) == loss(ROW, rows / np.float32(255))
    with pytest.warns(nnet.InputWarning, match="a mask's class numbers"):
        loss(MAP, MASKS.astype(np.uint8))


def test_several_classes_for_a_softmax_get_a_warning(make_cfg):
    with pytest.warns(nnet.InputWarning, match="name several classes"):
        nnet.train(make_cfg(max_batches=1), (IMAGES, np.tile([1, 0, 1], (32, 1))))


@pytest.mark.parametrize("both", ["sea|sun", "sun;sea", "sea, sun", "['sea', 'sun']"])
def test_several_labels_in_a_cell_are_refused_unless_they_are_named_as_a_class(make_cfg, run, both):
    words = make_cfg(max_batches=1), "--data", table(["sea", "sun", both])
    for command in ("train", "check"):
        assert "joins labels" in run(command, *words, status=2).err
    Path("own.names").write_text(f"sea\nsun\n{both}\n")
    assert "warning" not in run("train", *words, "--names", "own.names").err


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        (["scab", "rust", "scab rust"], "looks like several labels"),
        (["a|b", "b|c", "a|c"], "looks like several labels"),
        (["1.5", "2.25", "7"], "look like measurements"),
        (["20", "35", "80"], "only 3 of those classes have images"),
        (["hot dog", "dog", "t-shirt/top"], None),
        (["tench, Tinca tinca", "goldfish, Carassius auratus", "cat"], None),
    ],
)
def test_doubtful_labels_get_a_warning(make_cfg, run, labels, warning):
    said = run("train", make_cfg(max_batches=1), "--data", table(labels), "--fit-classes").err
    assert warning in said if warning else "warning" not in said


def test_measurements_are_not_learnt_or_scored_as_their_ranks(make_cfg, run):
    cfg, data = make_cfg(NUMBER), table(["10.5", "11.5", "12.5"])
    for command in ("train", "valid", "check"):
        assert "would learn 10.5 as 0" in run(command, cfg, "--data", data, status=2).err
    assert "takes 'high' as 0" in run("train", cfg, "--data", table(["low", "mid", "high"])).err


def test_whole_numbers_are_learnt_as_they_are_and_predict_shows_them(make_cfg, run):
    cfg = make_cfg(NUMBER, max_batches=600, learning_rate=0.05, **{"flip": None, "shift": None})
    data = table([10, 12, 14], lambda number: 100 * (number % 3))
    run("train", cfg, "--data", data, "--out", "run")
    line = run("predict", "run/last.safetensors", "1.png", "--csv", "o.csv").out
    (row,) = csv.DictReader(Path("o.csv").read_text("utf-8-sig").splitlines())
    assert float(line.split()[1]) == pytest.approx(12, abs=0.01)
    assert (row["file"], row["output"]) == ("1.png", "0")
    assert float(row["value"]) == pytest.approx(12, abs=0.01)
    assert "no effect" in run("predict", cfg, "1.png", "--csv", "o.csv", "--threshold", 0.5).err


@pytest.mark.parametrize("slip", ["CAT", "cat.", "\uff43\uff41\uff54"])
def test_a_label_that_is_spelt_in_two_ways_is_pointed_out(slip):
    dataset = Dataset((), names=["A", "a", "cat", slip], layout="CSV")
    with pytest.warns(nnet.InputWarning, match=f"'cat' and '{slip}' are learnt as two classes"):
        ClassTargets(4, (4,)).check_names(dataset, False, refuse)
