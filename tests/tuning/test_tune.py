import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

import nnet
from nnet.layers.layer import KINDS
from nnet.learner.learner import learner_of
from nnet.report.charts import Panel, Point, scatter_chart
from tests.helpers import ROOT, SMALL, digest
from tests.systems import (
    INTERRUPTIBLE,
    IS_WINDOWS,
    KILLED,
    STOP,
    interrupt,
    open_files,
    split_command,
)

pytest.importorskip("optuna")
UNRULY = "--import", ROOT / "bench/harness/unruly.py"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delitem(sys.modules, "unruly", raising=False)
    monkeypatch.setitem(KINDS, "unruly", type("Placeholder", (), {}))  # restored afterwards


def trials(study="study"):
    return [json.loads(line) for line in Path(study, "trials.jsonl").read_text().splitlines()]


def hung():
    """The numbers of the trials' processes that have hung, and of their children."""
    logs = "".join(log.read_text() for log in Path().glob("study/trial-*/log.txt"))
    return [int(pid) for pair in re.findall(r"hanging: (\d+) (\d+)", logs) for pid in pair]


def survivors():
    """Other processes that work in this test's folder. Wine tells no folders, so there only those
    that have hung count."""
    found = [pid for pid in hung() if IS_WINDOWS and psutil.pid_exists(pid)]
    for process in () if IS_WINDOWS else psutil.process_iter():
        with suppress(psutil.Error):
            found += [process.pid] * (Path(process.cwd()) == Path.cwd())
    return set(found) - {os.getpid()}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start(*arguments):
    command = [
        sys.executable,
        "-m",
        "nnet",
        "tune",
        *map(str, arguments),
        "--resume",
        "--out",
        "study",
    ]
    return subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **INTERRUPTIBLE
    )


def test_a_search_leaves_a_winner_that_trains_again_to_the_same_bits(run, make_cfg):
    cfg = make_cfg(policy="steps", steps=5, scales=0.1, metric="loss", max_batches=8)
    space = "learning_rate=1e-4:0.1:log", "0.filters=2:9", "steps=[3,],[6]", "hue=0:1"
    output = run("tune", cfg, "--space", *space, "--trials", 4, "--jobs", 2, "--out", "study").out
    best = min(trials(), key=lambda trial: trial["value"])
    assert len({trial["settings"]["learning_rate"] for trial in trials()}) == 4
    assert output.splitlines()[1].split()[:2] == ["1", f"{best['value']:.4f}"]
    assert best["settings"]["0.filters"].isdecimal() and "." in best["settings"]["hue"]
    nnet.train("study/best.cfg", out="again")
    assert digest(nnet.load("again/best.safetensors")) == digest(
        nnet.load("study/best.safetensors")
    )
    assert [path.parent.name for path in Path("study").glob("*/*.safetensors")] == [
        f"trial-{best['trial']}"
    ]
    assert "holds a study" in run("tune", cfg, "--space", *space, "--out", "study", status=2).err
    again = "tune", cfg, "--out", "study", "--resume", "--space"
    assert "differs in --space" in run(*again, *space[:2], status=2).err
    assert "differs in batch" in run(*again, *space, "--set", "batch=8", status=2).err
    run(*again, *space, "--trials", 5)
    assert len(trials()) == 5


def test_a_grid_gives_means_and_spreads(run, make_cfg):
    cfg = make_cfg(max_batches=4, metric="loss")
    output = run(
        "tune", cfg, "--space", "flip=0:1", "--grid", "--seeds", 2, "--seed", 5, "--out", "study"
    ).out
    assert [(t["settings"]["flip"], t["seed"]) for t in trials()] == [
        (f, s) for f in "01" for s in (5, 6)
    ]
    values = [
        learner_of(nnet.train(cfg, seed=seed, settings={"flip": 0})).state.best for seed in (5, 6)
    ]
    assert f"{statistics.mean(values):.4f}     {statistics.stdev(values):.4f}" in output


def test_a_search_repeats_what_finishes_with_more_seeds(run, make_cfg):
    run(
        "tune",
        make_cfg(max_batches=2),
        "--space",
        "decay=0:0.1",
        "--trials",
        2,
        "--seeds",
        2,
        "--out",
        "study",
    )
    assert sorted(Counter(t["settings"]["decay"] for t in trials()).values()) == [2, 2]


def test_every_ending_is_recorded_frees_everything_and_lets_the_next_start(run, make_cfg):
    descriptors, ways = open_files(), "way=hang,raise,die,diverge,none"
    cfg = make_cfg(f"[unruly] {SMALL}", max_batches=6)
    run(
        "tune",
        cfg,
        *UNRULY,
        "--space",
        f"unruly.{ways}",
        "--grid",
        "--jobs",
        2,
        "--trial-timeout",
        20 if IS_WINDOWS else 6,  # a process takes longer to start there
        "--out",
        "study",
    )
    assert [(t["ending"], (t["reason"] or "")[:25]) for t in trials()] == [
        ("timed out", "it ran past --trial-timeo"),
        ("failed", "KeyError: 'as asked'"),
        ("killed", f"its process ended: {'exit s' if IS_WINDOWS else 'Killed'}"),
        ("diverged", "the loss is nan at step 3"),
        ("finished", ""),
    ]
    assert "Traceback" in Path("study/trial-1/log.txt").read_text()
    wait_until(lambda: not survivors())
    assert open_files() == descriptors
    error = run("tune", cfg, *UNRULY, "--space", "0.way=raise", "--grid", status=1).err
    assert "no choice of settings finished" in error


