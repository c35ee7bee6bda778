import json
import signal
from pathlib import Path

import numpy as np
import pytest

import nnet
from nnet._support.ranks import ALONE
from nnet.data import Loader, open_data
from nnet.learner.learner import learner_of
from nnet.training.trainer import Trainer
from nnet.training.validation import Validation
from tests.helpers import BRANCHING, digest, make_classes, write_idx


def metrics(folder):
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [{k: v for k, v in json.loads(line).items() if k != "seconds"} for line in lines]


def last_bytes(folder):
    return Path(folder, "last.safetensors").read_bytes()


def test_a_run_learns_and_leaves_its_files(make_cfg):
    network = nnet.train(make_cfg(checkpoint_every=5, keep_checkpoints=2), out="run")
    names = "best.safetensors final.cfg final.names final.weights last.safetensors metrics.jsonl"
    numbered = ["report.html", "step-00000020.safetensors", "step-00000024.safetensors"]
    assert sorted(path.name for path in Path("run").iterdir()) == names.split() + numbered
    records = metrics("run")
    assert [record["step"] for record in records] == list(range(1, 25))
    assert set(records[-1]) == {
        "step",
        "loss",
        "learning_rate",
        "images",
        "valid_loss",
        "top1",
        "top5",
        "balanced_accuracy",
    }
    assert records[-1]["top1"] == 1 and records[-1]["images"] == 30
    assert digest(nnet.load("run/final.cfg", "run/final.weights")) == digest(network)
    assert Path("run/final.names").read_text() == "rows\ncolumns\nplain\n"
    validations = [record for record in records if "top1" in record]
    best = max(validations, key=lambda record: (record["balanced_accuracy"], -record["valid_loss"]))
    assert sum(record["balanced_accuracy"] == 1 for record in validations) > 1
    assert nnet.load("run/best.safetensors").step == best["step"]


def test_a_run_ends_with_the_same_bits_on_any_number_of_threads(make_cfg):
    cfg = make_cfg(BRANCHING, batch=33, subdivisions=2, clip_norm=1)
    for threads in (1, 2, 5):
        nnet.train(cfg, out=f"run{threads}", threads=threads)
    assert last_bytes("run1") == last_bytes("run2") == last_bytes("run5")
    assert metrics("run1") == metrics("run2") == metrics("run5")
    assert metrics("run1")[-1]["loss"] < metrics("run1")[0]["loss"] / 2
    assert digest(nnet.train(cfg, out="other", seed=1)) != digest(
        nnet.load("run1/last.safetensors")
    )


def test_the_shipped_network_learns_real_images_to_the_same_bits():
    for threads in (1, 2, 5):
        nnet.train("net", out=f"run{threads}", threads=threads, settings={"max_batches": 80})
    assert last_bytes("run1") == last_bytes("run2") == last_bytes("run5")
    assert metrics("run1")[-1]["top1"] > 0.7


@pytest.mark.parametrize("name", ["resnet50", "mobilenet", "alexnet"])
def test_large_networks_have_the_same_bits_on_many_threads(name, pytestconfig):
    def trained(threads):
        cfg = pytestconfig.rootpath / f"bench/workloads/{name}.cfg"
        network = nnet.load(cfg, threads=threads, settings={"height": 99, "width": 99})
        x = np.random.default_rng(0).random((3, 99, 99, 3), np.float32)
        network.train_step(x, [1, 2, 3])
        return digest(network), network.predict(x[:1]).tobytes()

    assert trained(1) == trained(2) == trained(64)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, "crash"])
