"""Reads one image's file of boxes: YOLO's text, Pascal VOC's XML or labelme's JSON."""

import math
import re
from xml.etree import ElementTree

from nnet._support.errors import Error, fault_of, located, printable
from nnet._support.files import class_name, filled_lines
from nnet.data.sources import as_whole_number
from nnet.data.sources.boxes import DIFFICULT, PLAIN, Box, Collector, around, four_numbers, upright
from nnet.data.sources.exports import read_xml
from nnet.data.sources.sheets import Mark, Marked, add_marks, expecting, read_json
from nnet.vision.boxes import SLACK
from nnet.vision.outlines import Polygons

CIRCLE_POINTS = 64


def read_yolo(label: str, collector: Collector, has_keypoints: bool) -> list[str]:
    """Returns the first place that has commas, if any has."""
    commas = []
    for number, line in filled_lines(label):
        if line := line.partition("#")[0].strip():
            if "," in line:
                commas.append(str(collector.place(number)))
            try:
                fields = _fields(line)
                parsed, outline = _parse(fields[:5] if has_keypoints else fields), None
                if len(fields) > 5 and not has_keypoints and collector.needs_outlines:
                    outline = Polygons.of([list(map(float, fields[1:]))])
                elif len(fields) > 5 and not has_keypoints:
                    collector.reading.note("an outline counts as the box around it")
                collector.add(number, *parsed, outline=outline)
            except Error as error:
                collector.report(fault_of(error).at(collector.place(number)))
    return commas[:1]


def _fields(line: str) -> list[str]:
    """Commas may be decimal points, or part the numbers."""
    if "," not in line and ";" not in line:
        return line.split()
    fields = [field.strip(",").replace(",", ".") for field in line.replace(";", " ").split()]
    has_points = len(fields) == 5 or (len(fields) > 6 and "." not in line)
    return fields if has_points else re.split(r"[\s,;]+", line.strip(",;"))


def _parse(fields: list[str]) -> tuple[str, Box]:
    is_outline = len(fields) >= 7 and len(fields) % 2
    if len(fields) != 5 and not is_outline:
        cause = "; is the last a score?" * (len(fields) == 6)
        raise Error(f"expected class, x, y, w and h, but there are {len(fields)} values{cause}")
    if not fields[0].isdecimal() and as_whole_number(fields[0]) is None:
        raise Error(f"expected the class's number first, not '{printable(fields[0][:30])}'")
    x, y, width, height = box = (
        _around_outline(fields[1:]) if is_outline else four_numbers(fields[1:])
    )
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


def _around_outline(fields: list[str]) -> Box:
    try:
        numbers = list(map(float, fields))
    except ValueError:
        raise Error("expected a number for each x and y of an outline") from None
    if max(numbers) > 1.5:  # the corners of a turned box may jut out
        raise Error(
            f"{max(numbers):g} is no point of an outline; if keypoints follow each box, give "
            "their kpt_shape: in a .yaml file"
        )
    if not math.isfinite(sum(numbers)):
        raise Error("the outline has a number that is not finite")
    left, top, right, bottom = (
        min(max(side, 0), 1) for side in around(numbers[::2], numbers[1::2])
    )
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def read_voc(label: str, image: str, collector: Collector) -> None:
    root = read_xml(label)
    if root.tag != "annotation":
        raise Error(
            f"{printable(label)}: expected Pascal VOC's <annotation>, not <{printable(root.tag)}>"
        )
    size = [
        as_whole_number(root.findtext(f"size/{s}", "").strip()) or 0 for s in ("height", "width")
    ]
    marked = Marked(image, size)
    for number, item in enumerate(root.findall("object"), 1):
        try:
            marked.marks.append(_voc_object(number, item))
        except Error as error:
            collector.report(fault_of(error).at(collector.place(number)))
    add_marks(marked, image, collector)


def _voc_object(number: int, item: ElementTree.Element) -> Mark:
    if not (name := class_name(item.findtext("name", ""))):
        raise Error("it has no <name>")
    corners = four_numbers(
        [item.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
    )
    if degrees := item.findtext("attributes/attribute[name='rotation']/value"):  # CVAT's
        corners = upright(corners, four_numbers([degrees] * 4)[0])
    return Mark(
        number, name, corners, DIFFICULT if item.findtext("difficult", "").strip() == "1" else PLAIN
    )


def read_labelme(label: str, image: str, collector: Collector) -> None:
    content = read_json(label)
    with expecting(label, "labelme's 'shapes', each with a 'label' and 'points'"):
        marked = Marked(image, [float(content.get(f"image{s}") or 0) for s in ("Height", "Width")])
        for number, shape in enumerate(content["shapes"], 1):
            kind = shape.get("shape_type") or "polygon"
            xs, ys = ([float(point[axis]) for point in shape["points"]] for axis in (0, 1))
            if kind == "circle":  # its centre, and a point on it
                radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
                turns = [2 * math.pi * n / CIRCLE_POINTS for n in range(CIRCLE_POINTS)]
                xs, ys = (
                    [xs[0] + radius * math.cos(t) for t in turns],
                    [ys[0] + radius * math.sin(t) for t in turns],
                )
            elif kind == "rectangle" and len(xs) == 2:
                xs, ys = [*xs, *xs[::-1]], sorted(2 * ys)
            corners = None if kind in ("point", "points", "line", "linestrip") else around(xs, ys)
            has_outline = collector.needs_outlines and kind != "mask"  # that is a picture in a box
            with located(printable(label)):
                outline = Polygons.of([list(zip(xs, ys, strict=True))]) if has_outline else None
            marked.marks.append(
                Mark(number, class_name(str(shape["label"])), corners, PLAIN, outline)
            )
    add_marks(marked, image, collector)
