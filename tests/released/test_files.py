"""Files that a release wrote open whole. Those in the folders here are never made anew."""

import json
import lzma
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import nnet
from nnet import layers
from nnet._kernels._kernel import INSTRUCTION_SETS
from nnet.data import open_data
from nnet.learner.learner import learner_of
from tests.helpers import assert_close
from tests.systems import needs_posix_paths

V1 = Path(__file__).with_name("v1")
NAMES = ["rows", "columns", "plain é"]


@pytest.fixture
def recorded_instructions(name, monkeypatch):
    """v4/built has a bias before a batch norm. Its gradient is only rounding, which Adam makes a
    whole step of, so that sample's next step repeats only with the instructions that made it."""
    if name == "v4/built":
        if "avx2" not in INSTRUCTION_SETS:
            pytest.skip("this sample's step was recorded with AVX2")
        monkeypatch.setenv("NNET_ISA", "avx2")


@pytest.mark.parametrize(
    "name", ["v1/classifier", "v1/detector", "v1/built", "v2/thawed", "v3/built", "v4/built"]
)
@pytest.mark.usefixtures("recorded_instructions")
def test_a_checkpoint_predicts_and_trains_on_as_it_did(name):
    path = V1.parent / f"{name}.safetensors"
    network, then = nnet.load(path), np.load(path.with_suffix(".npz"))
    assert (network.names, network.step) == (NAMES, 6)
    network.save("again.safetensors")
    np.testing.assert_equal(load_file("again.safetensors"), load_file(path))
    assert_close(network.predict(then["images"]), then["before"], 1e-4)
    assert_close(network.train_step(then["images"], then["targets"]), then["loss"], 1e-4)
    assert_close(network.predict(then["images"]), then["after"], 1e-3)


def test_a_slim_checkpoint():
    network, then = (
        nnet.load(V1.parent / "v4/slim.safetensors"),
        np.load(V1.parent / "v4/built.npz"),
    )
    assert (network.names, network.step) == (NAMES, 0)
    assert_close(network.predict(then["images"]), then["before"], 1e-4)


def test_weights_and_their_cfg():
    network, then = nnet.load(V1 / "final.cfg", V1 / "final.weights"), np.load(V1 / "detector.npz")
    assert_close(network.predict(then["images"]), then["before"], 1e-4)


def test_a_run_resumes():
    shutil.copytree(V1 / "run", "run")
    network = nnet.train(V1 / "small.cfg", out="run", resume=True)
    whole = nnet.train(V1 / "small.cfg", out="whole")
    assert network.step == len(Path("run/metrics.jsonl").read_text().splitlines()) == 8
    for ours, theirs in zip(network.parameters.values(), whole.parameters.values(), strict=True):
        assert_close(ours.value, theirs.value, 1e-3)


def test_a_run_of_a_network_built_in_python_resumes():
    def trained(out, **options):
        stack = [layers.Conv(4, 3), layers.BatchNorm(), layers.Connected(3), layers.Softmax()]
        keys = {"batch": 4, "max_batches": 8, "normalize": "dataset", "valid_fraction": 0}
        network = nnet.build(stack, data["images"].shape[1:], settings=keys | {"ema_alpha": 0.9})
        return nnet.train(network, (data["images"], data["targets"]), out, **options)

    data, steps = np.load(V1 / "classifier.npz"), []
    shutil.copytree(V1 / "built_run", "run")
    network = trained("run", resume=True, callbacks=[lambda progress: steps.append(progress.step)])
    assert steps == [5, 6, 7, 8]
    assert_close(network.predict(data["images"]), trained("whole").predict(data["images"]), 1e-3)


def test_records():
    dataset, then = open_data(V1 / "records", valid_fraction=0), np.load(V1 / "classifier.npz")
    images, labels = zip(*dataset.train, strict=True)
    assert dataset.names == NAMES and (labels == then["targets"]).all()
    assert (images == then["images"]).all()


