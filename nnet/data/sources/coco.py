"""COCO's JSON: lists of images, categories and annotations."""

from pathlib import Path
from typing import Any

from nnet._support.errors import Error, Place, fault_of, printable
from nnet._support.files import class_name
from nnet.data.sources import Unlabelled, as_whole_number
from nnet.data.sources.boxes import CROWD, PLAIN, Box, around, four_numbers, upright
from nnet.data.sources.reading import Reading
from nnet.data.sources.sheets import Mark, Marked, Sheet, expecting
from nnet.vision.outlines import Outline, Polygons, Runs

BACKGROUND = ("background", "_background_", "__background__")


def read_coco(path: Path, content: Any, reading: Reading) -> Sheet:
    with expecting(path, "COCO's 'images', 'categories' and 'annotations'"):
        categories = {_id(each["id"]): each for each in sorted(content["categories"], key=_by_id)}
        names = {number: _name_of(category, path) for number, category in categories.items()}
        listed = sorted(content["images"], key=_by_id)
        images = {_id(image["id"]): _marked(image) for image in listed}
        if len(images) < len(listed) or not images:
            raise Error(f"{printable(path)}: it needs some images, each with an id of its own")
        if "annotations" not in content:
            raise Unlabelled(f"{printable(path)}: it has no annotations")
        sheet, used = Sheet(path, "COCO", "annotation", list(images.values())), set()
        for number, annotation in enumerate(content["annotations"], 1):
            image, category = _id(annotation["image_id"]), _id(annotation["category_id"])
            try:
                if image not in images:
                    raise Error(f"no image has the id {annotation['image_id']!r}")
                if category not in names:
                    raise Error(f"no category has the id {annotation['category_id']!r}")
                kind = CROWD if int(annotation.get("iscrowd") or 0) else PLAIN
                outline = _outline(annotation) if reading.targets == "masks" else None
                if isinstance(outline, Runs):  # these need no box, and often have none
                    corners: Box = 0, 0, outline.shape[1], outline.shape[0]
                else:
                    corners = _corners(annotation)
                images[image].marks.append(Mark(number, names[category], corners, kind, outline))
            except Error as error:
                reading.report(fault_of(error).at(Place(f"{printable(sheet.origin)}{number}")))
            used.add(category)
        # Roboflow lists the others' supercategory, and some converters the background.
        parents = {category.get("supercategory") for category in categories.values()}
        for key, category in categories.items():
            is_parent = category["name"] in parents and category.get("supercategory") == "none"
            if key in used or not (is_parent or names[key] in BACKGROUND):
                sheet.names[names[key]] = category["id"]
            else:
                reading.note(
                    f"the category '{printable(names[key])}' has no boxes, and is no class"
                )
    sheet.all_names = list(names.values())
    sheet.folders = [*_image_folders(path), str(Path.cwd())]
    return sheet


def _image_folders(path: Path) -> list[str]:
    """For annotations/instances_val2017.json, the images may be in val2017/ or images/val2017/."""
    home, part = path.absolute().parent, path.stem.rpartition("_")[2]
    inner = (part, Path("images", part), "", "images")
    return [
        str(base / name) for base in (home, home.parent) for name in inner if (base / name).is_dir()
    ]


def _id(value: object) -> int | str:
    """A number is the same id whether or not it is written as text."""
    if type(value) is int:
        return value
    number = as_whole_number(text := str(value))
    is_padded = text.isdecimal() and text != str(number)  # 01 and 001 may be two images
    return text if number is None or is_padded else number


def _by_id(item: Any) -> tuple[int, Any]:
    """Numbers sort as numbers, also where they are written as text."""
    number = item["id"] if type(item["id"]) is int else as_whole_number(str(item["id"]))
    return (0, number) if number is not None else (1, str(item["id"]))


def _name_of(category: Any, path: Path) -> str:
    if category["name"] is None or not (name := class_name(str(category["name"]))):
        raise Error(f"{printable(path)}: the category with id {category['id']!r} has no name")
    return name


def _marked(image: Any) -> Marked:
    size = float(image.get("height") or 0), float(image.get("width") or 0)
    return Marked(str(image["file_name"]), size, id=image["id"])


def _outline(annotation: Any) -> Outline | None:
    shape = annotation.get("segmentation")
    if isinstance(shape, dict):
        return Runs.of(shape["size"], shape["counts"])
    return Polygons.of(shape) if shape and any(shape) else None


def _corners(annotation: Any) -> Box:
    box, outlines = annotation.get("bbox"), annotation.get("segmentation")
    if not box and isinstance(outlines, list) and outlines:
        points = [float(number) for outline in outlines for number in outline]
        return around(points[::2], points[1::2])
    if not isinstance(box, list) or len(box) != 4:
        raise Error("expected a 'bbox' of left, top, width and height")
    left, top, width, height = four_numbers(box)
    attributes = annotation.get("attributes")  # CVAT's
    degrees = float(attributes.get("rotation") or 0) if isinstance(attributes, dict) else 0
    return upright((left, top, left + width, top + height), degrees)
