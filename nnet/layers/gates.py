"""Layers that multiply one branch by another."""

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register
from nnet.ops.value import Value
from nnet.ops.windows import as_image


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

    def call(self, gate: Value, x: Value) -> Value:
        y = as_image(x) * as_image(gate)
        return y if x.ndim == 4 else y.reshape(x.shape)


@register("scale_channels")
class ScaleChannels(Sam):
    """gate * x, where the gate is (N, 1, 1, C) or, with `scale_wh`, (N, H, W, 1)."""

    def __init__(self, scale_wh: bool = False) -> None:
        super().__init__()
        self.scale_wh = bool(scale_wh)

    def _gate_shape(self, shape: Shape) -> Shape:
        return (*shape[:3], 1) if self.scale_wh else (shape[0], 1, 1, shape[3])
