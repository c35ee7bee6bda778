"""A hundred short trials that end in every way, and what the tuner holds meanwhile."""

import statistics
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from bench.harness.common import Json, heading, publish
from bench.harness.racing import ROOT, memory_bytes
from nnet.backends import Cpu
from nnet.cli.console import say
from nnet.tuning.space import parse_space
from nnet.tuning.trial import Order
from nnet.tuning.tuner import Tuner

LAYERS = """[net] data=fashion-sample height=28 width=28 channels=1 batch=64
max_batches=60 valid_every=20 [unruly] [convolutional] filters=8 size=3 stride=2 activation=relu
[connected] output=10 activation=linear [softmax]"""
SPACE = "unruly.way=none,lag,diverge,raise,hang,die", "learning_rate=0.001:0.1:log"
JOBS, TIMEOUT = 2, 4
COLUMNS = {
    "trials": ("trials", "{}"),
    "seconds": ("seconds", "{:.0f}"),
    "threads": ("threads", "{}"),
    "descriptors": ("descriptors", "{}"),
    "processes": ("other processes", "{}"),
    "mb": ("MB", "{:.1f}"),
}


def _processes(folder: str) -> int:
    """Those that write to a trial's log, and so also whatever a trial has started."""
    count = 0
    for link in Path("/proc").glob("[0-9]*/fd/2"):
        with suppress(OSError):
            count += link.readlink().is_relative_to(folder)
    return count


def trials(count: int = 100, json_path: Json = None) -> None:
    """Run trials that finish, are pruned, diverge, raise, hang and die."""
    report, began, ended = heading(Cpu()), time.perf_counter(), []
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as folder:
        (cfg := Path(folder, "net.cfg")).write_text("\n".join(LAYERS.split()))
        order = Order(str(cfg), imports=[str(ROOT / "bench/harness/unruly.py")])
        tuner = Tuner(order, parse_space(SPACE), count, 1, True, Path(folder, "study"), False)
        for trial in tuner.run(JOBS, TIMEOUT):
            ended.append(trial)
            if len(ended) % 20 == 0:
                held = {
                    name: len(list(Path("/proc/self", part).iterdir()))
                    for name, part in (("threads", "task"), ("descriptors", "fd"))
                }
                held |= {"trials": len(ended), "processes": _processes(folder)}
                rows.append(
                    held
                    | {"seconds": time.perf_counter() - began, "mb": memory_bytes("VmRSS") / 1e6}
                )
    starts = [trial.start_seconds for trial in ended if trial.start_seconds]
    summary = {
        "endings": Counter(trial.ending for trial in ended),
        "start_seconds": {"median": statistics.median(starts), "longest": max(starts)},
    }
    say(str(summary))
    publish(report | summary | {"rows": rows}, COLUMNS, json_path)
