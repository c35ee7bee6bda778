"""What a Task is: a kind of target, a head, metrics, and the form of a prediction."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, Fault, printable, warn
from nnet._support.parsers import one_of
from nnet._support.settings import Settings
from nnet.data import Batch
from nnet.data.loader import Loader
from nnet.data.sources import Source
from nnet.data.targets.base import Targets
from nnet.layers.heads import Softmax
from nnet.layers.loss import UserHead, head_of
from nnet.models.graph import Graph
from nnet.recipes.recipe import Recipe
from nnet.vision.preprocess import Preprocess

Prediction = dict[str, Any]

MOST_MISTAKES = 12  # that a validation keeps for the report


class Mistake(NamedTuple):
    """An image that validation got wrong. Any `boxes` are in fractions of the image."""

    item: int  # of the source
    caption: str
    boxes: Sequence[Prediction] = ()


class Details(NamedTuple):
    """What validation found besides its metrics.

    A row of `per_class` has the class, its name, a count, and then figures. `confusion` counts
    pairs of a true class and a predicted one. The worst mistake is first.
    """

    per_class: Sequence[dict[str, Any]] = ()
    confusion: Mapping[tuple[int, int], int] | None = None
    mistakes: Sequence[Mistake] = ()


class Scores(Protocol):
    """Gathers validation metrics, a batch at a time."""

    def add(self, outputs: Array, batch: Batch) -> None: ...

    def merge(self, other: Self) -> None: ...

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]: ...

    def details(self, names: Sequence[str] | None) -> Details: ...


class PredictionFilter(NamedTuple):
    """Which predictions are wanted: a classifier's `top`, and none below `threshold`."""

    top: int
    threshold: float | None


class Suits(IntEnum):
    """How surely a task is the one that is meant. Unless one is stated, the surest is chosen."""

    NO = 0  # the network's head cannot do it
    IF_STATED = 1  # only when task= names it
    BY_DEFAULT = 2
    BY_HEAD = 3  # the head is meant for it
    BY_TARGETS = 4  # the data's targets are meant for it


TASKS: dict[str, type["Task"]] = {}


