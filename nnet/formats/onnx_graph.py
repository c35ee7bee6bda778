"""From traces to ONNX's nodes, for any number of images.

A function is traced for several numbers of images. The graphs may differ only in constants that are
in proportion to that number, which are then worked out from the input's shape.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from nnet._support.arrays import Array, on_host
from nnet._support.errors import Error, located
from nnet.ir.exported import FLOAT, Builder, OnnxNode, OnnxValue
from nnet.ir.parameter import value_of
from nnet.ops.value import Value

DEPENDS_ON_IMAGES = (
    "this cannot be written for any number of images, since it depends on x.shape[0] other than by "
    "sizes that are in proportion to it"
)


def lowered(
    outputs: Sequence[Value],
    given: Mapping[Value, OnnxValue],
    builder: Builder,
    place_of: Callable[[Value], str] | None = None,
) -> list[OnnxValue]:
    """The outputs' forms, from those that are given."""
    needed, waiting = set[Value](), list(outputs)
    while waiting:
        if (value := waiting.pop()) not in needed and value not in given:
            needed.add(value)
            waiting += value.onnx_inputs
    forms = dict(given)
    for value in sorted(needed, key=lambda value: value.order):
        builder.scope = place_of(value) if place_of else ""
        if not value.onnx_inputs:
            forms[value] = builder.value(_numbers_of(value))
            continue
        with located(builder.scope) if place_of else nullcontext():
            if value.onnx is None:
                raise Error("ONNX is for inference, and this uses a layer in training mode")
            forms[value] = value.onnx(*(forms[source] for source in value.onnx_inputs))
    return [forms[value] for value in outputs]


def _numbers_of(constant: Value) -> Array:
    return on_host(
        value_of(constant.parameter) if constant.parameter else constant.tensor.array
    ).astype(np.float32, copy=False)


class Draft(NamedTuple):
    """A graph for one number of images."""

    images: int
    nodes: list[OnnxNode]
    constants: dict[str, Array]

    @classmethod
    def of(cls, images: int, builder: Builder, outputs: Mapping[str, OnnxValue]) -> "Draft":
        """It has only what the outputs need, under their names."""
        nodes = [OnnxNode("Identity", [value.name], name, {}) for name, value in outputs.items()]
        needed = {value.name for value in outputs.values()}
        for node in reversed(builder.nodes):
            if node.output in needed:
                needed.update(node.inputs)
                nodes.append(node)
        constants = {name: array for name, array in builder.constants.items() if name in needed}
        return cls(images, nodes[::-1], constants)


def for_any_images(first: Draft, others: Sequence[Draft], counted_input: str) -> Draft:
    """One graph that does what all of these do. The first axis of that input counts the images."""
    if any(
        other.nodes != first.nodes or other.constants.keys() != first.constants.keys()
        for other in others
    ):
        raise Error(DEPENDS_ON_IMAGES)
    builder, constants, leading = Builder(), {}, []
    builder.scope = "images"
    count = OnnxValue(builder, counted_input).apply("Shape").apply("Gather", 0)
    shapes = {node.inputs[1] for node in first.nodes if node.kind == "Reshape"}
    for name, array in first.constants.items():
        varies = _varying(name, first, others)
        if not varies.any() or (name in shapes and varies.sum() == 1):
            constants[name] = np.where(varies, -1, array) if varies.any() else array
            continue
        factor = count if array.dtype.kind == "i" else count.cast(FLOAT)
        scaled = factor.apply("Mul", np.where(varies, array, 0)).apply(
            "Div", array.dtype.type(first.images)
        )
        leading.append((name, scaled.apply("Add", np.where(varies, 0, array))))
    made = Draft.of(first.images, builder, dict(leading))
    return Draft(first.images, made.nodes + first.nodes, constants | made.constants)


def _varying(name: str, first: Draft, others: Sequence[Draft]) -> Array:
    """Which entries of a constant are in proportion to the images. The rest must be fixed."""
    array, arrays = first.constants[name], [other.constants[name] for other in others]
    if any(other.shape != array.shape for other in arrays):
        raise Error(DEPENDS_ON_IMAGES)
    if all(np.array_equal(other, array, equal_nan=True) for other in arrays):
        return np.zeros((), bool)
    varies = np.any([other != array for other in arrays], 0)
    for other, draft in zip(arrays, others, strict=True):
        expected = np.where(varies, array * (draft.images / first.images), array)
        if not np.allclose(
            other, expected, rtol=1e-6 if array.dtype.kind == "f" else 1e-12, atol=0
        ):
            raise Error(DEPENDS_ON_IMAGES)
    return varies
