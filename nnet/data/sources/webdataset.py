"""Tar shards as WebDataset lays them out: KEY.jpg beside KEY.cls."""

import json
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from nnet.data.sources import Unlabelled
from nnet.data.sources.folders import is_image_name, is_visible
from nnet.data.sources.shards import Shards, open_shards
from nnet.errors import Error, Report, printable

LONGEST_LABEL = 1 << 20  # bytes of a .cls or .json member


def open_tars(paths: list[Path], report: Report) -> Shards:
    return open_shards(Shards, paths, _scan, report)


def _scan(path: Path, report: Report) -> Iterator[dict[str, Any]]:
    images: list[tarfile.TarInfo] = []
    labels: dict[str, str | None] = {}
    try:
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                parts = PurePosixPath(member.name).parts
                if not member.isfile() or not all(map(is_visible, parts)):
                    continue
                if is_image_name(member.name):
                    images.append(member)
                elif member.name.lower().endswith((".cls", ".json")):
                    key = _key(member.name)
                    labels[key] = labels.get(key) or _label(archive, member)
            # Python's reader takes a shard that was cut between two members for a whole one.
            if path.stat().st_size < archive.offset + tarfile.BLOCKSIZE:
                raise tarfile.ReadError("it is cut short")
    except tarfile.TarError as error:
        raise Error(
            f"{printable(path)}: cannot read it as an uncompressed tar file ({error}); "
            "uncompress it, or fetch it again"
        ) from None
    if images and not any(labels.values()):
        raise Unlabelled(f"{printable(path)}: it has no labels; put KEY.cls beside each KEY.jpg")
    for image in images:
        if label := labels.get(_key(image.name)):
            yield {
                "start": image.offset_data,
                "size": image.size,
                "label": label,
                "file": image.name,
            }
        else:
            report(f"{printable(path)}: {printable(image.name)} has no label; add its .cls file")


def _key(name: str) -> str:
    return name.rpartition(".")[0]


def _label(archive: tarfile.TarFile, member: tarfile.TarInfo) -> str | None:
    file = archive.extractfile(member)
    assert file is not None
    try:
        text = file.read(LONGEST_LABEL).decode("utf-8-sig")
        if member.name.lower().endswith(".cls"):
            return text.strip()
        fields = json.loads(text)
        return next(str(fields[key]) for key in ("label", "cls") if key in fields)
    except (ValueError, TypeError, StopIteration):
        return None
