"""What Windows does its own way: paths, wildcards, code pages, and files that are open."""

import csv
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import nnet
from nnet._support import system
from nnet.cli import main
from tests.helpers import ROOT, digest, make_classes
from tests.systems import IS_WINDOWS, only_on_windows

HOME = "my photos [1] é 写真"


@pytest.fixture
def model(make_cfg):
    make_classes(HOME, cat=5, 猫=5)
    cfg = make_cfg(data=None, batch=4, max_batches=4)
    nnet.train(cfg, data=HOME, out="run", fit_classes=True)
    return "run/last.safetensors"


def test_whole_paths_with_spaces_and_any_letters(model, run):
    data, out = Path(HOME).resolve(), Path("résultats 一").resolve()
    words = "train", model, "--data", data, "--out", out, "--resume", "--set", "max_batches=6"
    run(*words)
    assert "finished already" in run(*words).out
    run("predict", out / "last.safetensors", data, "--csv", out / "found.csv", "--draw", out / "図")
    with (out / "found.csv").open(encoding="utf-8-sig") as file:
        files = {row["file"] for row in csv.DictReader(file)}
    assert files == {path.as_posix() for path in data.rglob("*.PNG")}
    assert len(list(out.glob("図/猫/*"))) == 5


def test_output_in_a_legacy_code_page_escapes_what_that_lacks(model):
    done = subprocess.run(
        [sys.executable, "-m", "nnet", "predict", model, f"{HOME}/猫/0 é.PNG"],
        env=os.environ | {"PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )
    assert done.stdout.startswith(b"my photos [1] \xe9 \\u5199\\u771f/\\u732b/0 \xe9.PNG: ")


def test_a_checkpoint_is_replaced_once_its_reader_has_closed_it(model):
    network = nnet.load("small.cfg")
    with Path(model).open("rb") as reader:
        threading.Timer(0.3, reader.close).start()
        network.save(model)
    assert digest(nnet.load(model)) == digest(network)


def test_a_loaded_network_leaves_its_checkpoint_free(model):
    network = nnet.load(model)
    network.save(model)
    Path(model).unlink()
    assert network.step == 4


def test_a_pickle_and_a_runs_text_are_the_same_on_every_system(model):
    for network in map(nnet.load, (model, "small.cfg")):
        assert b"pathlib" not in pickle.dumps(network)
    for name in ("metrics.jsonl", "final.cfg", "final.names"):
        assert b"\r" not in Path("run", name).read_bytes()


def test_wildcards_are_expanded_where_the_shell_does_not(model, monkeypatch, capsys):
    pattern = str(Path(HOME, "cat", "*.png"))
    monkeypatch.setattr(sys, "argv", ["nnet", "predict", model, pattern])
    with pytest.raises(SystemExit) as stop:
        main()
    lines = capsys.readouterr().out.splitlines()
    assert (stop.value.code, len(lines)) == ((0, 5) if IS_WINDOWS else (2, 0))


@only_on_windows
def test_a_checkpoint_that_stays_open_is_named_and_left_whole(model, monkeypatch):
    monkeypatch.setattr(system, "PATIENCE", 0.1)
    with Path(model).open("rb") as reader:
        with pytest.raises(nnet.Error, match=r"last\.safetensors: .*open in another program"):
            nnet.load("small.cfg").save(model)
        assert reader.read() == Path(model).read_bytes()
    assert nnet.load(model).step == 4


@only_on_windows
def test_paths_on_two_drives():
    assert system.shared_folder([r"C:\a\b", "C:/a/c"]) == "C:/a"
    assert system.shared_folder([r"C:\a", r"D:\a"]) == ""
    assert system.relative_path(r"D:\a\b", r"C:\a") == "D:/a/b"
    assert system.is_whole("D:/a") and not system.is_whole("D:a")
