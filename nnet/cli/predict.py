"""The predict command."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nnet.cli import options
from nnet.cli.console import show
from nnet.data.sources.folders import image_files
from nnet.data.sources.lists import LIST_SUFFIXES, list_entries, search_folders
from nnet.errors import Error, file_errors, printable
from nnet.files import find
from nnet.network import Network
from nnet.report import predictions
from nnet.report.predictions import Record
from nnet.tasks.base import Choice
from nnet.training.run_folder import json_line
from nnet.video import Frame, is_video, read_frames

FILES_AT_ONCE, FRAMES_AT_ONCE = 64, 4  # results appear in groups of so many


def predict(
    model: options.Model,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images, videos, folders, or .txt lists.")
    ],
    top: Annotated[int, Option(min=1, metavar="K", help="How many classes to show.")] = 5,
    threshold: Annotated[
        float | None, Option(min=0, max=1, metavar="T", help="A box's least score. Default: 0.25.")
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
    files = [file for name in inputs for file in _files(name, draw)]
    given = {Path(path).resolve() for path in (model, weights, names, coco_ids, *inputs) if path}
    for path in filter(None, (csv, coco)):
        if Path(path).resolve() in given:
            raise Error(f"{printable(path)}: this would overwrite an input; choose another name")
    wanted = [
        csv and predictions.csv_table(csv, detects, any(map(is_video, files))),
        coco and predictions.coco_results(coco, files, coco_ids),
        labels and predictions.label_files(labels, files),
        draw and predictions.pictures(draw, files, network._recipe.data.pixel_range),
    ]
    with ExitStack() as stack:
        writers = [stack.enter_context(context) for context in wanted if context]
        for record, frame in _records(network, files, Choice(top, threshold)):
            show(json_line(record) if json else _line(record), goes_on=bool(writers))
            for write in writers:
                write(record, frame)


def _records(
    network: Network, files: list[str], choice: Choice
) -> Iterator[tuple[Record, Frame | None]]:
    for are_videos, group in itertools.groupby(files, is_video):
        while part := list(itertools.islice(group, 1 if are_videos else FILES_AT_ONCE)):
            if are_videos:
                yield from _frame_records(network, part[0], choice)
            else:
                yield from ((record, None) for record in network.infer(part, *choice))


def _frame_records(network: Network, file: str, choice: Choice) -> Iterator[tuple[Record, Frame]]:
    with closing(read_frames(file)) as frames:
        while part := list(itertools.islice(frames, FRAMES_AT_ONCE)):
            records = network.infer([frame.pixels for frame in part], *choice)
            for record, frame in zip(records, part, strict=True):
                place = {"file": file, "frame": frame.number, "seconds": frame.seconds}
                yield record | place, frame


def _line(record: Record) -> str:
    found = [
        f"{printable(p['name'])} {p['score']:.1%}"
        + (" [{:.0f} {:.0f} {:.0f} {:.0f}]".format(*p["box"]) if "box" in p else "")
        for p in record["predictions"]
    ]
    frame = f" frame {record['frame']}" if "frame" in record else ""
    return f"{printable(record['file'])}{frame}: {', '.join(found) or 'nothing'}"


def _files(name: str, drawn: str | None) -> Iterator[str]:
    """Those in a folder, without what an earlier call drew there."""
    path = Path(name)
    with file_errors(name, "read it"):
        path.stat()
        if path.is_dir():
            found = image_files(path)
            if drawn and path.resolve() in (inner := Path(drawn).resolve()).parents:
                found = [file for file in found if not Path(file).resolve().is_relative_to(inner)]
        elif path.suffix.lower() in LIST_SUFFIXES:
            found = list(_listed(path))
        else:
            found = [name]
    if not found:
        raise Error(f"{printable(name)}: it holds no images")
    yield from found


def _listed(path: Path) -> Iterator[str]:
    folders = [str(path.parent), "", *search_folders(path)]  # the first two keep a path short
    for number, name, _ in list_entries(path):
        file = find(name, folders)
        if file is None:
            raise Error(
                f"{printable(path)}:{number}: there is no file '{printable(name)}', beside the "
                "list or in the working directory"
            )
        yield str(Path(file))
