"""What validation gathers, and the usual way to gather it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from nnet._support.arrays import Array
from nnet.data import Batch
from nnet.tasks.intervals import Groups, Intervals, bootstrap

Prediction = dict[str, Any]
MOST_MISTAKES = 12  # that a validation keeps for the report


class Mistake(NamedTuple):
    """An image that validation got wrong. Any `boxes` are in fractions of the image."""

    item: int  # of the source
    caption: str
    boxes: Sequence[Prediction] = ()
    mask: Array | None = None  # as predicted


class Details(NamedTuple):
    """What validation found besides its metrics.

    A row of `per_class` has the class, its name, a count, and then figures. `confusion` counts
    pairs of a true class and a predicted one. The worst mistake is first. `measured` has rows of a
    true number and the predicted one, for each name.
    """

    per_class: Sequence[dict[str, Any]] = ()
    confusion: Mapping[tuple[int, int], int] | None = None
    mistakes: Sequence[Mistake] = ()
    measured: Mapping[str, Array] | None = None


class Scores(Protocol):
    """Gathers validation metrics, a batch at a time."""

    def add(self, outputs: Array, batch: Batch) -> None: ...

    def merge(self, other: Self) -> None: ...

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]: ...

    def details(self, names: Sequence[str] | None) -> Details: ...

    def intervals(self, groups: Groups) -> Intervals: ...


# From a batch's outputs and the batch, arrays with an item for each image.
Judge = Callable[[Array, Batch], Mapping[str, Array]]


class ImageScores:
    """Keeps what `judge` says of each image, which includes its "loss". A subclass defines
    `weighted`, from which both the metrics and their intervals follow."""

    def __init__(self, judge: Judge) -> None:
        self._judge: Judge | None = judge
        self._parts = defaultdict[str, list[Array]](list)
        self._joined: dict[str, Array] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Ranks send their scores to each other, and have the judge already."""
        return vars(self) | {"_judge": None}

    def add(self, outputs: Array, batch: Batch) -> None:
        assert self._judge is not None
        for key, values in {"index": batch.indices, **self._judge(outputs, batch)}.items():
            self._parts[key].append(np.array(values))
        self._joined = {}

    def merge(self, other: Self) -> None:
        for key, parts in other._parts.items():
            self._parts[key] += parts
        self._joined = {}

    @property
    def kept(self) -> dict[str, Array]:
        """In the source's order, however many ranks have scored it."""
        if not self._joined:
            order = np.argsort(np.concatenate(self._parts["index"]))
            self._joined = {key: np.concatenate(parts)[order] for key, parts in self._parts.items()}
        return self._joined

    def weighted(self, times: Array) -> dict[str, float]:
        """The metrics, if each image counted so many times."""
        means = {key: values for key, values in self.kept.items() if key not in ("index", "loss")}
        return {key: float(np.average(values, weights=times)) for key, values in means.items()}

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]:
        losses = self.kept["loss"]
        common = {"images": len(losses), "loss": float(losses.mean(dtype=float))}
        return common | self.weighted(np.ones(len(losses)))

    def details(self, names: Sequence[str] | None) -> Details:
        return Details()

    def intervals(self, groups: Groups) -> Intervals:
        return bootstrap(self.weighted, self.kept["index"], groups)

    def worst(self, badness: Array) -> list[int]:
        """The places in `kept` of the images for the report."""
        order = np.argsort(-badness, kind="stable")[:MOST_MISTAKES]
        return order[badness[order] > 0].tolist()


def name_of(number: int, names: Sequence[str] | None) -> str:
    return names[number] if names and number < len(names) else str(number)


def prediction(number: int, score: float, names: Sequence[str] | None) -> Prediction:
    return {"class": number, "name": name_of(number, names), "score": score}


def class_rows(names: Sequence[str] | None, **columns: Array) -> list[dict[str, Any]]:
    """The rows of `Details.per_class`, in which NaN is None."""
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [
        {"class": number, "name": name_of(number, names)}
        | {key: value if value == value else None for key, value in zip(columns, row, strict=True)}
        for number, row in enumerate(rows)
    ]
