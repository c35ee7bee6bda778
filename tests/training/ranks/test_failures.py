"""When one rank cannot go on, none waits for it."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from safetensors import safe_open

import nnet
from nnet._support import ranks
from tests.helpers import ROOT, SMALL, make_classes, stripes, write_idx
from tests.training.ranks.launch import NNET, finish, metrics, needs_mpi, nnet_on, script_on, start

pytestmark = needs_mpi

TRAP = """
import os, signal
import nnet

@nnet.register("trap")
class Trap(nnet.Layer):
    calls = 0

    def forward(self, ctx, x):
        Trap.calls += ctx.training
        if os.environ.get("PMI_RANK") == "1" and Trap.calls == {call}:
            {action}
        return x, None

    def backward(self, ctx, saved, dy):
        return dy
"""


@pytest.mark.parametrize(
    ("call", "action", "cause"),
    [
        (0, "raise nnet.Error('no good')", "no good (on rank 1, at "),
        (6, "1 / 0", "ZeroDivisionError: division by zero\non rank 1"),
        (6, "os.kill(os.getpid(), signal.SIGKILL)", "Killed"),
        (6, "x = x * float('nan')", "error: the loss is nan at step 6"),
    ],
)
def test_one_ranks_failure_ends_all_and_is_named(make_cfg, call, action, cause):
    Path("trap.py").write_text(TRAP.format(call=call, action=action))
    cfg, began = make_cfg(f"[trap] {SMALL}", checkpoint_every=4), time.monotonic()
    said = "".join(nnet_on(3, "train", cfg, "--import", "trap.py", "--out", "run", status=None))
    assert said.count(cause) == 1 and time.monotonic() - began < 30
    if call:
        with safe_open("run/last.safetensors", "np") as file:
            assert '"step": 4,' in file.metadata()["nnet"]
    else:
        assert not Path("run").exists()


def test_a_script_that_catches_the_error_still_ends_the_others(make_cfg):
    script_on(
        2,
        f"""
        try:
            nnet.train({make_cfg()!r} if world().leads else "absent.cfg")
        except nnet.Error:
            nnet.train({make_cfg()!r})
        """,
        status=None,
    )


def test_a_signal_to_one_rank_stops_all_at_one_step_and_the_run_resumes_to_the_same_bits(make_cfg):
    Path("trap.py").write_text(TRAP.format(call=5, action="signal.raise_signal(signal.SIGTERM)"))
    arguments = (
        "train",
        make_cfg(f"[trap] {SMALL}", max_batches=9),
        "--import",
        "trap.py",
        "--resume",
    )
    errors = nnet_on(2, *arguments, "--out", "a", status=128 + signal.SIGTERM)[1]
    assert errors.count("stopped after step 5") == 1
    nnet_on(2, *arguments, "--out", "a")
    Path("trap.py").write_text(TRAP.format(call=99, action="pass"))
    nnet_on(2, *arguments, "--out", "b")
    assert Path("a/final.weights").read_bytes() == Path("b/final.weights").read_bytes()
    assert [line["step"] for line in metrics("a")] == list(range(1, 10))


SLOW_DISK = """
import time
from nnet.training.outputs import Outputs

