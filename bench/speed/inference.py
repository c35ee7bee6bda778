"""Races one image against ONNX Runtime and OpenVINO, and start-up against importing torch."""

import compileall
import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Annotated, Any

import numpy as np
from typer import Argument

from bench.harness.common import Json, Rounds, Threads, heading, publish, with_means
from bench.harness.nnet_side import SEVEN, describe, open_cfg
from bench.harness.racing import ROOT, Contestant, race
from nnet.backends import Cpu
from nnet.learner.learner import learner_of
from nnet.report.profile import random_batch

COLUMNS = {
    "network": ("network", "{}"),
    "nnet_ms": ("nnet ms", "{:.2f}"),
    "onnx_runtime_ms": ("ONNX Runtime ms", "{:.2f}"),
    "openvino_ms": ("OpenVINO ms", "{:.2f}"),
    "ratio": ("ratio", "{:.2f}"),
}
START_UP = {
    "nnet": "import nnet, numpy; nnet.load('cfg/net.cfg').predict(numpy.zeros((1, 28, 28, 1)))",
    "torch": "import torch",
}


def inference(
    cfgs: Annotated[list[str] | None, Argument(help="Default: the five large workloads.")] = None,
    threads: Threads = None,
    rounds: Rounds = 5,
    json_path: Json = None,
) -> None:
    """Race one image against the faster of ONNX Runtime and OpenVINO."""
    backend = Cpu(threads)
    report, rows = heading(backend), []
    for cfg in cfgs or SEVEN[2:]:
        with tempfile.TemporaryDirectory() as folder:
            _export(cfg, Path(folder))
            shared = {"folder": folder, "threads": backend.budget.threads}
            contestants = {"nnet": Contestant("bench.harness.nnet_side:prediction", shared)}
            for name in ("onnx_runtime", "openvino"):
                contestants[name] = Contestant(f"bench.peers.runtimes:{name}", shared)
            times = {f"{name}_ms": r.seconds * 1e3 for name, r in race(contestants, rounds).items()}
        ours, *theirs = times.values()
        rows.append({"network": Path(cfg).stem, **times, "ratio": min(theirs) / ours})
    publish(report | with_means(rows), COLUMNS, json_path)


def _export(cfg: str, folder: Path) -> None:
    network = open_cfg(cfg, {"batch": 4, "subdivisions": 1, "learning_rate": 0})
    x, labels = random_batch(learner_of(network), 4)
    for _ in range(30):  # running statistics that fit keep the signal, and so the check, alive
        network.train_step(x, labels)
    network.save(folder / "model.safetensors")
    np.savez(folder / "expected.npz", x=x[:1], y=network.predict(x[:1]))
    (folder / "network.json").write_text(json.dumps(describe(network)))
    Contestant("bench.peers.torch_side:export_onnx", {"folder": str(folder)}).answer()


def startup(rounds: Rounds = 15, json_path: Json = None) -> None:
    """Time a new process that loads cfg/net.cfg and predicts, against one that imports torch."""
    report = heading(Cpu())
    compileall.compile_dir(ROOT / "nnet", quiet=1)  # as pip does, and did for PyTorch
    times: dict[str, list[float]] = {name: [] for name in START_UP}
    for _ in range(rounds):
        for name, code in START_UP.items():
            command = [sys.executable, "-c", code]
            times[name].append(timeit(partial(subprocess.check_call, command, cwd=ROOT), number=1))
    ours, theirs = (statistics.median(seconds) * 1e3 for seconds in times.values())
    row: dict[str, Any] = {"nnet_ms": ours, "torch_ms": theirs, "share": ours / theirs}
    columns = {
        "nnet_ms": ("nnet ms", "{:.0f}"),
        "torch_ms": ("import torch ms", "{:.0f}"),
        "share": ("share", "{:.2f}"),
    }
    publish(report | {"rows": [row]}, columns, json_path)
