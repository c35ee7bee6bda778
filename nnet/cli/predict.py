"""The predict command."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nnet._support.errors import DamagedImage, Error, printable, warn
from nnet._support.signals import uninterrupted
from nnet.cli import options
from nnet.cli.console import say, show
from nnet.cli.inputs import files_in
from nnet.data.damage import Damage
from nnet.learner.learner import Learner
from nnet.learner.predicting import records_or_faults
from nnet.report import predicted_images, predictions
from nnet.report.predictions import Record
from nnet.tasks.base import PredictionFilter, Task
from nnet.training.run_folder import json_line
from nnet.vision.video import Frame, is_video, read_frames

FILES_AT_ONCE, FRAMES_AT_ONCE = 64, 4  # results appear in groups of so many
TOP = 5


def predict(
    model: options.Model,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images, videos, folders, or .txt lists.")
    ],
    top: Annotated[
        int | None, Option(min=1, metavar="K", help=f"How many classes to show. Default: {TOP}.")
    ] = None,
    threshold: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            metavar="T",
            help="The least score to show. Default: 0.25 for boxes, 0.5 for labels.",
        ),
    ] = None,
    json: options.Json = False,
    csv: Annotated[str | None, Option(metavar="FILE", help="Write a table.")] = None,
    draw: Annotated[str | None, Option(metavar="DIR", help="Write labelled pictures.")] = None,
    masks: Annotated[str | None, Option(metavar="DIR", help="Write a mask for each image.")] = None,
    tile: Annotated[
        bool, Option("--tile", help="Cover large images with tiles, at their own scale.")
    ] = False,
    labels: Annotated[str | None, Option(metavar="DIR", help="Write YOLO labels.")] = None,
    coco: Annotated[str | None, Option(metavar="FILE", help="Write COCO's results.")] = None,
    coco_ids: Annotated[
        str | None, Option(metavar="FILE", help="COCO annotations whose ids --coco is to use.")
    ] = None,
    task: options.Task = None,
    weights: options.Weights = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: options.Precision = None,
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Print what a model finds in images: classes, boxes, measurements or the shares of a mask."""
    learner = options.open_model(
        model,
        weights,
        settings,
        imports,
        names,
        seed,
        threads,
        device,
        precision=precision,
        slim=True,
        task=task,
    )
    options.warn_if_untrained(learner, weights)
    own = learner.task
    if (labels or coco) and not own.targets.has_boxes:
        raise Error(f"--labels and --coco write boxes, but {printable(model)} is no detector")
    if masks and "masks" not in own.options:
        raise Error(f"--masks needs the task segment, and {printable(model)} has {own.name}")
    if masks and draw and Path(masks).resolve() == Path(draw).resolve():
        raise Error(
            "--masks and --draw would overwrite each other's files; give each its own folder"
        )
    if top and "top" not in own.options:
        warn(f"--top has no effect on the task {own.name}")
    if coco_ids and not coco:
        warn("--coco-ids has no effect without --coco")
    own.check_filter(wanted := PredictionFilter(top or TOP, threshold, tile))
    keys = learner.recipe.data
    files = [
        file for name in inputs for file in files_in(name, (draw, masks), keys.damaged == "skip")
    ]
    given = {Path(path).resolve() for path in (model, weights, names, coco_ids, *inputs) if path}
    for path in filter(None, (csv, coco)):
        if Path(path).resolve() in given:
            raise Error(f"{printable(path)}: this would overwrite an input; choose another name")
    outputs = [
        csv and predictions.csv_table(csv, own, any(map(is_video, files))),
        coco and predictions.coco_results(coco, files, coco_ids),
        labels and predictions.label_files(labels, files),
        masks and predicted_images.mask_files(masks, files, own.mask_coding.colours),
        draw and predicted_images.pictures(draw, files, learner.model.preprocess.pixel_range),
    ]
    damage = Damage(keys.damaged, keys.max_damaged, len(files))
    with ExitStack() as stack:
        writers = [stack.enter_context(context) for context in outputs if context]
        for record, frame in _records(learner, files, wanted, damage):
            try:
                with uninterrupted():
                    for write in writers:
                        write(record, frame)
            except DamagedImage as error:  # it is read again to be drawn
                damage.skip(error)
            record.pop("mask", None)
            show(json_line(record) if json else _line(own, record), goes_on=bool(writers))
        if damage.skipped == len(files):
            raise Error("none of the images could be read")
    if damage.skipped:
        say(f"skipped {damage.skipped:,} damaged of {len(files):,}")


def _records(
    learner: Learner, files: list[str], wanted: PredictionFilter, damage: Damage
) -> Iterator[tuple[Record, Frame | None]]:
    for are_videos, group in itertools.groupby(files, is_video):
        while part := list(itertools.islice(group, 1 if are_videos else FILES_AT_ONCE)):
            if are_videos:
                try:
                    yield from _frame_records(learner, part[0], wanted)
                except DamagedImage as error:
                    damage.skip(error)
                continue
            for record in records_or_faults(learner, part, wanted):
                if isinstance(record, Error):
                    damage.skip(record)
                else:
                    yield record, None


def _frame_records(
    learner: Learner, file: str, wanted: PredictionFilter
) -> Iterator[tuple[Record, Frame]]:
    with closing(read_frames(file)) as frames:
        while part := list(itertools.islice(frames, FRAMES_AT_ONCE)):
            records = records_or_faults(learner, [frame.pixels for frame in part], wanted)
            for record, frame in zip(records, part, strict=True):
                if isinstance(record, Error):
                    raise Error(f"{printable(file)}: {record}")
                place = {"file": file, "frame": frame.number, "seconds": frame.seconds}
                yield record | place, frame


def _line(task: Task, record: Record) -> str:
    frame = f" frame {record['frame']}" if "frame" in record else ""
    found = ", ".join(task.format_predictions(record))
    return f"{printable(record['file'])}{frame}: {found or 'nothing'}"
