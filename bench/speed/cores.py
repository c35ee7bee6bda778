"""Counts the independent work in a training step, and projects it to many cores."""

import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.harness.common import Json, heading, publish
from bench.harness.nnet_side import SEVEN, open_cfg
from nnet.backends import Cpu
from nnet.learner.learner import learner_of
from nnet.report.profile import profile_training, training_programs

COLUMNS = {
    "network": ("network", "{}"),
    "fewest_tasks": ("fewest tasks", "{}"),
    "median_tasks": ("median tasks", "{}"),
    "short_share": ("short of tasks", "{:.1%}"),
    "serial_share": ("serial", "{:.2%}"),
    "python_share": ("Python", "{:.2%}"),
    "projected_speedup": ("projected speed-up", "{:.0f}"),
}
SIGNIFICANT = 0.005  # share of a step


def cores(
    cfgs: Annotated[list[str] | None, Argument(help="Default: all seven workloads.")] = None,
    threads: Annotated[int, Option(help="The number to plan for.")] = 64,
    json_path: Json = None,
) -> None:
    """Show each step's task counts and serial share, and project its speed on many cores.

    Kernels are timed on one thread and their tasks counted as planned for many. The projection
    ignores memory bandwidth, barriers and the cost of smaller blocks, so it is an upper bound.
    Python's share is measured on this machine's threads.
    """
    report, rows = heading(Cpu()), []
    for cfg in cfgs or SEVEN:
        alone = profile_training(learner_of(open_cfg(cfg, {}, 1)))
        planned = training_programs(learner_of(open_cfg(cfg, {}, threads)))
        counts = [step.tasks for program in planned for step in program.steps]
        work = [(n, timing.seconds) for n, timing in zip(counts, alone.timings, strict=True)]
        work.append((1, alone.python_seconds))
        total = sum(seconds for _, seconds in work)
        significant = sorted(n for n, seconds in work[:-1] if seconds > SIGNIFICANT * total)
        here = profile_training(learner_of(open_cfg(cfg, {})))
        rows.append(
            {
                "network": Path(cfg).stem,
                "fewest_tasks": significant[0],
                "median_tasks": significant[len(significant) // 2],
                "short_share": sum(seconds for n, seconds in work if n < threads) / total,
                "serial_share": sum(seconds for n, seconds in work if n == 1) / total,
                "python_share": here.python_seconds / here.seconds,
                "projected_speedup": total / sum(s * math.ceil(n / threads) / n for n, s in work),
            }
        )
    publish(report | {"planned_threads": threads, "rows": rows}, COLUMNS, json_path)
