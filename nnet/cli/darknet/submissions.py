"""detector valid, which writes the files that the scripts of Pascal VOC and COCO score."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from nnet._support.errors import Error, file_errors, printable, refuse, warn
from nnet._support.files import find, write_text
from nnet.cli.console import say
from nnet.cli.darknet.call import Call
from nnet.data.image_splits import listed
from nnet.data.sources.darknet import read_data_file
from nnet.data.sources.reading import Reading
from nnet.network import Network
from nnet.report.predictions import Record, check_holds_only_results

LEAST_SCORE = 0.001
IMAGES_AT_ONCE = 256
# COCO has 80 classes, and these gaps among the ids from 1 to 90.
COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def valid(call: Call) -> None:
    learner, split = call.learner(), "valid" if call.key("valid", "") else "train"
    if (form := call.key("eval", "voc")) not in ("voc", "coco"):
        raise Error(f"{printable(call.data or '')}: eval={printable(form)}: use voc or coco")
    data = read_data_file(Path(call.data or ""), refuse, [split])
    images = listed(data.lists[split], Reading(keys=learner.recipe.data.keys))
    files = [find(path, images.folders) or path for path in images.paths]
    folder, classes = Path(call.key("results", "results")), learner.model.classes
    with file_errors(folder, "use it as the results folder"):
        folder.mkdir(parents=True, exist_ok=True)
    records = _records(Network(learner), files)
    if form == "coco":
        check_holds_only_results(path := folder / f"{call.out or 'coco_results'}.json")
        _write_coco(path, records, _image_ids(files, _coco_id), classes)
    else:
        names = learner.model.names or list(map(str, range(classes)))
        paths = _voc_paths(folder, call.out or "comp4_det_test_", names)
        _write_voc(paths, records, _image_ids(files, lambda stem: stem))
    say(f"wrote the boxes of {len(files):,} images to {printable(folder)}")


def _records(network: Network, files: Sequence[str]) -> Iterator[Record]:
    for start in range(0, len(files), IMAGES_AT_ONCE):
        for record in network.infer(files[start : start + IMAGES_AT_ONCE], threshold=LEAST_SCORE):
            if "error" not in record:
                yield record


def _coco_id(stem: str) -> object:
    """The number at the end, as in COCO_val2014_000000000042."""
    return int(last) if re.fullmatch("[0-9]+", last := stem.rpartition("_")[2]) else stem


def _image_ids(files: Sequence[str], id_of: Callable[[str], object]) -> dict[str, object]:
    owners: dict[object, str] = {}
    for file in files:
        if (owner := owners.setdefault(own := id_of(Path(file).stem), file)) != file:
            raise Error(
                f"{printable(owner)} and {printable(file)} would both be the image "
                f"{printable(str(own))} in the results; rename one"
            )
    return {file: own for own, file in owners.items()}


def _voc_paths(folder: Path, prefix: str, names: Sequence[str]) -> list[Path]:
    """A class's name may hold signs that a file's may not."""
    safe = [re.sub(r'[\\/:*?"<>|\x00-\x1f]', "_", name) for name in names]
    if len({name.lower() for name in safe}) < len(safe):
        safe = [f"{number}_{name}" for number, name in enumerate(safe)]
    return [folder / f"{prefix}{name}.txt" for name in safe]


def _write_voc(paths: Sequence[Path], records: Iterator[Record], ids: Mapping[str, object]) -> None:
    """Its pixels count from 1."""
    lines: list[list[str]] = [[] for _ in paths]
    for record in records:
        for found in record["predictions"]:
            left, top, width, height = found["box"]
            right, bottom = (
                min(left + width + 1, record["width"]),
                min(top + height + 1, record["height"]),
            )
            numbers = found["score"], max(left + 1, 1), max(top + 1, 1), right, bottom
            lines[found["class"]].append(
                f"{ids[record['file']]} {' '.join(f'{n:f}' for n in numbers)}\n"
            )
    for path, own in zip(paths, lines, strict=True):
        write_text(path, "".join(own))


def _write_coco(
    path: Path, records: Iterator[Record], ids: Mapping[str, object], classes: int
) -> None:
    categories: Sequence[int] = COCO_IDS
    if classes != len(COCO_IDS):
        warn("these are not COCO's 80 classes, so a category_id is its class's number plus 1")
        categories = range(1, classes + 1)
    boxes = (
        {
            "image_id": ids[record["file"]],
            "category_id": categories[found["class"]],
            "bbox": found["box"],
            "score": found["score"],
        }
        for record in records
        for found in record["predictions"]
    )
    write_text(path, "[\n" + ",\n".join(map(json.dumps, boxes)) + "\n]\n")
