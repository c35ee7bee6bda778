"""Several ranks train the model that one process would."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet._support.ranks import ALONE
from nnet.backends import Cpu
from nnet.backends.base import Reducer
from nnet.engine import buckets
from nnet.engine.step import Team
from nnet.ir import operations as op
from nnet.learner.learner import learner_of
from tests.backends.cuda import real
from tests.helpers import BRANCHING, Stepper, assert_close, graph_of, stripes
from tests.layers import composed
from tests.models.test_runner import NET, RULE, batch
from tests.training.ranks.launch import finish, metrics, needs_mpi, nnet_on, script_on, start

pytestmark = needs_mpi


def assert_same_model(run, expected, tolerance=1e-4):
    found = nnet.load(f"{run}/last.safetensors")
    assert (found.step, learner_of(found).state.seen) == (
        expected.step,
        learner_of(expected).state.seen,
    )
    assert_close(
        learner_of(found).model.runner.weights.values,
        learner_of(expected).model.runner.weights.values,
        tolerance,
    )


@pytest.mark.parametrize(
    ("ranks", "keys"),
    [
        (2, {"batch": 10, "subdivisions": 2, "sampler": "sequential", "clip_norm": 1}),
        (3, {"batch": 17, "sampler": "class_aware", "mixup": 1, "cutout": 3}),
        (4, {"batch": 9, "sample_weights": "weights.txt", "optimizer": "adam", "eps": 1e-3}),
        (2, {"batch": 7, "sampler": "order.txt"}),
    ],
)
def test_ranks_are_subdivisions(make_cfg, ranks, keys):
    np.savetxt("weights.txt", np.arange(96) % 5)
    np.savetxt("order.txt", np.arange(40)[::-1], "%d")
    cfg = make_cfg(BRANCHING, max_batches=6, learning_rate=0.002, **keys)
    output, errors = nnet_on(ranks, "train", cfg, "--out", "many")
    settings = {"subdivisions": ranks * keys.get("subdivisions", 1)}
    assert_same_model("many", nnet.train(cfg, out="one", settings=settings))
    for theirs, ours in zip(metrics("many"), metrics("one"), strict=True):
        assert theirs | {"seconds": 0} == pytest.approx(ours | {"seconds": 0}, rel=1e-4)
    assert metrics("many")[-1]["images"] == 30
    assert output.count("saved in many") == errors.count("recipe:") == errors.count("total") == 1
    assert f"ranks: {ranks}," in errors and "drifted" not in errors


def test_shared_statistics_give_the_model_of_one_pass(make_cfg):
    cfg = make_cfg(BRANCHING, max_batches=6, learning_rate=0.002, batch=7, sync_batchnorm=1)
    assert "batch norm sees" not in nnet_on(3, "train", cfg, "--out", "many")[1]
    assert_same_model("many", nnet.train(cfg, out="one"))


def test_the_library_leaves_all_ranks_the_same_bits_and_a_network_that_works_alone(make_cfg):
    script_on(
        3,
        f"""
        import numpy as np
        from pathlib import Path
        from nnet.engine import buckets
        from tests.helpers import digest
        buckets.BUCKET_FLOATS = 500
        net = nnet.train(nnet.load({make_cfg(BRANCHING, max_batches=5)!r}))
        threads = learner_of(net).model.runner.backend.threads
        Path(f"{{world().rank}}.txt").write_text(f"{{digest(net)}} {{threads}}")
        if world().rank == 1:
            net.train_step(np.zeros((2, 12, 12, 1)), [0, 1])
        """,
    )
    (found,) = {path.read_text() for path in Path().glob("[0-2].txt")}
    assert int(found.split()[1]) <= max(1, len(os.sched_getaffinity(0)) // 3)
    assert [path.name for path in Path("runs").iterdir()] == ["small-1"]


def test_a_run_resumes_on_other_ranks_of_which_only_the_first_has_its_files(make_cfg):
    cfg = make_cfg(max_batches=12, sync_batchnorm=1, keep_checkpoints=9, checkpoint_every=4)
    expected = nnet.train(cfg, out="one")
    Path("elsewhere").mkdir()
    for ranks, step in ((2, 4), (3, 8)):
        Path(f"one/step-{step:08}.safetensors").replace("one/last.safetensors")
        command = [
            sys.executable,
            "-m",
            "nnet",
            "train",
            Path(cfg).resolve(),
            "--resume",
            "--out",
            "one",
        ]
        process = start(
            "-n", 1, *command, ":", "-n", ranks - 1, "-wdir", Path("elsewhere").resolve(), *command
        )
        assert f"from step {step}" in finish(process)[1]
        assert_same_model("one", expected)
    assert [line["step"] for line in metrics("one")] == list(range(1, 13))
    assert not any(Path("elsewhere").iterdir())


def test_validation_counts_each_image_once_and_damage_keeps_ranks_in_step(make_cfg, run):
    for number, (image, label) in enumerate(zip(*stripes(34, 0), strict=True)):
        path = Path("photos", "train" if number < 29 else "valid", str(label), f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
        if number in (3, 20, 32):
            path.write_bytes(b"")
    output, errors = nnet_on(2, "train", make_cfg(data="photos", damaged="skip"), "--out", "run")
    assert "skipped 2 damaged training images" in output
    assert [errors.count(f"/{number}.png") for number in (3, 20, 32)] == [1, 1, 1]
    arguments = "valid", "run/last.safetensors", "--json"
    shared, alone = json.loads(nnet_on(7, *arguments)[0]), json.loads(run(*arguments).out)
    assert shared.pop("intervals") == alone.pop("intervals")
    assert shared == pytest.approx(alone) and (shared["images"], shared["skipped"]) == (4, 1)


def test_buckets_start_during_the_backward_pass_and_only_once_they_are_whole(monkeypatch):
    class Noting(Reducer):
        def start(self, array):
            started.append((array, array.copy()))

    monkeypatch.setattr(buckets, "BUCKET_FLOATS", 2000)
    runner, started = Stepper(graph_of(NET + BRANCHING), Cpu()), []
    runner.join(Team(ALONE, Noting(ALONE), 6, False))
    runner.train(*batch(), RULE, 2, 0, 0)
    assert all((array == then).all() for array, then in started) and len(started) > 4
    assert sum(array.size for array, _ in started) == runner.weights.gradients.size + 1
    kinds = [type(step.operation) for step in runner._step[1].subdivisions[-1].program.steps]
    assert kinds[kinds.index(op.Call) :].count(op.FilterGradient) >= 4


@pytest.mark.standin
@pytest.mark.parametrize(("cards", "reducer"), [(2, "Nccl"), (1, "ThroughHost")])
@pytest.mark.parametrize("reverse", [False, True])
def test_ranks_on_gpus(make_cfg, monkeypatch, cards, reducer, reverse):
    monkeypatch.setenv("NNET_TF32", "0")
    cfg = make_cfg(max_batches=6, batch=15, sync_batchnorm=int(reverse))
    output, _ = script_on(
        2,
        f"""
        import json, sys
        from nnet.engine import buckets
        from nnet.training.trainer import Trainer
        from tests.backends.cuda import standin
        from tests.backends.cuda.standin.machine import machine
        sys.modules.update(cupy=standin.cupy, cupyx=standin.cupyx)
        sys.modules["cupy.cuda.nccl"] = standin.nccl
        buckets.BUCKET_FLOATS, machine.devices, machine.reverse = 50, {cards}, {reverse}
        net = nnet.load({cfg!r}, device="cuda")
        with Trainer(net, None, "many") as trainer:
            assert type(learner_of(net).model.runner.team.reducer).__name__ == {reducer!r}
            assert learner_of(net).model.runner.backend.device == f"cuda:{{world().rank % {cards}}}"
            list(trainer.steps())
        assert machine.contexts == {{world().rank % {cards}}} and not machine.counts["aborts"]
        try:
            with Trainer(net, None, "failed"):
                raise KeyError
        except KeyError:
            assert machine.counts["aborts"] == ({reducer!r} == "Nccl")
        if world().leads:
            print(json.dumps(list(machine.calls)))
        """,
    )
    assert_same_model("many", nnet.train(cfg, out="one", settings={"subdivisions": 2 - reverse}))
    calls = {(name, count, tuple(keywords)) for name, count, keywords in json.loads(output)}
    assert not real.cupy or real.misfits(calls) == []


@pytest.mark.filterwarnings("ignore:Darknet has no")
def test_layers_that_are_written_with_call(make_cfg):
    cfg = make_cfg(composed.LAYERS, max_batches=6, learning_rate=0.002, batch=7, sync_batchnorm=1)
    nnet_on(2, "train", cfg, "--out", "many", "--import", "tests.layers.composed")
    assert_same_model("many", nnet.train(cfg, out="one"))
