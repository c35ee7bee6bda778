"""Ranks on this machine: their speed against one and against PyTorch's, and their accuracy."""

import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bench.accuracy.fashion import BY_SGD, CFG
from bench.harness.common import Json, Rounds, heading, publish
from bench.harness.nnet_side import open_cfg
from bench.harness.racing import ROOT, TUNED_ALLOCATOR, Contestant
from bench.speed.training import check_step, write_description
from nnet._support.ranks import world
from nnet.backends import Cpu
from nnet.engine import buckets
from nnet.engine.step import Team
from nnet.learner.learner import learner_of
from nnet.report.profile import random_batch

MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
STEPS = 4  # timed in each turn
COLUMNS = {
    "side": ("", "{}"),
    "step_ms": ("step ms", "{:.0f}"),
    "images_per_second": ("images/s", "{:.1f}"),
    "speedup": ("vs one thread", "{:.2f}"),
    "ours_against_it": ("two ranks vs it", "{:.2f}"),
}


def step_seconds(cfg: str, sums: str = "meanwhile") -> tuple[float, float]:
    """The slowest rank's median step, on one thread and the cfg's batch for each rank; and
    how long the last rank to finish its pass still waits for the sums.

    Gradients are summed "meanwhile", as in training, or "afterwards" or "never".
    """
    network, ranks = open_cfg(cfg, {}, threads=1), world()
    runner, batch = learner_of(network).model.runner, learner_of(network).recipe.batch
    if sums == "afterwards":
        buckets.BUCKET_FLOATS = sys.maxsize
    if ranks.size > 1 and sums != "never":
        runner.join(Team(ranks, runner.backend.reducer(ranks), batch * ranks.size, False))
    x, labels = random_batch(learner_of(network), batch)
    times, waits, gradients = [], [], ranks.sums("gradients")
    for _ in range(1 + STEPS):
        gradients.waited = 0
        times.append(timeit.timeit(lambda: network.train_step(x, labels), number=1))
        waits.append(gradients.waited)
    slowest = max(ranks.gather(statistics.median(times[1:])))
    return slowest, float(np.median(np.min(ranks.gather(waits[1:]), 0)))


def in_turns(sides: Mapping[str, Contestant], rounds: int) -> dict[str, Any]:
    """Each turn starts afresh, since ranks that wait would not be idle."""
    turns = [[side.answer() for side in sides.values()] for _ in range(rounds)]
    medians = (np.atleast_1d(np.median(own, 0)).tolist() for own in zip(*turns, strict=True))
    return dict(zip(sides, medians, strict=True))


def ranks(cfg: str = "resnet18", rounds: Rounds = 5, json_path: Json = None) -> None:
    """Race two ranks of one thread against one alone, and against DistributedDataParallel."""
    report, two, ours = heading(Cpu(1)), (MPIEXEC, "-n", "2"), "bench.scale.ranks:step_seconds"
    with tempfile.TemporaryDirectory() as folder:
        write_description(cfg, {}, Path(folder))
        check_step(cfg, {}, {"folder": folder, "threads": 2})
        gloo = TUNED_ALLOCATOR | {"GLOO_SOCKET_IFNAME": "lo"}
        sides = {
            "one thread": Contestant(ours, {"cfg": cfg}),
            "two ranks": Contestant(ours, {"cfg": cfg}, None, two),
            "two without sums": Contestant(ours, {"cfg": cfg, "sums": "never"}, None, two),
            "PyTorch's two ranks": Contestant(
                "bench.peers.torch_side:distributed_seconds",
                {"folder": folder, "steps": STEPS},
                gloo,
                two,
            ),
        }
        seconds = {side: times[0] for side, times in in_turns(sides, rounds).items()}
    batch = learner_of(open_cfg(cfg, {})).recipe.batch
    speeds = {side: batch * (1 + (side != "one thread")) / seconds[side] for side in sides}
    rows = [
        {
            "side": side,
            "step_ms": 1e3 * seconds[side],
            "images_per_second": speed,
            "speedup": speed / speeds["one thread"],
            "ours_against_it": speeds["two ranks"] / speed,
        }
        for side, speed in speeds.items()
    ]
    publish(report | {"rows": rows}, COLUMNS, json_path)


def agreement(json_path: Json = None) -> None:
    """Train cfg/fashion.cfg on 1, 2 and 4 ranks."""
    report = heading(Cpu())
    rows: list[dict[str, Any]] = []
    for count in (1, 2, 4):
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "nnet", "train", str(CFG), "--out", out]
            command += [f"--set={key}={value}" for key, value in BY_SGD.items()]
            subprocess.run(
                [MPIEXEC, "-n", str(count), *command], check=True, capture_output=True, cwd=ROOT
            )
            final = json.loads(Path(out, "metrics.jsonl").read_text().splitlines()[-1])
        rows.append({"ranks": count, "top1": final["top1"], "seconds": final["seconds"]})
    columns = {
        "ranks": ("ranks", "{}"),
        "top1": ("top-1", "{:.4f}"),
        "seconds": ("seconds", "{:.0f}"),
    }
    publish(report | {"rows": rows}, columns, json_path)
