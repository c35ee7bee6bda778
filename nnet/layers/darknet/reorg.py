"""Layers that trade pixels for channels."""

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error
from nnet.ir.exported import Value
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register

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

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        def rearrange(source: Tensor, parted: Shape, order: Shape, shape: Shape) -> Tensor:
            def move(source: Array, result: Array) -> None:
                planes = np.moveaxis(result, -1, 1)
                moved = np.moveaxis(source, -1, 1).reshape(parted).transpose(order)
                planes[...] = moved.reshape(planes.shape)

            return recorder.call(move, [source], shape)

        parted, back = self._parted(x.shape), tuple(np.argsort(ORDER).tolist())
        y = rearrange(x, parted, ORDER, self.output_shape(x.shape))
        return y, lambda dy: (rearrange(dy, tuple(parted[n] for n in ORDER), back, x.shape),)

    def export(self, shapes: list[Shape], x: Value) -> Value:
        _, height, width, channels = self.output_shape(shapes[0])
        parted = x.reshape(*self._parted(shapes[0])[1:])
        return parted.transpose(*ORDER).reshape(channels, height, width)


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
