"""Images that lie within a few large files, and the indexes that find them."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import DamagedImage, Fault, Report, file_errors, printable
from nnet._support.files import Stamp, cache_folder, check_unchanged, stamp_of
from nnet._support.system import read_at
from nnet.data.sources import Encoded, numbered
from nnet.vision.images import check_record

KEPT_FROM = 32 << 20  # bytes of a shard; a smaller one is scanned again each time
INDEX_VERSION = 1

Index = dict[str, list[Any]]  # columns: "start", "size", "label", and any text about each image
Scan = Callable[[Path, Report], Iterable[dict[str, Any]]]


@dataclass(frozen=True, eq=False, repr=False)
class Shards(Encoded):
    """No file stays open, so any number of shards, threads and forks is fine."""

    paths: Sequence[Path]
    home: Path  # the working directory that they are relative to
    firsts: Array  # each shard's first index
    spans: Array  # each image's start and size
    stamps: Sequence[Stamp] = ()  # of the shards, when they were scanned

    def _shard_of(self, index: int) -> int:
        return int(np.searchsorted(self.firsts, index % len(self), "right")) - 1

    def read(self, index: int) -> bytes:
        start, size = self.spans[index].tolist()
        path = self.paths[shard := self._shard_of(index)]
        try:
            with (self.home / path).open("rb", buffering=0) as file:
                content = read_at(file.fileno(), check_record(size), start)
                if self.stamps:  # a source that the first release pickled has none
                    check_unchanged(path, self.stamps[shard], os.fstat(file.fileno()))
                return content
        except OSError as error:
            raise DamagedImage(f"cannot read the image: {error.strerror}") from error

    def describe(self, index: int) -> str:
        path = self.paths[shard := self._shard_of(index)]
        number = index % len(self) - int(self.firsts[shard])
        name = self.files[index] if self.files else None
        return f"{printable(path)}: {printable(name) if name else f'record {number}'}"


Kind = TypeVar("Kind", bound=Shards)


def open_shards(kind: type[Kind], paths: list[Path], scan: Scan, report: Report) -> Kind:
    indexes, stamps = zip(*(_index(path, scan, report) for path in paths), strict=True)
    counts = [len(index.get("start", ())) for index in indexes]
    columns = {
        name: [
            cell
            for index, count in zip(indexes, counts, strict=True)
            for cell in index.get(name, [""] * count)
        ]
        for name in {"start", "size", "label"}.union(*indexes)
    }
    spans = np.array([columns.pop("start"), columns.pop("size")], np.int64).T
    labels = numbered(columns.pop("label"))
    firsts = np.cumsum([0, *counts[:-1]])
    return kind(paths, Path.cwd(), firsts, spans, stamps, columns=columns, **labels)


def _index(path: Path, scan: Scan, report: Report) -> tuple[Index, Stamp]:
    """A large shard's index is kept in the cache, for as long as the shard is unchanged."""
    faults: list[Fault] = []
    with file_errors(path, "read it"):
        status, kept = path.stat(), None
        if status.st_size >= KEPT_FROM:
            key = INDEX_VERSION, str(path.resolve()), *stamp_of(status)
            kept = cache_folder() / "indexes" / hashlib.sha256(ascii(key).encode()).hexdigest()
            with suppress(OSError, ValueError):
                return json.loads(kept.read_bytes()), stamp_of(status)
        items = list(scan(path, faults.append))
    for fault in faults:
        report(fault)
    index = {name: [item.get(name, "") for item in items] for name in set().union(*items)}
    if kept and not faults:
        with suppress(OSError):  # a cache that cannot be written costs only time
            kept.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=kept.parent, delete=False) as file:
                json.dump(index, file)
            Path(file.name).replace(kept)
    return index, stamp_of(status)