save = Outputs.save
Outputs.save = lambda *arguments: time.sleep(2.5) or save(*arguments)
"""


def test_a_slow_save_after_a_signal_is_waited_for(make_cfg):
    trap = TRAP.format(call=5, action="signal.raise_signal(signal.SIGTERM)")
    Path("trap.py").write_text(trap + SLOW_DISK)
    words = "train", make_cfg(f"[trap] {SMALL}", checkpoint_every=99), "--import", "trap.py"
    nnet_on(2, *words, "--out", "run", status=128 + signal.SIGTERM)
    with safe_open("run/last.safetensors", "np") as file:
        assert '"step": 5,' in file.metadata()["nnet"]


def test_a_damaged_image_on_one_rank_saves_the_run(make_cfg):
    make_classes("photos", ant=20, bee=20, cat=20)
    Path("photos/cat/9 é.PNG").write_bytes(b"\x89PNG, cut short")  # the last of all
    cfg = make_cfg(data="photos", sampler="sequential", valid_fraction=0, batch=10)
    errors = nnet_on(2, "train", cfg, "--out", "run", status=2)[1]
    assert errors.count("error:") == 1 and "9 é.PNG" in errors and "on rank 1" in errors
    assert nnet.load("run/last.safetensors").step == 5 == len(metrics("run"))


def test_an_error_in_one_ranks_callback_saves_the_run(make_cfg):
    callback = "lambda at: 1 / (at.step != 3 or world().leads)"
    code = f"nnet.train({make_cfg()!r}, out='run', callbacks={callback})"
    assert "ZeroDivisionError" in script_on(2, code, status=None)[1]
    assert nnet.load("run/last.safetensors").step == 3


@pytest.mark.parametrize(
    ("others", "message"),
    [
        (["--set", "learning_rate=0.5"], "rank 0 has learning_rate 0.02, and rank 1 has 0.5"),
        (["--seed", "3"], "rank 0 has seed 0, and rank 1 has 3"),
        (["--data", "other"], "rank 0 has a fingerprint of some pixels"),
        (["--weights", "other.weights"], "rank 0 has a fingerprint of the weights"),
    ],
)
def test_ranks_that_differ_refuse_to_start(make_cfg, stripes_data, others, message):
    command = [*NNET, "train", make_cfg(), "--out", "run"]
    write_idx(
        shutil.copytree(stripes_data, Path("other")) / "train-images-idx3-ubyte", stripes(96, 7)[0]
    )
    nnet.load(make_cfg(), seed=1).save("other.weights")
    errors = finish(start("-n", 1, *command, ":", "-n", 1, *command, *others), status=2)[1]
    assert errors.count(message) == errors.count("error:") == 1 and not Path("run").exists()


def test_ranks_that_differ_in_what_they_validate_or_in_their_options_do_not_wait(make_cfg):
    for seed in range(2):
        nnet.load(make_cfg(), seed=seed).save(f"{seed}.weights")
    command = [*NNET, "valid", make_cfg(), "--weights"]
    for other, message in [(["1.weights"], "of the weights"), ([], "rank 1 ended with status 2")]:
        process = start("-n", 1, *command, "0.weights", ":", "-n", 1, *command, *other)
        assert message in finish(process, status=None)[1]


def test_a_fault_that_all_share_is_told_once(make_cfg):
    nnet.train(make_cfg(max_batches=1), out="taken")
    for arguments, message in [
        (["--set", "batch=2"], "batch=2 is for all ranks together"),
        (["--set", "bogus=1"], "does not use 'bogus'"),
        (["--out", "taken"], "it holds a run already"),
    ]:
        errors = nnet_on(3, "train", make_cfg(), *arguments, status=2)[1]
        assert errors.count(message) == errors.count("error:") == 1


def test_a_launcher_of_another_build_is_refused_before_any_file(make_cfg, monkeypatch):
    environment = os.environ | {"OMPI_COMM_WORLD_SIZE": "4", "PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        [*NNET, "train", make_cfg()], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 2 and "started 4 ranks, but MPI sees 1" in result.stderr
    assert not Path("runs").exists()
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(nnet.Error, match=r"pip install '\.\[mpi\]'"):
        ranks.world.__wrapped__()
    monkeypatch.setenv("NNET_MPI", "0")
    assert ranks.world.__wrapped__() is ranks.ALONE


@pytest.mark.parametrize(
    ("masks", "quotas", "threads"),
    [
        ([range(8)] * 2, [], 4),
        ([range(4), range(4, 8)], [], 4),
        ([range(6), range(6), range(6), range(6, 12)], [], 2),
        ([range(64)] * 2, [6.0], 3),
        ([range(2)] * 4, [], 1),
    ],
)
def test_ranks_on_a_host_share_its_cores(monkeypatch, masks, quotas, threads):
    assert budget_of(monkeypatch, masks, quotas).threads == threads


def budget_of(monkeypatch, masks, quotas=()):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(masks[0]))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for module in (ranks, nnet._support.threads):
        monkeypatch.setattr(module, "cpu_quotas", lambda: quotas)
    member = object.__new__(ranks._Mpi)
    member._local_cores, member.neighbours = list(map(set, masks)), len(masks)
    return member.budget()


def test_binding_to_the_hyperthreads_of_one_core_gets_a_warning(monkeypatch):
    monkeypatch.setattr(nnet._support.threads, "TOPOLOGY", Path())
    for number in range(64):
        Path(f"cpu{number}/topology").mkdir(parents=True)
        siblings = f"{number % 32},{number % 32 + 32}\n"
        Path(f"cpu{number}/topology/thread_siblings_list").write_text(siblings)
    assert budget_of(monkeypatch, [[0, 1], [2, 3]]).threads == 2
    with pytest.warns(nnet.InputWarning, match="bound to one core"):
        budget_of(monkeypatch, [[0, 32], [1, 33]])


@pytest.mark.parametrize(
    ("variables", "size", "place"),
    [
        ({"PMI_SIZE": 1, "OMPI_COMM_WORLD_SIZE": 4, "OMPI_COMM_WORLD_LOCAL_RANK": 3}, 4, 3),
        ({"PMI_SIZE": 8, "OMPI_COMM_WORLD_SIZE": 1, "OMPI_COMM_WORLD_LOCAL_RANK": 0}, 1, 0),
        ({"SLURM_STEP_NUM_TASKS": 1, "PMI_SIZE": 6, "MPI_LOCALRANKID": 2}, 6, 2),
    ],
)
def test_the_innermost_launcher_counts(monkeypatch, variables, size, place):
    for name, value in (variables | {"SLURM_LOCALID": 7}).items():
        monkeypatch.setenv(name, str(value))
    assert (ranks._announced(ranks.SIZES, 1), ranks.local_rank()) == (size, place)


def test_binding_to_one_core_gets_a_warning(monkeypatch):
    with pytest.warns(nnet.InputWarning, match="bound to one core"):
        assert budget_of(monkeypatch, [[0], [1]]).threads == 1
