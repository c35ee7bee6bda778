"""Writes predictions as a CSV table, YOLO labels or COCO JSON.

Each function here is a context that yields a writer. A writer takes a record of `Network.infer`,
and the video's frame that it belongs to, if any.
"""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nnet._support.errors import Error, file_errors, printable
from nnet._support.files import PathLike, replacing_in_parts, write_text
from nnet._support.system import shared_folder
from nnet.data.sources.coco import read_coco
from nnet.data.sources.label_places import is_a_label, is_labelled
from nnet.data.sources.reading import Reading
from nnet.data.sources.sheets import join_sheets, read_json
from nnet.tasks.base import TASKS, Task
from nnet.vision.video import Frame

Record = dict[str, Any]
Writer = Callable[[Record, Frame | None], None]

# What a spreadsheet would run as a formula, or change into a number or a date, as it would 007.
NOT_TEXT = re.compile(r"\s*[=+@-].*|(?!(0|[1-9][0-9]{0,14})$)[0-9][-+0-9 .,:/eE%]*")


def _as_text(cell: str) -> str:
    cell = printable(cell)
    return "'" * bool(NOT_TEXT.fullmatch(cell)) + cell


@contextmanager
def _text_in_parts(
    path: PathLike, start: str, end: str = "", between: str = "", encoding: str = "utf-8"
) -> Iterator[Callable[[str], None]]:
    """Yields a function that adds a part. The text is well formed even if it is cut short."""
    with (
        replacing_in_parts(path) as temporary,
        temporary.open("w", newline="", encoding=encoding) as file,
    ):
        has_started = False

        def add(part: str) -> None:
            nonlocal has_started
            with file_errors(path, "write it"):
                file.write((between if has_started else start) + part)
            has_started = True

        try:
            yield add
            if not has_started:
                add("")
        finally:
            if has_started:
                file.write(end)


def _csv_lines(rows: Iterable[Sequence[object]]) -> str:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()


@contextmanager
def csv_table(path: PathLike, task: Task, has_frames: bool) -> Iterator[Writer]:
    """The task's rows for each image. An image without any has a row of its name alone."""
    header = ["file", *["frame"] * has_frames, *task.csv_columns]
    starts = ('"?' + '"?,"?'.join(map(re.escape, kind.csv_columns[:3])) for kind in TASKS.values())
    _check_holds_only(path, rf'"?file"?,("?frame"?,)?({"|".join(starts)})')

    def write(record: Record, frame: Frame | None) -> None:
        start = [_as_text(record["file"]), *[record.get("frame", "")] * has_frames]
        rows = [
            [*start, *(_as_text(cell) if isinstance(cell, str) else cell for cell in row)]
            for row in task.csv_rows(record)
        ]
        add(_csv_lines(rows or [start + [""] * (len(header) - len(start))]))

    # The byte-order mark tells Excel that this is UTF-8.
    with _text_in_parts(path, _csv_lines([header]), encoding="utf-8-sig") as add:
        yield write


def label_lines(record: Record) -> str:
    """YOLO's text, with boxes cut at the image's edge."""
    size, lines = np.array([record["width"], record["height"]]), []
    for found in record["predictions"]:
        corner, extent = np.reshape(found["box"], (2, 2))
        low, high = (corner / size).clip(0, 1), ((corner + extent) / size).clip(0, 1)
        if (high - low >= 1e-6).all():
            numbers = " ".join(f"{value:.6f}" for value in (*(low + high) / 2, *(high - low)))
            lines.append(f"{found['class']} {numbers}\n")
    return "".join(lines)


@contextmanager
def label_files(folder: PathLike, files: Sequence[str]) -> Iterator[Writer]:
    places = destinations(folder, files, lambda path: ".txt")
    for file, place in places.items():
        if (place.exists() or is_labelled(file)) and is_a_label(place):
            raise Error(
                f"{printable(place)}: this would replace the labels that an image has now; choose "
                "another folder, or remove them first"
            )

    def write(record: Record, frame: Frame | None) -> None:
        place = places[record["file"]]
        write_text(
            place.with_stem(f"{place.stem}_{frame.number:06d}") if frame else place,
            label_lines(record),
        )

    yield write


