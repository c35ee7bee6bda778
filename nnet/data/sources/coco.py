"""COCO's JSON: lists of images, categories and annotations."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from nnet._support.errors import Error, Fault, Place, Report, fault_of, printable
from nnet._support.files import class_name, find, read_text
from nnet.data.sources import Unlabelled, as_whole_number
from nnet.data.sources.boxes import CROWD, PLAIN, Boxed, Collector, from_corners
from nnet.vision.images import size_of

EXPECTED = "expected COCO's 'images', 'categories' and 'annotations'"


def open_coco(path: Path, report: Report) -> tuple[Boxed, dict[str, Any]]:
    """The images, and each class's id by its name, in the ids' order."""
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise Error(f"{printable(path)}: this is not JSON: {error}") from None
    try:
        return _open(path, content, report)
    except KeyError as error:
        if error.args == ("annotations",):
            raise Unlabelled(f"{printable(path)}: it has no annotations") from None
        raise Error(f"{printable(path)}: {error} is missing; {EXPECTED}") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise Error(f"{printable(path)}: {EXPECTED} ({error})") from None


def _image_folders(path: Path) -> list[str]:
    """For annotations/instances_val2017.json, the images may be in val2017/ or images/val2017/."""
    home, part = path.absolute().parent, path.stem.rpartition("_")[2]
    inner = (part, Path("images", part), "", "images")
    return [
        str(base / name) for base in (home, home.parent) for name in inner if (base / name).is_dir()
    ]


def _located(name: str, folders: list[str]) -> str:
    """Some tools keep the path on their own server."""
    bare = name.replace("\\", "/").rpartition("/")[2]
    return bare if bare != name and not find(name, folders) and find(bare, folders) else name


def _by_id(item: Any) -> tuple[int, Any]:
    """Numbers sort as numbers, also where they are written as text."""
    number = as_whole_number(str(item["id"]))
    return (0, number) if number is not None else (1, str(item["id"]))


def _class_names(path: Path, categories: Any) -> dict[Any, str]:
    names = {}
    for category in sorted(categories, key=_by_id):
        names[category["id"]] = (
            "" if category["name"] is None else class_name(str(category["name"]))
        )
        if not names[category["id"]]:
            raise Error(f"{printable(path)}: the category with id {category['id']!r} has no name")
    return names


def _open(path: Path, content: Any, report: Report) -> tuple[Boxed, dict[str, Any]]:
    names = _class_names(path, content["categories"])
    images = sorted(content["images"], key=_by_id)
    annotations: dict[Any, list[tuple[int, Any]]] = {image["id"]: [] for image in images}
    if len(annotations) < len(images) or not images:
        raise Error(f"{printable(path)}: it needs some images, each with an id of its own")
    origin, folders = f"{path}: annotation ", [*_image_folders(path), str(Path.cwd())]
    for number, annotation in enumerate(content["annotations"], 1):
        place = Place(f"{printable(origin)}{number}")
        if annotation["image_id"] not in annotations:
            report(Fault(place, f"no image has the id {annotation['image_id']!r}"))
        elif annotation["category_id"] not in names:
            report(Fault(place, f"no category has the id {annotation['category_id']!r}"))
        else:
            annotations[annotation["image_id"]].append((number, annotation))

    collector = Collector(report)
    files = [_located(str(image["file_name"]), folders) for image in images]
    for image, file in zip(images, files, strict=True):
        collector.start_image(origin)
        for number, annotation in annotations[image["id"]]:
            try:
                size = float(image.get("height") or 0), float(image.get("width") or 0)
                if np.shape(annotation.get("bbox")) != (4,):
                    raise Error("expected a 'bbox' of left, top, width and height")
                left, top, width, height = map(float, annotation["bbox"])
                collector.sizes[-1] = size
                size = size if min(size) > 0 else size_of(find(file, folders) or file)
                box = from_corners(left, top, left + width, top + height, size)
            except Error as error:
                report(fault_of(error).at(collector.place(number)))
            else:
                kind = CROWD if int(annotation.get("iscrowd") or 0) else PLAIN
                collector.add(number, names[annotation["category_id"]], box, kind)
    source = Boxed(
        files,
        folders,
        str(path),
        labels=np.zeros(len(files)),
        boxes=collector.finish(as_names=True),
        ids=list(annotations),
    )
    return source, {name: number for number, name in names.items()}
