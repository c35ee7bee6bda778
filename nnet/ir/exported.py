"""ONNX's graph, written as arithmetic. Its values have channels first, unlike a layer's shapes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnet._support.arrays import Shape, on_host


class Builder:
    def __init__(self, onnx: Any) -> None:
        self._onnx, self.scope = onnx, ""
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """An input is a Value, numbers, or None to leave it out."""
        names = [x.name if isinstance(x, Value) else self._constant(x) for x in inputs]
        name = f"{self.scope}/{kind}.{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(kind, names, [name], name, **attributes))
        return Value(self, name)

    def _constant(self, values: Any) -> str:
        if values is None:
            return ""
        array, name = np.asarray(on_host(values)), f"{self.scope}/constant.{len(self.constants)}"
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name


@dataclass(frozen=True)
class Value:
    builder: Builder
    name: str

    def apply(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.builder.node(kind, self, *others, **attributes)

    def _with(self, kind: str, other: Any) -> Value:
        operand = other if isinstance(other, Value) else np.asarray(on_host(other), float)
        return self.apply(kind, operand)

    def __add__(self, other: Any) -> Value:
        return self._with("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self._with("Sub", other)

    def __mul__(self, other: Any) -> Value:
        return self if isinstance(other, float) and other == 1 else self._with("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self._with("Div", other)

    def clip(self, low: float, high: float) -> Value:
        return self.apply("Clip", float(low), float(high))

    def reshape(self, *shape: int) -> Value:
        """Reshapes each image, and keeps the number of images."""
        return self.apply("Reshape", [0, *shape])

    def as_image(self, shape: Shape) -> Value:
        return self if len(shape) == 4 else self.reshape(shape[-1], 1, 1)

    def shaped(self, shape: Shape) -> Value:
        """The reverse of `as_image`."""
        return self if len(shape) == 4 else self.reshape(shape[-1])

    def transpose(self, *order: int) -> Value:
        return self.apply("Transpose", perm=order)

    def part(self, axis: int, start: int, stop: int, step: int = 1) -> Value:
        return self.apply("Slice", [start], [stop], [axis], [step])

    def joined(self, *others: Value, axis: int) -> Value:
        return self.apply("Concat", *others, axis=axis) if others else self
