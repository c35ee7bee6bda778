"""What every kind of target can do."""

from typing import Any, ClassVar

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, Report
from nnet.data.dataset import Dataset
from nnet.data.loader import Loader
from nnet.data.sources import Arrays, Source, whole


class Targets:
    """A kind of target, for a head of a certain size."""

    has_boxes: ClassVar[bool] = False

    def check_names(self, dataset: Dataset, are_given: bool, report: Report) -> None:
        """Reports class names that show the data to mean something else. With `are_given`, the
        user has listed them."""

    def check_source(self, source: Source, head_location: str, report: Report) -> None:
        """Reports labels that do not fit. `head_location` says where the head's size is set."""

    def check_loader(self, loader: Loader) -> None:
        """Refuses a loader whose batches would be misread."""

    def from_user(self, targets: Any) -> Any:
        """A batch's targets as a loader would give them, from those that a user passes to a
        step."""
        return targets

    def encode(self, targets: Any, images: int) -> Array:
        """A batch's targets, checked, and as the one array that the heads take."""
        raise NotImplementedError

    def random(self, rng: "np.random.Generator", images: int) -> Array:
        """Made-up targets for `encode`, to time a step without data."""
        raise NotImplementedError


def check_layout(given: Shape, layout: Shape) -> None:
    """Equally many numbers in another order would be compared with the wrong outputs."""
    theirs, ours = ([side for side in shape if side > 1] for shape in (given, layout))
    if min(len(theirs), len(ours)) > 1 and theirs != ours:
        raise Error(
            f"each target has shape {given}, but the head compares it with {layout}; transpose "
            "the targets to that"
        )


def rows_of(source: Source) -> Array | None:
    """The targets, if they are an array with a row of several numbers for each image."""
    base = whole(source, np.arange(0))[0]
    has_rows = isinstance(base, Arrays) and base.labels.ndim == 2 and base.labels.shape[1] > 1
    return base.labels if isinstance(base, Arrays) and has_rows else None
