"""Whatever ends or disturbs a run, it keeps the steps that it has made, and says why."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet.data import open_data
from nnet.data.sources import arrays
from nnet.layers.layer import KINDS
from tests.faults.test_kills import await_save, contents, started
from tests.helpers import ROOT, SMALL, digest, make_classes, stripes
from tests.systems import (
    INTERRUPTIBLE,
    STOP,
    interrupt,
    needs_open_files_removed,
    needs_posix_signals,
    needs_pty,
)
from tests.training.ranks.launch import metrics

ENDLESS = {"max_batches": 10**7, "checkpoint_every": 50, "valid_every": 10**7}


@pytest.mark.parametrize("name", ["SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"])
@needs_posix_signals
def test_a_signal_that_would_end_the_process_saves_the_run(make_cfg, name):
    with started(make_cfg(**ENDLESS)) as process:
        await_save(process)
        process.send_signal(number := getattr(signal, name))
        message = process.communicate()[1]
    step = nnet.load("run/last.safetensors").step
    assert process.returncode == 128 + number and len(metrics("run")) == step
    assert f"{name}: stopped after step {step} and saved" in message


@needs_posix_signals
def test_a_hang_up_is_ignored_under_nohup(make_cfg):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert (
            nnet.train(make_cfg(), callbacks=lambda _: signal.raise_signal(signal.SIGHUP)).step
            == 24
        )
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize("make_ends", [pytest.param("openpty", marks=needs_pty), "pipe"])
def test_a_run_outlives_its_terminal_or_its_pipe(make_cfg, make_ends):
    ours, theirs = getattr(os, make_ends)()
    with subprocess.Popen(
        [sys.executable, "-m", "nnet", "train", make_cfg(max_batches=600), "--out", "run"],
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        start_new_session=True,
    ) as process:
        os.close(theirs)
        await_save(process)
        os.close(ours)
    assert process.returncode == 0 and nnet.load("run/last.safetensors").step == 600


class Source:
    """The stripes, which call `trap` at their `fuse`-th reading."""

    def __init__(self, count, fuse=None, trap=None):
        (self.images, self.labels), self.fuse, self.trap = stripes(count, count), fuse, trap

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        self.fuse = self.fuse and self.fuse - 1
        if self.fuse == 1:
            self.trap()
        return self.images[index], self.labels[index]


def fail():
    raise OSError("the share has gone")


TRAPS = [(fail, OSError), (lambda: signal.raise_signal(signal.SIGTERM), nnet.Interrupted)]


@pytest.mark.parametrize(("trap", "ending"), TRAPS)
@pytest.mark.parametrize("validation", [1, 2])
def test_a_validation_that_is_cut_short_is_made_on_resuming(make_cfg, trap, ending, validation):
    cfg = make_cfg(max_batches=14, valid_every=7, checkpoint_every=99, workers=0, ema_alpha=0.5)
    nnet.train(cfg, out="whole", valid=Source(300))
    with pytest.raises(ending):  # the images are read once before the first step
        nnet.train(cfg, out="run", valid=Source(300, 300 * validation + 9, trap))
    assert nnet.load("run/last.safetensors").step == 7 * validation == len(metrics("run")) + 1
    nnet.train(cfg, out="run", valid=Source(300), resume=True)
    assert contents("run") == contents("whole")


@pytest.mark.parametrize("step", [5, 24])
def test_an_error_in_a_callback_saves_the_run(make_cfg, step):
    cfg = make_cfg(checkpoint_every=99)
    with pytest.raises(ZeroDivisionError, match=f"step {step} is saved in run/last"):
        nnet.train(cfg, out="run", callbacks=lambda at: 1 / (at.step - step))
    assert ("failed: division by zero" in Path("run/report.html").read_text()) == (step < 24)
    for out in ("run", "whole"):
        nnet.train(cfg, out=out, resume=True)
    assert contents("run") == contents("whole")


def test_a_callback_that_exits_saves_the_run_first(make_cfg):
    with pytest.raises(SystemExit):
        nnet.train(make_cfg(), out="run", callbacks=lambda at: at.step == 5 and sys.exit())
    assert nnet.load("run/last.safetensors").step == 5


def test_a_signal_in_the_last_step_still_reaches_the_program(make_cfg):
    def late(progress):
        if progress.step == 24:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(nnet.Interrupted):
        nnet.train(make_cfg(), out="run", callbacks=late)
    assert "finished" in Path("run/report.html").read_text()


def test_a_command_needs_no_standard_error(make_cfg, run, monkeypatch):
    monkeypatch.setattr(sys, "stderr", None)
    assert "saved in" in run("train", make_cfg()).out


def test_an_error_in_a_users_layer_saves_the_steps_before(make_cfg, monkeypatch):
    monkeypatch.setitem(KINDS, "fuse", type("Placeholder", (), {}))

    @nnet.register("fuse")
    class Fuse(nnet.Layer):
        left = 9

        def forward(self, ctx, x):
            Fuse.left -= ctx.training
            if not Fuse.left:
                Fuse.left = -1
                raise MemoryError
            return x, None

    cfg = make_cfg(f"[fuse] {SMALL}", checkpoint_every=99)
    with pytest.warns(nnet.InputWarning, match="Darknet has no"):
        with pytest.raises(MemoryError, match="step 8 is saved"):
            nnet.train(cfg, out="run")
        assert digest(nnet.train(cfg, out="run", resume=True)) == digest(nnet.train(cfg))


@needs_open_files_removed
def test_a_run_whose_folder_has_gone_is_saved_in_the_cache(make_cfg, cache):
    cfg = make_cfg(checkpoint_every=99)
    with pytest.raises(nnet.TrainingError, match="saved instead in") as failure:
        nnet.train(cfg, out="run", callbacks=lambda at: at.step == 7 and shutil.rmtree("run"))
    (folder,) = (cache / "rescued").iterdir()
    assert (
        str(folder) in failure.value.__notes__[0]
        and nnet.load(folder / "last.safetensors").step > 7
    )
    assert digest(nnet.train(cfg, out=folder, resume=True)) == digest(nnet.train(cfg))
    assert (folder / "best.safetensors").exists()


@pytest.mark.parametrize("is_large", [False, True])
def test_arrays_that_are_saved_again_during_a_run(make_cfg, monkeypatch, is_large):
    def overwrite(progress):
        if progress.step == 5:
            np.save("images.npy", np.zeros((3, 12, 12), np.uint8))

    monkeypatch.setattr(arrays, "READ_WHOLE_BYTES", 0 if is_large else 1 << 20)
    for name, array in zip(("images", "labels"), stripes(96, 0), strict=True):
        np.save(name, array)
    cfg = make_cfg(data="images.npy", workers=0, valid_every=99)
    expected = nnet.train(cfg, out="whole")
    if is_large:
        with pytest.raises(nnet.Error, match=r"images\.npy: it has changed"):
            nnet.train(cfg, out="run", callbacks=overwrite)
        assert nnet.load("run/last.safetensors").step == 5
        np.save("images.npy", stripes(96, 0)[0])
    assert digest(nnet.train(cfg, out="run", callbacks=overwrite, resume=True)) == digest(expected)


def test_a_shard_that_is_written_again_is_not_read_at_its_old_places(stripes_data, run):
    run("pack", stripes_data, "--to", "packed")
    source, shard = open_data("packed").train, Path("packed/train-00000.tfrecord")
    shard.write_bytes(shard.read_bytes()[100:])
    with pytest.raises(nnet.Error, match="it has changed since it was opened"):
        source[0]


def test_other_validation_labels_start_the_search_for_the_best_again(make_cfg):
    for split in ("train", "val"):
        make_classes(f"photos/{split}", ant=4, bee=4, cat=4)
    cfg = make_cfg(data="photos", valid_every=2, metric="loss", max_batches=12)
    nnet.train(cfg, out="run", callbacks=lambda at: at.step == 10)
    earlier = Path("run/best.safetensors").read_bytes()
    Path("photos/val/ant/0 é.PNG").rename("photos/val/bee/9.png")
    with pytest.warns(nnet.InputWarning, match="validation images or their labels have changed"):
        nnet.train(cfg, out="run", resume=True)
    assert nnet.load("run/best.safetensors").step == 12
    assert Path("run/best-until-step-10.safetensors").read_bytes() == earlier


def test_so_do_other_arrays(make_cfg):
    nnet.train(make_cfg(), out="run", valid=stripes(30, 1), callbacks=lambda at: at.step == 7)
    with pytest.warns(nnet.InputWarning, match="have changed"):
        nnet.train(make_cfg(), out="run", valid=stripes(30, 2), resume=True)


@pytest.mark.parametrize("faulty", ["pixels", "targets"])
def test_only_data_that_is_not_finite_is_blamed_and_the_steps_before_it_are_kept(make_cfg, faulty):
    images, labels = stripes(96, 0)
    data = {"pixels": images / 255, "targets": np.eye(3)[labels]}
    data[faulty][70] = np.nan
    cfg = make_cfg(sampler="sequential", valid_fraction=0)
    message = f"at step 5 .there are {faulty} that are not finite in the arrays: item 70.;.*Mend"
    with pytest.raises(nnet.TrainingError, match=message):
        nnet.train(cfg, tuple(data.values()), "run")
    assert nnet.load("run/last.safetensors").step == 4
    with pytest.raises(nnet.TrainingError, match="lower learning_rate") as failure:
        nnet.train(make_cfg("[connected] output=3 activation=linear [cost]", learning_rate=1e9))
    assert not re.search("item|idx", str(failure.value))


def test_darknets_command_leaves_weights_to_go_on_from_and_takes_one_writer(make_cfg, run):
    make_classes("photos", ant=3, bee=3, cat=3)
    Path("list.txt").write_text("\n".join(map(str, Path("photos").rglob("*.PNG"))), "utf-8")
    Path("a.data").write_text("train=list.txt\nbackup=backup\n")
    words = ["classifier", "train", "a.data", make_cfg(data=None, **ENDLESS)]
    with subprocess.Popen(
        [sys.executable, "-m", "nnet", *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        text=True,
        **INTERRUPTIBLE,
    ) as process:
        try:
            process.stdout.readline()
            assert "another run is writing" in run(*words, status=2).err
        finally:
            interrupt(process, STOP)
        message = process.communicate()[1]
    step = int(re.search(rf"stopped after step (\d+) by {STOP.name}; .*last .weights", message)[1])
    header = np.fromfile("backup/small_last.weights", "<i4", 4)
    assert header[3] == 16 * step == 16 * len(metrics("backup/small-1"))