class Task:
    """A subclass with a `name` is a task that `task=` can state.

    It defines `suits` and `prediction_for`, and its constructor sets `targets` to one of the kinds
    in nnet.data.targets. For metrics that are means over the images, it defines `measure`. For
    others, or for figures by class and mistakes in the report, it defines `scores`. The remaining
    methods suit a network with one head.
    """

    name: ClassVar[str]
    metric_titles: ClassVar[Mapping[str, str]]  # in the order in which they are shown
    default_metric: ClassVar[str]  # chooses the best checkpoint, unless metric= names another
    lower_is_better: ClassVar[Collection[str]] = ("loss",)
    column_titles: ClassVar[Mapping[str, str]] = {}  # of Details.per_class, if not their keys
    # Those of "top", "threshold", "flips" and "crops" that apply to it.
    options: ClassVar[Collection[str]] = ()
    csv_columns: ClassVar[Sequence[str]] = ("class", "name", "score")
    predicts_classes: ClassVar[bool] = True

    targets: Targets
    chosen_by_targets = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            TASKS[cls.name] = cls

    @classmethod
    def suits(cls, graph: Graph, settings: Settings, source: Source | None) -> Suits:
        """How well the task suits a network. `source` is the training data, once that is open."""
        raise NotImplementedError

    @classmethod
    def read_keys(cls, settings: Settings) -> Any:
        """Reads the keys that only this task has. `nnet check` calls it even without a graph."""

    def __init__(self, graph: Graph, preprocess: Preprocess, settings: Settings) -> None:
        self.graph, last = graph, graph.last_output
        self.classes = graph.classes  # that can have names; by default, one for each output
        self.metric = settings.net.get("metric", one_of(self.metric_titles), self.default_metric)
        self.head = head_of(last.layer) or Softmax()
        # The nodes whose outputs validation reads, if not the graph's own.
        self.validated_nodes = last.inputs[:1] if isinstance(self.head, UserHead) else ()

    @property
    def target_layout(self) -> Shape:
        """The shape of what the head compares with one image's target."""
        last = self.graph.last_output
        *sides, channels = (
            self.graph.shape(last.inputs[0]) if head_of(last.layer) else last.shape
        )[1:]
        # A softmax reads a map channel by channel.
        return (channels, *sides) if isinstance(last.layer, Softmax) else (*sides, channels)

    # Training

    def check_trainable(self, settings: Settings) -> None:
        for head in (self.graph.nodes[number] for number in self.graph.heads):
            if (size := math.prod(head.shape)) != self.graph.classes:
                text = f"this head has {size} outputs and the last layer {self.graph.classes}"
                fix = "they share their targets, so make them equal"
                raise Error(Fault(settings.layers[head.section].place, text, fix))

    def check_loader(self, loader: Loader) -> None:
        self.targets.check_loader(loader)

    # Validation

    def scores(self, source: Source) -> Scores:
        return MeanScores(self)

    def measure(self, outputs: Array, targets: Array) -> Mapping[str, Array]:
        """Each image's value of each metric but the loss. Validation reports their means.

        `outputs` are the network's for a batch, and `targets` what `self.targets.encode` gives.
        """
        return {}

    def scoring_bytes(self, images: int, outputs: int) -> int:
        """The peak memory for scoring so many images, each with so many output values."""
        return 0

    def ensemble(self, outputs: list[Array]) -> Array:
        """One result from several of `to_image_coordinates`, which are for the same images."""
        return np.mean([output.reshape(outputs[0].shape) for output in outputs], 0)

    # Prediction

    def combine_outputs(self, outputs: list[Array]) -> Array:
        """What `Network.predict` returns, from all of the graph's outputs."""
        return outputs[-1]

    def to_image_coordinates(self, outputs: Array, frames: Array | None) -> Array:
        """Undoes the resizing of the images, so that different networks' outputs can be
        combined."""
        return outputs

    def check_filter(self, wanted: PredictionFilter) -> None:
        if wanted.threshold is not None and "threshold" not in self.options:
            warn("this network predicts numbers and no scores, so the threshold has no effect")

    def prediction_for(
        self, output: Array, image: Any, names: Sequence[str] | None, wanted: PredictionFilter
    ) -> dict[str, Any]:
        """What `infer` says of one image: its "predictions", best first, and anything else.

        The default ways to show them expect each to be made by `prediction`, below.
        """
        raise NotImplementedError

    def format_predictions(self, record: Mapping[str, Any]) -> list[str]:
        """A record in a few words for each prediction, as `nnet predict` prints it."""
        return [f"{printable(p['name'])} {p['score']:.1%}" for p in record["predictions"]]

    def csv_rows(self, record: Mapping[str, Any]) -> list[list[object]]:
        """A record as rows of `csv_columns`."""
        return [[p["class"], p["name"], round(p["score"], 6)] for p in record["predictions"]]

    def labels_to_draw(
        self, target: Any, names: Sequence[str] | None, size: tuple[int, int]
    ) -> list[Prediction]:
        """One target of a batch, for a picture of this width and height."""
        if isinstance(target, np.integer):
            return [{"class": int(target), "name": name_of(int(target), names)}]
        if np.shape(target) != (self.graph.classes,):
            return []
        return [prediction(n, target[n], names) for n in np.argsort(-target)[:2] if target[n] > 0]

    def exported(self, preprocess: Preprocess, recipe: Recipe) -> dict[str, Any]:
        """What an ONNX file's reader needs to know, besides the names and the preprocessing."""
        return {}


class MeanScores:
    """The means of the loss, and of what a task's `measure` gives."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._images, self._sums = 0, defaultdict[str, float](float)

    def __getstate__(self) -> dict[str, Any]:
        """Ranks send their scores to each other, and have the task already."""
        return vars(self) | {"_task": None}

    def add(self, outputs: Array, batch: Batch) -> None:
        targets = self._task.targets.encode(batch.targets, len(outputs))
        outputs, losses = self._task.head.validation_loss(outputs, targets)
        self._images += len(outputs)
        for key, values in {"loss": losses, **self._task.measure(outputs, targets)}.items():
            self._sums[key] += float(np.sum(values, dtype=float))

    def merge(self, other: Self) -> None:
        self._images += other._images
        for key, total in other._sums.items():
            self._sums[key] += total

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]:
        return {"images": self._images} | {k: v / self._images for k, v in self._sums.items()}

    def details(self, names: Sequence[str] | None) -> Details:
        return Details()


def name_of(number: int, names: Sequence[str] | None) -> str:
    return names[number] if names and number < len(names) else str(number)


def prediction(number: int, score: float, names: Sequence[str] | None) -> Prediction:
    return {"class": number, "name": name_of(number, names), "score": score}
