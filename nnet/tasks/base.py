"""What a Task is: a kind of target, a head, metrics, and the form of a prediction."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nnet._support.arrays import Array, Shape, assign
from nnet._support.errors import Error, Fault, printable, warn
from nnet._support.parsers import number, one_of, within
from nnet._support.settings import Settings
from nnet.data import Batch, Dataset
from nnet.data.loader import Loader
from nnet.data.sources import Source
from nnet.data.sources.reading import MaskCoding
from nnet.data.targets.base import Targets
from nnet.data.targets.classes import count_classes
from nnet.ir.parameter import value_of
from nnet.layers import Linear
from nnet.layers.base import passes_input_on
from nnet.layers.heads import Softmax
from nnet.layers.loss import UserHead, head_of
from nnet.layers.task_heads import RowHead
from nnet.models.graph import Graph
from nnet.recipes.fine_tuning import FineTuning
from nnet.recipes.recipe import Recipe
from nnet.tasks.heads import Backbone
from nnet.tasks.scoring import ImageScores, Prediction, Scores, name_of, prediction
from nnet.vision.preprocess import Preprocess


class PredictionFilter(NamedTuple):
    """Which predictions are wanted: a classifier's `top`, and none below `threshold`."""

    top: int
    threshold: float | None
    tiles: bool = False  # an image is not resized, but covered with tiles of the input's size


class Tile(NamedTuple):
    """The network's output for a part of a large image. The part may jut out of a small one."""

    top: int
    left: int
    output: Array


class Suits(IntEnum):
    """How surely a task is the one that is meant. Unless one is stated, the surest is chosen."""

    NO = 0  # the network's head cannot do it
    IF_STATED = 1  # only when task= names it
    BY_DEFAULT = 2
    BY_HEAD = 3  # the head is meant for it
    BY_TARGETS = 4  # the data's targets are meant for it


# From (N, outputs) scores and targets, each image's loss and its gradient.
RowLoss = Callable[[Array, Array], tuple[Array, Array]]
TASKS: dict[str, type["Task"]] = {}


