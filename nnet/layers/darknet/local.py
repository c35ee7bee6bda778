"""The locally connected layer."""

import math
from collections.abc import Iterator

import numpy as np

from nnet._support.arrays import Array, Shape, module_of
from nnet._support.errors import Error, whole_number
from nnet.ir import operations as op
from nnet.ir.exported import Value
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers import checks
from nnet.layers.convolution import Weighted
from nnet.layers.layer import register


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

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        images, height, width, channels = op.image_shape(x.shape)
        _, rows, columns, _ = shape = self.output_shape(x.shape)
        margin, stride = self.padding, self.stride
        padded_shape = images, height + 2 * margin, width + 2 * margin, channels
        inside = np.s_[:, margin : margin + height, margin : margin + width]
        weight, bias = self.parameters["weight"], self.parameters["bias"]

        def taps(padded: Array) -> Iterator[tuple[tuple[slice | int, ...], Array]]:
            """Each tap's place in the weight, and the pixels under it, as (H', W', N, C)."""
            for i, j in np.ndindex(self.size, self.size):
                pixels = padded[:, i::stride, j::stride][:, :rows, :columns]
                yield np.s_[:, :, i, j], np.moveaxis(pixels, 0, 2)

        def pad(x: Array) -> Array:
            padded = module_of(x).zeros(padded_shape, x.dtype)
            padded[inside] = x.reshape(images, height, width, channels)
            return padded

        def forward(x: Array, weight: Array, bias: Array, y: Array) -> None:
            y[...] = bias
            for tap, pixels in taps(pad(x)):
                y += np.moveaxis(pixels @ weight[tap], 2, 0)

        def input_gradient(dy: Array, weight: Array, dx: Array) -> None:
            padded = module_of(dy).zeros(padded_shape, dy.dtype)
            for tap, pixels in taps(padded):
                pixels += np.moveaxis(dy, 0, 2) @ np.moveaxis(weight[tap], 2, 3)
            dx[...] = padded[inside].reshape(dx.shape)

        def backward(dy: Tensor) -> tuple[Tensor]:
            (dw, accumulate), (db, _) = recorder.gradient(weight), recorder.gradient(bias)

            def weight_gradient(x: Array, dy: Array, dw: Array, db: Array) -> None:
                if not accumulate:
                    dw[...], db[...] = 0, 0
                db += dy.sum(0)
                for tap, pixels in taps(pad(x)):
                    dw[tap] += np.moveaxis(pixels, 2, 3) @ np.moveaxis(dy, 0, 2)

            recorder.emit(op.Call(weight_gradient, (x, dy), (dw, db)))
            return (recorder.call(input_gradient, [dy, recorder.value(weight)], x.shape),)

        return recorder.call(forward, [x, *map(recorder.value, (weight, bias))], shape), backward

    def export(self, shapes: list[Shape], x: Value) -> Value:
        (weight, bias), margin, step = self.host_values("weight", "bias"), self.padding, self.stride
        rows, columns, filters = bias.shape
        padded = x.as_image(shapes[0]).apply("Pad", [0, 0, margin, margin] * 2)
        first, *others = (
            padded.part(2, i, i + rows * step, step).part(3, j, j + columns * step, step)
            for i, j in np.ndindex(self.size, self.size)
        )
        windows = first.joined(*others, axis=1).transpose(2, 3, 0, 1)
        products = windows.apply("MatMul", weight.reshape(rows, columns, -1, filters))
        return products.transpose(2, 3, 0, 1) + bias.transpose(2, 0, 1)
