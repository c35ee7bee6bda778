"""Times whole runs on a machine that is doing something else too."""

import hashlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bench.harness.common import Json, heading, publish
from bench.harness.nnet_side import WORKLOADS
from bench.harness.racing import ROOT
from nnet.backends import Cpu
from nnet.cli.console import say

COLUMNS = {
    "job": ("job", "{}"),
    "load": ("machine", "{}"),
    "default_seconds": ("default threads, s", "{:.2f}"),
    "one_thread_seconds": ("one thread, s", "{:.2f}"),
    "ratio": ("ratio", "{:.2f}"),
}
# For each load: the programs that only take a core, and the copies of the job.
LOADS = {"idle": (0, 1), "one core busy": (1, 1), "two at once": (0, 2)}
TRAINING = """
import {first}, nnet
nnet.train("net", out={out!r}, threads={threads}, settings={{"max_batches": {steps}}})
"""
PREDICTING = """
import pathlib, numpy, nnet
network = nnet.load({cfg!r}, threads={threads})
image = numpy.random.default_rng(0).random((1, *network.input_shape), "f4")
for _ in range({calls}):
    output = network.predict(image)
pathlib.Path({out!r}, "output").write_bytes(output.tobytes())
"""

# From a folder for its result, and the threads or None, to Python's arguments.
Job = Callable[[str, int | None], list[str]]


def _jobs(steps: int) -> dict[str, Job]:
    def command(out: str, threads: int | None) -> list[str]:
        words = ["-m", "nnet", "train", "net", "--out", out, "--set", f"max_batches={steps}"]
        return words + ["--threads", str(threads)] * bool(threads)

    def script(text: str, **fields: object) -> Job:
        return lambda out, threads: ["-c", text.format(out=out, threads=threads, **fields)]

    return {
        "train": command,
        "after-torch": script(TRAINING, first="torch", steps=steps),
        "after-sklearn": script(TRAINING, first="sklearn.ensemble", steps=steps),
        "predict-net": script(PREDICTING, cfg="net", calls=30 * steps),
        "predict-resnet18": script(
            PREDICTING, cfg=str(WORKLOADS / "resnet18.cfg"), calls=steps // 2 + 1
        ),
    }


def busy(
    jobs: Annotated[list[str] | None, Argument(help=f"Of: {', '.join(_jobs(1))}.")] = None,
    steps: Annotated[int, Option(min=1, help="Of a run; predictions are in proportion.")] = 300,
    rounds: Annotated[int, Option(min=1, help="Runs of each side.")] = 3,
    json_path: Json = None,
) -> None:
    """Race the default threads against one, when idle, beside a busy core, and twice at once.

    Times are of whole processes, imports included. Every run of a job must give the same bits.
    """
    report, rows, known = heading(Cpu()), [], _jobs(steps)
    if unknown := set(jobs or ()) - known.keys():
        raise SystemExit(f"there is no job {min(unknown)}; use: {', '.join(known)}")
    for name in jobs or known:
        digests: set[str] = set()
        for load, (rivals, copies) in LOADS.items():
            times: dict[int | None, list[float]] = {None: [], 1: []}
            with _cores_taken(rivals):
                for _ in range(rounds):
                    for threads, own in times.items():
                        own.append(_time(known[name], threads, copies, digests))
            default, alone = map(statistics.median, times.values())
            say(f"{name}, {load}: {default / alone:.2f}")
            seconds = {"default_seconds": default, "one_thread_seconds": alone}
            rows.append({"job": name, "load": load, **seconds, "ratio": default / alone})
        if len(digests) > 1:
            raise SystemExit(f"{name} gave {len(digests)} different results")
    publish(report | {"rows": rows}, COLUMNS, json_path)


@contextmanager
def _cores_taken(count: int) -> Iterator[None]:
    rivals = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()


def _time(job: Job, threads: int | None, copies: int, digests: set[str]) -> float:
    """Until the last copy ends. It adds each one's result to `digests`."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = [tempfile.mkdtemp(dir=scratch) for _ in range(copies)]
        start = time.perf_counter()
        processes = [
            subprocess.Popen(
                [sys.executable, *job(folder, threads)],
                cwd=ROOT,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
            for folder in folders
        ]
        errors = [process.communicate()[1] for process in processes]
        seconds = time.perf_counter() - start
        if any(process.returncode for process in processes):
            raise SystemExit("a run failed:\n" + "".join(errors))
        for folder in map(Path, folders):
            result = next(filter(Path.exists, (folder / "final.weights", folder / "output")))
            digests.add(hashlib.sha256(result.read_bytes()).hexdigest())
    return seconds
