"""How long data of each layout takes to open, and to be checked and searched for duplicates."""

import io
import json
import tempfile
import time
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image
from typer import Argument

from bench.harness.common import Json, Rounds, Threads, heading, publish
from nnet import Error
from nnet.backends import Cpu
from nnet.data import open_data
from nnet.data.copies import copy_groups
from nnet.data.glance import evident_faults
from nnet.data.likeness import alike_groups
from nnet.data.survey import survey

CLASSES, COPY_EVERY, SIZE = 10, 100, (96, 72)
COLUMNS = {"images": ("images", "{:,}"), "work": ("work", "{}"), "seconds": ("seconds", "{:.2f}")}
LAYOUTS = {
    "class folders": "classes",
    "a list": "list.txt",
    "a table": "table.csv",
    "a table of bare names": "stems.csv",
    "YOLO labels": "yolo",
    "COCO": "coco.json",
}


def opening(
    counts: Annotated[list[int] | None, Argument(help="Of images. Default: 10000 100000.")] = None,
    rounds: Rounds = 3,
    threads: Threads = None,
    json_path: Json = None,
) -> None:
    """Time opening each layout, a run's checks, and the search for duplicates."""
    backend, rows = Cpu(threads), list[dict[str, Any]]()
    report = heading(backend)
    for count in counts or (10_000, 100_000):
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            write_data(Path(scratch), count)
            times = [_times(Path(scratch), count, backend.threads) for _ in range(rounds)]
        for work in times[0]:
            seconds = np.median([each[work] for each in times])
            rows.append({"images": count, "work": work, "seconds": seconds})
    publish(report | {"rows": rows}, COLUMNS, json_path)


def write_data(home: Path, count: int) -> None:
    """Smooth random JPEGs. In each hundred, one is a copy and one a smaller version of another."""
    rng, paths, content = np.random.default_rng(0), list[str](), b""
    for folder in ("yolo/images", "yolo/labels", *(f"classes/c{n}" for n in range(CLASSES))):
        (home / folder).mkdir(parents=True)
    for n in range(count):
        if n % COPY_EVERY not in (1, 3):
            coarse = Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8))
        if n % COPY_EVERY != 1:
            size = (72, 54) if n % COPY_EVERY == 3 else SIZE
            coarse.resize(size, Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG")
            content = file.getvalue()
        paths.append(f"classes/c{n % CLASSES}/im{n}.jpg")
        (home / paths[n]).write_bytes(content)
        (home / f"yolo/images/y{n}.jpg").hardlink_to(home / paths[n])
        (home / f"yolo/labels/y{n}.txt").write_text(f"{n % CLASSES} 0.5 0.5 0.2 0.3\n")
    (home / "list.txt").write_text("".join(f"{p} {n % CLASSES}\n" for n, p in enumerate(paths)))
    for name, cells in (("table", paths), ("stems", [Path(path).stem for path in paths])):
        lines = (f"{cell},c{n % CLASSES}\n" for n, cell in enumerate(cells))
        (home / f"{name}.csv").write_text("image,label\n" + "".join(lines))
    sides = dict(zip(("width", "height"), SIZE, strict=True))
    coco = {
        "images": [{"id": n, "file_name": path, **sides} for n, path in enumerate(paths)],
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": [9, 9, 20, 20]} for n in range(count)
        ],
        "categories": [{"id": 1, "name": "part"}],
    }
    (home / "coco.json").write_text(json.dumps(coco))


def _times(home: Path, count: int, threads: int) -> dict[str, float]:
    times, start = dict[str, float](), time.perf_counter()

    def done(work: str) -> None:
        nonlocal start
        times[work], start = time.perf_counter() - start, time.perf_counter()

    for name, data in LAYOUTS.items():
        open_data(home / data, valid_fraction=0)
        done(f"opening {name}")
    source = open_data(home / "classes").held_from or ()
    done("opening class folders, and holding some out")
    faults = list(evident_faults(source))
    done("a look at each file's start")
    copies = copy_groups([source])
    done("finding exact copies")
    thumbnails = survey(source, None, 1, threads).thumbnails
    done("decoding, with thumbnails")
    alike = alike_groups(thumbnails, copies)
    done("finding near duplicates")
    if faults or not len(copies) == len(alike) == count // COPY_EVERY:
        raise Error(
            f"of {count // COPY_EVERY} each, found {len(copies)} copies and {len(alike)} near ones"
        )
    return times
