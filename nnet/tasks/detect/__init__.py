"""Detection: a box and a class for each object in an image."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, Fault, Place
from nnet._support.settings import Settings
from nnet.data.sources import Source
from nnet.data.targets.boxes import BoxTargets
from nnet.ir.parameter import value_of
from nnet.layers.darknet.detector import OBJECTNESS, Detector
from nnet.layers.layer import KINDS
from nnet.models.graph import Graph
from nnet.recipes.fine_tuning import FineTuning
from nnet.recipes.recipe import Recipe
from nnet.tasks.base import PredictionFilter, Suits, Task, Tile
from nnet.tasks.detect.anchors import box_sizes
from nnet.tasks.detect.neck import yolo_heads
from nnet.tasks.detect.scores import CocoScores
from nnet.tasks.detect.selection import Found, Selection, read_selection, select
from nnet.tasks.detect.tiles import joined
from nnet.tasks.heads import Backbone
from nnet.tasks.scoring import Prediction, name_of, prediction
from nnet.vision import boxes
from nnet.vision.images import size_of
from nnet.vision.preprocess import Preprocess

# For each detection: while it is kept, while its class is ranked, and while it is a candidate.
KEPT_BYTES, RANKING_BYTES, SELECTING_BYTES = 9, 64, 96
FIRST_OBJECTNESS = -4.0  # a logit: nearly every cell is empty


class Detect(Task):
    name, reads = "detect", "boxes"
    metric_titles: ClassVar = {"map50": "mAP50", "map": "mAP50:95"}
    default_metric = "map50"
    column_titles: ClassVar = {"ap50": "AP50", "ap": "AP50:95"}
    options = ("threshold", "flips", "tile")
    tile_overlap = 0.5  # so that some tile sees all of any object of up to half its size
    fine_tuning = FineTuning(
        effort=250,
        epochs=(8, 60),
        batch=8,
        keys={"flip": 1, "saturation": 1.3, "exposure": 1.3, "yolo.jitter": 0.1},
        head_rate=0.004,
        area=1.6,
        enlarges=2,
        keeps_proportions=True,
    )
    csv_columns = (*Task.csv_columns, "left", "top", "width", "height")

    @classmethod
    def suits(cls, graph: Graph, settings: Settings, source: Source | None) -> Suits:
        return Suits.BY_HEAD if graph.detectors else Suits.NO

    @classmethod
    def read_keys(cls, settings: Settings) -> Selection:
        heads = [s for s in settings.layers if issubclass(KINDS.get(s.kind, object), Detector)]
        return read_selection(settings.net, heads)

    @classmethod
    def new_head(cls, backbone: Backbone, classes: int, source: Source, fit: Preprocess) -> Any:
        return yolo_heads(backbone, classes, box_sizes(source, fit), (fit.height, fit.width))

    def start_head(self) -> None:
        super().start_head()
        for scorer in (self.graph.nodes[number].inputs[0] for number in self.graph.detectors):
            biases = value_of(self.graph.nodes[scorer].layer.parameters["bias"])
            biases[OBJECTNESS :: 5 + self.classes] = FIRST_OBJECTNESS

    def __init__(self, graph: Graph, preprocess: Preprocess, settings: Settings) -> None:
        super().__init__(graph, preprocess, settings)
        if graph.detectors != graph.heads:
            text = "a detector cannot have [softmax] or [cost] too, since they need other targets"
            raise Error(Fault(Place(settings.name), text))
        self.targets, self.validated_nodes = BoxTargets(self.classes), ()
        self.selection = self.read_keys(settings)
        self._box_outputs = [graph.outputs.index(number) for number in graph.detectors]

    def check_trainable(self, settings: Settings) -> None:
        """Its heads may differ in size, since each finds its own boxes."""

    def combine_outputs(self, outputs: list[Array]) -> Array:
        parts = [outputs[number] for number in self._box_outputs]
        return np.concatenate(parts, 1) if len(parts) > 1 else parts[0]

    def to_image_coordinates(self, outputs: Array, frames: Array | None) -> Array:
        assert frames is not None
        for output, frame in zip(outputs, frames, strict=True):
            output[:, :4] = boxes.out_of_frame(output[:, :4], frame)
        return outputs

    def ensemble(self, outputs: list[Array]) -> Array:
        """Joins the boxes of all results, so that they compete."""
        return np.concatenate(outputs, 1)

    def scores(self, source: Source) -> CocoScores:
        return CocoScores(self.classes, self.selection, source)

    def scoring_bytes(self, images: int, outputs: int) -> int:
        """A new detector is unsure of everything, and keeps all the boxes that it may."""
        each_class = images * min(CocoScores.most, outputs // (5 + self.classes))
        return each_class * (KEPT_BYTES * self.classes + RANKING_BYTES) + outputs * SELECTING_BYTES

    def prediction_for(
        self, output: Array, image: Any, names: Sequence[str] | None, wanted: PredictionFilter
    ) -> dict[str, Any]:
        return self._record(
            select(output, self._threshold(wanted), self.selection), size_of(image), names
        )

    def prediction_from_tiles(
        self,
        tiles: Iterable[Tile],
        size: Shape,
        names: Sequence[str] | None,
        wanted: PredictionFilter,
    ) -> dict[str, Any]:
        found = joined(
            tiles, size, self.graph.input_shape[1:3], self._threshold(wanted), self.selection
        )
        return self._record(found, size, names)

    def _threshold(self, wanted: PredictionFilter) -> float:
        return self.selection.threshold if wanted.threshold is None else wanted.threshold

    def _record(self, found: Found, size: Shape, names: Sequence[str] | None) -> dict[str, Any]:
        height, width = size[:2]
        corners, sizes = boxes.edges(found.boxes)[0], found.boxes[:, 2:]
        pixels = np.hstack([corners, sizes]) * (width, height, width, height)
        predictions = [
            prediction(int(found.classes[n]), float(found.scores[n]), names)
            | {"box": pixels[n].tolist()}
            for n in np.argsort(-found.scores, kind="stable")
        ]
        return {"width": width, "height": height, "predictions": predictions}

    def format_predictions(self, record: Mapping[str, Any]) -> list[str]:
        return [
            phrase + " [{:.0f} {:.0f} {:.0f} {:.0f}]".format(*found["box"])
            for phrase, found in zip(
                super().format_predictions(record), record["predictions"], strict=True
            )
        ]

    def csv_rows(self, record: Mapping[str, Any]) -> list[list[object]]:
        return [
            [*row, *(round(side, 2) for side in found["box"])]
            for row, found in zip(super().csv_rows(record), record["predictions"], strict=True)
        ]

    def labels_to_draw(
        self, target: Any, names: Sequence[str] | None, size: tuple[int, int]
    ) -> list[Prediction]:
        return [
            {"class": int(row[0]), "name": name_of(int(row[0]), names)}
            | {"box": np.r_[boxes.edges(row[1:])[0], row[3:]] * np.tile(size, 2)}
            for row in target
        ]

    def exported(self, preprocess: Preprocess, recipe: Recipe) -> dict[str, Any]:
        letterbox, factor = preprocess.resize == "letterbox", recipe.data.size_factor
        return {"boxes": {"letterbox": letterbox, **vars(self.selection), "random": factor}}
