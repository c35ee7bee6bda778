"""Outputs that are plain numbers. Only the loss tells how good they are."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error
from nnet._support.parsers import number, within, word
from nnet._support.settings import Settings
from nnet.data.loader import Loader
from nnet.data.sources import Source, labels_of
from nnet.data.targets.numbers import NumberTargets
from nnet.layers.darknet.crop import Crop
from nnet.layers.heads import Cost
from nnet.layers.loss import Loss
from nnet.models.graph import Graph
from nnet.tasks.base import PredictionFilter, Suits, Task
from nnet.vision.preprocess import Preprocess

MOST_PRINTED = 10  # numbers of an output, in a line


class Numbers(Task):
    name = "numbers"
    metric_titles: ClassVar = {"loss": "loss"}
    default_metric = "loss"
    csv_columns = ("output", "value")
    predicts_classes = False

    @classmethod
    def suits(cls, graph: Graph, settings: Settings, source: Source | None) -> Suits:
        last = graph.last_output
        if isinstance(last.layer, Loss):
            return Suits.NO if last.layer.classifies or graph.detectors else Suits.BY_HEAD
        if graph.detectors or not isinstance(last.layer, Cost):
            return Suits.NO
        # A [cost] serves classes and numbers alike, so the targets tell, unless the metric does.
        if source and settings.net.get("metric", word, "loss") == "loss":
            labels = labels_of(source)
            target = np.asarray(source[0][1] if labels is None else labels[0])
            if target.ndim or target.dtype.kind == "f":
                return Suits.BY_TARGETS
        is_map_or_one_number = graph.classes == 1 or graph.classes != last.shape[-1]
        return Suits.BY_HEAD if is_map_or_one_number else Suits.IF_STATED

    def __init__(self, graph: Graph, preprocess: Preprocess, settings: Settings) -> None:
        super().__init__(graph, preprocess, settings)
        settings.net.get("label_smooth_eps", within(number, 0, 1), 0.0)  # allowed, without effect
        layout = self.target_layout
        like_input = math.prod(layout[:-1]) > 1 or graph.classes == math.prod(graph.input_shape)
        self.targets: NumberTargets = NumberTargets(
            graph.classes,
            layout,
            match_outputs=isinstance(self.head, Cost),
            are_images=like_input and len(graph.input_shape) == 4,
            pixel_range=preprocess.pixel_range,
        )

    def check_loader(self, loader: Loader) -> None:
        super().check_loader(loader)
        for node in self.graph.nodes:
            moves = isinstance(node.layer, Crop) and (
                node.layer.flip or node.shape != self.graph.shape(node.inputs[0])
            )
            if moves and self.targets.are_maps:
                raise Error(
                    f"layer {node.name} would move the images at random, but not their targets, "
                    "which are maps; remove it"
                )

    def prediction_for(
        self, output: Array, image: Any, names: Sequence[str] | None, wanted: PredictionFilter
    ) -> dict[str, Any]:
        return {"predictions": [], "output": output.tolist()}

    def format_predictions(self, record: Mapping[str, Any]) -> list[str]:
        values = np.ravel(record["output"])
        shown = [f"{value:.6g}" for value in values[:MOST_PRINTED]]
        if len(values) > MOST_PRINTED:
            shown.append(f"and {len(values) - MOST_PRINTED:,} more, which --json and --csv give")
        return shown

    def csv_rows(self, record: Mapping[str, Any]) -> list[list[object]]:
        values = np.ravel(record["output"]).tolist()
        return [[index, float(f"{value:.7g}")] for index, value in enumerate(values)]
