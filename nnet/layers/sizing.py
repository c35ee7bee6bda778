"""Layers that work out a size from their inputs, so that a network suits images of any size."""

from nnet import ops
from nnet._support.arrays import Shape
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register
from nnet.ops.value import Value
from nnet.ops.windows import as_image, repeated


@register("same_padding")
class SamePadding(BuiltIn):
    """The zeros that TensorFlow's "same" puts around a map, for a filter of this size and stride.
    An odd one goes below and to the right."""

    def __init__(self, size: int, stride: int) -> None:
        super().__init__()
        self.size, self.stride = checks.side("size", size), checks.side("stride", stride)

    def _added(self, side: int) -> int:
        return max(0, (-(-side // self.stride) - 1) * self.stride + self.size - side)

    def output_shape(self, shape: Shape) -> Shape:
        images, height, width, channels = checks.images(shape)
        return images, height + self._added(height), width + self._added(width), channels

    def call(self, x: Value) -> Value:
        added = map(self._added, checks.images(x.shape)[1:3])
        return ops.pad(as_image(x), [(0, 0), *((n // 2, n - n // 2) for n in added), (0, 0)])


@register("enlarge")
class Enlarge(BuiltIn):
    """Brings a map to the height and width of a second one, bilinearly. With `repeats`, it repeats
    each pixel instead where the sizes allow that, which is quicker."""

    def __init__(self, repeats: bool = False) -> None:
        super().__init__()
        self.repeats = bool(repeats)

    def output_shape(self, shape: Shape, other: Shape) -> Shape:
        return shape[0], *checks.images(other)[1:3], checks.images(shape)[3]

    def call(self, x: Value, other: Value) -> Value:
        x, (_, height, width, _) = as_image(x), checks.images(other.shape)
        if self.repeats and (height, width) == (2 * x.shape[1], 2 * x.shape[2]):
            return repeated(x, 2)
        return x if x.shape[1:3] == (height, width) else ops.resize(x, (height, width))
