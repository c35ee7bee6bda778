"""Reads through a source, to measure its pixels and to find its faults."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, Fault, fault_of, located, printable
from nnet._support.threads import pool_threads
from nnet.data.glance import check_proportions
from nnet.data.likeness import ENOUGH, Thumbnail, thumbnail
from nnet.data.loader import Loader, RunLoader, antialiases, changed_loader
from nnet.data.samplers import Cycle
from nnet.data.sources import Arrays, Encoded, Source, describe, whole
from nnet.data.sources.boxes import Boxed
from nnet.vision.images import decode
from nnet.vision.mending import JPEG_START
from nnet.vision.preprocess import Preprocess

MEASURED_VALUES = 1 << 28  # a larger data set's moments come from an even sample of so many
READ_AT_ONCE = 64  # images for each thread


def channel_moments(batches: Iterable[Array]) -> tuple[list[float], list[float]]:
    """Each channel's mean and deviation. One that never varies gets a deviation of 1."""
    count, sums = 0, np.zeros((2, 1))
    for images in batches:
        rows = images.reshape(len(images), math.prod(images.shape[1:])).astype(np.float64)
        totals = np.stack([rows.sum(0), np.square(rows, out=rows).sum(0)])
        sums = sums + totals.reshape(2, -1, images.shape[-1]).sum(1)
        count += images.size // images.shape[-1]
    mean, square = sums / count
    deviation = np.sqrt(np.maximum(square - mean**2, 0))
    return mean.tolist(), np.where(deviation > 1e-6, deviation, 1).tolist()


def even_sample(loader: Loader, values: int) -> RunLoader:
    """One pass through the loader's source, or through as much as is worth measuring. An image has
    so many values."""
    count = min(len(loader.source), max(1, MEASURED_VALUES // values))
    indices = np.linspace(0, len(loader.source) - 1, count).round().astype(np.intp)
    function = loader.augment if callable(loader.augment) else None
    return changed_loader(
        loader,
        batch=max(1, (1 << 20) // values),
        augment=function,
        antialias=antialiases(loader),
        sampler=Cycle(indices, count),
        weights=None,
        shard=(0, 1),
        epochs=1,
        cache_mb=0,
    )


@dataclass
class Survey:
    faults: list[Fault] = field(default_factory=list)
    extremes: dict[np.dtype, tuple[float, float]] = field(default_factory=dict)
    transparent: int = 0
    decoded_bytes: int = 0  # as a loader would cache them
    thumbnails: list[Thumbnail | None] = field(default_factory=list)  # of every image, in order

    def add(self, other: "Survey") -> None:
        self.faults += other.faults
        for dtype, (low, high) in other.extremes.items():
            known = self.extremes.get(dtype, (low, high))
            self.extremes[dtype] = min(known[0], low), max(known[1], high)
        self.transparent += other.transparent
        self.decoded_bytes += other.decoded_bytes
        self.thumbnails += other.thumbnails


def survey(source: Source, fit: Preprocess | None, zoom: float, threads: int) -> Survey:
    """Reads every image as a loader would. `fit` is the input that each must be able to become."""
    base, picks = whole(source, np.arange(len(source)))

    def part(start: int) -> Survey:
        found = Survey()
        for pick in picks[start : start + READ_AT_ONCE].tolist():
            found.thumbnails.append(None)
            try:
                _look_at(base, pick, fit, zoom, found)
            except Error as error:
                found.faults.append(fault_of(error))
        return found

    total = Survey()
    with ThreadPoolExecutor(pool_threads(threads) if isinstance(base, Encoded) else 1) as pool:
        for found in pool.map(part, range(0, len(source), READ_AT_ONCE)):
            total.add(found)
    return total


def _look_at(
    source: Source, index: int, fit: Preprocess | None, zoom: float, found: Survey
) -> None:
    with located(describe(source, index)):
        if isinstance(source, Encoded):
            content = source.read(index)
            image = picture = fit.read(content, zoom) if fit else decode(content)
            if fit and content.startswith(JPEG_START) and min(image.shape[:2]) < ENOUGH:
                picture = decode(content, (ENOUGH, ENOUGH))  # it may have been reduced too far
            found.decoded_bytes += image.nbytes
            if isinstance(source, Boxed):
                check_proportions(source.boxes.sizes[index], image.shape)
        else:
            image = picture = source[index][0]
        low, high = float(image.min()), float(image.max())
        if not math.isfinite(low + high):
            raise Error("it has pixels that are not finite")
    found.thumbnails[-1] = thumbnail(picture) if min(picture.shape[:2]) > 1 else None
    clear = image.shape[2] == 4 and image[..., 3].min() < image[..., 3].max()
    found.add(Survey([], {image.dtype: (low, high)}, int(clear)))
    # An array's images are all alike, and so are named as one.
    with located(
        printable(source.origin) if isinstance(source, Arrays) else describe(source, index)
    ):
        if fit:
            fit.check(image[None])
