"""From files or arrays of any size to a record of predictions for each."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnet._support.arrays import Array, device_context
from nnet._support.errors import DamagedImage, Error, Fault, located, printable
from nnet.data.damage import Damage
from nnet.learner.learner import Learner
from nnet.tasks.base import PredictionFilter, Tile
from nnet.vision.images import as_image
from nnet.vision.preprocess import upright_views


def infer(learner: Learner, items: Sequence[Any], wanted: PredictionFilter) -> list[dict[str, Any]]:
    """See Network.infer."""
    learner.task.check_filter(wanted)
    data, records = learner.recipe.data, []
    damage = Damage(data.damaged, data.max_damaged, len(items))
    for item, record in zip(items, records_or_faults(learner, items, wanted), strict=True):
        if isinstance(record, Error):
            damage.skip(record)
            record = {"file": _file_of(item), "predictions": [], "error": str(record)}
        records.append(record)
    return records


def predict(learner: Learner, x: ArrayLike) -> Array:
    outputs = learner.model.outputs(x, learner.task.predicted_nodes)
    with device_context(outputs[0]):
        return learner.task.combine_outputs(outputs)


def records_or_faults(
    learner: Learner, items: Sequence[Any], wanted: PredictionFilter
) -> Iterator[dict[str, Any] | Error]:
    """Each item's record, or what is wrong with it."""
    model = learner.model
    if len(model.input_shape) != 3:
        text = "to read images, [net] needs height, width and channels"
        raise Error(Fault(learner.settings.net.place, text))
    learner.check_has_classes()
    if wanted.tiles:
        yield from (_tiled_record(learner, item, wanted) for item in items)
        return
    for start in range(0, len(items), size := model.predicted_at_once):
        part = items[start : start + size]
        batch, frames, faults = model.as_inputs_or_faults(part)
        outputs = learner.task.to_image_coordinates(predict(learner, batch), frames)
        for place, (item, output) in enumerate(zip(part, outputs, strict=True)):
            yield faults.get(place) or _record(learner, item, output, wanted)


def _tiled_record(learner: Learner, item: Any, wanted: PredictionFilter) -> dict[str, Any] | Error:
    try:
        image = as_image(item)
        with located(printable(_file_of(item) or "an array")):
            tiles = _tiles(learner, image)
            found = learner.task.prediction_from_tiles(
                tiles, image.shape, learner.model.names, wanted
            )
    except Error as error:
        return error
    return {"file": _file_of(item), **found}


def _tiles(learner: Learner, image: Array) -> Iterator[Tile]:
    """Parts of the input's size at the image's own scale, row by row. The last ones end with it."""
    model, overlap = learner.model, learner.task.tile_overlap

    def starts(length: int, side: int) -> list[int]:
        last = max(0, length - side)
        return [*range(0, last, max(1, round(side * (1 - overlap)))), last]

    corners = itertools.product(*map(starts, image.shape[:2], model.input_shape))
    while some := list(itertools.islice(corners, model.predicted_at_once)):
        batch = np.empty((len(some), *model.input_shape), np.float32)
        for slot, (top, left) in zip(batch, some, strict=True):
            part = image[top : top + slot.shape[0], left : left + slot.shape[1]]
            model.preprocess.fill_one(slot, part, upright_views(np.zeros((1, 2)), np.ones((1, 2))))
        yield from (
            Tile(top, left, output)
            for (top, left), output in zip(some, predict(learner, batch), strict=True)
        )


def _record(
    learner: Learner, item: Any, output: Array, wanted: PredictionFilter
) -> dict[str, Any] | Error:
    try:
        return {
            "file": _file_of(item),
            **learner.task.prediction_for(output, item, learner.model.names, wanted),
        }
    except DamagedImage as error:  # a detector reads its size again
        return error


def _file_of(item: object) -> str | None:
    return os.fspath(item) if isinstance(item, str | os.PathLike) else None
