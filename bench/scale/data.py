"""The loader: its speed against PyTorch's, its cost to a training step, and its footprint."""

import itertools
import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image, ImageOps
from typer import Argument

from bench.harness.common import Json, Rounds, Threads, heading, publish
from bench.harness.nnet_side import open_cfg
from bench.harness.racing import TUNED_ALLOCATOR, Contestant, memory_bytes, race
from nnet import Error
from nnet.backends import Cpu
from nnet.data import Loader, open_data
from nnet.data.augment import Augment
from nnet.data.sources import Source
from nnet.learner.learner import learner_of
from nnet.training.validation import loader_for
from nnet.vision.preprocess import Preprocess

AUGMENT = {"crop_area": 0.08, "aspect": 4 / 3, "flip": 1}
PHOTOS, BATCH, SIZE = 2048, 32, (224, 224)
LISTED, CLASSES, LOADERS = 1_281_167, 1000, 500
COLUMNS = {"measure": ("measure", "{}"), "value": ("", "{:,.2f}"), "unit": ("", "{}")}

Row = dict[str, Any]


def data(
    photos: Annotated[list[Path], Argument(help="Folders of photographs, used in equal shares.")],
    rounds: Rounds = 5,
    threads: Threads = None,
    json_path: Json = None,
) -> None:
    """Race the loader against PyTorch's; measure its cost to a step, its start and its leaks."""
    backend = Cpu(threads)
    report = heading(backend)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "photos")
        kilobytes = _write_photos(photos, folder) / 1000
        _check_against_pillow(next(folder.glob("*/*.jpg")))
        rows = [_row("mean JPEG", kilobytes, "kB"), *_speeds(str(folder), backend.threads, rounds)]
        rows += _first_epochs(str(folder), backend.threads, rounds)
        rows += _feeding(str(folder), backend.threads, 2 * rounds)
        for listing in _write_lists(folder):
            opening = Contestant("bench.scale.data:first_batch", {"data": str(listing)})
            seconds, peak = np.median([opening.answer() for _ in range(rounds)], 0)
            rows += [_row(f"{listing.name} to the first batch", seconds, "s"), _row("", peak, "MB")]
        rows += Contestant("bench.scale.data:leaks", {"folder": str(folder)}).answer()
    publish(report | {"rows": rows}, COLUMNS, json_path)


def _row(measure: str, value: float, unit: str) -> Row:
    return {"measure": measure, "value": value, "unit": unit}


