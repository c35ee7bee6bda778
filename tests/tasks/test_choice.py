"""How a task is chosen, and that a new one needs nothing but its own class."""

import json
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest

import nnet
from nnet.learner.learner import learner_of
from nnet.tasks.base import TASKS, Suits
from nnet.tasks.numbers import Numbers
from tests.helpers import stripes

COST = "[connected] output={} activation=linear [cost]"


def task_of(network):
    return learner_of(network).task.name


@pytest.mark.parametrize(
    ("outputs", "keys", "expected"),
    [
        (3, {}, "classify"),
        (1, {}, "numbers"),
        (3, {"task": "numbers"}, "numbers"),
        (3, {"regress": 1}, "numbers"),
        (1, {"regress": 0}, "classify"),
    ],
)
def test_as_stated_or_else_from_the_head(make_cfg, outputs, keys, expected):
    assert task_of(nnet.load(make_cfg(COST.format(outputs), **keys))) == expected


def test_the_data_decides_what_the_head_leaves_open_and_the_choice_is_stored(make_cfg):
    images, labels = stripes(32, 0)
    cfg = make_cfg(COST.format(3), flip=None, shift=None, max_batches=2, learning_rate=0.001)
    assert task_of(nnet.train(cfg, (images, labels), "classes")) == "classify"
    assert task_of(nnet.train(cfg, (images, np.eye(3)[labels] / 2), "run")) == "numbers"
    assert task_of(nnet.load("run/last.safetensors")) == "numbers"
    assert task_of(nnet.load("run/final.cfg")) == "numbers"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"task": "detect"}, r"small.cfg:\d+: task=detect does not suit .*classify or numbers"),
        ({"task": "classify", "regress": 1}, "disagree"),
        ({"task": "clasify"}, "did you mean 'classify'"),
    ],
)
def test_a_task_that_cannot_be_is_refused(make_cfg, keys, message):
    with pytest.raises(nnet.Error, match=message):
        nnet.load(make_cfg(COST.format(3), **keys))


def test_a_new_task_trains_validates_reports_and_predicts(make_cfg, run, monkeypatch):
    monkeypatch.setitem(TASKS, "count", None)  # so that it is removed afterwards

    class Count(Numbers):
        name, default_metric, lower_is_better = "count", "error", ("error", "loss")
        metric_titles: ClassVar = {"error": "mean error", "loss": "loss"}

        @classmethod
        def suits(cls, graph, settings, source):
            return min(super().suits(graph, settings, source), Suits.IF_STATED)

        def measure(self, outputs, targets):
            return {"error": np.abs(outputs.ravel() - targets.ravel())}

    cfg = make_cfg(COST.format(1), task="count", learning_rate=0.002, valid_every=6)
    Path("stripes/classes.names").unlink()
    output = run("train", cfg, "--out", "run")
    assert "task: count" in output.err and "mean error" in output.out
    lines = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    best = json.loads(run("valid", "run/best.safetensors", "--json").out)
    assert best["error"] == pytest.approx(min(line["error"] for line in lines if "error" in line))
    assert "chosen by its mean error" in Path("run/report.html").read_text()
    (record,) = nnet.load("run/best.safetensors").infer(stripes(1, 0)[0][0])
    assert len(record["output"]) == 1
