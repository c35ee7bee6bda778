"""detector test and map, and classifier predict and valid."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from nnet._support.errors import DamagedImage, Error, printable, warn
from nnet._support.files import write_text
from nnet._support.ranks import ALONE
from nnet.cli.darknet.call import Call
from nnet.data.sources import Source
from nnet.data.sources.label_places import is_labelled
from nnet.learner.learner import Learner
from nnet.network import Network
from nnet.report.drawing import annotate, as_picture, save_picture
from nnet.report.predictions import Record, check_holds_only_results, label_lines
from nnet.tasks.classify import ClassScores
from nnet.tasks.detect import Detect
from nnet.tasks.detect.scores import DarknetScores
from nnet.tasks.scoring import Scores
from nnet.training.data_checks import check_before_use
from nnet.training.validation import Validation
from nnet.vision.images import as_image

PICTURE = "predictions.jpg"


def _paths(call: Call) -> Iterator[str]:
    if call.image:
        yield call.image
    while not call.image:
        print("Enter Image Path: ", end="", flush=True)
        if not (line := sys.stdin.readline()):
            return
        if path := line.removeprefix("\ufeff").strip().strip('"'):
            yield path


def _predicted(call: Call, learner: Learner, **choice: Any) -> Iterator[Record]:
    """A bad path among many costs the others nothing, but still fails the command."""
    faults = []
    for path in _paths(call):
        start = time.perf_counter()
        try:
            (record,) = Network(learner).infer([path], **choice)
        except DamagedImage as error:
            if call.image:
                raise
            warn(str(error))
            faults.append(error)
            continue
        print(
            f"{printable(path)}: Predicted in {1e3 * (time.perf_counter() - start):f} "
            "milli-seconds."
        )
        yield record
    if faults:
        raise Error(f"{len(faults):,} of the images could not be read, the first {faults[0]}")


def _top(call: Call) -> int:
    text = str(call.top or call.key("top", "1"))
    if not text.isdecimal() or not int(text):
        raise Error(f"top must be a whole number of at least 1, not '{printable(text)}'")
    return int(text)


def classify(call: Call) -> None:
    for record in _predicted(call, call.learner(), top=_top(call)):
        for found in record["predictions"]:
            print(f"{printable(found['name'])}: {found['score']:f}", flush=True)


def test(call: Call) -> None:
    learner, frames = call.learner(), list[Record]()
    check_holds_only_results(call.out or "")
    try:
        for record in _predicted(call, learner, threshold=call.thresh):
            _print_boxes(record, call.ext_output)
            picture = as_picture(as_image(record["file"]), learner.model.preprocess.pixel_range)
            save_picture(annotate(picture, record["predictions"]), PICTURE)
            frames.append(_frame(len(frames) + 1, record))
            if call.save_labels and is_labelled(record["file"]):
                warn(f"{printable(record['file'])} keeps the labels that it has")
            elif call.save_labels:
                write_text(Path(record["file"]).with_suffix(".txt"), label_lines(record))
    finally:
        if call.out and frames:
            write_text(call.out, json.dumps(frames, indent=1) + "\n")


def _print_boxes(record: Record, extended: bool) -> None:
    for found in sorted(record["predictions"], key=lambda found: found["box"][0]):
        box = "\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})"
        line = f"{printable(found['name'])}: {found['score']:.0%}"
        print(line + box.format(*found["box"]) * extended, flush=True)


def _frame(number: int, record: Record) -> Record:
    def relative(left: float, top: float, width: float, height: float) -> dict[str, float]:
        across, down = record["width"], record["height"]
        centre = {"center_x": (left + width / 2) / across, "center_y": (top + height / 2) / down}
        return centre | {"width": width / across, "height": height / down}

    objects = [
        {
            "class_id": found["class"],
            "name": found["name"],
            "relative_coordinates": relative(*found["box"]),
            "confidence": found["score"],
        }
        for found in record["predictions"]
    ]
    return {"frame_id": number, "filename": record["file"], "objects": objects}


def _validated(call: Call, learner: Learner, scoring: Callable[[Source], Scores]) -> dict[str, Any]:
    split, keys = "valid" if call.key("valid", "") else "train", learner.recipe.data
    dataset = keys.open(
        call.data or "", learner.model.names, learner.model.input_shape, _lists=[split]
    )
    source = dataset.unsplit or dataset.valid or dataset.train
    check_before_use({split: source}, keys.damaged, ALONE)
    return Validation([learner], source, ALONE)(scoring)[0]


def accuracy(call: Call) -> None:
    learner, top = call.learner(), _top(call)
    task = learner.task
    metrics = _validated(
        call, learner, lambda _: ClassScores(learner.model.classes, task.head, top)
    )
    print(
        f"{metrics['images'] - 1}: top 1: {metrics['top1']:f}, top {top}: {metrics[f'top{top}']:f}"
    )


def map_line(value: float, limit: float) -> str:
    return f" mean average precision (mAP@{limit:.2f}) = {value:f}, or {100 * value:.2f} % "


def mean_precision(call: Call) -> None:
    learner = call.learner()
    task = learner.task
    assert isinstance(task, Detect)
    protocol = learner.model.classes, task.selection, call.iou_thresh, call.points, call.thresh
    metrics = _validated(call, learner, partial(DarknetScores, *protocol))
    for number, row in enumerate(rows := metrics["per_class"]):
        print(
            f"class_id = {number}, name = {printable(row['name'])}, ap = {100 * row['ap']:.2f}%   "
            f"\t (TP = {row['hits']}, FP = {row['misses']}) "
        )
    hits, misses, boxes = (sum(row[key] for row in rows) for key in ("hits", "misses", "boxes"))
    start = f" for conf_thresh = {call.thresh:.2f}"
    print(
        f"\n{start}, precision = {hits / max(1, hits + misses):.2f}, recall = "
        f"{hits / max(1, boxes):.2f}, F1-score = {2 * hits / max(1, hits + misses + boxes):.2f} \n"
        f"{start}, TP = {hits}, FP = {misses}, FN = {boxes - hits} \n"
    )
    print(map_line(metrics["map"], call.iou_thresh))
