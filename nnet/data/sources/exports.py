"""The formats that labelling tools have of their own: CVAT, Label Studio, FiftyOne, Create ML."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from nnet._support.errors import Error, printable
from nnet._support.files import class_name, read_text
from nnet.data.sources import Files, Unlabelled
from nnet.data.sources.boxes import around, four_numbers, upright
from nnet.data.sources.coco import read_coco
from nnet.data.sources.folders import is_image_name
from nnet.data.sources.lists import Entry, label_entries
from nnet.data.sources.reading import Reading, counted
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
        return any(
            f'"{word}"' in text for word in ("coordinates", "rectanglelabels", "polygonlabels")
        )
    is_cocos = any(f'"{word}"' in text for word in ("file_name", "image_id", "categories"))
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
        return _create_ml(path, content) if is_create_ml else _label_studio(path, content, reading)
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
    return class_name(str(content["classes"][label] if is_number else label))


def _finished_tasks(path: Path, content: Any, reading: Reading) -> Iterator[tuple[int, str, Any]]:
    """Label Studio's tasks that somebody has labelled: each one's number, image and results."""
    unfinished = 0
    for number, task in enumerate(content, 1):
        done = [each for each in task.get("annotations", ()) if not each.get("was_cancelled")]
        if len(done) > 1:
            raise Error(
                f"{printable(path)}: task {number} was labelled {len(done)} times; keep one"
            )
        if done:
            names = [text for text in task["data"].values() if is_image_name(str(text))]
            yield number, names[0] if names else task["data"]["image"], done[0]["result"]
        unfinished += not done
    if unfinished:
        what = f"{counted(unfinished, 'task')} that nobody has labelled"
        reading.leave_out(what, f"{printable(path)}: it has {what}, which are passed over")


def _label_studio(path: Path, content: list[Any], reading: Reading) -> Sheet:
    images = []
    with expecting(path, "Label Studio's list of tasks"):
        for number, name, results in _finished_tasks(path, content, reading):
            images.append(image := Marked(name, in_fractions=True))
            for result in results:
                if labels := result["value"].get("rectanglelabels") or result["value"].get(
                    "polygonlabels"
                ):
                    image.size = float(result["original_height"]), float(result["original_width"])
                    xs, ys = zip(
                        *_outline(result["value"], image.size[1] / image.size[0]), strict=True
                    )
                    corners = four_numbers([percent / 100 for percent in around(xs, ys)])
                    image.marks.append(Mark(number, class_name(labels[0]), corners))
    if not images:
        raise Unlabelled(f"{printable(path)}: it has no annotations")
    return Sheet(path, "Label Studio", "task", images)


def _outline(value: Any, aspect: float) -> list[tuple[float, float]]:
    """In hundredths of the image's sides. A rectangle turns about its first corner."""
    if "points" in value:
        return [(x, y) for x, y in value["points"]]
    angle = math.radians(value.get("rotation") or 0)
    cosine, sine = math.cos(angle), math.sin(angle)
    return [
        (
            value["x"] + across * cosine - down * sine / aspect,
            value["y"] + across * sine * aspect + down * cosine,
        )
        for across in (0, value["width"])
        for down in (0, value["height"])
    ]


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
        for number, name, results in (
            _finished_tasks(path, content, reading) if isinstance(content, list) else ()
        ):
            choices = [
                choice for result in results for choice in result["value"].get("choices", ())
            ]
            if len(choices) != 1:
                raise Error(
                    f"{printable(path)}: task {number} has {len(choices)} choices, and "
                    "a classifier needs one"
                )
            entries.append((number, name, choices[0]))
    if not entries:
        raise Unlabelled(f"{printable(path)}: it has no labels")
    return label_entries(path, iter(entries), reading)


def read_cvat(path: Path, reading: Reading) -> Sheet:
    root, images, numbers = read_xml(path), list[Marked](), itertools.count(1)
    with expecting(path, "CVAT's <annotations> for images"):
        for item in root.findall("image"):
            size = float(item.get("height", 0)), float(item.get("width", 0))
            images.append(
                image := Marked(
                    item.attrib["name"], size, split=split_named(item.get("subset", ""))
                )
            )
            for shape in (*item.findall("box"), *item.findall("polygon")):
                if shape.tag == "box":
                    corners = four_numbers(
                        [shape.get(side) for side in ("xtl", "ytl", "xbr", "ybr")]
                    )
                    corners = upright(corners, float(shape.get("rotation", 0)))
                else:
                    points = list(map(float, shape.attrib["points"].replace(";", ",").split(",")))
                    corners = around(points[::2], points[1::2])
                image.marks.append(Mark(next(numbers), class_name(shape.attrib["label"]), corners))
            for other in {shape.tag for shape in item} - {"box", "polygon", "tag"}:
                reading.note(f"CVAT's shapes of the kind {printable(other)} are no boxes")
    if not images:
        raise Error(f"{printable(path)}: it has no <image>; export it as CVAT for images")
    names = dict.fromkeys(class_name(name.text or "") for name in root.findall("meta//label/name"))
    return Sheet(path, "CVAT", "shape", images, names)
