"""Label Studio's JSON: a list of tasks, each with an image and what was marked on it."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nnet._support.errors import Error, printable
from nnet._support.files import class_name
from nnet.data.sources import Unlabelled
from nnet.data.sources.boxes import Box, around, around_ellipse, four_numbers
from nnet.data.sources.folders import is_image_name
from nnet.data.sources.lists import Entry
from nnet.data.sources.reading import Reading, counted
from nnet.data.sources.sheets import Mark, Marked, Sheet, expecting


def _finished_tasks(path: Path, tasks: Any, reading: Reading) -> Iterator[tuple[int, str, Any]]:
    """Those that somebody has labelled: each one's number, image and results."""
    unfinished = 0
    for number, task in enumerate(tasks, 1):
        if "data" not in task:
            raise Error(f"{printable(path)}: export it from Label Studio as JSON, not as JSON-MIN")
        done = [each for each in task.get("annotations", ()) if not each.get("was_cancelled")]
        if len(done) > 1:
            raise Error(
                f"{printable(path)}: task {number} was labelled {len(done)} times; keep one"
            )
        if done:
            names = [text for text in task["data"].values() if is_image_name(str(text))]
            results = [result for result in done[0]["result"] if "value" in result]
            yield number, str(names[0] if names else task["data"]["image"]), results
        unfinished += not done
    if unfinished:
        what = f"{counted(unfinished, 'task')} that nobody has labelled"
        reading.leave_out(what, f"{printable(path)}: it has {what}, which are passed over")


def read_choices(path: Path, tasks: Any, reading: Reading) -> Iterator[Entry]:
    for number, name, results in _finished_tasks(path, tasks, reading):
        choices = [choice for result in results for choice in result["value"].get("choices", ())]
        if len(choices) != 1:
            raise Error(
                f"{printable(path)}: task {number} has {len(choices)} choices, and a classifier "
                "needs one"
            )
        yield number, name, str(choices[0])


def read_regions(path: Path, tasks: Any, reading: Reading) -> Sheet:
    images = []
    with expecting(path, "Label Studio's list of tasks"):
        for number, name, results in _finished_tasks(path, tasks, reading):
            images.append(image := Marked(name, in_fractions=True))
            for result in results:
                value = result["value"]
                if labels := next((v for key, v in value.items() if key.endswith("labels")), None):
                    image.size = float(result["original_height"]), float(result["original_width"])
                    corners = _corners(value, *image.size)
                    image.marks.append(Mark(number, class_name(labels[0]), corners))
    if not images:
        raise Unlabelled(f"{printable(path)}: it has no annotations")
    return Sheet(path, "Label Studio", "task", images)


def _corners(value: Any, height: float, width: float) -> Box | None:
    """In fractions of the image's sides, where the file has hundredths. A rectangle turns about its
    first corner."""
    aspect, degrees = width / height, value.get("rotation") or 0
    if "points" in value:
        corners = around(*zip(*value["points"], strict=True))
    elif "radiusX" in value:
        centre, radii = (
            (value["x"] * aspect, value["y"]),
            (value["radiusX"] * aspect, value["radiusY"]),
        )
        left, top, right, bottom = around_ellipse(centre, radii, degrees)
        corners = left / aspect, top, right / aspect, bottom
    elif "height" in value:
        cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        steps = [(across, down) for across in (0, value["width"]) for down in (0, value["height"])]
        corners = around(
            [value["x"] + across * cosine - down * sine / aspect for across, down in steps],
            [value["y"] + across * sine * aspect + down * cosine for across, down in steps],
        )
    else:
        return None
    return four_numbers([percent / 100 for percent in corners])
