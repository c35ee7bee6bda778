"""The one command on a pretrained backbone, beside the script that a PyTorch user would write."""

import csv
import statistics
import tempfile
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from PIL import Image
from typer import Argument, Option

from bench.harness.common import Json, heading, publish, train_command
from bench.harness.racing import TUNED_ALLOCATOR, Contestant
from nnet.backends import Cpu
from nnet.cli.console import say
from nnet.data import open_data

RESNET, DINO, FROZEN = "hf:timm/resnet18.a1_in1k", "hf:facebook/dinov2-small", "--freeze=backbone"
DEEP = "hf:microsoft/resnet-50"
FEW, VALIDATED = 200, 400  # images of the data sets that are cut for this


class Job(NamedTuple):
    data: str  # in the folder of third-party files, or in the scratch folder
    metric: str
    ways: list[list[str]]
    has_script: bool = True


JOBS = {
    "symptoms": Job("coffee/symptoms", "top1", [[RESNET], [RESNET, FROZEN], [DINO, FROZEN]]),
    "deeper": Job("coffee/symptoms", "top1", [[DEEP], [DEEP, FROZEN]], has_script=False),
    "lesions": Job("coffee/lesions", "miou", [[RESNET]]),
    "diseases": Job(
        "leaves.csv", "map", [[RESNET, "--set=label_column=miner,rust,phoma,cercospora"]]
    ),
    "severity": Job(
        "leaves.csv", "r2", [[RESNET, "--task=regress", "--set=label_column=severity"]]
    ),
    "bccd": Job("bccd", "map50", [[RESNET]], has_script=False),
    "fashion": Job("fashion", "top1", [[RESNET], [RESNET, FROZEN]], has_script=False),
    "cells": Job("cells", "top1", [[RESNET], [RESNET, FROZEN]], has_script=False),
}


def finetune(
    shared: Annotated[Path, Argument(help="The folder that holds coffee/ and bccd/.")],
    jobs: Annotated[list[str] | None, Argument(help=f"Default: all of {', '.join(JOBS)}.")] = None,
    seeds: int = 3,
    script_seeds: Annotated[int, Option(help="Runs of the PyTorch script, between nnet's.")] = 1,
    json_path: Json = None,
) -> None:
    """Time nnet's whole command, and only the training steps of PyTorch's script."""
    report, rows, shared = heading(Cpu()), [], shared.resolve()
    for name, job in ((name, JOBS[name]) for name in jobs or JOBS):
        with tempfile.TemporaryDirectory() as scratch:
            data = _prepared(job.data, shared, Path(scratch))
            runs: dict[str, list[tuple[float, float]]] = {}
            for seed in range(seeds):
                if job.has_script and seed < script_seeds:
                    given = {"job": name, "home": str(shared / "coffee"), "seed": seed}
                    peer = Contestant("bench.peers.coffee:script", given, TUNED_ALLOCATOR)
                    runs.setdefault("PyTorch", []).append(peer.answer())
                for way in job.ways:
                    result = train_command([*way, f"--data={data}", f"--seed={seed}"], job.metric)
                    runs.setdefault(
                        " ".join(w for w in way if w in (RESNET, DEEP, DINO, FROZEN)), []
                    ).append(result)
                say(f"{name}: {runs}")
        times = {way: statistics.mean(seconds for _, seconds in own) for way, own in runs.items()}
        for title, own in runs.items():
            scores = [score for score, _ in own]
            row = {"job": f"{name}, {job.metric}", "way": title, "score": statistics.mean(scores)}
            row |= {"low": min(scores), "high": max(scores), "seconds": times[title]}
            rows.append(row | {"sooner": times.get("PyTorch", np.nan) / times[title]})
    columns = {
        "job": ("", "{}"),
        "way": ("", "{}"),
        **{key: (key, "{:.3f}") for key in ("score", "low", "high")},
    }
    publish(
        report | {"rows": rows},
        columns | {key: (key, "{:.1f}") for key in ("seconds", "sooner")},
        json_path,
    )


def _prepared(data: str, shared: Path, scratch: Path) -> Path:
    if data == "leaves.csv":  # with the script's split: every fifth row is held out
        header, *rows = csv.reader((shared / "coffee/leaves/dataset.csv").read_text().splitlines())
        with (scratch / data).open("w", newline="") as file:
            marked = ([*row, "train" if n % 5 else "valid"] for n, row in enumerate(rows))
            csv.writer(file).writerows([[*header, "split"], *marked])
        (scratch / "leaf").symlink_to(shared / "coffee/leaves/leaf")
        return scratch / data
    if data not in ("fashion", "cells"):
        return shared / data
    dataset = open_data("fashion-sample" if data == "fashion" else shared / "bccd")
    for split, source, count in (
        ("train", dataset.train, FEW),
        ("valid", dataset.valid, VALIDATED),
    ):
        items = _cells(source) if data == "cells" else [source[n] for n in range(2 * count)]  # type: ignore[index]
        for number in np.random.default_rng(0).permutation(len(items))[:count]:
            pixels, label = items[number]
            (scratch / split / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.squeeze(pixels)).save(scratch / split / f"{label}/{number}.png")
    return scratch


def _cells(source: Any) -> list[tuple[Any, int]]:
    """The first box of each class in each image, so that the red cells do not swamp the others."""
    crops = []
    for image, rows in (source[n] for n in range(len(source))):
        for label, x, y, w, h in rows[np.unique(rows[:, 0], return_index=True)[1]]:
            left, right = (np.clip([x - w / 2, x + w / 2], 0, 1) * image.shape[1]).astype(int)
            top, bottom = (np.clip([y - h / 2, y + h / 2], 0, 1) * image.shape[0]).astype(int)
            if min(right - left, bottom - top) > 4:
                crops.append((image[top:bottom, left:right], int(label)))
    return crops
