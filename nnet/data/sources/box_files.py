"""Images that each have a file of boxes: YOLO's text, or Pascal VOC's XML."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from nnet._support.errors import DamagedImage, Error, Report, fault_of, located, printable, warn
from nnet._support.files import class_name, filled_lines, read_text
from nnet.data.sources import Files, Unlabelled, as_whole_number
from nnet.data.sources.boxes import (
    DIFFICULT,
    PLAIN,
    Box,
    Boxed,
    Collector,
    from_corners,
    some_of,
)
from nnet.vision.boxes import SLACK
from nnet.vision.images import IMAGE_SUFFIXES, size_of

IMAGE_FOLDERS = ("images", "jpegimages")
LABEL_FOLDERS = {".txt": ("labels", "Labels"), ".xml": ("Annotations", "annotations", "labels")}


def label_places(image: str, suffix: str, folder: Path | None = None) -> list[str]:
    """Where an image's label may be: in a given folder; or beside it, and where the last folder
    called images has a sibling for labels."""
    *parents, name = os.path.abspath(image).split(os.sep)  # noqa: PTH100, PTH206 (for speed)
    name = (name.rpartition(".")[0] or name) + suffix
    last = max((n for n, part in enumerate(parents) if part.lower() in IMAGE_FOLDERS), default=None)
    inner = [] if last is None else parents[last + 1 :]
    if folder:
        homes = [[str(folder), *inner], [str(folder)]]
    else:
        siblings = LABEL_FOLDERS[suffix] if last is not None else ()
        homes = [parents, *([*parents[:last], sibling, *inner] for sibling in siblings)]
    return list(dict.fromkeys(os.sep.join([*home, name]) for home in homes))  # noqa: PTH118


def labels_found(image: str, suffix: str, folder: Path | None = None) -> list[str]:
    return list(filter(os.path.isfile, label_places(image, suffix, folder)))


def is_labelled(image: str) -> bool:
    return any(labels_found(image, suffix) for suffix in LABEL_FOLDERS)


def is_a_label(path: Path) -> bool:
    """Whether some image would take this text file for its boxes."""
    parts = path.absolute().parent.parts
    homes = [path.parent] + [
        Path(*parts[:number], images, *parts[number + 1 :])
        for number, part in enumerate(parts)
        if part in LABEL_FOLDERS[".txt"]
        for images in ("images", "JPEGImages")
    ]
    suffixes = (*IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES))
    return any((home / f"{path.stem}{suffix}").is_file() for home in homes for suffix in suffixes)


def has_boxes(image: str) -> bool:
    """Whether a file beside it starts as boxes do, and not as a caption does."""
    for label in labels_found(image, ".txt"):
        with suppress(Error):
            return bool(re.fullmatch(r"[-+0-9.,;e\s]*", next(filled_lines(label), (0, ""))[1]))
    return bool(labels_found(image, ".xml"))


def with_label_files(images: Files, report: Report, folder: Path | None = None) -> Boxed:
    """An image without a file of boxes counts as background, unless none has one."""
    paths = [_path(images, index) for index in range(len(images))]
    if not (present := [path for path in paths if path]):
        raise Error(f"{images.describe(0)}: there is no such file, nor any other of these images")
    suffix = next(
        (s for s in LABEL_FOLDERS if any(labels_found(path, s, folder) for path in present)), None
    )
    if suffix is None:
        tried = " or ".join(map(printable, label_places(present[0], ".txt", folder)))
        raise Unlabelled(
            f"{images.describe(paths.index(present[0]))}: neither this image nor any other of its "
            f"{len(paths):,} has a file of boxes, as .txt or .xml; it would be {tried}"
        )
    collector, missing, commas = Collector(report), [], list[str]()
    for path in paths:
        label, *others = (labels_found(path, suffix, folder) if path else []) or [""]
        collector.start_image(label + (":" if suffix == ".txt" else ": object "))
        try:
            if not label and path and (xml := labels_found(path, ".xml", folder)):
                raise Error(
                    f"{printable(xml[0])}: other images have their boxes as .txt; use one format "
                    "for all"
                )
            if not label:
                missing += [printable(path)] * bool(path)
            elif any(list(filled_lines(label)) != list(filled_lines(other)) for other in others):
                raise Error(f"{printable(label)} and {printable(others[0])} differ; keep one")
            elif suffix == ".txt":
                commas += _read_text(label, collector)
            else:
                _read_xml(label, path, collector)
        except Error as error:
            report(fault_of(error))
    if commas:
        warn(f"{some_of(commas)}: commas are read as meant, but Darknet needs spaces and points")
    if missing:
        warn(
            f"{some_of(missing)}: {len(missing):,} of {len(paths):,} images have no {suffix} file, "
            "and count as background; an empty file says so without this warning"
        )
    return Boxed(**vars(images), boxes=collector.finish(as_names=suffix == ".xml"))


def _path(images: Files, index: int) -> str:
    """Empty for a missing image, which is the loader's to report or to skip."""
    with suppress(DamagedImage):
        return images.path(index)
    return ""


