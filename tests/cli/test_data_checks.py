"""What train, valid and check say of the data, before they use it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nnet.data import dataset as datasets
from tests.data.miniatures import ALL, coco, name_of, picture, pictures, rows, voc, write
from tests.helpers import cfg_text
from tests.tasks.detect.shapes import write_cfg


@pytest.fixture
def cfg():
    net = "[net] height=8 width=8 channels=3 batch=4 max_batches=4 learning_rate=0.1"
    Path("c.cfg").write_text(cfg_text(f"{net} [connected] output=12 activation=linear [softmax]"))
    return "c.cfg"


def scene(seed, size=(160, 120)):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def scenes(pattern, numbers):
    for n in numbers:
        (path := Path(pattern.format(n=n, name=name_of(n)))).parent.mkdir(
            parents=True, exist_ok=True
        )
        scene(n).save(path)


def test_a_run_accounts_for_its_data(cfg, run):
    pictures("set/images/{n}.jpg")
    rows("set/a.csv", "id,width,part", *(f"{n},40,{name_of(n)}" for n in range(10)))
    trained = run("train", cfg, "--data", "set", "--fit-classes", "--out", "run").err
    for said in (trained, run("valid", "run/last.safetensors").err):
        assert "images: train 8, valid 2\n2 classes, with their images: bolt (5), nut (5)\n" in said
        assert "notes: the labels are in the column 'part'; the images of a.csv are in " in said
        assert "left out: 2 images in no split, in images/\n" in said


def test_a_tables_keys_travel_in_the_checkpoint(cfg, run):
    pictures("set/{n}.jpg")
    rows("set/a.csv", "file,my part,grade", *(f"{n}.jpg,{name_of(n)},{n % 3}" for n in ALL))
    run("train", cfg, "--data", "set", "--set", "label_column=my part", "--out", "run")
    assert "bolt (6), nut (6)" in run("valid", "run/last.safetensors").err


def test_a_single_class_is_suspect(cfg, run):
    pictures("set/parts/{n}.jpg")
    assert "all images have the one class 'parts'" in run("train", cfg, "--data", "set").err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"<!DOCTYPE html><title>404</title>", "it is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "it only points to a file in Git LFS"),
        (b"\xff\x0a" + bytes(40), "it is a JPEG XL file, a format that is not supported"),
    ],
)
def test_what_is_no_image_stops_a_run_before_it_starts(cfg, run, content, cause):
    pictures("set/train/{name}/{n}.jpg")
    pictures("set/val/{name}/{n}.jpg", (20, 21))
    Path("set/train/nut/z.jpg").write_bytes(content)
    said = run("train", cfg, "--data", "set", "--out", "run", status=2).err
    assert f"z.jpg: cannot read the image: {cause}" in said
    assert not Path("run").exists()
    run("train", cfg, "--data", "set", "--set", "damaged=skip")


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_boxes_for_an_image_before_it_was_turned_are_refused(run, suffix):
    pictures("set/{n}." + suffix)
    for n in ALL:
        write(f"set/{n}.xml", voc(n))
    (exif := Image.Exif())[274] = 6
    Image.new("RGB", (40, 20)).save(f"set/3.{suffix}", exif=exif)
    for command in ("train", "valid", "check"):
        known = ["--names", "a.names"] if command == "valid" else ["--fit-classes"]
        rows("a.names", "bolt", "nut", "washer")
        said = run(command, write_cfg(), "--data", "set", *known, status=2).err
        assert f"3.{suffix}: its labels are for a 40x20 image, which has other proportions" in said


def test_a_model_without_names_is_not_scored_by_a_guess(cfg, run):
    levels = np.eye(12, dtype=np.uint8).reshape(12, 2, 2, 3).repeat(4, 1).repeat(4, 2) * 255
    np.savez("a.npz", x_train=levels, y_train=np.arange(12))
    longer = "--set", "max_batches=150", "--set", "valid_fraction=0"
    run("train", cfg, "--data", "a.npz", "--out", "run", *longer)
    for n in (2, 10, 11):
        Path(f"set/{n}").mkdir(parents=True)
        Image.fromarray(levels[n]).save(f"set/{n}/a.png")
    command = "valid", "run/last.safetensors", "--data", "set", "--json"
    assert json.loads(run(*command).out)["top1"] == 1
    Path("set/2").rename("set/two")
    assert "it names 3 of the model's 12 classes" in run(*command, status=2).err
    pictures("set/other {n}/a.png", range(9))
    assert "the model has no names, so '10' is taken as its class 0" in run(*command).err


def test_check_names_duplicates_leaks_and_clashes(cfg, run):
    scenes("set/train/{name}/{n}.png", range(20))
    scenes("set/val/{name}/{n}.png", range(20, 26))
    assert "duplicates: none" in run("check", cfg, "--data", "set").out
    shutil.copy("set/train/bolt/0.png", "set/train/bolt/again.png")
    shutil.copy("set/train/bolt/2.png", "set/val/bolt/leak.png")
    scene(4, (100, 75)).save("set/train/nut/smaller.jpg", quality=70)
    flawed = scene(6)
    flawed.paste((255, 0, 255), (60, 40, 90, 70))
    flawed.save("set/train/nut/flawed.png")
    said = run("check", cfg, "--data", "set").out.replace("set/", "")
    copy = "  train/bolt/0.png (train) = train/bolt/again.png (train)\n"
    leak = "  train/bolt/2.png (train) = val/bolt/leak.png (valid)\n"
    near = "  train/bolt/4.png (train) = train/nut/smaller.jpg (train)\n"
    assert f"exact duplicates: 2 groups of 4 images\n{copy}{leak}\n" in said
    assert f"saved again or resized: 1 group of 2 images\n{near}\n" in said
    assert f"shared between splits: 1 group of 2 images\n{leak}\n" in said
    assert f"with different labels: 1 group of 2 images\n{near}\n" in said
    shutil.copy("set/train/bolt/8.png", "set/train/nut/other.png")
    trained = run("train", cfg, "--data", "set", "--out", "run").err
    assert "equal images have different labels: set/train/bolt/8.png" in trained
    for said in (trained, run("valid", "run/last.safetensors").err):
        assert "the splits share 1 image, so scores will be too good" in said


def copies():
    for n in range(24):
        picture(f"set/{name_of(n)}/{n}.png", n % 12)


def numbered_folders():
    for n in range(36):
        scenes(f"set/{n % 12}/{{n}}.png", [n])


def test_a_released_run_keeps_a_category_that_is_no_class(run, monkeypatch):
    pictures("set/{n}.jpg")
    content = coco("{n}.jpg")
    content["categories"].insert(0, {"id": 0, "name": "background"})
    write("set/a.json", content)
    command = "train", write_cfg(max_batches=2), "--data", "set", "--fit-classes", "--out", "old"
    with monkeypatch.context() as released:
        as_released(released)
        run(*command)
    assert "is finished already" in run(*command, "--resume").out


def as_released(patch):
    assembled = datasets._assembled
    patch.setattr(datasets, "_assembled", lambda *given, **_: assembled(*given, True))


def splits_in_names():
    scenes("set/{name}/train_{n}.png", range(10))
    scenes("set/{name}/test_{n}.png", range(10, 20))


@pytest.mark.parametrize("make", [copies, numbered_folders, splits_in_names])
def test_a_released_run_keeps_its_split_and_its_numbers(cfg, run, monkeypatch, make):
    make()
    command = "train", cfg, "--data", "set", "--fit-classes", "--out"
    with monkeypatch.context() as released:
        as_released(released)
        run(*command, "old")
        scores = run("valid", "old/last.safetensors", "--json").out
    assert "is finished already" in run(*command, "old", "--resume").out
    again = run("valid", "old/last.safetensors", "--json")
    assert again.out == scores
    assert "has changed since training" not in again.err
    run(*command, "new")
    assert run("valid", "new/last.safetensors", "--json").out != scores


def test_two_spellings_of_a_boxes_class_are_pointed_out(run):
    pictures("set/{n}.jpg")
    for n in ALL:
        write(f"set/{n}.xml", voc(n).replace("bolt", "Bolt" if n == 4 else "bolt"))
    assert "'Bolt' and 'bolt'" in run("train", write_cfg(), "--data", "set", "--fit-classes").err
