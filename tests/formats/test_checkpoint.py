import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import nnet
from tests.helpers import BRANCHING, ROOT, digest, normal

X, LABELS = normal(0, 6, 12, 12, 1), np.arange(6) % 3


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_loaded_checkpoint_trains_on_to_the_same_bits(make_cfg, optimizer):
    network = nnet.load(make_cfg(BRANCHING, optimizer=optimizer, policy="cosine"), seed=5)
    network.names = ["a", "é", "=1+1"]
    network.train_step(X, LABELS)
    network.save("a.safetensors")
    loaded = nnet.load("a.safetensors")
    assert (loaded.step, loaded.names) == (1, network.names)
    assert loaded.train_step(X, LABELS) == network.train_step(X, LABELS)
    assert digest(loaded) == digest(network)


def test_shared_parameters_stay_shared():
    case = ROOT / "tests/darknet_cases/conv_dilation"
    network = nnet.load(f"{case}.cfg", f"{case}.weights")
    network.save("a.safetensors")
    loaded, x = nnet.load("a.safetensors"), normal(0, 1, 21, 27, 3)
    assert list(loaded.parameters) == list(network.parameters)
    assert (loaded.predict(x) == network.predict(x)).all()


def test_as_weights_a_checkpoint_starts_a_new_run(make_cfg):
    network = nnet.load(make_cfg())
    network.train_step(X, LABELS)
    network.save("a.safetensors")
    fresh = nnet.load(make_cfg(), "a.safetensors", seed=9)
    assert (fresh.step, digest(fresh)) == (0, digest(network))
    with pytest.raises(nnet.Error, match=r"a.safetensors: .*3 classes and not 5.*--fit-classes"):
        nnet.load(make_cfg(), "a.safetensors", settings={"connected.output": 5})
    with pytest.raises(nnet.Error, match=r"0.convolutional.weight.*1, 8\).*1, 4\)"):
        nnet.load(make_cfg(), "a.safetensors", settings={"0.filters": 4})


def test_files_that_are_not_whole_checkpoints_are_named(make_cfg):
    nnet.load(make_cfg()).save("a.safetensors")
    with safe_open("a.safetensors", "np") as file:
        metadata = json.loads(file.metadata()["nnet"])
    assert metadata["version"] == 4
    arrays = load_file("a.safetensors")
    save_file(arrays, "newer.safetensors", {"nnet": json.dumps(metadata | {"version": 5})})
    save_file(arrays, "foreign.safetensors")
    save_file(dict(list(arrays.items())[1:]), "lacking.safetensors", {"nnet": json.dumps(metadata)})
    Path("half.safetensors").write_bytes(Path("a.safetensors").read_bytes()[:3000])
    for name, message in [
        ("newer", "version 5.*upgrade nnet"),
        ("foreign", "not an nnet checkpoint"),
        ("lacking", "damaged"),
        ("half", "damaged"),
        ("absent", "No such file"),
    ]:
        with pytest.raises(nnet.Error, match=f"{name}.safetensors: .*{message}"):
            nnet.load(f"{name}.safetensors")


@pytest.mark.parametrize("name", ["a.safetensors", "a.weights", "a.cfg"])
def test_a_failed_save_keeps_the_old_file(make_cfg, monkeypatch, name):
    nnet.load(make_cfg()).save(name)
    before, files = Path(name).read_bytes(), set(Path().iterdir())

    def full_disk(_descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(nnet.Error, match=f"{name}: cannot write it: No space"):
        nnet.load(make_cfg(batch=3), seed=1).save(name)
    assert (Path(name).read_bytes(), set(Path().iterdir())) == (before, files)
