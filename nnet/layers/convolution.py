"""Convolutional, deconvolutional and connected layers."""

import math

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error, whole_number
from nnet.ir import operations as op
from nnet.ir.exported import Value
from nnet.ir.operations import Pair
from nnet.ir.parameter import Parameter
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register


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


class Filtering(Weighted):
    """The layers that run as a convolution."""

    def _filter(
        self, recorder: Recorder, x: Tensor, shape: Shape, window: op.Window, groups: int
    ) -> tuple[Tensor, Backward]:
        weight, bias = self.parameters["weight"], self.parameters.get("bias")
        filter_shape = (*window.size, *weight.shape[-2:])
        filters = recorder.value(weight).reshape(*filter_shape)
        y = recorder.tensor(shape)
        stage = op.Stage(shift=recorder.value(bias) if bias else None)
        recorder.emit(op.Convolve(op.Load(x), filters, op.Store(y, stage), window, groups))

        def backward(dy: Tensor) -> tuple[Tensor]:
            if bias:
                recorder.emit(op.BiasGradient(recorder.channel_sums(dy), *recorder.gradient(bias)))
            gradient, accumulate = recorder.gradient(weight)
            dw, dx = gradient.reshape(*filter_shape), recorder.tensor(x.shape)
            recorder.emit(
                op.FilterGradient(op.Load(x), op.Load(dy), dw, window, groups, accumulate)
            )
            recorder.emit(op.InputGradient(op.Load(dy), filters, op.Store(dx), window, groups))
            return (dx,)

        return y, backward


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

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        return self._filter(recorder, x, self.output_shape(x.shape), self.window, self.groups)

    def export(self, shapes: list[Shape], x: Value) -> Value:
        return _exported(self, "Conv", x.as_image(shapes[0]), self.groups)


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

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        weight, bias = self.parameters["weight"], self.parameters.get("bias")
        image, filters = x.reshape(*op.image_shape(x.shape)), recorder.value(weight)
        y, window = recorder.tensor(self.output_shape(x.shape)), self.window
        stage = op.Stage(shift=recorder.value(bias) if bias else None)
        recorder.emit(op.InputGradient(op.Load(image), filters, op.Store(y, stage), window))

        def backward(dy: Tensor) -> tuple[Tensor]:
            if bias:
                recorder.emit(op.BiasGradient(recorder.channel_sums(dy), *recorder.gradient(bias)))
            (dw, accumulate), dx = recorder.gradient(weight), recorder.tensor(image.shape)
            recorder.emit(op.FilterGradient(op.Load(dy), op.Load(image), dw, window, 1, accumulate))
            recorder.emit(op.Convolve(op.Load(dy), filters, op.Store(dx), window))
            return (dx.reshape(*x.shape),)

        return y, backward

    def export(self, shapes: list[Shape], x: Value) -> Value:
        return _exported(self, "ConvTranspose", x.as_image(shapes[0]), 1)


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

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        flat = x.reshape(x.shape[0], math.prod(x.shape[1:]))
        y, backward = self._filter(recorder, flat, self.output_shape(x.shape), op.Window((1, 1)), 1)
        return y, lambda dy: (backward(dy)[0].reshape(*x.shape),)

    def export(self, shapes: list[Shape], x: Value) -> Value:
        weight, *bias = self.host_values("weight", "bias")
        by_channel = weight.reshape(-1, shapes[0][-1], self.outputs).transpose(1, 0, 2)
        return x.apply("Flatten").apply("Gemm", by_channel.reshape(weight.shape), *bias)


def _exported(layer: Conv | Deconv, operator: str, image: Value, groups: int) -> Value:
    (weight, *bias), window = layer.host_values("weight", "bias"), layer.window
    return image.apply(
        operator,
        weight.transpose(3, 2, 0, 1),
        *bias,
        kernel_shape=window.size,
        strides=window.stride,
        pads=2 * window.padding,
        dilations=window.dilation,
        group=groups,
    )
