"""Segmentation: a class for each pixel."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, Fault, printable
from nnet._support.parsers import integer, list_of
from nnet._support.settings import Settings
from nnet.data import Batch, Dataset
from nnet.data.dataset import splits_of
from nnet.data.sources import Source
from nnet.data.sources.masked import masked_of
from nnet.data.sources.reading import MaskCoding
from nnet.data.targets.masks import MaskTargets, classes_in, mask_in
from nnet.layers import Layer
from nnet.layers.sizing import Enlarge
from nnet.layers.task_heads import MaskHead
from nnet.models.graph import Graph
from nnet.recipes.fine_tuning import FineTuning
from nnet.tasks.base import PredictionFilter, Suits, Task, Tile
from nnet.tasks.heads import Backbone, with_head
from nnet.tasks.scoring import Prediction, Scores, name_of
from nnet.tasks.segment.decoder import decoder
from nnet.tasks.segment.scores import MaskScores, overlaps
from nnet.tasks.segment.tiles import stitched
from nnet.vision import masks
from nnet.vision.images import size_of
from nnet.vision.preprocess import Preprocess

PREVIEW = 256  # pixels of the longer side of a mask that the report may show
CLASSES_PER_AREA, MOST_AREA = (
    4,
    3,
)  # a scene of many classes has small things, and needs more pixels


class Segment(Task):
    name, reads = "segment", "masks"
    metric_titles: ClassVar = {
        "miou": "mIoU",
        "dice": "Dice",
        "pixel_accuracy": "pixel accuracy",
        "loss": "loss",
    }
    default_metric = "miou"
    column_titles: ClassVar = {"iou": "IoU", "dice": "Dice"}
    options = ("flips", "tile", "masks")
    csv_columns = ("class", "name", "pixels", "share")
    fine_tuning = FineTuning(
        effort=80, epochs=(3, 30), batch=8, keys={"flip": 1}, head_rate=0.006, enlarges=1
    )

    @classmethod
    def suits(cls, graph: Graph, settings: Settings, source: Source | None) -> Suits:
        return Suits.BY_HEAD if isinstance(graph.last_output.layer, MaskHead) else Suits.NO

    @classmethod
    def read_keys(cls, settings: Settings) -> MaskCoding:
        values = settings.net.get("mask_values", list_of(integer), None) or ()
        return MaskCoding(values, settings.net.get("mask_colours", list_of(_colour), ()))

    @classmethod
    def with_head(cls, graph: Graph, settings: Settings) -> Graph:
        return with_head(graph, MaskHead(), takes_logistic=True, joint=_to_input_size)

    @classmethod
    def outputs_for(cls, dataset: Dataset, settings: Settings) -> int:
        ignored = settings.net.get("ignore_label", integer, None)
        count = max(classes_in(source, ignored) for source in splits_of(dataset).values())
        if count < 2:
            raise Error(
                "the masks have a single class, so there is nothing to tell apart; in arrays, "
                f"number the classes from 0, since pixels of {masks.IGNORED} do not count"
            )
        return count

    @classmethod
    def keys_from(cls, dataset: Dataset, settings: Settings) -> dict[str, str | None]:
        if not (masked := masked_of(dataset.train)):
            return {}
        return {
            "mask_values": ",".join(map(str, masked.coding.values)) or None,
            "mask_colours": ",".join(f"{colour:06x}" for colour in masked.coding.colours) or None,
        }

    @classmethod
    def fine_tuning_for(cls, classes: int) -> FineTuning:
        area = min(max(classes / CLASSES_PER_AREA, 1), MOST_AREA)
        return replace(super().fine_tuning_for(classes), area=area)

    @classmethod
    def new_head(cls, backbone: Backbone, classes: int, source: Source, fit: Preprocess) -> Any:
        return MaskHead()(decoder(backbone, classes))

    def start_head(self) -> None:
        """It stays random. From zero, all of the decoder's channels would learn the same."""

    def __init__(self, graph: Graph, preprocess: Preprocess, settings: Settings) -> None:
        super().__init__(graph, preprocess, settings)
        self.coding, ignored = (
            self.read_keys(settings),
            settings.net.get("ignore_label", integer, None),
        )
        self.targets: MaskTargets = MaskTargets(self.classes, graph.input_shape[1:3], ignored)
        if self.classes > masks.IGNORED:
            raise Error(f"a mask can have {masks.IGNORED} classes, not {self.classes:,}")

    def check_trainable(self, settings: Settings) -> None:
        if self.classes < 2:
            text = (
                "a mask needs an output for each class, the background too, and there is only one"
            )
            raise Error(Fault(settings.layers[-1].place, text, "add --fit-classes"))

    def mask_for(self, output: Array, size: Shape) -> Array:
        """An image's mask, at its own height and width."""
        return masks.likeliest(output[self.preprocess.window(size)], size)

    def scores(self, source: Source) -> Scores:
        return MaskScores(partial(self._judge_masks, source))

    def _judge_masks(self, source: Source, outputs: Array, batch: Batch) -> Mapping[str, Array]:
        counts, previews = [], np.empty(len(outputs), object)
        for number, (output, index) in enumerate(zip(outputs, batch.indices.tolist(), strict=True)):
            truth = mask_in(source, index, self.targets.ignore_label)
            found = self.mask_for(output, truth.shape)
            counts.append(overlaps(truth, found, self.classes))
            step = -(-max(found.shape) // PREVIEW)
            previews[number] = (
                found[step // 2 :: step, step // 2 :: step].copy()
                if min(found.shape) > step
                else found
            )
        return {**self.judge(outputs, batch), "overlaps": np.array(counts), "previews": previews}

    def to_image_coordinates(self, outputs: Array, frames: Array | None) -> Array:
        is_mirrored = frames is not None and (frames[:, 2] < 0).any()
        return outputs[:, :, ::-1] if is_mirrored else outputs

    def ensemble(self, outputs: list[Array]) -> Array:
        if len({output.shape for output in outputs}) > 1:
            raise Error("to score masks together, the models need the same height and width")
        return super().ensemble(outputs)

    def prediction_for(
        self, output: Array, image: Any, names: Sequence[str] | None, wanted: PredictionFilter
    ) -> dict[str, Any]:
        return _record(self.mask_for(output, size_of(image)), names)

    def prediction_from_tiles(
        self,
        tiles: Iterable[Tile],
        size: Shape,
        names: Sequence[str] | None,
        wanted: PredictionFilter,
    ) -> dict[str, Any]:
        return _record(stitched(tiles, size), names)

    def format_predictions(self, record: Mapping[str, Any]) -> list[str]:
        return [f"{printable(p['name'])} {p['share']:.1%}" for p in record["predictions"]]

    def csv_rows(self, record: Mapping[str, Any]) -> list[list[object]]:
        return [
            [p["class"], p["name"], p["pixels"], float(f"{p['share']:.6g}")]
            for p in record["predictions"]
        ]

    def labels_to_draw(
        self, target: Any, names: Sequence[str] | None, size: tuple[int, int]
    ) -> list[Prediction]:
        return [
            {"class": n, "name": name_of(n, names)}
            for n in np.unique(target).tolist()
            if 0 < n < masks.IGNORED
        ]

    def mask_to_draw(self, target: Any) -> Array:
        return masks.as_masks(target, 2, self.targets.ignore_label)

    @property
    def mask_coding(self) -> MaskCoding:
        return self.coding


def _colour(text: str) -> int:
    if not re.fullmatch("[0-9a-fA-F]{6}", text):
        raise Error("expected colours of six hexadecimal digits, such as ff0000, without a #")
    return int(text, 16)


def _to_input_size(graph: Graph) -> Layer | None:
    """Checks that a graph ends in a map, and gives the layer that enlarges it, if it needs one."""
    shape, image = graph.nodes[-1].shape, graph.input_shape
    if len(shape) != 4 or len(image) != 4 or shape[1:3] == (1, 1) != image[1:3]:
        raise Error(
            "it needs a network that ends in a map of scores, as the shipped cfg unet does, or a "
            "pretrained backbone such as hf:timm/resnet18.a1_in1k"
        )
    return None if shape[1:3] == image[1:3] else Enlarge()


def _record(mask: Array, names: Sequence[str] | None) -> dict[str, Any]:
    """The classes that have pixels, the largest first."""
    counts, (height, width) = masks.counts_in(mask), mask.shape
    predictions = [
        {
            "class": n,
            "name": name_of(n, names),
            "pixels": int(counts[n]),
            "share": int(counts[n]) / mask.size,
        }
        for n in np.argsort(-counts, kind="stable").tolist()
        if counts[n]
    ]
    return {"width": width, "height": height, "predictions": predictions, "mask": mask}
