"""Races prediction against ONNX Runtime and OpenVINO, and start-up against importing torch."""

import compileall
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Annotated, Any

from typer import Argument, Option

from bench.harness.common import Json, Rounds, Threads, heading, publish
from bench.harness.nnet_serving import write_model
from bench.harness.nnet_side import SEVEN
from bench.harness.racing import ROOT, Contestant, race
from nnet._support.precision import PRECISIONS, checked_precision
from nnet.backends import Cpu
from nnet.cli.console import say

Networks = Annotated[
    list[str] | None, Argument(help="Cfgs, or modern networks. Default: the five large workloads.")
]
Precisions = Annotated[
    list[str] | None, Option("--precision", help="nnet's. Repeatable. Default: all three.")
]

SIDES = {
    "nnet": "bench.harness.nnet_serving:prediction",
    "onnx_runtime": "bench.peers.runtimes:onnx_runtime",
    "openvino": "bench.peers.runtimes:openvino",
}
PEERS = {"float32": "float32", "mixed": "as installed", "int8": "static int8"}
NAMES = {
    "network": ("network", "{}"),
    "precision": ("nnet in", "{}"),
    "peers": ("peers", "{}"),
}
TIMES = {
    "nnet_ms": ("nnet ms", "{:.2f}"),
    "onnx_runtime_ms": ("ONNX Runtime ms", "{:.2f}"),
    "openvino_ms": ("OpenVINO ms", "{:.2f}"),
    "ratio": ("ratio", "{:.2f}"),
    "own_ratio": ("to own float32", "{:.2f}"),
}
START_UP = {
    "nnet": "import nnet, numpy; nnet.load('cfg/net.cfg').predict(numpy.zeros((1, 28, 28, 1)))",
    "torch": "import torch",
}


def inference(
    networks: Networks = None,
    precisions: Precisions = None,
    batch: Annotated[int, Option(min=1, help="Images in a call.")] = 1,
    threads: Threads = None,
    rounds: Rounds = 5,
    json_path: Json = None,
) -> None:
    """Race prediction in each precision against the faster of ONNX Runtime and OpenVINO."""
    backend, precisions = Cpu(threads), _checked(precisions)
    report, rows = heading(backend), []
    installed = Contestant("bench.peers.runtimes:openvino_default", {}).answer()
    say(f"as installed, OpenVINO computes in {installed} here, and ONNX Runtime in f32")
    for name, folder in _folders(networks, batch, precisions):
        given = {"folder": folder, "threads": backend.threads}
        contestants = {
            f"{side} {precision}": Contestant(factory, given | {"precision": precision})
            for precision in dict.fromkeys(("float32", *precisions))
            for side, factory in SIDES.items()
            if precision in precisions or side == "nnet"
        }
        ms = {key: result.seconds * 1e3 for key, result in race(contestants, rounds).items()}
        for precision in precisions:
            times = {f"{side}_ms": ms[f"{side} {precision}"] for side in SIDES}
            ours, *theirs = times.values()
            ratios = {"ratio": min(theirs) / ours, "own_ratio": ms["nnet float32"] / ours}
            rows.append(_row(name, precision) | times | ratios)
    report |= {"batch": batch, "openvino_default": installed}
    publish(report | {"rows": _by_precision(rows, precisions)}, NAMES | TIMES, json_path)


def memory(
    networks: Networks = None, precisions: Precisions = None, json_path: Json = None
) -> None:
    """Measure the memory that a loaded model holds after one prediction, beside ONNX Runtime's."""
    backend, precisions = Cpu(), _checked(precisions)
    report, rows = heading(backend), []
    for name, folder in _folders(networks, 1, precisions):
        for precision in precisions:
            row = _row(name, precision)
            arguments = {"folder": folder, "threads": backend.threads, "precision": precision}
            for side, library in (("nnet", "nnet.network"), ("onnx_runtime", "onnxruntime")):
                given = {"library": library, "factory": SIDES[side], "arguments": arguments}
                growth = Contestant("bench.harness.serving:resident_growth", given).answer()
                row[f"{side}_mb"] = growth / 1e6
            rows.append(row)
    sizes = {"nnet_mb": ("nnet MB", "{:.0f}"), "onnx_runtime_mb": ("ONNX Runtime MB", "{:.0f}")}
    publish(report | {"rows": rows}, NAMES | sizes, json_path)


def _checked(precisions: list[str] | None) -> list[str]:
    return [p for p in map(checked_precision, dict.fromkeys(precisions or PRECISIONS)) if p]


def _folders(
    networks: list[str] | None, images: int, precisions: list[str]
) -> Iterator[tuple[str, str]]:
    """Each network's name, and a temporary folder with its files."""
    for network in networks or SEVEN[2:]:
        with tempfile.TemporaryDirectory() as folder:
            write_model(network, images, Path(folder))
            if "int8" in precisions:
                Contestant("bench.peers.runtimes:quantize", {"folder": folder}).answer()
            yield Path(network).name.removesuffix(".cfg"), folder


def _row(network: str, precision: str) -> dict[str, Any]:
    return {"network": network, "precision": precision, "peers": PEERS[precision]}


def _by_precision(rows: list[dict[str, Any]], precisions: list[str]) -> list[dict[str, Any]]:
    """The rows of each precision in turn, with their geometric mean."""
    ordered = []
    for precision in precisions:
        own = [row for row in rows if row["precision"] == precision]
        means = {k: statistics.geometric_mean(r[k] for r in own) for k in ("ratio", "own_ratio")}
        ordered += own + [_row("geometric mean", precision) | means] * (len(own) > 1)
    return ordered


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
