"""What commands write costs their users nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import nnet
from tests.helpers import ROOT, make_classes
from tests.tasks.detect.shapes import write_images


def test_a_table_replaces_only_a_table_of_predictions(run):
    write_images("photos", range(2), labels=False)
    Path("labels.csv").write_text("file,class\n000.png,cat\n")
    for path in (Path("photos/000.png"), Path("labels.csv")):
        before = path.read_bytes()
        assert "something else" in run("predict", "net", "photos", "--csv", path, status=2).err
        assert path.read_bytes() == before
    for _ in range(2):
        run("predict", "net", "photos", "--csv", "found.csv")


def test_a_reader_that_leaves_does_not_cut_the_table_short():
    write_images("photos", range(3), labels=False)
    read, write = os.pipe()
    os.close(read)
    words = [sys.executable, "-u", "-m", "nnet", "predict", "net", "photos", "--csv", "found.csv"]
    subprocess.run(words, stdout=write, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    os.close(write)
    assert len(Path("found.csv").read_text().splitlines()) == 1 + 3 * 5


def test_the_data_is_left_as_it_was(make_cfg):
    make_classes("photos", ant=5, bee=5, cat=5)
    write_images("photos/cat", [0], labels=False)
    before = {path: path.is_file() and path.read_bytes() for path in Path("photos").rglob("*")}
    nnet.train(make_cfg(), "photos")
    assert before == {
        path: path.is_file() and path.read_bytes() for path in Path("photos").rglob("*")
    }


def test_a_run_whose_validation_is_all_nan_still_ends_with_its_diagnosis(make_cfg, run):
    cfg = make_cfg("[connected] output=9 activation=linear " * 3 + "[connected] output=3 [softmax]")
    keys = "--set=learning_rate=1e30", "--set=valid_every=1", "--set=checkpoint_every=99"
    error = run("train", cfg, *keys, "--out", "run", status=1).err
    assert "loss n/a" in error and "the loss is nan at step" in error
    assert "failed: the loss is nan" in Path("run/report.html").read_text()


def test_a_small_group_for_batch_norm_gets_a_warning(make_cfg, run):
    assert "warning: batch norm sees only 2 at a time" in run("train", make_cfg(subdivisions=8)).err
