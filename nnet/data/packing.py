"""Writes a data set as indexed TFRecord shards."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import DamagedImage, Error, file_errors, located, printable, warn
from nnet._support.files import PathLike
from nnet._support.system import replace_file
from nnet._support.threads import pool_threads
from nnet.data.dataset import Dataset
from nnet.data.sources import Encoded, Source, Stored, whole
from nnet.data.sources.boxes import boxes_of
from nnet.data.sources.tfrecord import (
    COLUMN_PREFIX,
    FILE_FEATURE,
    IMAGE_FEATURES,
    LABEL_FEATURES,
    record_of,
)
from nnet.vision.images import decode, encode
from nnet.vision.preprocess import Preprocess, upright_views

SHARD_BYTES = 256 << 20
READ_AT_ONCE = 64  # images


@dataclass
class Packer:
    """Writes TFRecord shards. A short side over `size` is shrunk, and saved at `quality`."""

    threads: int
    size: int | None = None
    quality: int = 90
    skips_damaged: bool = False
    skipped: list[str] = field(default_factory=list)

    def pack(self, dataset: Dataset, to: PathLike) -> dict[str, int]:
        """Returns each split's count. The folder appears only once it is whole."""
        if boxes_of(dataset.train or dataset.valid or ()):
            raise Error(
                "records hold a class for each image, and no boxes; train on the files as they are"
            )
        folder = Path(to)
        splits: dict[str, Source | None] = {"train": dataset.held_from or dataset.train}
        if not dataset.held_from and dataset.valid is not dataset.test:
            splits["valid"] = dataset.valid
        splits["test"] = dataset.test
        with file_errors(to, "write it"):
            _check_destination(folder, dataset)
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(".partial", ".", folder.parent) as scratch:
                (made := Path(scratch, "records")).mkdir()
                counts = {
                    split: _write_shards(self._records(source), made, split)
                    for split, source in splits.items()
                    if source
                }
                if dataset.names:
                    text = "".join(f"{printable(name)}\n" for name in dataset.names)
                    (made / "classes.names").write_text(text, encoding="utf-8", newline="\n")
                replace_file(made, folder.resolve())
        return counts

    def _records(self, source: Source) -> Iterator[bytes]:
        base, picks = whole(source, np.arange(len(source)))
        assert isinstance(base, Stored)
        with ThreadPoolExecutor(pool_threads(self.threads)) as pool:
            for start in range(0, len(picks), READ_AT_ONCE):
                part = picks[start : start + READ_AT_ONCE].tolist()
                for record in [pool.submit(self._record, base, pick) for pick in part]:
                    try:
                        yield record.result()
                    except DamagedImage as error:
                        if not self.skips_damaged:
                            raise Error(f"{error}; mend it, or add --skip-damaged") from None
                        self.skipped.append(str(error))
                        warn(f"skipping {error}")

    def _record(self, source: Stored, index: int) -> bytes:
        with located(source.describe(index)):
            content = self._content(source, index)
        features: dict[str, Any] = {IMAGE_FEATURES[0]: content}
        features[LABEL_FEATURES[0]] = int(source.labels[index])
        for name, column in ({**source.columns, "file": source.files}).items():
            if column and name != "split":
                feature = FILE_FEATURE if name == "file" else COLUMN_PREFIX + name
                features[feature] = column[index].encode(errors="surrogateescape")
        return record_of(features)

    def _content(self, source: Stored, index: int) -> bytes:
        """A file that needs no resizing is stored as it is."""
        content = source.read(index) if isinstance(source, Encoded) else None
        pixels = source[index][0] if content is None else decode(content)
        if self.size and min(pixels.shape[:2]) > self.size:
            is_jpeg = content is not None and content.startswith(b"\xff\xd8")
            return encode(_shrunk(pixels, self.size), self.quality if is_jpeg else None)
        return encode(pixels) if content is None else content


def _check_destination(folder: Path, dataset: Dataset) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise Error(f"{printable(folder)}: it is not empty; choose a new folder")
    if dataset.location and folder.resolve().is_relative_to(dataset.location):
        raise Error(f"{printable(folder)}: it lies within the data; choose a folder outside")


def _shrunk(pixels: Array, side: int) -> Array:
    shape = np.array(pixels.shape[:2])
    size = np.round(shape * side / shape.min()).astype(int)
    result = np.empty((*size, pixels.shape[2]), np.float32)
    whole_image = upright_views(shape[None] / size / 2 - 0.5, shape[None] / size)
    fit = Preprocess(size[0], size[1], pixels.shape[2], pixel_range=1, antialias=True)
    fit.fill_one(result, pixels, whole_image)
    return (result if pixels.dtype.kind == "f" else result.round()).astype(pixels.dtype)


def _write_shards(records: Iterable[bytes], folder: Path, split: str) -> int:
    remaining, count = iter(records), 0
    for number, first in enumerate(remaining):
        path = folder / f"{split}-{number:05d}.tfrecord"
        with path.open("wb") as shard, Path(f"{path}.idx").open("w", newline="\n") as index:
            for record in itertools.chain([first], remaining):
                index.write(f"{shard.tell()} {len(record)}\n")
                shard.write(record)
                count += 1
                if shard.tell() >= SHARD_BYTES:
                    break
            for file in (shard, index):
                file.flush()
                os.fsync(file.fileno())
    return count