class Task:
    """A subclass with a `name` is a task that `task=` can state.

    It defines `suits` and `prediction_for`, and its constructor sets `targets` to one of the kinds
    in nnet.data.targets. For metrics that are means over the images, it defines `measure`. For
    others, or for figures by class and mistakes in the report, it defines `scores`. The remaining
    methods suit a network with one head.
    """

    name: ClassVar[str]
    reads: ClassVar[str] = "classes"  # the kind of target that it takes from files
    fine_tuning: ClassVar[FineTuning | None] = None  # None if it has no head for a backbone
    metric_titles: ClassVar[Mapping[str, str]]  # in the order in which they are shown
    default_metric: ClassVar[str]  # chooses the best checkpoint, unless metric= names another
    lower_is_better: ClassVar[Collection[str]] = ("loss",)
    column_titles: ClassVar[Mapping[str, str]] = {}  # of Details.per_class, if not their keys
    # Those of "top", "threshold", "flips", "crops", "tile" and "masks" that apply to it.
    options: ClassVar[Collection[str]] = ()
    csv_columns: ClassVar[Sequence[str]] = ("class", "name", "score")
    predicts_classes: ClassVar[bool] = True

    keys_of_classes: ClassVar[Collection[str]] = ()  # of [net]; they go when the classes change
    tile_overlap: ClassVar[float] = 0.25  # of a side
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
        self.graph, self.preprocess, last = graph, preprocess, graph.last_output
        self.classes = graph.classes  # that can have names; by default, one for each output
        self.metric = settings.net.get("metric", one_of(self.metric_titles), self.default_metric)
        if isinstance(last.layer, RowHead):  # which may stand on a classifier's cfg
            settings.net.get("label_smooth_eps", within(number, 0, 1), 0.0)
        self.head = head_of(last.layer) or Softmax()
        # The nodes whose outputs prediction and validation read, if not the graph's own.
        self.predicted_nodes: Sequence[int] = ()
        self.validated_nodes: Sequence[int] = (
            last.inputs[:1] if isinstance(self.head, UserHead) else ()
        )

    @property
    def target_layout(self) -> Shape:
        """The shape of what the head compares with one image's target."""
        last = self.graph.last_output
        *sides, channels = (
            self.graph.shape(last.inputs[0]) if head_of(last.layer) else last.shape
        )[1:]
        # A softmax reads a map channel by channel.
        return (channels, *sides) if isinstance(last.layer, Softmax) else (*sides, channels)

    # Fitting a network to the task and to the data

    @classmethod
    def with_head(cls, graph: Graph, settings: Settings) -> Graph:
        """The graph with the head that the task needs, if the task brings its own."""
        return graph

    @classmethod
    def outputs_for(cls, dataset: Dataset, settings: Settings) -> int:
        """The number of classes, in data that has no names for them."""
        return count_classes(dataset)

    @classmethod
    def keys_from(cls, dataset: Dataset, settings: Settings) -> dict[str, str | None]:
        """The keys of [net] in which a model keeps what it must know of its training data."""
        return {}

    @classmethod
    def fine_tuning_for(cls, classes: int) -> FineTuning:
        assert cls.fine_tuning is not None
        return cls.fine_tuning

    @classmethod
    def new_head(cls, backbone: Backbone, classes: int, source: Source, fit: Preprocess) -> Any:
        """Calls layers on a backbone, as nnet.build's function does. It may leave out the head
        that `with_head` adds."""
        return Linear(classes)(backbone.summary)

    def start_head(self) -> None:
        """Gives a new head its first weights. At zero, no noise flows back into the backbone."""
        for scorer in map(self.graph.scorer, self.graph.heads):
            assert scorer is not None
            assign(value_of(self.graph.nodes[scorer].layer.parameters["weight"]), 0)

    # Training

    @property
    def row_loss(self) -> RowLoss | None:
        """The loss as a function of a row of scores, if a last layer can be solved for it."""
        return self.head.compare if isinstance(self.head, RowHead) else None

    def check_trainable(self, settings: Settings) -> None:
        for head in (self.graph.nodes[index] for index in self.graph.heads):
            if (size := math.prod(head.shape)) != self.graph.classes:
                text = f"this head has {size} outputs and the last layer {self.graph.classes}"
                fix = "they share their targets, so make them equal"
                raise Error(Fault(settings.layers[head.section].place, text, fix))

    def check_loader(self, loader: Loader) -> None:
        self.targets.check_loader(loader)

    # Validation

    def scores(self, source: Source) -> Scores:
        return ImageScores(self.judge)

    def judge(self, outputs: Array, batch: Batch) -> Mapping[str, Array]:
        """Each image's loss, and what `measure` says of it."""
        targets = self.targets.encode(batch.targets, len(outputs))
        outputs, losses = self.head.validation_loss(outputs, targets)
        return {"loss": losses, **self.measure(outputs, targets)}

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
            warn(f"the task {self.name} predicts no scores, so the threshold has no effect")
        if wanted.tiles and "tile" not in self.options:
            raise Error(f"tiles are for masks and boxes, not for the task {self.name}")

    def prediction_for(
        self, output: Array, image: Any, names: Sequence[str] | None, wanted: PredictionFilter
    ) -> dict[str, Any]:
        """What `infer` says of one image: its "predictions", best first, and anything else.

        The default ways to show them expect each to be made by `prediction`, below.
        """
        raise NotImplementedError

    def prediction_from_tiles(
        self,
        tiles: Iterable[Tile],
        size: Shape,
        names: Sequence[str] | None,
        wanted: PredictionFilter,
    ) -> dict[str, Any]:
        """`prediction_for` an image of this height and width, whose tiles come row by row."""
        raise NotImplementedError

    def format_predictions(self, record: Mapping[str, Any]) -> list[str]:
        """A record in a few words for each prediction, as `nnet predict` prints it."""
        is_raw = isinstance(self.head, UserHead) and passes_input_on(self.head.layer)
        form = ".4g" if is_raw else ".1%"  # a loss without `predict` leaves the scores as they are
        return [f"{printable(p['name'])} {p['score']:{form}}" for p in record["predictions"]]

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

    def mask_to_draw(self, target: Any) -> Array | None:
        return None

    @property
    def mask_coding(self) -> MaskCoding:
        """That of its training masks, if it had such."""
        return MaskCoding()

    def exported(self, preprocess: Preprocess, recipe: Recipe) -> dict[str, Any]:
        """What an ONNX file's reader needs to know, besides the names and the preprocessing."""
        return {}
