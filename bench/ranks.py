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

from bench.common import Json, Rounds, heading, publish
from bench.fashion import CFG
from bench.nnet_side import open_cfg
from bench.racing import ROOT, TUNED_ALLOCATOR, Contestant
from bench.training import check_step, write_description
from nnet.backends import Cpu
from nnet.engine import buckets
from nnet.engine.executor import Team
from nnet.ranks import world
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


def step_seconds(cfg: str, overlaps: bool = True) -> float:
    """The median step of this rank, on one thread and the cfg's batch for each rank."""
    network, ranks = open_cfg(cfg, {}, threads=1), world()
    executor, batch = network._executor, network._recipe.batch
    if not overlaps:
        buckets.BUCKET_FLOATS = sys.maxsize
    if ranks.size > 1:
        executor.join(Team(ranks, executor.backend.reducer(ranks), batch * ranks.size, False))
    x, labels = random_batch(network, batch)
    times = timeit.repeat(lambda: network.train_step(x, labels), number=1, repeat=1 + STEPS)
    return statistics.median(times[1:])


def in_turns(sides: Mapping[str, Contestant], rounds: int) -> dict[str, float]:
    """Each turn starts afresh, since ranks that wait would not be idle."""
    turns = [[side.answer() for side in sides.values()] for _ in range(rounds)]
    return dict(zip(sides, map(statistics.median, zip(*turns, strict=True)), strict=True))


def ranks(cfg: str = "resnet18", rounds: Rounds = 5, json_path: Json = None) -> None:
    """Race two ranks of one thread against one alone, and against DistributedDataParallel."""
    report, two, ours = heading(Cpu(1)), (MPIEXEC, "-n", "2"), "bench.ranks:step_seconds"
    with tempfile.TemporaryDirectory() as folder:
        write_description(cfg, {}, Path(folder))
        check_step(cfg, {}, {"folder": folder, "threads": 2})
        gloo = TUNED_ALLOCATOR | {"GLOO_SOCKET_IFNAME": "lo"}
        sides = {
            "one thread": Contestant(ours, {"cfg": cfg}),
            "two ranks": Contestant(ours, {"cfg": cfg}, None, two),
            "two that never meet": Contestant(ours, {"cfg": cfg}, {"NNET_MPI": "0"}, two),
            "PyTorch's two ranks": Contestant(
                "bench.torch_side:distributed_seconds",
                {"folder": folder, "steps": STEPS},
                gloo,
                two,
            ),
        }
        seconds = in_turns(sides, rounds)
    batch = open_cfg(cfg, {})._recipe.batch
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
