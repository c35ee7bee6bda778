"""Arrays, callbacks, early stopping and the moving average."""

from pathlib import Path

import numpy as np
import pytest

import nnet
from tests.helpers import assert_close, digest, stripes
from tests.training.ranks.launch import metrics, needs_mpi, script_on


def values(network):
    return np.concatenate([p.value.ravel() for p in network.parameters.values()])


def test_arrays_train_as_their_files_do(make_cfg):
    from_arrays = nnet.train(make_cfg(data=None), stripes(96, 0), "arrays", valid=stripes(30, 1))
    assert digest(from_arrays) == digest(nnet.train(make_cfg(), out="files"))
    assert metrics("arrays")[-1]["valid_loss"] == metrics("files")[-1]["valid_loss"]


def test_arrays_of_unequal_lengths_are_refused(make_cfg):
    images, labels = stripes(96, 0)
    with pytest.raises(nnet.Error, match=r"96.*95"):
        nnet.train(make_cfg(), (images, labels[1:]))


def test_callbacks_see_each_step_and_stop_a_run_that_can_go_on(make_cfg):
    seen, cfg = [], make_cfg()
    stopped = nnet.train(cfg, out="run", callbacks=[seen.append, lambda at: at.step == 8])
    assert [at.step for at in seen] == list(range(1, 9)) and seen[0].network is stopped
    assert [at.step for at in seen if at.metrics] == [6]
    assert digest(nnet.load("run/last.safetensors")) == digest(stopped)
    assert digest(nnet.train(cfg, out="run", resume=True)) == digest(nnet.train(cfg, out="whole"))


@needs_mpi
def test_one_ranks_callback_stops_all(make_cfg):
    stop = "lambda at: at.step == 3 and world().rank == 1"
    code = f"print(nnet.train({make_cfg()!r}, out='run', callbacks=[{stop}]).step, end='')"
    assert script_on(2, code)[0] == "33"


def test_patience_counts_validations_since_the_best(make_cfg, run):
    cfg = make_cfg(patience=3, valid_every=2, max_batches=200)
    nnet.train(cfg, out="run", callbacks=[lambda at: at.step == 5])
    assert "stopped early" in "".join(run("train", cfg, "--out", "run", "--resume"))
    best = max(metrics("run"), key=lambda record: record.get("balanced_accuracy", 0))["step"]
    assert nnet.load("run/last.safetensors").step == best + 6 == nnet.train(cfg, out="whole").step
    assert Path("run/final.weights").exists()
    assert "finished already" in run("train", cfg, "--out", "run", "--resume").out


def test_patience_needs_a_validation(make_cfg):
    with pytest.raises(nnet.Error, match="patience needs images"):
        nnet.train(make_cfg(patience=2, valid_fraction=0), stripes(32, 0))


def test_the_average_follows_the_weights_without_changing_their_course(make_cfg):
    weights = []
    nnet.train(make_cfg(), out="plain", callbacks=[lambda at: weights.append(values(at.network))])
    expected = weights[0]
    for step, now in enumerate(weights, 1):
        expected = expected + max(0.3, 8 / 2 ** (step + 7).bit_length()) * (now - expected)
    cfg = make_cfg(ema_alpha=0.7)
    averaged = nnet.train(cfg, out="averaged")
    assert [r["loss"] for r in metrics("averaged")] == [r["loss"] for r in metrics("plain")]
    assert_close(values(averaged), expected, 1e-3)
    assert digest(nnet.load(cfg, "averaged/final.weights")) == digest(averaged)

    nnet.train(cfg, out="parts", callbacks=[lambda at: at.step == 9])
    assert digest(nnet.train(cfg, out="parts", resume=True)) == digest(averaged)


def test_a_callback_saves_the_average_as_the_run_does(make_cfg):
    cfg = make_cfg(ema_alpha=0.7)
    averaged = nnet.train(cfg, out="run", callbacks=lambda at: at.network.save("own.safetensors"))
    assert digest(nnet.load("own.safetensors")) == digest(averaged)
    assert digest(averaged) == digest(nnet.train(cfg, out="unwatched"))
