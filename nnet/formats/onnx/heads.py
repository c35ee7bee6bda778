"""The heads in ONNX's operators, box decoding included."""

import numpy as np

from nnet import layers
from nnet.formats.onnx.layers import Shapes, as_image, exported
from nnet.formats.onnx.values import Value
from nnet.layers.detector import LARGEST_EXPONENT


@exported.register
def _softmax(layer: layers.Softmax, shapes: Shapes, x: Value) -> Value:
    count = layer.output_shape(shapes[0])[1]
    logits = x.reshape(layer.groups, count // layer.groups) * (1 / layer.temperature)
    return logits.apply("Softmax", axis=2).reshape(count)


@exported.register
def _anchored(layer: layers.Yolo | layers.Region, shapes: Shapes, x: Value) -> Value:
    grid, (_, boxes, numbers) = layer._grid(shapes[0]), layer.output_shape(shapes[0])
    raw = as_image(x, shapes[0]).transpose(0, 2, 3, 1).reshape(boxes, numbers)
    offsets, sizes, objectness, classes = (
        raw.part(2, *ends) for ends in ((0, 2), (2, 4), (4, 5), (5, numbers))
    )
    if isinstance(layer, layers.Yolo) and layer.new_coords:
        growth = sizes * sizes * 4
    else:
        growth = sizes.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT).apply("Exp")
        offsets, objectness = offsets.apply("Sigmoid"), objectness.apply("Sigmoid")
        if isinstance(layer, layers.Region) and layer.softmax:
            classes = classes.apply("Softmax", axis=2)
        elif isinstance(layer, layers.Yolo) or layer.pjreddie:
            classes = classes.apply("Sigmoid")
    if isinstance(layer, layers.Yolo):
        offsets = offsets * layer.scale_x_y - (layer.scale_x_y - 1) / 2
    centres = (offsets + grid.corners) / grid.cells
    return centres.joined(growth * grid.anchors, objectness, classes, axis=2)


@exported.register
def _detection(layer: layers.Detection, shapes: Shapes, x: Value) -> Value:
    cells, flat = layer.side**2, x.apply("Flatten")
    boxes, first = cells * layer.num, cells * layer.classes
    owners = np.arange(boxes) // layer.num
    scores = flat.part(1, 0, first).reshape(cells, layer.classes)
    scores = (scores.apply("Softmax", axis=2) if layer.softmax else scores).apply(
        "Gather", owners, axis=1
    )
    confidences = flat.part(1, first, first + boxes).reshape(boxes, 1)
    places = flat.part(1, first + boxes, first + 5 * boxes).reshape(boxes, 4)
    centres = (places.part(2, 0, 2) + np.stack(divmod(owners, layer.side)[::-1], 1)) / layer.side
    sizes = places.part(2, 2, 4)
    return centres.joined(sizes * sizes if layer.sqrt else sizes, confidences, scores, axis=2)
