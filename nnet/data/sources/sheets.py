"""A *sheet* is one file with the boxes of many images. This joins sheets to those images."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnet._support.errors import Error, fault_of, printable
from nnet._support.files import PathLike, find, read_text
from nnet._support.system import slashed, whole_path
from nnet.data.sources.boxes import PLAIN, Box, Boxed, Collector, from_corners
from nnet.data.sources.joining import locate, search_folders
from nnet.data.sources.reading import Reading
from nnet.vision.images import size_of
from nnet.vision.outlines import Outline


class Mark(NamedTuple):
    number: int  # its line, or its place in the file
    label: str
    corners: Box | None  # left, top, right and bottom; None for a shape such as a point
    kind: int = PLAIN
    outline: Outline | None = None  # in the corners' unit


@dataclass
class Marked:
    """An image, as a file names it."""

    name: str
    size: Sequence[float] = (0, 0)  # the height and width that the file states
    marks: list[Mark] = field(default_factory=list)
    split: str | None = None
    id: object = None
    cells: dict[str, str] = field(default_factory=dict)  # more about it, such as its group
    in_fractions: bool = False  # its corners are; else they are pixels


@dataclass
class Sheet:
    path: Path
    layout: str
    item: str  # what a mark's number counts, such as "annotation"; empty for lines
    images: list[Marked]
    names: dict[str, Any] = field(default_factory=dict)  # the classes in order, with their ids
    all_names: list[str] = field(default_factory=list)  # with categories that are no classes
    has_numbers: bool = False  # labels that are whole numbers are no names
    folders: Sequence[str] = ()  # where its images usually are

    @property
    def origin(self) -> str:
        return f"{self.path}: {self.item} " if self.item else f"{self.path}:"


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise Error(f"{printable(path)}: this is not JSON: {error}") from None


@contextmanager
def expecting(path: PathLike, expected: str) -> Iterator[None]:
    """Turns what goes wrong with a file of another structure into an Error that names it."""
    try:
        yield
    except Error as error:
        if printable(path) in str(error):
            raise
        raise type(error)(fault_of(error).at(printable(path))) from None
    except KeyError as error:
        raise Error(f"{printable(path)}: {error} is missing; expected {expected}") from None
    except (TypeError, ValueError, AttributeError, ArithmeticError, IndexError) as error:
        raise Error(f"{printable(path)}: expected {expected} ({error})") from None


def add_marks(image: Marked, file: str, collector: Collector) -> None:
    """Adds to the collector's present image. Some labelling tools write a size of 0."""
    stated = collector.sizes[-1] = image.size if math.isfinite(sum(image.size)) else (0, 0)
    size = (1, 1) if image.in_fractions else stated
    for mark in image.marks:
        if mark.corners is None:
            collector.drop(mark.number, "drawn as a point, a line or a stroke")
            continue
        try:
            size = size if min(size) > 0 else size_of(file)
            box = from_corners(*mark.corners, size)
        except Error as error:
            collector.report(fault_of(error).at(collector.place(mark.number)))
        else:
            outline = mark.outline and mark.outline.in_fractions(size)
            collector.add(mark.number, mark.label, box, mark.kind, outline)


def join_sheets(sheets: Sequence[Sheet], reading: Reading) -> Boxed:
    """The images of one split, with their boxes."""
    collector, paths, owners = Collector(reading), list[str](), dict[str, Sheet]()
    for sheet in sheets:
        usual = search_folders(sheet.path, reading)
        folders = usual if reading.keys.image_folder else list(sheet.folders or usual)
        names = [image.name for image in sheet.images]
        splits = [image.split or "" for image in sheet.images] if sheet.images[0].split else None
        for image, name in zip(
            sheet.images, locate(names, sheet.path, folders, reading, splits), strict=True
        ):
            name = _bare_if_found(name, folders)
            needs_file = len(sheets) > 1 or (image.marks and min(image.size) <= 0)
            file = whole_path(find(name, folders) or name) if needs_file else name
            if len(sheets) > 1 and (owner := owners.setdefault(file, sheet)) is not sheet:
                raise Error(
                    f"both {printable(owner.path)} and {printable(sheet.path)} have boxes for "
                    f"{printable(name)}; keep one, or name it as the data"
                )
            collector.start_image(sheet.origin)
            add_marks(image, file, collector)
            paths.append(file if len(sheets) > 1 else name)
    cells = [image.cells for sheet in sheets for image in sheet.images]
    return Boxed(
        paths,
        folders,
        slashed(sheets[0].path) if len(sheets) == 1 else None,
        labels=np.zeros(len(paths)),
        columns={name: [own.get(name, "") for own in cells] for name in cells[0]},
        boxes=collector.finish(as_names=not all(sheet.has_numbers for sheet in sheets)),
        ids=[image.id for sheet in sheets for image in sheet.images],
    )


def _bare_if_found(name: str, folders: Sequence[str]) -> str:
    """Some tools keep the path on their own server for some of the images."""
    folder, _, bare = name.replace("\\", "/").rpartition("/")
    is_elsewhere = folder and not find(name, folders) and not find(folder, folders)
    return bare if is_elsewhere and find(bare, folders) else name