def test_trials_that_lag_are_pruned(run, make_cfg):
    cfg = make_cfg(f"[unruly] {SMALL}", valid_every=8)
    space = "0.way=none,fine,good,lag", "learning_rate=0.01:0.03"
    run("tune", cfg, *UNRULY, "--space", *space, "--trials", 10, "--out", "study")
    late = [t for t in trials()[5:] if t["settings"]["0.way"] == "lag"]
    assert late and {(t["ending"], t["reason"]) for t in late} == {
        ("pruned", "below the median at step 8")
    }


@pytest.mark.parametrize("number", [None, STOP])
def test_a_study_resumes_after_its_tuner_ends_and_its_trials_end_with_it(make_cfg, number):
    arguments = (
        make_cfg(f"[unruly] {SMALL}", max_batches=4),
        *UNRULY,
        "--space",
        "0.way=none,hang",
        "--grid",
    )
    with start(*arguments) as tuner:
        wait_until(lambda: hung() and survivors() | {tuner.pid} == {tuner.pid, *hung()})
        interrupt(tuner, number) if number else tuner.kill()
    assert tuner.returncode == (128 + number if number else KILLED)
    wait_until(lambda: not survivors())
    with Path("study/study.journal").open("a") as journal:
        journal.write('{"op_code": 4, "wor')
    assert start(*arguments, "--trial-timeout", 0.1).wait() == 0
    assert [t["ending"] for t in trials()] == ["finished", "interrupted", "timed out"]


def test_tuners_share_a_study_and_its_count(make_cfg):
    arguments = make_cfg(max_batches=2), "--space", "decay=0:0.1", "--trials", 7
    assert [tuner.wait() for tuner in [start(*arguments) for _ in range(3)]] == [0, 0, 0]
    assert [t["ending"] for t in trials()] == ["finished"] * 7
    assert len({t["settings"]["decay"] for t in trials()}) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "nothing to tune"),
        ("learning_rate", "write KEY=LOW:HIGH"),
        ("learning_rat=0.1:1", "--space learning_rat: [net] does not use 'learning_rat'"),
        ("learning_rate=1:0.1", "LOW must be below HIGH"),
        ("learning_rate=0:1:log", "must start above 0"),
        ("learning_rate=0.1:x", "expected a number"),
        ("learning_rate=0.1:1:lin", "write KEY="),
        ("momentum=0.5:1.5", "--space momentum: momentum=1.5: must be"),
        ("batch=1.5:4", "expected a whole number"),
        ("9.filters=4,8", "has layers 0 to 4"),
        ("0.activation=relu,rellu", "did you mean 'relu'"),
        ("0.size=3,,5", "write KEY="),
        ("0.size=3,3", "a value occurs twice"),
        ("flip=0,1 flip=1,0", "has a range already"),
        ("sampler=shuffle,balanced", "no file of indices, and no sampler"),
        ("metric=loss,top1", "one metric"),
        ("decay=0:0.1 --grid", "--grid needs a list of values"),
        ("flip=0,1 --grid --trials 2", "drop --trials"),
        ("flip=0,1 --set flip=1", "both --set and --space"),
        ("0.size=1,3 conv.size=3,5", "--space 0.size: a later key overrides it"),
        ("data=stripes --data stripes", "--data would override"),
        ("flip=0,1 --data absent", "no such file"),
    ],
)
def test_a_bad_space_is_refused_before_anything_is_written(run, make_cfg, arguments, message):
    words = ["--space", *arguments.split()] if arguments else []
    assert message in run("tune", make_cfg(), *words, status=2).err
    assert not Path("runs").exists()


def test_studies_and_runs_never_overwrite_each_other(run, make_cfg):
    cfg = make_cfg(max_batches=1)
    run("train", cfg, "--out", "old/trial-0")
    tuning = "tune", cfg, "--space", "flip=1", "--grid", "--resume", "--out"
    assert "holds trial-0 already" in run(*tuning, "old", status=2).err
    run(*tuning, "study")
    assert "holds a study" in run("train", cfg, "--resume", "--out", "study", status=2).err


def test_the_printed_command_repeats_the_winner_and_other_weights_are_refused(run, make_cfg):
    nnet.load(make_cfg(max_batches=3, metric="loss"), seed=9).save("my start.safetensors")
    tuning = (
        "tune",
        "my start.safetensors",
        "--space",
        "flip=1",
        "--grid",
        "--seed",
        4,
        "--seeds",
        2,
    )
    command = split_command(run(*tuning, "--out", "study").out.splitlines()[-1])
    run(*command[1:], "--out", "again")
    assert digest(nnet.load("again/best.safetensors")) == digest(
        nnet.load("study/best.safetensors")
    )
    nnet.load(make_cfg(max_batches=3, metric="loss"), seed=8).save("my start.safetensors")
    assert "differs in the weights" in run(*tuning, "--out", "study", "--resume", status=2).err


def test_without_optuna(run, make_cfg, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "pip install '.[tune]'" in run("tune", make_cfg(), "--space", "flip=0,1", status=2).err


def test_text_stays_text_in_a_chart():
    nasty = "</text><script>&\x00"
    points = [
        Point(0, None, nasty, nasty),
        Point(0, float("nan"), "a", ""),
        Point(0, 1e30, "a", ""),
    ]
    chart = ElementTree.fromstring(scatter_chart([Panel(nasty, points, categories=[nasty])], nasty))
    assert not chart.findall(".//{*}script") and len(chart.findall(".//{*}g/{*}circle")) == 3
