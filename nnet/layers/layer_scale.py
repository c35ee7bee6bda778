"""A learned factor for each channel, as ConvNeXt and DINOv2 have at the end of a branch."""

import numpy as np

from nnet._support.arrays import Shape
from nnet.ir.parameter import Parameter
from nnet.layers.layer import BuiltIn, register
from nnet.ops.value import Value, as_value


@register("layer_scale")
class LayerScale(BuiltIn):
    def __init__(self) -> None:
        super().__init__()

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"scale": shape[-1:]}

    def build(self, rng: "np.random.Generator", shape: Shape) -> None:
        self.parameters["scale"] = Parameter(np.ones(shape[-1], np.float32), "bias")

    def call(self, x: Value) -> Value:
        return x * as_value(self.parameters["scale"])
