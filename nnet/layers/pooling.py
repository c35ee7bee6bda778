"""Layers that shrink or enlarge a map without parameters."""

from typing import ClassVar, Literal

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error, real_number, whole_number
from nnet._support.limits import MOST_WINDOW
from nnet.ir import operations as op
from nnet.ir.exported import Value
from nnet.ir.operations import Pair
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register

Reduction = Literal["max", "mean", "sum"]


def _pool(
    recorder: Recorder, x: Tensor, shape: Shape, window: op.Window, reduction: Reduction
) -> tuple[Tensor, Backward]:
    image, y, winners = x.reshape(*op.image_shape(x.shape)), recorder.tensor(shape), None
    if reduction == "max":
        cells = window.size[0] * window.size[1]
        winners = recorder.tensor(shape, np.uint8 if cells <= 256 else np.int32)
    recorder.emit(op.Pool(op.Load(image), op.Store(y), window, reduction, winners))

    def backward(dy: Tensor) -> tuple[Tensor]:
        dx = recorder.tensor(image.shape)
        recorder.emit(op.Unpool(op.Load(dy), op.Store(dx), window, reduction, winners))
        return (dx.reshape(*x.shape),)

    return y, backward


class WindowPool(BuiltIn):
    _reduction: ClassVar[Reduction]

    def __init__(
        self, size: int = 2, stride: int | Pair | None = None, padding: int | None = None
    ) -> None:
        super().__init__()
        self.size = checks.side("size", size)
        self.stride = checks.tidy(checks.pair("stride", size if stride is None else stride))
        self.padding = checks.side("padding", size - 1 if padding is None else padding, least=0)
        if self.padding > 2 * (size - 1):
            raise Error(
                f"padding={padding} would leave windows of size={size} empty; it counts both "
                f"sides together, and can be at most {2 * (size - 1)}"
            )

    @property
    def window(self) -> op.Window:
        before = self.padding // 2
        strides = checks.pair("stride", self.stride)
        return op.Window((self.size, self.size), strides, (before, before))

    def output_shape(self, shape: Shape) -> Shape:
        images, *sides, channels = checks.images(shape)
        room = [side + self.padding - self.size for side in sides]
        if min(room) < 0:
            raise Error(
                f"a window of size={self.size} does not fit the {sides[0]}x{sides[1]} input; "
                "use a smaller size or a larger input"
            )
        height, width = (n // s + 1 for n, s in zip(room, self.window.stride, strict=True))
        return images, height, width, channels

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        return _pool(recorder, x, self.output_shape(x.shape), self.window, self._reduction)

    def export(self, shapes: list[Shape], x: Value) -> Value:
        window, after = self.window, self.padding - self.padding // 2
        return x.as_image(shapes[0]).apply(
            "MaxPool" if self._reduction == "max" else "AveragePool",
            kernel_shape=window.size,
            strides=window.stride,
            pads=(*window.padding, after, after),
        )


@register("maxpool")
class MaxPool(WindowPool):
    """The maximum of each window, from (N, H, W, C) to (N, H', W', C).

    `stride` defaults to `size`. As in Darknet, `padding` counts both sides together and defaults
    to size - 1, so that H' is H / stride, rounded up.
    """

    _reduction = "max"


@register("local_avgpool")
class LocalAvgPool(WindowPool):
    """The mean of the part of each window that lies inside the map. Its settings are MaxPool's."""

    _reduction = "mean"


@register("avgpool")
class AvgPool(BuiltIn):
    """The mean of each channel, from (N, H, W, C) to (N, 1, 1, C)."""

    def __init__(self) -> None:
        super().__init__()

    def output_shape(self, shape: Shape) -> Shape:
        return shape[0], 1, 1, checks.images(shape)[3]

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        _, height, width, _ = op.image_shape(x.shape)
        window = op.Window((height, width), (height, width))
        return _pool(recorder, x, self.output_shape(x.shape), window, "mean")

    def export(self, shapes: list[Shape], x: Value) -> Value:
        return x.as_image(shapes[0]).apply("GlobalAveragePool")


@register("upsample")
class Upsample(BuiltIn):
    """Repeats each pixel `stride` times each way, times `scale`. A negative stride sums blocks."""

    def __init__(self, stride: int = 2, scale: float = 1.0) -> None:
        super().__init__()
        checks.side("the size of stride", abs(whole_number("stride", stride, -MOST_WINDOW)))
        self.stride = int(stride)
        self.scale = real_number("scale", scale)

    @property
    def window(self) -> op.Window:
        sides = abs(self.stride), abs(self.stride)
        return op.Window(sides, sides)

    def output_shape(self, shape: Shape) -> Shape:
        images, height, width, channels = checks.images(shape)
        side = abs(self.stride)
        if self.stride > 0:
            return images, height * side, width * side, channels
        if height % side or width % side:
            raise Error(f"stride={self.stride} must divide the sides of the {height}x{width} input")
        return images, height // side, width // side, channels

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        def resample(v: Tensor, shape: Shape, enlarge: bool) -> Tensor:
            result, kind = recorder.tensor(shape), op.Unpool if enlarge else op.Pool
            recorder.emit(kind(op.Load(v), op.Store(result), self.window, "sum"))
            return recorder.scaled(result, self.scale)

        image = x.reshape(*op.image_shape(x.shape))
        y = resample(image, self.output_shape(x.shape), self.stride > 0)
        return y, lambda dy: (resample(dy, image.shape, self.stride < 0).reshape(*x.shape),)

    def export(self, shapes: list[Shape], x: Value) -> Value:
        image, sides = x.as_image(shapes[0]), self.window.size
        if self.stride < 0:
            means = image.apply("AveragePool", kernel_shape=sides, strides=sides)
            return means * (self.scale * self.stride**2)
        rule = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return image.apply("Resize", None, [1.0, 1.0, *sides], mode="nearest", **rule) * self.scale
