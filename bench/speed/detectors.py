"""Races detectors: a training step against Debian's darknet, and one image against OpenCV."""

import itertools
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from PIL import Image
from typer import Argument, Option

import nnet
from bench.harness.common import Json, Rounds, Threads, heading, publish, with_means
from bench.harness.nnet_side import open_cfg
from bench.harness.racing import Contestant, race
from nnet.backends import Cpu
from nnet.layers import BatchNorm
from nnet.learner.learner import learner_of
from nnet.report.profile import random_batch
from nnet.training.trainer import Trainer

DEBIAN = Path("/usr/share/darknet")
IMAGES = 256
OPENCV_EPSILON = 1e-6  # of its batch norm


def opencv(
    cfgs: Annotated[list[str], Argument(help="Detectors' cfg files.")],
    threads: Threads = None,
    rounds: Rounds = 9,
    json_path: Json = None,
) -> None:
    """Race one image through a detector against OpenCV 4's DNN module."""
    backend = Cpu(threads)
    report, rows = heading(backend), []
    for cfg in cfgs:
        with tempfile.TemporaryDirectory() as folder:
            network = open_cfg(cfg, {"batch": 4, "subdivisions": 1, "learning_rate": 0})
            x, targets = random_batch(learner_of(network), 4)
            for _ in range(60):  # running statistics that fit keep the signal, and the check, alive
                network.train_step(x, targets)
            network.save(Path(folder, "model.safetensors"))
            np.savez(Path(folder, "expected.npz"), x=x[:1], y=network.predict(x[:1]))
            for name, parameter in network.parameters.items():
                parameter.value += (BatchNorm.eps - OPENCV_EPSILON) * name.endswith(".variance")
            for suffix in ("weights", "cfg"):
                network.save(Path(folder, f"model.{suffix}"))
            shared = {"folder": folder, "threads": backend.budget.threads}
            sides = {"nnet": "harness.nnet_side:prediction", "opencv": "peers.runtimes:opencv"}
            results = race({k: Contestant(f"bench.{v}", shared) for k, v in sides.items()}, rounds)
        times = {f"{name}_ms": result.seconds * 1e3 for name, result in results.items()}
        rows.append(
            {"network": Path(cfg).stem, **times, "ratio": times["opencv_ms"] / times["nnet_ms"]}
        )
    columns = {
        "network": ("network", "{}"),
        "nnet_ms": ("nnet ms", "{:.2f}"),
        "opencv_ms": ("OpenCV ms", "{:.2f}"),
        "ratio": ("ratio", "{:.2f}"),
    }
    publish(report | with_means(rows), columns, json_path)


def darknet(
    cfg: Annotated[Path, Argument(help="A detector's cfg.")] = DEBIAN / "cfg/yolov3-tiny.cfg",
    batch: Annotated[int, Option(min=2)] = 8,
    rounds: Rounds = 2,
    json_path: Json = None,
) -> None:
    """Race a whole training step, from JPEGs to the update, against darknet; both on one core."""
    if not shutil.which("darknet"):
        raise SystemExit("this needs Debian's darknet package")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # for both sides' loaders too
    report, ours, theirs = heading(Cpu(1)), list[float](), list[float]()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_data(folder)
        keys = {"batch": batch, "subdivisions": 1, "yolo.random": 0, "flip": 1, "cache_mb": 0}
        with warnings.catch_warnings(action="ignore", category=nnet.InputWarning):
            nnet.load(cfg, settings=keys | {"valid_fraction": 0}).save(folder / "net.cfg")
        for turn in range(rounds):
            ours += _intervals(_our_steps(folder, turn), 10)
            theirs += _intervals(_darknets_steps(folder), 1)
    row: dict[str, object] = {
        "network": cfg.stem,
        "nnet_s": statistics.median(ours),
        "darknet_s": statistics.median(theirs),
    }
    row["ratio"] = statistics.median(theirs) / statistics.median(ours)
    columns = {
        "network": ("network", "{}"),
        "nnet_s": ("nnet s", "{:.2f}"),
        "darknet_s": ("darknet s", "{:.1f}"),
        "ratio": ("ratio", "{:.1f}"),
    }
    publish(report | {"batch": batch, "rows": [row]}, columns, json_path)


def _write_data(folder: Path) -> None:
    """Debian's photographs, with boxes at random."""
    photographs, rng = sorted(DEBIAN.glob("data/*.jpg")), np.random.default_rng(0)
    for part in ("images", "labels"):
        (folder / part).mkdir()
    for number, path in zip(range(IMAGES), itertools.cycle(photographs)):
        with Image.open(path) as image:
            image.resize((640, 480)).save(folder / f"images/{number}.jpg", quality=90)
        rows = rng.uniform((0, 0.2, 0.2, 0.05, 0.05), (20, 0.8, 0.8, 0.4, 0.4), (7, 5))
        np.savetxt(folder / f"labels/{number}.txt", rows, "%d %.4f %.4f %.4f %.4f")
    (folder / "train.txt").write_text("".join(f"{folder}/images/{n}.jpg\n" for n in range(IMAGES)))
    (folder / "net.data").write_text(f"train={folder}/train.txt\nbackup={folder}\n")


def _intervals(steps: Iterator[object], count: int) -> list[float]:
    """The seconds between the ends of steps. The first step, which warms up, does not count."""
    ends = [time.perf_counter() for _ in itertools.islice(steps, count + 1)]
    return np.diff(ends).tolist()


def _our_steps(folder: Path, turn: int) -> Iterator[object]:
    network = nnet.load(folder / "net.cfg", threads=1)
    with Trainer(network, folder / "net.data", folder / f"run-{turn}") as trainer:
        yield from trainer.steps()


def _darknets_steps(folder: Path) -> Iterator[object]:
    command = ["stdbuf", "-oL", "darknet", "detector", "train", "net.data", "net.cfg"]
    with subprocess.Popen(
        command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout is not None
        try:
            yield from (line for line in process.stdout if re.match(r"[0-9]+: .* images", line))
        finally:
            process.kill()
