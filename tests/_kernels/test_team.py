"""The number of threads follows the machine. Here the times are made up, so nothing is timed."""

import os
import subprocess
import sys

import pytest

import nnet
from nnet._kernels._kernel import OPENMP
from nnet._kernels._team import Team
from nnet._support.threads import openmp_stack_bytes
from tests.helpers import ROOT, digest

WORK, SLICE = 0.001, 0.003  # of a kernel on one thread, and of the scheduler


def simulate(team, wanted, free_cores, start, stop):
    """Kernels that stall for a time slice whenever the team is larger than the free cores. Returns
    their rate, as a share of that on the free cores."""
    now, kernels = start, 0
    while now < stop:
        size = team.size_for(wanted, now)
        seconds = WORK / size + SLICE * (size > free_cores)
        now, kernels = now + seconds, kernels + 1
        if size > 1:
            team.record(size, seconds, WORK / size, now)
    return kernels * WORK / min(wanted, free_cores) / (now - start)


@pytest.mark.parametrize(("wanted", "free"), [(2, 1), (8, 7), (16, 8), (64, 3)])
def test_a_team_shrinks_to_the_free_cores_and_grows_back(wanted, free):
    team = Team(wanted)
    assert simulate(team, wanted, wanted, 0, 1) > 0.999
    simulate(team, wanted, free, 1, 4)
    assert simulate(team, wanted, free, 4, 14) > 0.95
    simulate(team, wanted, wanted, 14, 17)
    assert team.size_for(wanted, 17) == wanted


def test_one_stall_or_many_short_waits_do_not_shrink_a_team():
    team = Team(2)
    simulate(team, 2, 2, 0, 1)
    assert not team.record(2, 0.02, 0.001, 1.02)
    assert not any(team.record(2, 0.0003, 0.00001, 2 + n / 1000) for n in range(1000))


def test_an_uneven_kernel_is_no_stall():
    assert not any(Team(64).record(64, 0.1, 0.0999, n) for n in range(10))


@pytest.mark.parametrize(
    ("text", "size"), [("", 0), ("512", 512 << 10), (" 16 m", 16 << 20), ("1G", 1 << 30), ("x", 0)]
)
def test_openmps_stack_size(monkeypatch, text, size):
    monkeypatch.delenv("GOMP_STACKSIZE", raising=False)
    monkeypatch.setenv("OMP_STACKSIZE", text)
    assert openmp_stack_bytes() == size


@pytest.mark.skipif(not OPENMP or sys.platform != "linux", reason="it needs OpenMP and ulimit -v")
def test_more_threads_than_the_system_starts_give_the_same_bits():
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))

    words = ["train", "net", "--threads", "40", "--set", "max_batches=3", "--out", "many"]
    done = subprocess.run(
        [sys.executable, "-m", "nnet", *words],
        env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_STACKSIZE": "1G"},
        preexec_fn=limit,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and done.stderr.count("the system refuses more threads") == 1
    alone = nnet.train("net", out="one", threads=1, settings={"max_batches": 3})
    assert digest(nnet.load("many/last.safetensors")) == digest(alone)
