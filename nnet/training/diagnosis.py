"""Finds where a loss that is not finite came from."""

from typing import NamedTuple

import numpy as np

from nnet._support.arrays import Array
from nnet.data import Batch
from nnet.data.sources import Source, describe
from nnet.learner.learner import Learner

MOST_NAMED = 3  # images


class Diagnosis(NamedTuple):
    """Why a loss is not finite. `clause` continues "the loss is nan". Among ranks, the diagnosis
    with the highest `certainty` is kept."""

    clause: str
    certainty: int
    blames_data: bool = False


def diagnose(learner: Learner, source: Source, batch: Batch) -> Diagnosis:
    """Images are named only if they are at fault."""
    targets = batch.targets
    if learner.task.reads == "measurements":  # where NaN stands for an empty cell
        targets = np.where(np.isnan(targets), 0, targets)
    for what, values in (("pixels", batch.images), ("targets", targets)):
        if len(faulty := np.unique(batch.indices[_not_finite(values)])):
            named = "; ".join(describe(source, index) for index in faulty[:MOST_NAMED])
            more = f"; and {len(faulty) - MOST_NAMED} more" * (len(faulty) > MOST_NAMED)
            return Diagnosis(f" (there are {what} that are not finite in {named}{more})", 2, True)
    images = learner.model.from_loader(batch.images[: learner.model.predicted_at_once])
    outputs = zip(
        learner.model.graph.nodes, learner.model.runner.inspect(images, None), strict=True
    )
    first = next((node for node, (y, _) in outputs if not np.isfinite(y).all()), None)
    return Diagnosis(f", first in layer {first.name}", 1) if first else Diagnosis("", 0)


def _not_finite(items: Array) -> Array:
    return np.array([not np.isfinite(np.asarray(item, float)).all() for item in items], bool)
