"""Pictures of what a network does: filters, activations, its batches, and where it looks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from nnet._support.arrays import Array, on_host
from nnet.data import Batch
from nnet.ir.parameter import value_of
from nnet.layers import Attention, Conv, Softmax
from nnet.layers.darknet.detector import CLASSES, OBJECTNESS
from nnet.learner.learner import Learner
from nnet.learner.predicting import infer, predict
from nnet.models.outlets import patches_of
from nnet.network import Network
from nnet.report.drawing import annotate, as_picture, drawn, overlay
from nnet.tasks.base import PredictionFilter
from nnet.tasks.scoring import Prediction, prediction

MOST_TILES, MOST_SAMPLES = 64, 16
GAP = 2  # pixels between tiles
HEAT = np.array([(0, 0, 80), (130, 30, 130), (240, 90, 40), (255, 240, 120)])  # from cold to hot

Named = Iterator[tuple[str, Image.Image]]


def sheet(tiles: Sequence[Image.Image]) -> Image.Image:
    across, (width, height) = math.ceil(math.sqrt(len(tiles))), np.add(tiles[0].size, GAP).tolist()
    page = Image.new(
        "RGB", (across * width + GAP, math.ceil(len(tiles) / across) * height + GAP), "white"
    )
    for number, tile in enumerate(tiles):
        page.paste(tile, (GAP + number % across * width, GAP + number // across * height))
    return page


def _sized(picture: Image.Image, side: int) -> Image.Image:
    """Enlarged by a whole factor, so that pixels stay square; or shrunk."""
    factor = side // max(picture.size) or side / max(picture.size)
    width, height = (max(1, round(length * factor)) for length in picture.size)
    return picture.resize((width, height), Image.Resampling.NEAREST if factor > 1 else None)


def _stretched(values: Array) -> Array:
    values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    return (values - values.min()) / (np.ptp(values) or 1)


def _convolutions(learner: Learner) -> dict[int, Conv]:
    return {n.section: n.layer for n in learner.model.graph.nodes if isinstance(n.layer, Conv)}


def filters(learner: Learner) -> Named:
    """Grey is zero. Filters on colour are in colour; others show the input that they weigh most."""
    for number, layer in _convolutions(learner).items():
        weight = np.moveaxis(on_host(value_of(layer.parameters["weight"])), 3, 0)[:MOST_TILES]
        if weight.shape[1:3] != (1, 1):
            if weight.shape[3] != 3:
                weight = np.stack([w[..., [np.abs(w).sum((0, 1)).argmax()]] for w in weight])
            tiles = (0.5 + w / (2 * np.abs(w).max() or 1) for w in weight)
            yield f"filters-{number:03}", sheet([_sized(as_picture(tile), 48) for tile in tiles])


def activations(learner: Learner, x: Array) -> Named:
    """Each convolution's first channels for one input, each from its lowest to its highest."""
    numbers = list(_convolutions(learner))
    found = (
        learner.model.outputs(x[None], [learner.model.output_node(n) for n in numbers])
        if numbers
        else []
    )
    for number, (output,) in zip(numbers, found, strict=True):
        if output.shape[:2] != (1, 1):
            maps = (_stretched(output[..., [c]]) for c in range(min(MOST_TILES, output.shape[2])))
            yield f"activations-{number:03}", sheet([_sized(as_picture(m), 112) for m in maps])


def labelled_batch(learner: Learner, batch: Batch) -> Image.Image:
    tiles, task = [], learner.task
    for image, target in zip(batch.images[:MOST_SAMPLES], batch.targets, strict=False):
        tile = _sized(as_picture(image), 320 if task.targets.has_boxes else 192)
        if (mask := task.mask_to_draw(target)) is not None:
            tile = overlay(tile, mask)
        tiles.append(annotate(tile, task.labels_to_draw(target, learner.model.names, tile.size)))
    return sheet(tiles)


def evidence(learner: Learner, x: Array) -> tuple[Array, Prediction] | None:
    """A class-activation map from 0 to 1 for the likeliest class, by Grad-CAM on the last map
    before the layer that scores it. For a detector, that of its best box."""
    graph, (output,) = learner.model.graph, predict(learner, x[None])
    seed, head = np.zeros_like(output), graph.outputs[-1]
    if graph.detectors:
        scores = output[:, OBJECTNESS, None] * output[:, CLASSES]
        box, best = map(int, np.unravel_index(scores.argmax(), scores.shape))
        head = graph.detectors[
            np.searchsorted(np.cumsum([graph.shape(n)[1] for n in graph.detectors]), box, "right")
        ]
        seed[box, [OBJECTNESS, 5 + best]], score = 1, scores[box, best]
    else:
        best, score = int(output.argmax()), output.max()
    scorer = graph.scorer(head)
    spread = [n for n in graph.ancestors(scorer or 0) if math.prod(graph.shape(n)[1:-1]) > 1]
    maps = [n for n in spread if graph.nodes[n].section >= 0]
    # Of a transformer's last tokens, only the first may count. Its last attention reads them all.
    attentions = [n for n in spread if isinstance(graph.nodes[n].layer, Attention)]
    if attentions and len(graph.shape(max(attentions))) == 3 and not graph.detectors:
        maps = [graph.nodes[max(attentions)].inputs[0]]
    if not maps or (learner.pretrained and not graph.heads):
        return None
    layer = graph.nodes[max(maps)].section
    # A sure softmax has no slope left, so a classifier's gradient starts before it.
    is_softmax = isinstance(graph.nodes[head].layer, Softmax)
    to = graph.nodes[graph.nodes[head].inputs[0]].section if is_softmax else None
    run = Network(learner).forward(x[None], training=False, to=to, keep=[layer])
    if not graph.detectors:
        seed = np.zeros_like(run.output[0])
        (np.moveaxis(seed, -1, 0) if is_softmax else seed).flat[best] = 1
    run.backward(seed[None])
    (features,), (gradient,) = run.outputs[layer], run.gradients[layer]
    if features.ndim == 2:
        sides = graph.shape(patches_of(graph, max(maps)))[1:3]
        features, gradient = (
            t[-math.prod(sides) :].reshape(*sides, -1) for t in (features, gradient)
        )
    # A box depends on few cells, which a mean over the map would smear.
    heat = (features * (gradient if graph.detectors else gradient.mean((0, 1)))).sum(-1)
    heat = np.abs(heat) if graph.detectors else heat.clip(0) if heat.max() > 0 else heat
    found = prediction(best, float(score), learner.model.names)
    if not learner.task.predicts_classes:
        found["value"] = found.pop("score")
    return _stretched(heat), found


def class_map(learner: Learner, x: Array) -> Named:
    """The input, and beside it the evidence for its class."""
    if "masks" in learner.task.options:  # a mask shows where each class is
        (record,) = infer(learner, [x], PredictionFilter(1, None))
        picture = _sized(as_picture(x), 448)
        yield "class-activation", sheet([picture, drawn(picture.copy(), record)])
    elif found := evidence(learner, x):
        picture = _sized(as_picture(x), 448)
        heat = np.asarray(
            Image.fromarray(found[0].astype(np.float32)).resize(
                picture.size, Image.Resampling.BILINEAR
            )
        )
        colours = np.stack(
            [np.interp(heat, np.linspace(0, 1, len(HEAT)), part) for part in HEAT.T], -1
        )
        blend = Image.blend(picture, Image.fromarray(colours.astype(np.uint8)), 0.55)
        both = sheet([picture, annotate(blend, [found[1]])])
        yield "class-activation", both