def _read_text(label: str, collector: Collector) -> list[str]:
    """Returns the first place that has commas, if any has."""
    commas = []
    for number, line in filled_lines(label):
        if line := line.partition("#")[0].strip():
            commas += [str(collector.place(number))] * ("," in line)
            try:
                collector.add(number, *_parse(line))
            except Error as error:
                collector.report(fault_of(error).at(collector.place(number)))
    return commas[:1]


def _parse(line: str) -> tuple[str, Box]:
    fields = [field.strip(",").replace(",", ".") for field in line.replace(";", " ").split()]
    if len(fields) != 5:
        fields = re.split(r"[\s,;]+", line.strip(",;"))
    if len(fields) != 5:
        cause = {6: "; is the last a score?"}.get(
            len(fields), "; is it a polygon?" * (len(fields) > 6)
        )
        raise Error(f"expected class, x, y, w and h, but there are {len(fields)} values{cause}")
    if as_whole_number(fields[0]) is None:
        raise Error(f"expected the class's number first, not '{printable(fields[0][:30])}'")
    x, y, width, height = box = _numbers(fields[1:])
    if max(box) > 1 + SLACK:
        raise Error(
            f"{max(box):g} is more than 1; if these are pixels, divide x and w by the image's "
            "width, and y and h by its height"
        )
    if min(width, height) < 0:
        raise Error("its width or height is negative; were its corners swapped?")
    if min(x, y) < -SLACK:
        raise Error("its centre lies outside the image; x and y run from 0 to 1")
    return fields[0], box


def _numbers(texts: Sequence[str | None]) -> Box:
    try:
        first, second, third, fourth = (float(text or "") for text in texts)
    except ValueError:
        raise Error(f"expected four numbers, not {printable(str(list(texts))[:80])}") from None
    return first, second, third, fourth


def _read_xml(label: str, image: str, collector: Collector) -> None:
    try:
        root = ElementTree.fromstring(read_text(label).lstrip())
    except ElementTree.ParseError as error:
        raise Error(f"{printable(label)}: this is not XML as Pascal VOC has it: {error}") from None
    if root.tag != "annotation":
        raise Error(
            f"{printable(label)}: expected Pascal VOC's <annotation>, not <{printable(root.tag)}>"
        )
    size = [
        as_whole_number(root.findtext(f"size/{side}", "").strip()) or 0
        for side in ("height", "width")
    ]
    collector.sizes[-1] = size
    for number, item in enumerate(root.findall("object"), 1):
        try:
            with located(collector.place(number)):
                if not (name := class_name(item.findtext("name", ""))):
                    raise Error("it has no <name>")
                sides = [
                    item.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")
                ]
                # Some labelling tools write a size of 0.
                box = from_corners(*_numbers(sides), size if min(size) > 0 else size_of(image))
        except Error as error:
            collector.report(fault_of(error))
        else:
            is_difficult = item.findtext("difficult", "").strip() == "1"
            collector.add(number, name, box, DIFFICULT if is_difficult else PLAIN)
