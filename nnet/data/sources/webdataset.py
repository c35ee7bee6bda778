"""Tar shards as WebDataset lays them out: KEY.jpg beside KEY.cls."""

import json
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from nnet._support.errors import Error, Fault, Place, Report, printable
from nnet.data.sources import Unlabelled
from nnet.data.sources.folders import is_image_name, is_visible
from nnet.data.sources.shards import Shards, open_shards

LONGEST_LABEL = 1 << 20  # bytes of a .cls or .json member


@dataclass
class _Sample:
    """The members whose names agree up to the first dot."""

    images: list[tarfile.TarInfo] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)  # by their names without the suffix

    def pairs(self, key: str) -> list[tuple[tarfile.TarInfo, str | None]]:
        """KEY.jpg goes before KEY.mask.png. Without it, the dots may be part of several keys."""
        images = [image for image in self.images if _stem(image.name) == key] or self.images
        if len(images) == len(self.labels) == 1:
            return [(images[0], next(iter(self.labels.values())))]
        unused = dict(self.labels)
        return [(image, unused.pop(_stem(image.name), None)) for image in images]


def open_tars(paths: list[Path], report: Report) -> Shards:
    return open_shards(Shards, paths, _scan, report)


def _scan(path: Path, report: Report) -> Iterator[dict[str, Any]]:
    samples: dict[tuple[str, int], _Sample] = defaultdict(_Sample)
    repeats: Counter[str] = Counter()
    try:
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                parts = PurePosixPath(member.name).parts
                if not member.isfile() or not all(map(is_visible, parts)):
                    continue
                repeats[member.name] += 1
                sample = samples[_key(member.name), repeats[member.name]]
                if is_image_name(member.name):
                    sample.images.append(member)
                elif member.name.lower().endswith((".cls", ".json")) and (
                    label := _label(archive, member)
                ):
                    sample.labels.setdefault(_stem(member.name), label)
            # Python's reader takes a shard that was cut between two members for a whole one.
            if path.stat().st_size < archive.offset + tarfile.BLOCKSIZE:
                raise tarfile.ReadError("it is cut short")
    except tarfile.TarError as error:
        raise Error(
            f"{printable(path)}: cannot read it as an uncompressed tar file ({error}); "
            "uncompress it, or fetch it again"
        ) from None
    if any(s.images for s in samples.values()) and not any(s.labels for s in samples.values()):
        raise Unlabelled(f"{printable(path)}: it has no labels; put KEY.cls beside each KEY.jpg")
    for (key, _), sample in samples.items():
        for image, label in sample.pairs(key):
            place, name = Place(printable(path)), printable(image.name)
            if label is None:
                fix = "keep one image for each .cls file"
                report(Fault(place, f"{name} has no label of its own", fix))
            else:
                yield {
                    "start": image.offset_data,
                    "size": image.size,
                    "label": label,
                    "file": image.name,
                }


def _key(name: str) -> str:
    folder, slash, base = name.rpartition("/")
    return folder + slash + base.partition(".")[0]


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _label(archive: tarfile.TarFile, member: tarfile.TarInfo) -> str | None:
    file = archive.extractfile(member)
    assert file is not None
    try:
        text = file.read(LONGEST_LABEL).decode("utf-8-sig")
        if member.name.lower().endswith(".cls"):
            return text.strip()
        fields = json.loads(text)
        return next(str(fields[key]) for key in ("label", "cls") if fields.get(key) is not None)
    except (ValueError, AttributeError, StopIteration):
        return None
