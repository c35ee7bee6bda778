"""predict's files, anchors, and Darknet's command lines."""

import csv
import io
import json
import re
import shutil
import sys
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import nnet
from nnet.vision.images import size_of
from nnet.vision.video import Frame, read_frames, writing_frames
from tests.helpers import make_classes
from tests.systems import IS_WINDOWS
from tests.tasks.detect.shapes import (
    coco_of,
    in_pixels,
    picture,
    write_cfg,
    write_coco,
    write_images,
)

NUMBER = r"-?\d+\.\d{6}"


def records(output):
    return [json.loads(line) for line in output.out.splitlines()]


def test_predict_writes_every_form(trained, run):
    write_images("in/a", [601, 602], False), write_images("in/b", [601], False)
    Image.new("RGB", (33, 21)).save("in/b/-dark.bmp")
    Path("odd.names").write_text("=1+1\n@grün, or\n007", "utf-8")
    outputs = "--csv", "t.csv", "--labels", "labels", "--draw", "drawn", "--coco", "c.json"
    found = records(
        run(
            "predict",
            trained / "last.safetensors",
            "in",
            "--json",
            "--names",
            "odd.names",
            *outputs,
        )
    )
    boxes = [(record["file"], p) for record in found for p in record["predictions"]]
    assert [bool(record["predictions"]) for record in found] == [True, True, False, True]

    rows = list(csv.DictReader(Path("t.csv").read_text("utf-8-sig").splitlines()))
    assert [(r["file"], r["name"]) for r in rows if r["name"]] == [
        (f, "'" + p["name"]) for f, p in boxes
    ]
    assert [r["file"] for r in rows if not r["name"]] == ["in/b/-dark.bmp"]
    results = json.loads(Path("c.json").read_text())
    assert [(r["image_id"], r["bbox"]) for r in results] == [(f, p["box"]) for f, p in boxes]
    assert Path("labels/b/-dark.txt").read_text() == ""
    written, best = np.loadtxt("labels/a/601.txt", ndmin=2)[0], found[0]["predictions"][0]
    assert [written[0], *in_pixels(written)] == pytest.approx(
        [best["class"], *best["box"]], abs=1e-3
    )
    assert (np.asarray(Image.open("drawn/a/601.png")) != picture(601)[0]).any()
    assert size_of("drawn/b/-dark.bmp.png") == (21, 33)


def test_predict_overwrites_no_input(trained, make_cfg, run):
    write_images("images", [1], "labels")
    model, before = trained / "last.safetensors", Path("labels/001.txt").read_text()
    assert "overwrite an input" in run("predict", model, "images", "--draw", "images", status=2).err
    assert "has now" in run("predict", model, "images", "--labels", "labels", status=2).err
    assert Path("labels/001.txt").read_text() == before
    (
        write_images("new", [1], False),
        write_images("beside", [1]),
        write_coco("truth.json", coco_of([1])),
    )
    for option, place in (("--labels", "labels"), ("--draw", "beside"), ("--coco", "truth.json")):
        assert "choose another" in run("predict", model, "new", option, place, status=2).err
    for _ in range(2):
        output = run(
            "predict",
            model,
            "new",
            "--draw",
            "new/drawn",
            "--labels",
            "found",
            "--coco",
            "found.json",
        )
        assert output.out.count("\n") == 1
    Image.new("RGB", (9, 9)).save("images/001.jpg")
    assert "would both be" in run("predict", model, "images", "--labels", "new", status=2).err
    assert "no detector" in run("predict", make_cfg(), "images", "--coco", "c.json", status=2).err
    run("predict", make_cfg(), "images", "--csv", "t.csv", "--draw", "drawn", "--top", 2)
    assert Path("t.csv").read_text().count("\n") == 5 and Path("drawn/001.jpg").exists()


