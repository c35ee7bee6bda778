"""Layers that shrink or enlarge a map without parameters."""

from typing import ClassVar

from nnet._support.arrays import Shape
from nnet._support.errors import Error, printable, real_number, suggest, whole_number
from nnet._support.limits import MOST_WINDOW
from nnet.ir import operations as op
from nnet.ir.exported import OnnxValue
from nnet.ir.operations import Pair
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register
from nnet.ops.value import Value
from nnet.ops.windows import Reduction, as_image, pool, repeated, resize

UPSAMPLING_MODES = "nearest", "bilinear"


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

    def call(self, x: Value) -> Value:
        window, after = self.window, self.padding - self.padding // 2

        def onnx(planes: OnnxValue) -> OnnxValue:
            return planes.apply(
                "MaxPool" if self._reduction == "max" else "AveragePool",
                kernel_shape=window.size,
                strides=window.stride,
                pads=(*window.padding, after, after),
            )

        shape = WindowPool.output_shape(self, x.shape)
        return pool(as_image(x), shape, window, self._reduction, onnx)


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

    def call(self, x: Value) -> Value:
        images, height, width, channels = op.image_shape(x.shape)
        shape, window = (images, 1, 1, channels), op.Window((height, width), (height, width))
        return pool(as_image(x), shape, window, "mean", lambda v: v.apply("GlobalAveragePool"))


@register("upsample")
class Upsample(BuiltIn):
    """Enlarges a map `stride` times each way, times `scale`. The `mode` "nearest" repeats each
    pixel, and "bilinear" is ops.resize. A negative stride sums blocks."""

    mode = "nearest"

    def __init__(self, stride: int = 2, scale: float = 1.0, mode: str = "nearest") -> None:
        super().__init__()
        checks.side("the size of stride", abs(whole_number("stride", stride, -MOST_WINDOW)))
        self.stride = int(stride)
        self.scale = real_number("scale", scale)
        if mode not in UPSAMPLING_MODES:
            raise Error(f"unknown mode '{printable(mode)}'; {suggest(mode, UPSAMPLING_MODES)}")
        if mode == "bilinear" and stride < 0:
            raise Error("mode=bilinear needs a stride above 0")
        self.mode = mode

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

    def call(self, x: Value) -> Value:
        shape, window = Upsample.output_shape(self, x.shape), self.window

        def block_sums(planes: OnnxValue) -> OnnxValue:
            means = planes.apply("AveragePool", kernel_shape=window.size, strides=window.size)
            return means * self.stride**2

        if self.mode == "bilinear":
            y = resize(as_image(x), shape[1:3])
        elif self.stride > 0:
            y = repeated(as_image(x), self.stride)
        else:
            y = pool(as_image(x), shape, window, "sum", block_sums)
        return y if self.scale == 1 else y * self.scale