@contextmanager
def coco_results(
    path: PathLike, files: Sequence[str], annotations: PathLike | None
) -> Iterator[Writer]:
    """What pycocotools' `loadRes` takes. Ids are those of `annotations` or else, for an image, its
    name without the suffix, and for a category the class's number."""
    images, categories = (
        _coco_ids(files, Path(annotations)) if annotations else (_stems(files), None)
    )
    check_holds_only_results(path)

    def write(record: Record, frame: Frame | None) -> None:
        image = f"{images[record['file']]}_{frame.number:06d}" if frame else images[record["file"]]
        for found in record["predictions"]:
            if categories and found["name"] not in categories:
                raise Error(
                    f"{printable(annotations or '')}: it has no category "
                    f"'{printable(found['name'])}'; give its names with --names"
                )
            category = categories[found["name"]] if categories else found["class"]
            ids = {"image_id": image, "file_name": record["file"], "category_id": category}
            add(json.dumps(ids | {"bbox": found["box"], "score": found["score"]}))

    with _text_in_parts(path, "[", "]\n", between=",\n") as add:
        yield write


def check_holds_only_results(path: PathLike) -> None:
    """Earlier results, which are a list, may be replaced; annotations and other files may not."""
    _check_holds_only(path, r"\[\s*[{\]]")


def _check_holds_only(path: PathLike, start: str) -> None:
    if Path(path).is_file():
        with (
            file_errors(path, "read it"),
            Path(path).open(encoding="utf-8-sig", errors="replace") as file,
        ):
            if not re.match(rf"\s*({start}|$)", file.read(1000)):
                raise Error(
                    f"{printable(path)}: it holds something else than results; choose another name"
                )


def _stems(files: Sequence[str]) -> Mapping[str, object]:
    """Numbers if all are numbers, and whole paths if they would not be distinct."""
    stems = {file: Path(file).stem for file in files}
    numbers = {file: int(stem) for file, stem in stems.items() if stem.isdecimal()}
    options: list[Mapping[str, object]] = [numbers, stems, {file: file for file in files}]
    return next(ids for ids in options if len(set(ids.values())) == len(stems))


def _coco_ids(files: Sequence[str], path: Path) -> tuple[Mapping[str, object], dict[str, Any]]:
    sheet = read_coco(path, read_json(path), reading := Reading())
    source, categories = join_sheets([sheet], reading), sheet.names
    by_name: dict[str, list[int]] = {}
    for index, listed in enumerate(source.paths):
        by_name.setdefault(Path(listed.replace("\\", "/")).name, []).append(index)
    ids = {}
    for file in files:
        alike = by_name.get(Path(file).name, [])
        same = (
            alike if len(alike) == 1 else [n for n in alike if Path(file).samefile(source.path(n))]
        )
        if not same:
            raise Error(f"{printable(path)}: it does not list {printable(file)}")
        ids[file] = source.ids[same[0]]
    return ids, categories


def destinations(
    folder: PathLike, files: Sequence[str], suffix_of: Callable[[Path], str]
) -> dict[str, Path]:
    """The inputs' own tree of folders, made inside `folder`."""
    paths = {file: Path(os.path.abspath(file)) for file in files}  # noqa: PTH100 (links stay)
    root = shared_folder([path.parent for path in paths.values()])
    inputs, places, owners = {path.resolve() for path in paths.values()}, {}, dict[Path, Path]()
    for file, path in paths.items():
        inner = path.relative_to(root or path.anchor)  # two drives have no root in common
        places[file] = place = Path(folder, inner.with_suffix(suffix_of(path)))
        if place.resolve() in inputs:
            raise Error(f"{printable(place)}: this would overwrite an input; choose another folder")
        if owners.setdefault(place, path) != path:
            raise Error(
                f"{printable(owners[place])} and {printable(path)} would both be written as "
                f"{printable(place)}; rename one"
            )
    with file_errors(folder, "make the folder"):
        for parent in {place.parent for place in places.values()}:
            parent.mkdir(parents=True, exist_ok=True)
    return places