def test_videos(trained, run, monkeypatch):
    clip = "a b" if IS_WINDOWS else "a: b"  # FFmpeg would take "a:" for a protocol
    with writing_frames(f"{clip}.mp4") as write:
        for number in range(6):
            write(Frame(number, number / 10, picture(600 + number, 121, 161)[0]))
    words = "predict", trained / "last.safetensors", f"{clip}.mp4"
    found = records(
        run(*words, "--json", "--draw", "drawn", "--labels", "labels", "--csv", "t.csv")
    )
    assert [(r["frame"], r["seconds"]) for r in found] == [
        (n, pytest.approx(n / 10)) for n in range(6)
    ]
    hits = [
        r["predictions"][0]["class"] in picture(600 + r["frame"], 121, 161)[1][:, 0] for r in found
    ]
    assert all(hits) and Path(f"labels/{clip}_000005.txt").exists()
    assert [f.pixels.shape for f in read_frames(f"drawn/{clip}.mp4")] == [(122, 162, 3)] * 6
    Path("bad.mp4").write_text("#EXTM3U")
    assert "bad.mp4: cannot read the video" in run(*words[:2], "bad.mp4", status=2).err
    monkeypatch.setitem(sys.modules, av.__name__, None)
    assert "pip install '.[video]'" in run(*words, status=2).err


def test_anchors_and_ensembles(shapes, trained, run):
    output = run("anchors", write_cfg())
    assert re.fullmatch(r"anchors = \d+,\d+(, \d+,\d+){3}\n", output.out)
    new, old = map(float, re.search(r"is ([\d.]+), and ([\d.]+)", output.err).groups())
    assert new > old
    nnet.load(write_cfg(), settings={"yolo.anchors": output.out.partition("=")[2].strip()})
    both = json.loads(run("valid", *[trained / "last.safetensors"] * 2, "--json").out)
    assert both["map50"] == pytest.approx(both["models"][0]["map50"])
    assert re.search(
        r"mAP50 0\.\d+ .*\n.*AP50:95\n0  red",
        run("valid", trained / "last.safetensors").out.replace("1.0", "0.9"),
    )


@pytest.fixture
def detector(trained):
    return trained.parent / "shapes/shapes.data", trained / "final.cfg", trained / "final.weights"


def test_detector_test_and_detect(detector, run, monkeypatch):
    write_images(".", [601, 602], False)
    expected = nnet.load(*detector[1:]).infer("601.png", threshold=0.4)[0]["predictions"]
    output = run(
        "detector",
        "test",
        *detector,
        "-thresh",
        0.4,
        "601.png",
        "-ext_output",
        "-dont_show",
        "-out",
        "r.json",
    )
    first, *lines = output.out.splitlines()
    assert re.fullmatch(rf"601.png: Predicted in {NUMBER} milli-seconds.", first)
    box = r"(?:red|green|blue): \d+%\t\(left_x: +(-?\d+) +top_y: +(-?\d+)"
    box += r" +width: +(\d+) +height: +(\d+)\)"
    found = [list(map(int, re.fullmatch(box, line).groups())) for line in lines]
    assert found and found == np.round(sorted(p["box"] for p in expected)).tolist()
    (frame,) = json.loads(Path("r.json").read_text())
    assert frame["objects"][0]["relative_coordinates"]["width"] == expected[0]["box"][2] / 80
    assert size_of("predictions.jpg") == (60, 80)

    monkeypatch.setattr(sys, "stdin", io.StringIO("601.png\r\nmissing.png\n\n602.png"))
    output = run("detector", "test", *detector, "-save_labels", status=2)
    assert re.findall(r"Enter Image Path: (\S+): Pred", output.out) == ["601.png", "602.png"]
    assert "missing.png" in output.err and np.loadtxt("602.txt", ndmin=2).shape[1] == 5

    Path("cfg").mkdir(), Path("cfg/coco.data").write_text("train=/absent\nnames=coco.names")
    Path("coco.names").write_text("a\nb\nc")
    assert re.search(
        r"\n[abc]: \d+%\n",
        run("detect", *detector[1:2], shutil.copy(detector[2], "a.weights"), "601.png").out,
    )
    Path("coco.names").write_text("a\nb")
    assert "has 3 classes" in run("detect", detector[1], "a.weights", "601.png", status=2).err
    words = "detector", "test", *detector, "601.png", "-i", -1, "-out", "cfg/coco.data"
    assert "something else than results" in run(*words, status=2).err


def test_detector_map(detector, run):
    output = run("detector", "map", *detector, "-points", 101, "-iou_thresh", 0.5).out
    assert re.search(r"class_id = 2, name = blue, ap = \d+\.\d\d% .*TP = \d+", output)
    value = re.search(rf"mean average precision \(mAP@0.50\) = ({NUMBER}), or \d+\.\d\d %", output)[
        1
    ]
    cocos = json.loads(run("valid", detector[1], "--weights", detector[2], "--json").out)["map50"]
    assert float(value) == pytest.approx(cocos, abs=0.02)
    assert "use nnet detector" in run("classifier", "valid", *detector, status=2).err


