"""A prediction that is cut short keeps its results, and they never pass for whole."""

import csv
import json
import signal
import tracemalloc
from pathlib import Path

import pytest

import nnet
from nnet._support.files import replacing
from nnet.cli import predict
from nnet.report.predictions import coco_results
from nnet.vision.video import Frame, read_frames, writing_frames
from tests.systems import IS_WINDOWS
from tests.tasks.detect.shapes import picture, write_cfg, write_images


def files_in(path):
    return [row["file"] for row in csv.DictReader(Path(path).read_text("utf-8-sig").splitlines())]


@pytest.fixture
def photos():
    write_images("photos", range(6), labels=False)
    return [f"photos/{number:03}.png" for number in range(6)]


def after(monkeypatch, count, action):
    """Acts once so many results have been shown."""
    shown = []
    monkeypatch.setattr(
        predict, "show", lambda *_, **__: shown.append(1) or (len(shown) == count and action())
    )


def test_a_damaged_image_stops_after_those_before_it_and_spares_an_earlier_table(run, photos):
    words = "predict", "net", "photos", "--csv", "o.csv", "--top", 1
    whole = run(*words).out
    Path(photos[4]).write_bytes(b"")
    for name in ("o.incomplete.csv", "o.incomplete-2.csv"):
        out, err = run(*words, status=2)
        assert "004.png: cannot read" in err and "damaged=skip" in err and f"are in {name}" in err
        assert files_in(name) == photos[:4] and whole.startswith(out)
    assert files_in("o.csv") == photos and not list(Path().glob(".*partial"))


def test_with_skip_only_the_damaged_are_left_out(run, photos):
    whole = run("predict", "net", "photos").out.splitlines()
    Path(photos[1]).write_bytes(b"")
    Path("list.txt").write_text("\n".join([*photos, "photos/absent.png"]))
    words = "predict", "net", "list.txt", "--set", "damaged=skip"
    out, err = run(*words)
    assert [line.split(":")[0] for line in out.splitlines()] == [photos[0], *photos[2:]]
    assert out.splitlines()[-1] == whole[-1] and "skipped 2 damaged of 7" in err
    assert "more than max_damaged=1" in run(*words, "--set", "max_damaged=1", status=2).err
    assert "none of the images" in run(*words[:2], photos[1], *words[3:], status=2).err
    with pytest.warns(nnet.InputWarning, match="skipping photos/001.png"):
        records = nnet.load("net", settings={"damaged": "skip"}).infer(photos)
    assert [("error" in r, r["file"]) for r in records] == [(p == photos[1], p) for p in photos]


def test_a_failure_at_the_first_image_leaves_no_file(run, photos):
    Path(photos[0]).write_bytes(b"")
    run("predict", "net", "photos", "--csv", "o.csv", status=2)
    assert not list(Path().glob("*o.*"))


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGBREAK" if IS_WINDOWS else "SIGHUP"])
def test_a_signal_leaves_well_formed_files(run, photos, monkeypatch, name):
    after(monkeypatch, 3, lambda: signal.raise_signal(getattr(signal, name)))
    outputs = "--csv", "o.csv", "--coco", "o.json", "--threshold", 0.01
    err = run("predict", write_cfg(), "photos", *outputs, status=128 + getattr(signal, name)).err
    assert f"stopped by {name}" in err
    boxes = json.loads(Path("o.incomplete.json").read_text())
    assert [box["file_name"] for box in boxes] == files_in("o.incomplete.csv")
    assert {box["file_name"] for box in boxes} == set(photos[:3]) and not Path("o.csv").exists()


def test_an_image_that_vanishes_before_it_is_drawn_can_be_skipped(run, photos, monkeypatch):
    after(monkeypatch, 1, Path(photos[3]).unlink)
    run("predict", "net", "photos", "--draw", "out", "--set", "damaged=skip")
    assert len(list(Path("out").iterdir())) == 5


def test_videos_that_were_finished_keep_their_names(run, monkeypatch):
    pytest.importorskip("av")
    for name in ("a.mp4", "b.mp4"):
        with writing_frames(name) as write:
            for number in range(5):
                write(Frame(number, number / 25, picture(number)[0]))
    Path("bad.mp4").write_text("no video")
    run("predict", "net", "a.mp4", "bad.mp4", "--draw", "first", status=2)
    assert [path.name for path in Path("first").iterdir()] == ["a.mp4"]
    after(monkeypatch, 7, lambda: signal.raise_signal(signal.SIGTERM))
    run("predict", "net", "a.mp4", "b.mp4", "--draw", "second", status=143)
    lengths = {path.name: len(list(read_frames(path))) for path in Path("second").iterdir()}
    assert lengths == {"a.mp4": 5, "b.incomplete.mp4": 2}


def test_two_writers_of_one_file_do_not_mix():
    with replacing("o.txt") as first, first.open("w") as file:
        file.write("first, ")
        file.flush()
        with replacing("o.txt") as second:
            second.write_text("the second's text")
        assert Path("o.txt").read_text() == "the second's text"
        file.write("whole")
    assert Path("o.txt").read_text() == "first, whole" and not list(Path().glob(".*partial"))


def test_coco_results_are_written_as_they_come():
    box = {"class": 0, "name": "a", "score": 0.5, "box": [1, 2, 3, 4]}
    with coco_results("o.json", ["1.png"], None) as write:
        tracemalloc.start()
        write({"file": "1.png", "predictions": [box] * 20_000}, None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert len(json.loads(Path("o.json").read_text())) == 20_000 and peak < 500_000


def test_a_classifier_heeds_the_threshold_and_options_without_effect_say_so(run, photos):
    words = "predict", "net", photos[0], "--json"
    everything = json.loads(run(*words).out)["predictions"]
    limit = everything[1]["score"]
    assert json.loads(run(*words, "--threshold", limit).out)["predictions"] == everything[:2]
    assert nnet.load("net").infer(photos[0], threshold=1)[0]["predictions"] == []
    assert "--top has no effect" in run("predict", write_cfg(), photos[0], "--top", 1).err


@pytest.mark.parametrize(
    ("name", "kind"), [("m.onnx", "an ONNX file"), ("m.PT", "PyTorch's"), ("m.jpg", "an image")]
)
def test_a_file_that_is_no_model_is_called_what_it_is(run, photos, name, kind):
    Path(name).write_bytes(b"\x08\x08\xff\0" * 9)
    for words in (
        ("predict", name, "photos"),
        ("check", name),
        ("valid", "net", "--weights", name),
    ):
        out, err = run(*words, status=2)
        assert kind in err and "UTF-8" not in out + err
