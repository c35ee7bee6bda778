"""Convolutional, deconvolutional, connected and linear layers."""

import math
from dataclasses import replace

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error, whole_number
from nnet.ir import operations as op
from nnet.ir.operations import Pair
from nnet.ir.parameter import Parameter
from nnet.layers import checks
from nnet.layers.base import parameter_value
from nnet.layers.layer import BuiltIn, register
from nnet.ops.products import linear
from nnet.ops.value import Value, as_value
from nnet.ops.windows import as_image, convolve


class Weighted(BuiltIn):
    """A weight, which starts uniform, and perhaps a bias, which starts at zero."""

    bias = True

    def _shapes(self, weight: Shape, bias: Shape) -> dict[str, Shape]:
        return {"weight": weight, "bias": bias} if self.bias else {"weight": weight}

    def _inputs_summed(self, weight: Shape) -> int:
        """The number of inputs that each output sums."""
        return math.prod(weight[:-1])

    def build(self, rng: "np.random.Generator", shape: Shape) -> None:
        shapes = self.parameter_shapes(shape)
        weight = rng.random(shapes["weight"], np.float32)
        weight -= 0.5
        weight *= 2 * math.sqrt(2 / self._inputs_summed(weight.shape))
        self.parameters["weight"] = Parameter(weight)
        if self.bias:
            self.parameters["bias"] = Parameter(np.zeros(shapes["bias"], np.float32), "bias")

    def _weight_and_bias(self) -> tuple[Value, Value | None]:
        return as_value(self.parameters["weight"]), parameter_value(self, "bias")


class Filtering(Weighted):
    """The layers that use all of their weights for each pixel of the output."""


@register("convolutional")
class Conv(Filtering):
    """Cross-correlation from (N, H, W, C) to (N, H', W', filters), with no activation.

    `size`, `stride`, `padding` (zeros on each side) and `dilation` are a number or a (vertical,
    horizontal) pair. The weight's shape is (size, size, C / groups, filters).
    """

    def __init__(
        self,
        filters: int,
        size: int | Pair = 1,
        stride: int | Pair = 1,
        padding: int | Pair = 0,
        dilation: int | Pair = 1,
        groups: int = 1,
        bias: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        self.filters = whole_number("filters", filters)
        self.groups = whole_number("groups", groups)
        self.bias = bool(bias)
        self.size, self.stride, self.padding, self.dilation = size, stride, padding, dilation
        self.size, self.stride, self.padding, self.dilation = map(
            checks.tidy, vars(self.window).values()
        )
        if filters % groups:
            raise Error(f"groups={groups} must divide filters={filters}")

    @property
    def window(self) -> op.Window:
        return op.Window(
            checks.pair("size", self.size),
            checks.pair("stride", self.stride),
            checks.pair("padding", self.padding, least=0),
            checks.pair("dilation", self.dilation),
        )

    def output_shape(self, shape: Shape) -> Shape:
        images, *sides, channels = checks.images(shape)
        if channels % self.groups:
            raise Error(f"groups={self.groups} must divide the input's {channels} channels")
        what = "channels in a group" if self.groups > 1 else "channels"
        checks.built_for(self.parameters.get("weight"), 2, channels // self.groups, what)
        window = self.window
        spans = [(k - 1) * d + 1 for k, d in zip(window.size, window.dilation, strict=True)]
        room = [n + 2 * p - span for n, p, span in zip(sides, window.padding, spans, strict=True)]
        if min(room) < 0:
            raise Error(
                f"a {spans[0]}x{spans[1]} filter does not fit the {sides[0]}x{sides[1]} input; "
                "add padding, or use a smaller size or a larger input"
            )
        height, width = (n // stride + 1 for n, stride in zip(room, window.stride, strict=True))
        return images, height, width, self.filters

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        weight = *self.window.size, shape[-1] // self.groups, self.filters
        return self._shapes(weight, (self.filters,))

    def call(self, x: Value) -> Value:
        shape = Conv.output_shape(self, x.shape)
        return convolve(as_image(x), *self._weight_and_bias(), shape, self.window, self.groups)


@register("deconvolutional")
class Deconv(Weighted):
    """The transpose of Conv, from (N, H, W, C) to (N, H', W', filters), with no activation.

    H' is (H - 1) * stride + size - 2 * padding. The weight's shape is (size, size, filters, C).
    """

    def __init__(
        self,
        filters: int,
        size: int = 1,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        self.filters, self.size = whole_number("filters", filters), checks.side("size", size)
        self.stride, self.bias = checks.side("stride", stride), bool(bias)
        self.padding = checks.side("padding", padding, least=0)

    @property
    def window(self) -> op.Window:
        return op.Window(*((side, side) for side in (self.size, self.stride, self.padding)))

    def output_shape(self, shape: Shape) -> Shape:
        images, *sides, channels = checks.images(shape)
        checks.built_for(self.parameters.get("weight"), 3, channels, "channels")
        height, width = ((n - 1) * self.stride + self.size - 2 * self.padding for n in sides)
        if min(height, width) < 1:
            raise Error(f"padding={self.padding} leaves nothing of the output")
        return images, height, width, self.filters

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return self._shapes((*self.window.size, self.filters, shape[-1]), (self.filters,))

    def _inputs_summed(self, weight: Shape) -> int:
        return weight[-1] * math.ceil(self.size / self.stride) ** 2

    def call(self, x: Value) -> Value:
        shape = Deconv.output_shape(self, x.shape)
        x, window = as_image(x), self.window
        if x.shape[1:3] == (1, 1):  # any stride gives the same, and this one multiplies no padding
            window = replace(window, stride=window.size)
        return convolve(x, *self._weight_and_bias(), shape, window, transposed=True)


@register("connected")
class Connected(Filtering):
    """A dense layer from (N, ...) to (N, outputs), with no activation.

    The weight's shape is (inputs, outputs), with an image's inputs in (H, W, C) order.
    """

    def __init__(self, outputs: int, bias: bool = True, seed: int = 0) -> None:
        super().__init__(seed)
        self.outputs = whole_number("outputs", outputs)
        self.bias = bool(bias)

    def output_shape(self, shape: Shape) -> Shape:
        checks.built_for(self.parameters.get("weight"), 0, math.prod(shape[1:]), "inputs")
        return shape[0], self.outputs

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return self._shapes((math.prod(shape[1:]), self.outputs), (self.outputs,))

    def call(self, x: Value) -> Value:
        return linear(x.reshape(x.shape[0], math.prod(x.shape[1:])), *self._weight_and_bias())


@register("linear")
class Linear(Filtering):
    """x @ weight + bias, on the last axis, with no activation. The weight is (inputs, outputs)."""

    least_axes = 1

    def __init__(self, outputs: int, bias: bool = True, seed: int = 0) -> None:
        super().__init__(seed)
        self.outputs = whole_number("outputs", outputs)
        self.bias = bool(bias)

    def output_shape(self, shape: Shape) -> Shape:
        checks.built_for(self.parameters.get("weight"), 0, shape[-1], "inputs")
        return *shape[:-1], self.outputs

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return self._shapes((shape[-1], self.outputs), (self.outputs,))

    def call(self, x: Value) -> Value:
        return linear(x, *self._weight_and_bias())