def test_a_study_goes_on(run):
    pytest.importorskip("optuna")
    shutil.copytree(V1 / "study", "study")
    space = "--space", "learning_rate=0.001:0.1:log"
    run("tune", V1 / "small.cfg", *space, "--trials", 3, "--out", "study", "--resume")
    before, after = (
        Path(s, "trials.jsonl").read_text().splitlines() for s in (V1 / "study", "study")
    )
    assert list(map(json.loads, after[:2])) == list(map(json.loads, before)) and len(after) == 3


@pytest.mark.parametrize("name", ["v1/classifier", "v1/detector", "v3/built", "v4/built"])
@needs_posix_paths
@pytest.mark.usefixtures("recorded_instructions")
def test_a_pickled_network_trains_on_as_it_did(name):
    path = V1.parent / f"{name}.pickle"
    network, then = pickle.loads(path.read_bytes()), np.load(path.with_suffix(".npz"))
    assert (network.names, network.step) == (NAMES, 6)
    assert_close(network.train_step(then["images"], then["targets"]), then["loss"], 1e-4)
    assert_close(network.predict(then["images"]), then["after"], 1e-3)


@needs_posix_paths
def test_a_pickle_of_version_3_keeps_its_precision():
    network = pickle.loads((V1.parent / "v4/mixed.pickle").read_bytes())
    then = np.load(V1.parent / "v4/built.npz")
    assert learner_of(network).asked == ("mixed", "mixed")
    assert_close(network.train_step(then["images"], then["targets"]), then["loss"], 1e-3)


@needs_posix_paths
def test_a_network_pickled_with_its_optimizer():
    network, optimizer = pickle.loads((V1 / "own_loop.pickle").read_bytes())
    data, then = np.load(V1 / "classifier.npz"), np.load(V1 / "pickles.npz")
    assert_close(network.predict(data["images"]), then["own_loop_before"], 1e-4)
    run = network.forward(data["images"], to=-2)
    optimizer.zero_grad()
    run.backward(run.output - np.eye(3)[data["targets"]])
    optimizer.step()
    assert_close(network.predict(data["images"]), then["own_loop_after"], 1e-3)


@needs_posix_paths
def test_an_estimator_saved_with_joblib():
    model = pytest.importorskip("joblib").load(V1 / "estimator.joblib")
    images, then = np.load(V1 / "classifier.npz")["images"], np.load(V1 / "pickles.npz")
    assert list(model.classes_) == ["a", "b", "c"]
    assert_close(model.predict_proba(images), then["estimator"], 1e-4)


@pytest.mark.parametrize(
    ("module", "thing"),
    [
        ("nnet.loading", nnet.load),
        ("nnet.building", nnet.build),
        ("nnet.errors", nnet.TrainingError),
        ("nnet.layers.base", nnet.Layer),
        ("nnet.layers.array_code", nnet.Context),
        ("nnet.layers.reorg", layers.Reorg3d),
        ("nnet.data.loader", nnet.data.Batch),
    ],
)
def test_a_pickle_finds_a_public_name_where_the_first_release_had_it(module, thing):
    assert pickle.loads(f"c{module}\n{thing.__name__}\n.".encode()) is thing


@pytest.mark.parametrize(
    "name",
    [
        *(f"{task}.safetensors" for task in ("multilabel", "regress", "segment", "detect")),
        pytest.param("regress.pickle", marks=needs_posix_paths),
    ],
)
def test_a_fine_tuned_backbone_predicts_and_trains_on_as_it_did(name):
    """These have weights that repeat, so that they compress well."""
    path, home = Path(name), V1.parent / "v5"
    path.write_bytes(lzma.decompress((home / f"{name}.xz").read_bytes()))
    network = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else nnet.load(path)
    then = np.load(home / path.with_suffix(".npz"))
    assert (network.names or []) == list(then["names"])
    assert_close(network.predict(then["images"]), then["before"], 1e-4)
    assert_close(network.train_step(then["images"], then["targets"]), then["loss"], 1e-4)
