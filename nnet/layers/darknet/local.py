"""The locally connected layer."""

import math

import numpy as np

from nnet import ops
from nnet._support.arrays import Shape
from nnet._support.errors import Error, whole_number
from nnet.layers import checks
from nnet.layers.convolution import Weighted
from nnet.layers.layer import register
from nnet.ops.value import Value
from nnet.ops.windows import as_image


@register("local")
class Local(Weighted):
    """A convolution in which each pixel of the output has filters of its own, with no activation.

    The weight's shape is (H', W', size, size, C, filters), and the bias's (H', W', filters).
    """

    def __init__(
        self, filters: int, size: int = 1, stride: int = 1, padding: int = 0, seed: int = 0
    ) -> None:
        super().__init__(seed)
        self.filters, self.size = whole_number("filters", filters), checks.side("size", size)
        self.stride = checks.side("stride", stride)
        self.padding = checks.side("padding", padding, least=0)

    def output_shape(self, shape: Shape) -> Shape:
        images, *sides, channels = checks.images(shape)
        height, width = ((n + 2 * self.padding - self.size) // self.stride + 1 for n in sides)
        if min(height, width) < 1:
            raise Error(f"size={self.size} does not fit the {sides[0]}x{sides[1]} input")
        sizes = (0, height, "rows"), (1, width, "columns"), (4, channels, "channels")
        for axis, count, what in sizes:
            checks.built_for(self.parameters.get("weight"), axis, count, what)
        return images, height, width, self.filters

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        *sides, filters = outputs = self.output_shape(shape)[1:]
        return self._shapes((*sides, self.size, self.size, shape[-1], filters), outputs)

    def _inputs_summed(self, weight: Shape) -> int:
        return math.prod(weight[2:-1])

    def call(self, x: Value) -> Value:
        _, rows, columns, filters = Local.output_shape(self, x.shape)
        margin, step = (self.padding, self.padding), self.stride
        padded = ops.pad(as_image(x), [(0, 0), margin, margin, (0, 0)])
        taps = [
            padded[:, i : i + rows * step : step, j : j + columns * step : step]
            for i, j in np.ndindex(self.size, self.size)
        ]
        windows = ops.concatenate(taps, -1).transpose(1, 2, 0, 3)
        products = windows @ self.parameters["weight"].reshape(rows, columns, -1, filters)
        return products.transpose(2, 0, 1, 3) + self.parameters["bias"]
