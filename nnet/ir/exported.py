"""ONNX's graph as plain values, written as arithmetic."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nnet._support.arrays import Array, Shape, on_host

FLOAT, INT64, BOOL = 1, 7, 9  # ONNX's numbers for types
END = 2**62  # of a slice that has none


class OnnxNode(NamedTuple):
    kind: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


class Builder:
    def __init__(self) -> None:
        self.scope = ""
        self.nodes: list[OnnxNode] = []
        self.constants: dict[str, Array] = {}

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> OnnxValue:
        """An input is an OnnxValue, numbers, or None to leave it out."""
        names = ["" if x is None else self.value(x).name for x in inputs]
        name = f"{self.scope}/{kind}.{len(self.nodes)}"
        self.nodes.append(OnnxNode(kind, names, name, attributes))
        return OnnxValue(self, name)

    def value(self, values: Any) -> OnnxValue:
        if isinstance(values, OnnxValue):
            return values
        array, name = np.asarray(on_host(values)), f"{self.scope}/constant.{len(self.constants)}"
        kind = np.int64 if array.dtype.kind == "i" else np.float32
        self.constants[name] = array.astype(kind, copy=False)
        return OnnxValue(self, name)


@dataclass(frozen=True)
class OnnxValue:
    """ONNX's windows need channels first. A map that one has made remembers its `planes`, so that
    the next can do without transposing it twice."""

    builder: Builder
    name: str
    planes: OnnxValue | None = None

    @property
    def constant(self) -> Array | None:
        return self.builder.constants.get(self.name)

    def apply(self, kind: str, *others: Any, **attributes: Any) -> OnnxValue:
        return self.builder.node(kind, self, *others, **attributes)

    def _with(self, kind: str, other: Any) -> OnnxValue:
        operand = other if isinstance(other, OnnxValue) else np.asarray(on_host(other), float)
        return self.apply(kind, operand)

    def __add__(self, other: Any) -> OnnxValue:
        return self._with("Add", other)

    def __sub__(self, other: Any) -> OnnxValue:
        return self._with("Sub", other)

    def __mul__(self, other: Any) -> OnnxValue:
        return self._with("Mul", other)

    def __truediv__(self, other: Any) -> OnnxValue:
        return self._with("Div", other)

    def clip(self, low: float, high: float) -> OnnxValue:
        return self.apply("Clip", float(low), float(high))

    def cast(self, kind: int) -> OnnxValue:
        return self.apply("Cast", to=kind)

    def reshape(self, *shape: int) -> OnnxValue:
        if self.constant is not None:
            return self.builder.value(self.constant.reshape(shape))
        return self.apply("Reshape", np.array(shape, np.int64))

    def transpose(self, *order: int) -> OnnxValue:
        if self.constant is not None:
            return self.builder.value(self.constant.transpose(order))
        return self.apply("Transpose", perm=order)

    def channels_first(self, shape: Shape | None = None) -> OnnxValue:
        """Of a map or, given its shape, of anything that broadcasts to one."""
        if self.planes or shape == ():
            return self.planes or self
        is_short = shape is not None and len(shape) < 4
        image = self.reshape(*(1, 1, 1, *(shape or ()))[-4:]) if is_short else self
        return image.transpose(0, 3, 1, 2)

    def channels_last(self) -> OnnxValue:
        return OnnxValue(self.builder, self.transpose(0, 2, 3, 1).name, self)

    def part(self, axis: int, start: int, stop: int, step: int = 1) -> OnnxValue:
        return self.apply("Slice", [start], [stop], [axis], [step])

    def joined(self, *others: OnnxValue, axis: int) -> OnnxValue:
        return self.apply("Concat", *others, axis=axis) if others else self
