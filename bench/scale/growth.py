"""How a run's time and memory grow with its job, and with its length."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import nnet
from bench.harness.common import Json, heading, publish
from bench.harness.racing import ROOT
from nnet.backends import Cpu

BLOCK = "[convolutional] filters=8 size=3 pad=1 batch_normalize=1 activation=leaky"
CLASSIFIER = "[avgpool] [connected] activation=linear [softmax]"
DETECTOR = "[convolutional] activation=linear [yolo] anchors=2,2,4,4,8,8 num=3"


def _write_job(folder: Path, images: int, classes: int, layers: int, boxes: int) -> None:
    rng, side = np.random.default_rng(0), 64 if boxes else 16
    Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)).save(folder / "one.jpg")
    content = (folder / "one.jpg").read_bytes()
    for number in range(images):
        (home := folder / "data" / ("" if boxes else str(number % classes))).mkdir(
            exist_ok=True, parents=True
        )
        (home / f"{number}.jpg").write_bytes(content)
        if boxes:
            sizes, centres = rng.uniform(0.03, 0.1, (boxes, 2)), rng.uniform(0.1, 0.9, (boxes, 2))
            rows = np.column_stack([rng.integers(0, classes, boxes), centres, sizes])
            np.savetxt(home / f"{number}.txt", rows, "%d %f %f %f %f")
    net = f"[net] height={side} width={side} channels=3 batch=16 epochs=1 learning_rate=1e-6"
    residual = f"{BLOCK} [shortcut] from=-2 " * (layers // 2)
    text = f"{net} {BLOCK} {residual} {DETECTOR if boxes else CLASSIFIER}"
    (folder / "job.cfg").write_text("\n".join(text.split()))


def _cost(**job: int) -> tuple[float, float]:
    """The processor's seconds and the peak MB of a whole command that trains for an epoch."""
    with tempfile.TemporaryDirectory() as folder:
        _write_job(Path(folder), **job)
        words = [sys.executable, "-m", "nnet", "train", f"{folder}/job.cfg", "--threads=1"]
        words += ["--fit-classes", f"--data={folder}/data", f"--out={folder}/run"]
        with subprocess.Popen(
            words, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"the run with {job} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def growth(json_path: Json = None) -> None:
    """Train with a usual number of images, classes, layers and boxes, then ten times as many."""
    plain = {"images": 160, "classes": 2, "layers": 2, "boxes": 0}
    jobs = {
        "images": plain | {"images": 10_000},
        "classes": plain | {"images": 20_000, "classes": 1000},
        "layers": plain | {"layers": 300},
        "boxes": plain | {"boxes": 100},
    }
    report, rows = heading(Cpu(1)), []
    for what, job in jobs.items():
        (seconds, mb), more = _cost(**job), _cost(**job | {what: 10 * job[what]})
        costs = {"seconds": seconds, "tenfold seconds": more[0], "MB": mb, "tenfold MB": more[1]}
        rows.append({"of": what, "usual": job[what], **costs})
    formats = {"of": "{}", "usual": "{:,}"} | dict.fromkeys(costs, "{:,.1f}")
    publish(report | {"rows": rows}, {key: (key, form) for key, form in formats.items()}, json_path)


def endurance(steps: int = 100_000, json_path: Json = None) -> None:
    """Watch the memory of a long run of a small network, with its validations, saves and report."""
    report, rows, process = heading(Cpu(1)), [], psutil.Process()

    def watch(progress: nnet.Progress) -> None:
        if progress.step % (steps // 10) == 0:
            held = {"MB": process.memory_info().rss / 2**20, "descriptors": process.num_fds()}
            rows.append({"step": progress.step, **held, "threads": process.num_threads()})

    keys = {"max_batches": steps, "batch": 8, "height": 8, "width": 8, "learning_rate": 0.01}
    with tempfile.TemporaryDirectory() as out:
        nnet.train("net", out=out, threads=1, settings=keys, callbacks=[watch])
    publish(report | {"rows": rows}, {key: (key, "{:,.0f}") for key in rows[0]}, json_path)