def test_detector_train_goes_on_from_seen(shapes, run):
    Path(shapes).write_text(Path(shapes).read_text() + "backup=saved/")
    words = "detector", "train", shapes, write_cfg(flip=None, max_batches=3)
    output = run(*words, "-map", "-dont_show")
    line = rf" (\d+): {NUMBER}, {NUMBER} avg loss, {NUMBER} rate, "
    line += rf"{NUMBER} seconds, (\d+) images, {NUMBER} hours left"
    assert re.findall(line, output.out) == [("1", "8"), ("2", "16"), ("3", "24")]
    assert "flip=1 jitter=0.2" in output.err and "mean average precision" in output.out
    last = "saved/shapes_last.weights"
    assert Path(last).read_bytes() == Path("saved/shapes_final.weights").read_bytes()
    assert "add -clear" in run(*words, last, status=2).err
    output = run(*words, last, "--set", "max_batches=5")
    assert re.findall(line, output.out) == [("4", "32"), ("5", "40")] and "replaces" in output.err
    assert len(re.findall(line, run(*words, last, "-clear").out)) == 3


def test_classifier(make_cfg, run):
    make_classes("photos", ant=4, bee=4, cat=4)
    Path("all.list").write_text("\n".join(map(str, Path("photos").glob("*/*"))), "utf-8")
    Path("labels.list").write_text("ant\nbee\ncat")
    Path("a.data").write_text(
        "classes=3\ntrain=all.list\nvalid=all.list\nlabels=labels.list\ntop=2"
    )
    output = run("classifier", "train", "a.data", make_cfg(max_batches=2, batch=6))
    assert re.match(
        rf"1, 0.500: {NUMBER}, {NUMBER} avg, {NUMBER} rate, {NUMBER} seconds, 6 images", output.out
    )
    assert "min_crop=12 max_crop=24" in output.err
    model = "a.data", "small.cfg", "backup/small_final.weights"
    assert re.fullmatch(
        rf"11: top 1: {NUMBER}, top 3: 1.000000\n", run("classifier", "valid", *model, "-t", 3).out
    )
    lines = run("classifier", "predict", *model, "photos/ant/0 é.PNG").out.splitlines()
    assert len(lines) == 3 and re.fullmatch(rf"(ant|bee|cat): {NUMBER}", lines[1])


def test_detector_valid_writes_what_the_challenges_score(trained, run):
    home = shutil.copytree(trained.parent / "shapes", Path("shapes"))
    shutil.rmtree(home / "labels")
    model = trained / "last.safetensors"
    found = nnet.load(model).infer(
        [home / f"images/{n}.png" for n in range(500, 512)], threshold=0.001
    )
    run("detector", "valid", home / "shapes.data", model)
    best = found[0]["predictions"][0]
    lines = Path(f"results/comp4_det_test_{best['name']}.txt").read_text().splitlines()
    name, score, *corners = lines[0].split()
    left, top, width, height = best["box"]
    assert (name, float(score)) == ("500", pytest.approx(best["score"], abs=1e-4))
    np.testing.assert_allclose(
        np.array(corners, float) - 1, (left, top, left + width, top + height), atol=1
    )
    with (home / "shapes.data").open("a") as file:
        file.write("eval=coco\nresults=out\n")
    run("detector", "valid", home / "shapes.data", model, "-out", "mine")
    boxes = json.loads(Path("out/mine.json").read_text())
    assert len(boxes) == sum(len(record["predictions"]) for record in found)
    assert (boxes[0]["image_id"], boxes[0]["category_id"]) == (500, best["class"] + 1)


def test_calc_anchors_needs_no_cfg(shapes, run):
    flags = "-num_of_clusters", 4, "-width", 64, "-height", 64, "-show"
    line = run("detector", "calc_anchors", shapes, *flags).out.splitlines()[-1]
    assert line == f"anchors = {Path('anchors.txt').read_text()}"
    assert line.replace(" ", "") == run("anchors", write_cfg()).out.strip().replace(" ", "")
    assert "needs -width and -height" in run("detector", "calc_anchors", shapes, status=2).err
    assert "required: CFG" in run("detector", "map", shapes, status=2).err
