"""Layers that multiply one branch by another."""

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error
from nnet.ir import operations as op
from nnet.ir.exported import Value
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register


@register("sam")
class Sam(BuiltIn):
    """gate * x, for two inputs of one shape, with no activation."""

    def __init__(self) -> None:
        super().__init__()

    def _gate_shape(self, shape: Shape) -> Shape:
        return shape

    def output_shape(self, gate: Shape, shape: Shape) -> Shape:
        needed = self._gate_shape(checks.images(shape))
        if checks.images(gate) != needed:
            raise Error(
                f"to scale {checks.dimensions(shape)}, the layer before must give "
                f"{checks.dimensions(needed)}, not {checks.dimensions(gate)}"
            )
        return shape

    def record(self, recorder: Recorder, gate: Tensor, x: Tensor) -> tuple[Tensor, Backward]:
        narrow, full = op.image_shape(gate.shape), op.image_shape(x.shape)
        kept = "".join(axis for axis, n, m in zip("nhwc", narrow, full, strict=True) if n == m)

        def multiply(gate: Array, x: Array, result: Array) -> None:
            np.multiply(gate.reshape(narrow), x.reshape(full), out=result.reshape(full))

        def correlate(dy: Array, x: Array, result: Array) -> None:
            sums = np.einsum(f"nhwc,nhwc->{kept}", dy.reshape(full), x.reshape(full), dtype=float)
            result[...] = sums.reshape(result.shape)

        def backward(dy: Tensor) -> tuple[Tensor, Tensor]:
            by_gate = recorder.call(correlate, [dy, x], gate.shape)
            return by_gate, recorder.call(multiply, [gate, dy], x.shape)

        return recorder.call(multiply, [gate, x], x.shape), backward

    def export(self, shapes: list[Shape], gate: Value, x: Value) -> Value:
        return (gate.as_image(shapes[0]) * x.as_image(shapes[1])).shaped(shapes[1])


@register("scale_channels")
class ScaleChannels(Sam):
    """gate * x, where the gate is (N, 1, 1, C) or, with `scale_wh`, (N, H, W, 1)."""

    def __init__(self, scale_wh: bool = False) -> None:
        super().__init__()
        self.scale_wh = bool(scale_wh)

    def _gate_shape(self, shape: Shape) -> Shape:
        return (*shape[:3], 1) if self.scale_wh else (shape[0], 1, 1, shape[3])