def _write_photos(sources: list[Path], folder: Path) -> float:
    """Saves them at 500x375, over and over, and returns the files' mean size."""
    total = 0
    for number, source in enumerate(sources):
        if not (paths := sorted(source.glob("*.jpg"))):
            raise Error(f"{source}: it holds no .jpg files")
        (folder / str(number)).mkdir(parents=True)
        for copy in range(number, PHOTOS, len(sources)):
            path = folder / str(number) / f"{copy}.jpg"
            with Image.open(paths[copy // len(sources) % len(paths)]) as image:
                ImageOps.fit(image.convert("RGB"), (500, 375)).save(path, quality=90)
            total += path.stat().st_size
    return total / PHOTOS


def _check_against_pillow(path: Path) -> None:
    fit, augment = Preprocess(*SIZE, 3, antialias=True), Augment.from_keys(AUGMENT | {"flip": 0})
    pixels, ours = fit.read(path, augment.detail(SIZE[1])), np.empty((*SIZE, 3), np.float32)
    view = augment.views(fit, np.array([pixels.shape[:2]]), augment.draws(0, np.arange(1)))
    fit.fill_one(ours, pixels, view)
    (tall, _, y), (_, wide, x) = view["matrix"][0]
    left, top = x + 0.5 - wide / 2, y + 0.5 - tall / 2
    with Image.open(path) as image:
        box = left, top, left + wide * SIZE[1], top + tall * SIZE[0]
        theirs = np.asarray(image.resize(SIZE, Image.Resampling.BILINEAR, box))
    if not np.abs(255 * ours - theirs).max() < 1.01:  # Pillow rounds twice
        raise SystemExit("nnet's crop differs from Pillow's")


def _speeds(folder: str, cores: int, rounds: int) -> list[Row]:
    """Each side at its best number of workers. A timed call is a whole epoch, so nothing is
    prefetched outside it."""
    sides: dict[str, tuple[str, Row, Any]] = {
        "nnet": ("bench.scale.data:epoch", {}, None),
        "PyTorch": ("bench.peers.torch_loader:epoch", {"lean": False}, TUNED_ALLOCATOR),
        "PyTorch, lean": ("bench.peers.torch_loader:epoch", {"lean": True}, TUNED_ALLOCATOR),
    }

    def contestant(side: str, workers: int) -> Contestant:
        factory, extra, environment = sides[side]
        arguments = {"folder": folder, "batch": BATCH, "workers": workers, **extra}
        return Contestant(factory, arguments, environment)

    best = {}
    for side in sides:
        counts = sorted({max(cores // 2, 1), cores, cores + 1, 2 * cores})
        trials = race({str(count): contestant(side, count) for count in counts}, 2)
        best[side] = min(counts, key=lambda count: trials[str(count)].seconds)
    results = race({side: contestant(side, best[side]) for side in sides}, rounds)
    rows = [_row(f"{s}, {best[s]} workers", PHOTOS / results[s].seconds, "images/s") for s in sides]
    ratios = {side: results[side].seconds / results["nnet"].seconds for side in list(sides)[1:]}
    return rows + [_row(f"ratio to {side}", ratio, "") for side, ratio in ratios.items()]


def _first_epochs(folder: str, cores: int, rounds: int) -> list[Row]:
    """With default arguments, under which nnet fills its cache. Each epoch has a new process."""
    peer = {"folder": folder, "batch": BATCH, "workers": cores}
    sides = {
        "nnet": Contestant("bench.scale.data:first_epoch", {"folder": folder}),
        "PyTorch": Contestant("bench.peers.torch_loader:first_epoch", peer, TUNED_ALLOCATOR),
    }
    ours, theirs = np.median([[side.answer() for side in sides.values()] for _ in range(rounds)], 0)
    return [
        _row("first epoch of mirrored images, nnet", PHOTOS / ours, "images/s"),
        _row("the same, PyTorch", PHOTOS / theirs, "images/s"),
        _row("ratio", theirs / ours, ""),
    ]


def first_epoch(folder: str) -> float:
    loader, start = Loader(_photos(folder), BATCH, SIZE, {"flip": 1}), time.perf_counter()
    for _ in itertools.islice(loader, PHOTOS // BATCH):
        pass
    return time.perf_counter() - start


def _photos(folder: str) -> Source:
    return open_data(folder, valid_fraction=0).train


def epoch(folder: str, batch: int, workers: int) -> Callable[[], object]:
    loader = Loader(_photos(folder), batch, SIZE, AUGMENT, epochs=1, cache_mb=0, workers=workers)
    return lambda: sum(len(batch.images) for batch in loader)


def _feeding(folder: str, threads: int, rounds: int) -> list[Row]:
    sides = {
        name: Contestant(
            "bench.scale.data:step", {"folder": folder, "threads": threads, "fed": fed}
        )
        for name, fed in (("in memory", False), ("from JPEGs", True))
    }
    times = {name: result.seconds for name, result in race(sides, rounds).items()}
    rows = [_row(f"resnet18 step, {name}", 1e3 * seconds, "ms") for name, seconds in times.items()]
    return [*rows, _row("slower by", 100 * (times["from JPEGs"] / times["in memory"] - 1), "%")]


def step(folder: str, threads: int, fed: bool) -> Callable[[], object]:
    network = open_cfg("resnet18", {"antialias": 1}, threads)
    loader = loader_for(
        learner_of(network), _photos(folder), learner_of(network).recipe.batch, augment=AUGMENT
    )
    batches = iter(loader)
    first = next(batches)

    def run() -> None:
        batch = next(batches) if fed else first
        network.train_step(batch.images, batch.targets)

    return run


def _write_lists(folder: Path) -> list[Path]:
    """ImageNet's count and kind of paths, in two forms. Each class's folder is a link to the same
    photographs, so that any listed file opens."""
    home, photos = folder.parent, sorted((folder / "0").iterdir())
    (files := home / "files").mkdir()
    each = -(-LISTED // CLASSES)
    for number in range(each):
        (files / f"ILSVRC2012_{number:08}.JPEG").symlink_to(photos[number % len(photos)])
    classes = [f"n{1440764 + 997 * number:08}" for number in range(CLASSES)]
    (train := home / "imagenet" / "ILSVRC" / "train").mkdir(parents=True)
    for name in classes:
        (train / name).symlink_to(files)
    with (home / "paths.txt").open("w") as paths, (home / "labelled.txt").open("w") as labelled:
        for label, number in (divmod(item, each) for item in range(LISTED)):
            path = f"{train}/{classes[label]}/ILSVRC2012_{number:08}.JPEG"
            print(path, file=paths)
            print(path, label, file=labelled)
    (home / "labels.txt").write_text("\n".join(classes))
    (home / "darknet.data").write_text("train=paths.txt\nlabels=labels.txt\n")
    return [home / "labelled.txt", home / "darknet.data"]


def first_batch(data: str) -> tuple[float, float]:
    """Seconds, with a fifth held out, and the process's peak in MB."""
    start = time.perf_counter()
    with Loader(open_data(data).train, BATCH, SIZE, AUGMENT) as loader:
        next(iter(loader))
        return time.perf_counter() - start, memory_bytes("VmHWM") / 1e6


def leaks(folder: str) -> list[Row]:
    source, rows = _photos(folder), []
    for count in range(1, LOADERS + 1):
        next(iter(Loader(source, 8, SIZE, AUGMENT)))
        if count in (1, LOADERS // 5, LOADERS // 2, LOADERS):
            time.sleep(0.2)
            held = f"threads {threading.active_count()}, descriptors {len(os.listdir('/dev/fd'))}"  # noqa: PTH208
            rows.append(_row(f"{count} dropped: {held}", memory_bytes("VmRSS") / 1e6, "MB"))
    return rows
