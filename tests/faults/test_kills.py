"""A run loses nothing to a kill, a full disk or a second run.

NNET_TEST_KILLS=200 makes the long version of the first test.
"""

import json
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import nnet
from tests.helpers import ROOT
from tests.systems import INTERRUPTIBLE, KILLED, STOP, interrupt, needs_fork, needs_ulimit
from tests.tasks.detect.shapes import write_images

KILLS = int(os.environ.get("NNET_TEST_KILLS", 4))
# Much to save and little to compute, so that many kills land in a save.
WIDE = """[convolutional] filters=8 size=3 pad=1 batch_normalize=1 activation=leaky
    [dropout] [connected] output=400 activation=leaky [connected] output=3 activation=linear
    [softmax]"""


@contextmanager
def started(cfg, out="run", **options):
    words = [sys.executable, "-m", "nnet", "train", cfg, "--out", out, "--resume", "--threads=1"]
    options |= {"env": os.environ | {"PYTHONPATH": str(ROOT)}, "stderr": subprocess.PIPE}
    options |= INTERRUPTIBLE
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def room_for(size):
    """No file can grow beyond so many bytes."""
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def await_save(process, path=Path("run/last.safetensors")):
    def written():
        return path.exists() and path.stat().st_mtime_ns

    before = written()
    while written() == before and process.poll() is None:
        time.sleep(0.002)


def contents(folder):
    """All that a run leaves, but for its timings."""
    files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    records = [json.loads(line) | {"seconds": 0} for line in files["metrics.jsonl"].splitlines()]
    return files | {"metrics.jsonl": records, "report.html": None}


@pytest.mark.parametrize("precision", ["float32", "mixed"])
def test_a_run_that_is_killed_again_and_again_ends_as_an_undisturbed_one(make_cfg, precision):
    keys = {"optimizer": "adam", "learning_rate": 1e-3, "ema_alpha": 0.9, "policy": "cosine"}
    keys |= {"checkpoint_every": 2, "valid_every": 3, "keep_checkpoints": 2, "metric": "loss"}
    cfg, rng = make_cfg(WIDE, max_batches=40 * KILLS, precision=precision, **keys), random.Random(0)
    for _ in range(KILLS):
        with started(cfg) as process:
            await_save(process)
            time.sleep(rng.uniform(0, 0.05))
        assert process.returncode == KILLED
        assert all(nnet.load(path).step for path in Path("run").glob("[!.]*.safetensors"))
    for out in ("run", "whole"):
        nnet.train(cfg, out=out, resume=True)
    ours, theirs = contents("run"), contents("whole")
    assert [name for name in ours | theirs if ours.get(name) != theirs.get(name)] == []


def test_sigterm_saves_and_exits_and_the_folder_takes_one_run_at_a_time(make_cfg):
    cfg = make_cfg(max_batches=10**7, checkpoint_every=100, valid_every=10**7)
    with started(cfg) as process:
        await_save(process)
        with pytest.raises(nnet.Error, match="another run is using this folder"):
            nnet.train(cfg, out="run", resume=True)
        interrupt(process, STOP)
        message = process.communicate()[1]
    step = nnet.load("run/last.safetensors").step
    assert process.returncode == 128 + STOP and f"stopped after step {step} " in message


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_fork
def test_a_forked_child_does_not_keep_the_lock(make_cfg):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
    nnet.train(make_cfg(), out="run", callbacks=lambda progress: child.start() or True)
    try:
        assert nnet.train(make_cfg(), out="run", resume=True).step == 24
    finally:
        child.kill()


@pytest.mark.parametrize("room", [100, 100_000])
@needs_ulimit
def test_a_full_disk_fails_the_run_and_keeps_its_checkpoint(make_cfg, room):
    cfg = make_cfg(WIDE)
    nnet.train(cfg, out="run", callbacks=lambda progress: progress.step == 7)
    before = Path("run/last.safetensors").read_bytes()
    with (
        ExitStack() as stack,
        pytest.raises(nnet.TrainingError, match=r"cannot write it.*last\.safetensors is whole"),
    ):
        nnet.train(
            cfg, out="run", resume=True, callbacks=lambda _: stack.enter_context(room_for(room))
        )
    assert Path("run/last.safetensors").read_bytes() == before
    for out in ("run", "whole"):
        nnet.train(cfg, out=out, resume=True)
    assert contents("run") == contents("whole")


@pytest.mark.parametrize("replaced", [False, True])
def test_a_vanished_folder_fails_the_run(make_cfg, replaced):
    def move(progress):
        if progress.step == 7:
            shutil.move("run", "moved")
            Path("run" if replaced else "other").mkdir()

    with pytest.raises(nnet.TrainingError, match=r"^run: .*the run's folder"):
        nnet.train(make_cfg(), out="run", callbacks=move)
    assert nnet.load("moved/last.safetensors").step == 6 and not list(Path().glob("run/*"))


@needs_ulimit
def test_other_commands_leave_no_half_files_on_a_full_disk(make_cfg, run):
    cfg = make_cfg(WIDE)
    write_images("photos", range(2), labels=False)
    for words in (
        ("predict", cfg, "photos", "--draw", "out"),
        ("predict", cfg, "photos", "--csv", "out.csv"),
        ("export", cfg, "--to", "out.weights"),
        ("export", cfg, "--to", "out.safetensors"),
        ("pack", "stripes", "--to", "out.records"),
    ):
        with room_for(100):
            error = run(*words, status=1).err
        assert "out" in error and "cannot write it" in error
        assert [
            path for path in Path().glob("*out*") if path.is_file() or any(path.iterdir())
        ] == []


@needs_ulimit
def test_a_full_disk_stops_a_study_and_blames_no_settings(make_cfg, run):
    pytest.importorskip("optuna")
    words = "tune", make_cfg(WIDE), "--space", "flip=0,1", "--grid", "--out", "study", "--resume"
    with room_for(100_000):
        assert "--resume goes on with the study" in run(*words, status=1).err
    assert "2 finished" in run(*words).out
