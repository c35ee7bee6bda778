import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image

import nnet
from nnet._kernels._kernel import OPENMP
from nnet.backends import Cpu
from nnet.learner.learner import learner_of
from tests.helpers import ROOT, digest, stripes
from tests.systems import INTERRUPTIBLE, interrupt, needs_pty


@pytest.fixture
def model(make_cfg):
    nnet.train(make_cfg(), out="run")
    return "run/last.safetensors"


def start(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    return subprocess.Popen(
        [sys.executable, "-m", "nnet", *arguments], env=environment, **INTERRUPTIBLE, **options
    )


def test_train_introduces_the_run_in_plain_lines(run, make_cfg):
    output = run("train", make_cfg(), "--out", "run", "--threads", 3, "--set", "shift=2")
    assert output.err.startswith(
        f"cpu: {Cpu().instruction_set}, {'3 threads' if OPENMP else '1 thread (this build has no'}"
    )
    for expected in (
        "3x3/1 batchnorm leaky",
        "12x12x8",
        "flip=1 shift=2",
        "the test split",
        "images/s",
        " left",
    ):
        assert expected in output.err
    assert "\x1b" not in output.err and "top-1 1.0000" in output.out
    assert (
        "finished already"
        in run("train", make_cfg(), "--out", "run", "--resume", "--set", "shift=2").out
    )


@needs_pty
def test_train_shows_a_bar_on_a_terminal(make_cfg):
    screen, terminal = os.openpty()
    with start("train", make_cfg(), stdout=subprocess.DEVNULL, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as file, suppress(OSError):  # noqa: PTH123
            while chunk := file.read(4096):
                shown += chunk
    assert process.returncode == 0 and "━" in shown.decode() and b"images/s" in shown


def test_ctrl_c_saves_and_exits(make_cfg):
    with start(
        "train", make_cfg(max_batches=10**7), "--out", "run", stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stderr if line.startswith("step "))
        interrupt(process, signal.SIGINT)
        rest = process.stderr.read()
    assert process.returncode == 130
    assert f"stopped after step {nnet.load('run/last.safetensors').step} and saved" in rest


def test_valid(run, model):
    scores = json.loads(run("valid", model, "--json").out)
    final = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert scores == {
        "images": 30,
        "loss": final["valid_loss"],
        "top1": 1,
        "top5": 1,
        "balanced_accuracy": 1,
        "intervals": {"top1": pytest.approx([30 / (30 + 1.96**2), 1], abs=1e-4)},
    }
    assert "96 images" in run("valid", model, "--split", "train").out
    assert "96 images" in run("valid", model, "--data", "stripes/train-images-idx3-ubyte").out
    both = json.loads(run("valid", model, "run/best.safetensors", "--json").out)
    assert both["loss"] <= sum(each["loss"] for each in both["models"]) / 2


def test_predict(run, model):
    Path("some photos").mkdir()
    for number, image in enumerate(stripes(3, 5)[0]):
        Image.fromarray(image).save(f"some photos/[b]{number}.png")
    Path("some photos/list.txt").write_bytes(
        b"\xef\xbb\xbf[b]2.png  \r\n\r\nsome photos\\[b]1.png\r\n"
    )
    lines = run("predict", model, "some photos", "some photos/list.txt", "--json", "--top", 2).out
    records = [json.loads(line) for line in lines.splitlines()]
    assert [r["predictions"][0]["name"] for r in records] == [
        "rows",
        "columns",
        "plain",
        "plain",
        "columns",
    ]
    Path("other.names").write_text("x\ny\nz\n")
    output = run(
        "predict",
        "run/final.cfg",
        "some photos/[b]1.png",
        "--weights",
        "run/final.weights",
        "--names",
        "other.names",
    )
    assert output.out.startswith("some photos/[b]1.png: y ")


def test_a_name_that_the_locale_lacks_is_escaped(make_cfg, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    Image.new("L", (3, 3)).save("é.png")
    with start("predict", make_cfg(), "é.png", stdout=subprocess.PIPE) as process:
        assert process.stdout.read().startswith(rb"\xe9.png: ")


def test_export(run, model):
    for name in ("a.cfg", "a.weights"):
        run("export", model, "--to", name)
    run("export", "a.cfg", "--weights", "a.weights", "--to", "a.safetensors")
    assert digest(nnet.load("a.safetensors")) == digest(nnet.load(model))


def test_init(run, make_cfg):
    rows = [line.split() for line in run("init", make_cfg()).out.splitlines()[1:]]
    assert [row[1] for row in rows] == [
        "convolutional",
        "maxpool",
        "dropout",
        "connected",
        "softmax",
    ]
    assert float(rows[-1][3]) == pytest.approx(1 / 3, abs=1e-3)
    assert all(float(row[6]) > 0 for row in rows[:-1])


def test_bench(run, make_cfg):
    report = json.loads(run("bench", make_cfg(), "--json").out)
    rows = {(row["kind"], row["pass"]): row for row in report["layers"]}
    forward = rows["convolutional", "forward"]
    assert forward["kernel"] == "direct" and ("connected", "input gradient") in rows
    assert forward["gflops"] * forward["ms"] * 1e6 == pytest.approx(2 * 16 * 144 * 9 * 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train absent.cfg", "absent.cfg: cannot read it"),
        ("train small.cfg --set 0.activation=lekay", "did you mean 'leaky'"),
        ("train small.cfg --set connected.output=2", "has label 2, outside"),
        ("train small.cfg --set batch", "expected KEY=VALUE"),
        (
            "train small.cfg --out small.cfg/run",
            "small.cfg/run: cannot use it as the output folder",
        ),
        ("train small.cfg --weights small.cfg", "not a Darknet weights file"),
        ("train small.cfg --data absent", "absent: there is no such file"),
        ("train small.cfg --threads 0", "threads must be"),
        ("train small.cfg --seed -1", "a seed must be"),
        ("train small.cfg --import absent", "No module named 'absent'"),
        ("predict small.cfg small.cfg", "not an image"),
        (f"train small.cfg --names {os.devnull}", "it is empty"),
        ("export small.cfg --to a.bin", "must end in"),
        ("export small.cfg --to absent/a.safetensors", "cannot write it"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(run, make_cfg, arguments, message):
    make_cfg()
    output = run(*arguments.split(), status=2)
    assert message in output.err.splitlines()[-1] and not output.out and not Path("runs").exists()


def test_a_diverging_run_exits_with_1_and_a_warning_names_its_line(run, make_cfg):
    output = run("train", make_cfg(learning_rate="1e30", momentun=0), status=1)
    assert (
        "warning: small.cfg:11: [net] does not use 'momentun'; did you mean 'momentum'?"
        in output.err
    )
    assert "error: the loss is nan at step" in output.err


def test_exported_weights_keep_their_names(make_cfg, run):
    run("train", make_cfg(), "--out", "run")
    run("export", "run/last.safetensors", "--to", "model.weights")
    assert nnet.load("small.cfg", "model.weights").names == ["rows", "columns", "plain"]


def test_raw_scores_are_not_shown_as_percentages():
    class Squares(nnet.Loss):
        def call(self, x, targets):
            return ((x - targets) ** 2).sum(1)

    task = learner_of(nnet.build([nnet.layers.Linear(2), Squares()], (3,))).task
    assert task.format_predictions({"predictions": [{"name": "cat", "score": -1.5}]}) == [
        "cat -1.5"
    ]
