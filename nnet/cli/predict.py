"""The predict command."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from nnet._support.errors import DamagedImage, Error, file_errors, printable, warn
from nnet._support.files import find
from nnet._support.signals import uninterrupted
from nnet.cli import options
from nnet.cli.console import say, show
from nnet.data.damage import Damage
from nnet.data.sources.folders import image_files
from nnet.data.sources.lists import LIST_SUFFIXES, list_entries, search_folders
from nnet.network import Network
from nnet.report import predictions
from nnet.report.predictions import Record
from nnet.tasks.base import Choice
from nnet.tasks.regress import Regress
from nnet.training.run_folder import json_line
from nnet.vision.video import Frame, is_video, read_frames

FILES_AT_ONCE, FRAMES_AT_ONCE = 64, 4  # results appear in groups of so many
TOP = 5
MOST_SHOWN = 10  # numbers of an output, in a line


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
        Option(min=0, max=1, metavar="T", help="The least score to show. Default for boxes: 0.25."),
    ] = None,
    json: options.Json = False,
    csv: Annotated[str | None, Option(metavar="FILE", help="Write a table.")] = None,
    draw: Annotated[str | None, Option(metavar="DIR", help="Write labelled pictures.")] = None,
    labels: Annotated[str | None, Option(metavar="DIR", help="Write YOLO labels.")] = None,
    coco: Annotated[str | None, Option(metavar="FILE", help="Write COCO's results.")] = None,
    coco_ids: Annotated[
        str | None, Option(metavar="FILE", help="COCO annotations whose ids --coco is to use.")
    ] = None,
    weights: options.Weights = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Print the likeliest classes of images, or the boxes that a detector finds."""
    network = options.open_model(model, weights, settings, imports, names, seed, threads, device)
    options.warn_if_untrained(network, weights)
    detects = network._recipe.detect is not None
    if (labels or coco) and not detects:
        raise Error(f"--labels and --coco write boxes, but {printable(model)} is no detector")
    if top and (detects or isinstance(network._task, Regress)):
        warn(f"--top has no effect, since {printable(model)} is no classifier")
    if coco_ids and not coco:
        warn("--coco-ids has no effect without --coco")
    network._task.check_choice(choice := Choice(top or TOP, threshold))
    keys = network._recipe.data
    files = [file for name in inputs for file in _files(name, draw, keys.damaged == "skip")]
    given = {Path(path).resolve() for path in (model, weights, names, coco_ids, *inputs) if path}
    for path in filter(None, (csv, coco)):
        if Path(path).resolve() in given:
            raise Error(f"{printable(path)}: this would overwrite an input; choose another name")
    wanted = [
        csv and predictions.csv_table(csv, network._task, any(map(is_video, files))),
        coco and predictions.coco_results(coco, files, coco_ids),
        labels and predictions.label_files(labels, files),
        draw and predictions.pictures(draw, files, keys.pixel_range),
    ]
    damage = Damage(keys.damaged, keys.max_damaged, len(files))
    with ExitStack() as stack:
        writers = [stack.enter_context(context) for context in wanted if context]
        for record, frame in _records(network, files, choice, damage):
            try:
                with uninterrupted():
                    for write in writers:
                        write(record, frame)
            except DamagedImage as error:  # it is read again to be drawn
                damage.skip(error)
            show(json_line(record) if json else _line(record), goes_on=bool(writers))
        if damage.skipped == len(files):
            raise Error("none of the images could be read")
    if damage.skipped:
        say(f"skipped {damage.skipped:,} damaged of {len(files):,}")


def _records(
    network: Network, files: list[str], choice: Choice, damage: Damage
) -> Iterator[tuple[Record, Frame | None]]:
    for are_videos, group in itertools.groupby(files, is_video):
        while part := list(itertools.islice(group, 1 if are_videos else FILES_AT_ONCE)):
            if are_videos:
                try:
                    yield from _frame_records(network, part[0], choice)
                except DamagedImage as error:
                    damage.skip(error)
                continue
            for record in network._inferred(part, choice):
                if isinstance(record, Error):
                    damage.skip(record)
                else:
                    yield record, None


def _frame_records(network: Network, file: str, choice: Choice) -> Iterator[tuple[Record, Frame]]:
    with closing(read_frames(file)) as frames:
        while part := list(itertools.islice(frames, FRAMES_AT_ONCE)):
            records = network._inferred([frame.pixels for frame in part], choice)
            for record, frame in zip(records, part, strict=True):
                if isinstance(record, Error):
                    raise Error(f"{printable(file)}: {record}")
                place = {"file": file, "frame": frame.number, "seconds": frame.seconds}
                yield record | place, frame


def _line(record: Record) -> str:
    found = [
        f"{printable(p['name'])} {p['score']:.1%}"
        + (" [{:.0f} {:.0f} {:.0f} {:.0f}]".format(*p["box"]) if "box" in p else "")
        for p in record["predictions"]
    ]
    values = np.ravel(record.get("output", ()))
    found += [f"{value:.6g}" for value in values[:MOST_SHOWN]]
    if len(values) > MOST_SHOWN:
        found.append(f"and {len(values) - MOST_SHOWN:,} more, which --json and --csv give")
    frame = f" frame {record['frame']}" if "frame" in record else ""
    return f"{printable(record['file'])}{frame}: {', '.join(found) or 'nothing'}"


def _files(name: str, drawn: str | None, skips_damaged: bool) -> Iterator[str]:
    """Those in a folder, without what an earlier call drew there."""
    path = Path(name)
    with file_errors(name, "read it"):
        path.stat()
        if path.is_dir():
            found = image_files(path)
            if drawn and path.resolve() in (inner := Path(drawn).resolve()).parents:
                found = [file for file in found if not Path(file).resolve().is_relative_to(inner)]
        elif path.suffix.lower() in LIST_SUFFIXES:
            found = list(_listed(path, skips_damaged))
        else:
            found = [name]
    if not found:
        raise Error(f"{printable(name)}: it holds no images")
    yield from found


def _listed(path: Path, skips_damaged: bool) -> Iterator[str]:
    folders = [str(path.parent), "", *search_folders(path)]  # the first two keep a path short
    for number, name, _ in list_entries(path):
        file = find(name, folders)
        if file is None and not skips_damaged:
            raise Error(
                f"{printable(path)}:{number}: there is no file '{printable(name)}', beside the "
                "list or in the working directory"
            )
        yield str(Path(file or path.parent / name))
