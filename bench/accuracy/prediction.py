"""What predicting in 16 or 8 bits costs: in published models' logits, and trained ones' scores."""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument

import nnet
from bench.harness.common import Json, heading, publish
from nnet._support.precision import PRECISIONS
from nnet.backends import Cpu
from nnet.learner.learner import learner_of


def logits(
    photographs: Annotated[list[Path], Argument(help="Any images.")], json_path: Json = None
) -> None:
    """Measure how far the logits of timm's ResNets move from float32's, as a share of their
    standard deviation."""
    report, rows = heading(Cpu()), []
    for name in ("resnet18", "resnet50"):
        networks = {p: nnet.load(name, f"hf:timm/{name}.a1_in1k", precision=p) for p in PRECISIONS}
        images = learner_of(networks["float32"]).model.as_inputs(photographs)[0]
        exact = networks.pop("float32").predict(images, -2).reshape(len(images), -1)
        for precision, network in networks.items():
            found = network.predict(images, -2).reshape(exact.shape)
            moves = (found - exact) / exact.std(axis=1, keepdims=True)
            row = {"network": name, "precision": precision}
            sizes = {
                "rms": np.sqrt(np.mean(moves**2)),
                "worst_image": np.sqrt(np.mean(moves**2, axis=1)).max(),
                "worst_logit": np.abs(moves).max(),
                "same_class": np.mean(found.argmax(axis=1) == exact.argmax(axis=1)),
            }
            rows.append(row | {key: float(size) for key, size in sizes.items()})
    columns = {key: (key, "{}") for key in ("network", "precision")}
    columns |= {key: (key.replace("_", " "), "{:.4f}") for key in sizes}
    publish(report | {"rows": rows}, columns, json_path)


def losses(
    checkpoints: Annotated[list[str], Argument(help="Such as those of several seeds.")],
    metric: str = "top1",
    json_path: Json = None,
) -> None:
    """Validate trained models in each precision, and give what each loses against float32."""
    report, rows = heading(Cpu()), []
    scores = {p: [_score(checkpoint, p, metric) for checkpoint in checkpoints] for p in PRECISIONS}
    for precision, own in scores.items():
        lost = np.subtract(scores["float32"], own).tolist()
        spread = {"lost": statistics.mean(lost), "least": min(lost), "most": max(lost)}
        rows.append({"precision": precision, metric: statistics.mean(own), **spread})
    columns = {key: (key, "{:.4f}") for key in (metric, "lost", "least", "most")}
    publish(report | {"rows": rows}, {"precision": ("", "{}")} | columns, json_path)


def _score(checkpoint: str, precision: str, metric: str) -> float:
    command = [
        sys.executable,
        "-m",
        "nnet",
        "valid",
        checkpoint,
        f"--precision={precision}",
        "--json",
    ]
    return float(
        json.loads(subprocess.run(command, check=True, capture_output=True).stdout)[metric]
    )
