"""The formats that labelling tools have of their own: CVAT, Label Studio, FiftyOne, Create ML."""

import itertools
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from nnet._support.errors import Error, printable
from nnet._support.files import class_name, read_text
from nnet.data.sources import Files, Unlabelled
from nnet.data.sources.boxes import Box, around, around_ellipse, four_numbers, upright
from nnet.data.sources.coco import read_coco
from nnet.data.sources.label_studio import read_choices, read_regions
from nnet.data.sources.lists import Entry, label_entries
from nnet.data.sources.reading import Reading
from nnet.data.sources.sheets import Mark, Marked, Sheet, expecting, read_json
from nnet.data.sources.splits import split_named

SNIFFED_BYTES = 1 << 16


def start_of(path: Path) -> str:
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(SNIFFED_BYTES).lstrip()
    return ""


def has_classes_as_json(path: Path) -> bool:
    text = start_of(path)
    is_fiftyones = text.startswith("{") and '"classes"' in text and '"labels"' in text
    return (is_fiftyones and '"bounding_box"' not in text) or (
        text.startswith("[") and '"choices"' in text
    )


def has_boxes_as_json(path: Path) -> bool:
    """Results in COCO's format are a list without any of these words."""
    text = start_of(path)
    if text.startswith("["):
        return any(f'"{word}"' in text for word in ("coordinates", "original_width"))
    # Many categories may fill all that is looked at.
    is_long = '"categories"' in text and len(text) > SNIFFED_BYTES // 2
    is_cocos = '"file_name"' in text or '"image_id"' in text or is_long
    return text.startswith("{") and (is_cocos or '"bounding_box"' in text)


def is_cvats(path: Path) -> bool:
    return "<annotations" in start_of(path)[:200]


def read_xml(path: str | Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_text(path).lstrip())
    except ElementTree.ParseError as error:
        raise Error(f"{printable(path)}: this is not XML as Pascal VOC has it: {error}") from None


def read_json_sheet(path: Path, reading: Reading) -> Sheet:
    content = read_json(path)
    if isinstance(content, list) and content and has_boxes_as_json(path):
        is_create_ml = '"coordinates"' in start_of(path)
        return _create_ml(path, content) if is_create_ml else read_regions(path, content, reading)
    if isinstance(content, dict) and isinstance(content.get("labels"), dict):
        return _fiftyone(path, content)
    return read_coco(path, content, reading)


def _create_ml(path: Path, content: list[Any]) -> Sheet:
    images, numbers = [], itertools.count(1)
    with expecting(path, "Create ML's list of images with 'annotations'"):
        for item in content:
            images.append(image := Marked(str(item.get("image") or item["imagefilename"])))
            for box in item.get("annotations", item.get("annotation", ())):
                x, y, w, h = four_numbers(
                    [box["coordinates"][k] for k in ("x", "y", "width", "height")]
                )
                corners = x - w / 2, y - h / 2, x + w / 2, y + h / 2
                image.marks.append(Mark(next(numbers), class_name(str(box["label"])), corners))
    return Sheet(path, "Create ML", "box", images)


def _fiftyone(path: Path, content: Any) -> Sheet:
    images, numbers = [], itertools.count(1)
    with expecting(path, "FiftyOne's 'labels', with a 'bounding_box' in each"):
        for name, boxes in content["labels"].items():
            images.append(image := Marked(name, in_fractions=True))
            for box in boxes or ():
                x, y, w, h = four_numbers(box["bounding_box"])
                image.marks.append(
                    Mark(next(numbers), _fiftyones_class(box, content), (x, y, x + w, y + h))
                )
        names = dict.fromkeys(class_name(str(name)) for name in content.get("classes") or ())
    return Sheet(path, "FiftyOne", "box", images, names)


def _fiftyones_class(label: Any, content: Any) -> str:
    label = label["label"] if isinstance(label, dict) else label
    is_number = isinstance(label, int) and content.get("classes")
    if label is None or (is_number and not 0 <= label < len(content["classes"])):
        raise ValueError(f"the label {label} is none of its classes")
    return class_name(str(content["classes"][label] if is_number else label))


def open_json_classes(path: Path, reading: Reading) -> Files:
    """A class for each image, as FiftyOne or Label Studio writes them."""
    content, entries = read_json(path), list[Entry]()
    with expecting(path, "FiftyOne's 'labels', or Label Studio's tasks with 'choices'"):
        if isinstance(content, dict):
            given = enumerate(content["labels"].items(), 1)
            entries = [
                (n, name, _fiftyones_class(label, content))
                for n, (name, label) in given
                if label is not None
            ]
        else:
            entries = list(read_choices(path, content, reading))
    if not entries:
        raise Unlabelled(f"{printable(path)}: it has no labels")
    return label_entries(path, iter(entries), reading)


def read_cvat(path: Path, reading: Reading) -> Sheet:
    root, images, numbers = read_xml(path), list[Marked](), itertools.count(1)
    has_splits = any(split_named(item.get("subset", "")) for item in root.findall("image"))
    with expecting(path, "CVAT's <annotations> for images"):
        for item in root.findall("image"):
            size, subset = (
                (float(item.get("height", 0)), float(item.get("width", 0))),
                item.get("subset", "default"),
            )
            images.append(image := Marked(item.attrib["name"], size, split=split_named(subset)))
            if has_splits:
                image.cells = {"split": image.split or ("train" if subset == "default" else subset)}
            for shape in (shape for shape in item if shape.tag != "tag"):
                label = class_name(shape.attrib["label"])
                image.marks.append(Mark(next(numbers), label, _cvats_corners(shape)))
    if not images:
        raise Error(f"{printable(path)}: it has no <image>; export it as CVAT for images")
    names = dict.fromkeys(class_name(name.text or "") for name in root.findall("meta//label/name"))
    return Sheet(path, "CVAT", "shape", images, names)


def _cvats_corners(shape: ElementTree.Element) -> Box | None:
    def numbers(*names: str) -> Box:
        return four_numbers([shape.get(name) for name in names])

    degrees = float(shape.get("rotation", 0))
    match shape.tag:
        case "box":
            return upright(numbers("xtl", "ytl", "xbr", "ybr"), degrees)
        case "ellipse":
            x, y, across, down = numbers("cx", "cy", "rx", "ry")
            return around_ellipse((x, y), (across, down), degrees)
        case "mask":
            left, top, width, height = numbers("left", "top", "width", "height")
            return left, top, left + width, top + height
        case "polygon":
            points = list(map(float, shape.attrib["points"].replace(";", ",").split(",")))
            return around(points[::2], points[1::2])
    return None