def test_a_resumed_run_ends_as_an_undisturbed_one(make_cfg, optimizer, ending):
    cfg = make_cfg(optimizer=optimizer, policy="cosine", checkpoint_every=5)
    nnet.train(cfg, out="whole")
    with (
        pytest.raises((nnet.Interrupted, ZeroDivisionError)),
        Trainer(nnet.load(cfg), None, "parts") as trainer,
    ):
        for progress in trainer.steps():
            if progress.step == 13:
                signal.raise_signal(1 // 0 if ending == "crash" else ending)
    assert nnet.load("parts/last.safetensors").step == (10 if ending == "crash" else 13)
    nnet.train(cfg, out="parts", resume=True, threads=3)
    assert last_bytes("parts") == last_bytes("whole") and metrics("parts") == metrics("whole")


def test_resume_starts_continues_or_does_nothing(make_cfg):
    network = nnet.train(make_cfg(), resume=True)
    written = Path("runs/small-1/last.safetensors").stat().st_mtime_ns
    assert digest(nnet.train(make_cfg(), resume=True)) == digest(network)
    assert Path("runs/small-1/last.safetensors").stat().st_mtime_ns == written
    nnet.train(make_cfg())
    assert sorted(path.name for path in Path("runs").iterdir()) == ["small-1", "small-2"]


def test_a_run_never_overwrites_or_joins_another(make_cfg):
    nnet.train(make_cfg(), out="run")
    before = last_bytes("run")
    with pytest.raises(nnet.Error, match="run: it holds a run already; add --resume"):
        nnet.train(make_cfg(), out="run")
    with pytest.raises(nnet.Error, match=r"had learning_rate 0\.02, and this one has 0\.5"):
        nnet.train(make_cfg(learning_rate=0.5), out="run", resume=True)
    with pytest.raises(nnet.Error, match="had seed 0, and this one has 1"):
        nnet.train(make_cfg(), out="run", resume=True, seed=1)
    with (
        Trainer(nnet.load(make_cfg()), None, "busy"),
        pytest.raises(nnet.Error, match="another run is using"),
    ):
        nnet.train(make_cfg(), out="busy", resume=True)
    assert last_bytes("run") == before


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_state(make_cfg):
    cfg = make_cfg(policy="steps", steps=8, scales="1e30", checkpoint_every=3)
    with pytest.raises(
        nnet.TrainingError, match=r"at step 9, first in layer .*last\.safetensors holds"
    ):
        nnet.train(cfg, out="run")
    kept = nnet.load("run/last.safetensors")
    assert (
        kept.step == 6
        and Validation([learner_of(kept)], open_data("stripes").valid, ALONE)()[0]["loss"] < 2
    )


def test_a_label_outside_the_classes_stops_the_run_before_it_writes(make_cfg):
    cfg = make_cfg()
    write_idx(Path("stripes/t10k-labels-idx1-ubyte"), np.arange(30) % 4)
    with pytest.raises(
        nnet.Error, match=r"t10k-labels-idx1-ubyte: item 3 has label 3.*small\.cfg:\d+ 4 outputs"
    ):
        nnet.train(cfg, out="run")
    assert not Path("run").exists()


def test_data_may_be_a_source_or_a_loader(make_cfg):
    cfg, source = make_cfg(data=None, max_batches=None, epochs=2), list(open_data("stripes").train)
    assert nnet.train(cfg, data=source, out="a").step == 10
    assert metrics("a")[-1]["images"] == 3 * 6  # a fifth of each class of 32
    assert nnet.train(nnet.load(cfg), data=Loader(source, 8, epochs=1), out="b").step == 24
    with pytest.raises(nnet.Error, match=r"small\.cfg:1: there is no data"):
        nnet.train(cfg)


def test_a_run_remembers_the_data_that_it_was_given(make_cfg):
    make_classes("photos", ant=5, bee=5, cat=5)
    nnet.train(make_cfg(), data="photos", out="a")
    for model in ("a/last.safetensors", "a/final.cfg"):
        assert nnet.train(model).names == ["ant", "bee", "cat"]


def test_known_classes_keep_their_numbers_and_others_replace_them(make_cfg):
    make_classes("known", plain=5, rows=5)
    make_classes("other", ant=5, bee=5)
    nnet.train(make_cfg(), out="a")
    known = nnet.train(make_cfg(), data="known", weights="a/last.safetensors")
    assert known.names == ["rows", "columns", "plain"]
    with pytest.warns(nnet.InputWarning) as warned:
        assert nnet.train("a/last.safetensors", data="other").names == ["ant", "bee"]
    assert "other classes" in str(warned[0].message) and "3 outputs" in str(warned[1].message)


@pytest.mark.filterwarnings("ignore:.*batch=1 is how")
def test_a_damaged_image_costs_no_work(make_cfg):
    make_classes("photos/train", ant=9, bee=9, cat=9)
    make_classes("photos/val", ant=1)
    cfg = make_cfg(data="photos", batch=1, max_batches=30)
    nnet.train(cfg, out="whole")
    for split, saves in (("val", False), ("train", True)):
        image = Path("photos", split, "ant", "0 é.PNG")
        content = image.read_bytes()
        image.write_bytes(content[:40])
        with pytest.raises(nnet.Error, match=f"{split}/ant/0 é.PNG"):
            nnet.train(cfg, out="parts")
        assert Path("parts").exists() == Path("parts/last.safetensors").exists() == saves
        image.write_bytes(content)
    nnet.train("parts/last.safetensors", resume=True)
    assert last_bytes("parts") == last_bytes("whole")


def test_a_refused_run_leaves_the_network_and_the_latest_run_alone(make_cfg):
    network = nnet.train(make_cfg())
    with pytest.raises(nnet.Error, match="holds a run already"):
        nnet.train(network, out="runs/small-1")
    network.save("again.safetensors")
    assert Path("again.safetensors").read_bytes() == last_bytes("runs/small-1")
    Path("runs/small-2").mkdir()
    nnet.train(make_cfg(), resume=True)
    assert not any(Path("runs/small-2").iterdir())
