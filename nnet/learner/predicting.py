"""From files or arrays of any size to a record of predictions for each."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import ArrayLike

from nnet._support.arrays import Array, device_context
from nnet._support.errors import DamagedImage, Error, Fault
from nnet.data.damage import Damage
from nnet.learner.learner import Learner
from nnet.tasks.base import PredictionFilter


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
    outputs = learner.model.outputs(x)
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
    for start in range(0, len(items), size := model.predicted_at_once):
        part = items[start : start + size]
        batch, frames, faults = model.as_inputs_or_faults(part)
        outputs = learner.task.to_image_coordinates(predict(learner, batch), frames)
        for place, (item, output) in enumerate(zip(part, outputs, strict=True)):
            yield faults.get(place) or _record(learner, item, output, wanted)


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
