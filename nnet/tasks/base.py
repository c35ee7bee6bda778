"""What differs between classifying and detecting: targets, scores, and the form of predictions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from nnet._support.arrays import Array
from nnet._support.errors import Report
from nnet.data import Batch
from nnet.data.sources import Source

Prediction = dict[str, Any]

MISTAKES = 12  # that scores remember


class Mistake(NamedTuple):
    """`boxes` are predictions, with boxes as fractions of the image."""

    item: int  # of the source
    caption: str
    boxes: Sequence[Prediction] = ()


class Details(NamedTuple):
    """`confusion` counts pairs of a true class and a predicted one. The worst mistake is first."""

    per_class: Sequence[dict[str, Any]] = ()
    confusion: Mapping[tuple[int, int], int] | None = None
    mistakes: Sequence[Mistake] = ()


class Scores(Protocol):
    """Gathers validation metrics, a batch at a time."""

    def add(self, outputs: Array, batch: Batch) -> None: ...

    def merge(self, other: Self) -> None: ...

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]: ...

    def details(self, names: Sequence[str] | None) -> Details: ...


class Choice(NamedTuple):
    """Which predictions are wanted: a classifier's `top`, and none below `threshold`."""

    top: int
    threshold: float | None


class Task:
    classes: int
    judged: Sequence[int] = ()  # the nodes that validation reads, if not the outputs

    def check_labels(self, source: Source, outputs: str, report: Report) -> None:
        """`outputs` says where the number of classes is set."""
        raise NotImplementedError

    def encode(self, targets: ArrayLike, images: int) -> Array:
        """A user's targets, as the heads take them."""
        raise NotImplementedError

    def random_targets(self, rng: "np.random.Generator", images: int) -> Array:
        raise NotImplementedError

    def joined(self, outputs: list[Array]) -> Array:
        """What `predict` gives, from all of the graph's outputs."""
        raise NotImplementedError

    def of_images(self, outputs: Array, frames: Array | None) -> Array:
        """`joined`'s result in terms of the original images, and so alike for all networks."""
        raise NotImplementedError

    def ensemble(self, outputs: list[Array]) -> Array:
        """From several results of `of_images`."""
        raise NotImplementedError

    def scores(self, source: Source) -> Scores:
        raise NotImplementedError

    def scoring_bytes(self, images: int, outputs: int) -> int:
        """The most that scoring so many images holds, if each has so many numbers as its output."""
        return 0

    def check_choice(self, choice: Choice) -> None:
        """Warns of a choice that cannot apply."""

    def record(
        self, output: Array, image: Any, names: Sequence[str] | None, choice: Choice
    ) -> dict[str, Any]:
        """One image's `predictions`, best first, and what else a reader of them needs."""
        raise NotImplementedError


def name_of(number: int, names: Sequence[str] | None) -> str:
    return names[number] if names and number < len(names) else str(number)


def prediction(number: int, score: float, names: Sequence[str] | None) -> Prediction:
    return {"class": number, "name": name_of(number, names), "score": score}
