"""Layers that trade pixels for channels."""

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register
from nnet.ops.value import Value
from nnet.ops.windows import as_image

ORDER = 0, 3, 5, 1, 2, 4  # brings the two axes of length `stride` to the front


@register("reorg3d")
class Reorg3d(BuiltIn):
    """Space to depth, from (N, H, W, C) to (N, H / stride, W / stride, stride * stride * C)."""

    def __init__(self, stride: int = 1) -> None:
        super().__init__()
        self.stride = checks.side("stride", stride)

    def output_shape(self, shape: Shape) -> Shape:
        images, height, width, channels = checks.images(shape)
        if height % self.stride or width % self.stride:
            raise Error(f"stride={self.stride} must divide the sides of the {height}x{width} input")
        return images, height // self.stride, width // self.stride, channels * self.stride**2

    def _parted(self, shape: Shape) -> Shape:
        """How the input is viewed, with its channels first."""
        (images, height, width, channels), stride = checks.images(shape), self.stride
        return images, channels, height // stride, stride, width // stride, stride

    def call(self, x: Value) -> Value:
        images, height, width, channels = self.output_shape(x.shape)
        parted = as_image(x).transpose(0, 3, 1, 2).reshape(self._parted(x.shape))
        return (
            parted.transpose(ORDER).reshape(images, channels, height, width).transpose(0, 2, 3, 1)
        )


@register("reorg")
class Reorg(Reorg3d):
    """YOLO v2's shuffle, which has Reorg3d's shapes but moves values between pixels too."""

    def output_shape(self, shape: Shape) -> Shape:
        if shape[-1] % self.stride**2:
            raise Error(f"the square of stride={self.stride} must divide the {shape[-1]} channels")
        return super().output_shape(shape)

    def _parted(self, shape: Shape) -> Shape:
        (images, height, width, channels), stride = checks.images(shape), self.stride
        return images, channels // stride**2, height, stride, width, stride
