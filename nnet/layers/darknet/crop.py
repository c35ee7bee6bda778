"""Darknet's crop layer."""

from collections.abc import Iterator

from nnet._support import random
from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, whole_number
from nnet.backends.reference import image_keys
from nnet.ir import operations as op
from nnet.ir.exported import Value
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register


@register("crop")
class Crop(BuiltIn):
    """Cuts out the centre or, in training, a random part of each image, mirrored half of the time
    if `flip`. Unless `noadjust`, it also maps 0..1 to -1..1."""

    _is_random = True

    def __init__(
        self,
        crop_height: int,
        crop_width: int,
        flip: bool = False,
        noadjust: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        self.crop_height = whole_number("crop_height", crop_height)
        self.crop_width = whole_number("crop_width", crop_width)
        self.flip, self.noadjust = bool(flip), bool(noadjust)

    def output_shape(self, shape: Shape) -> Shape:
        images, height, width, channels = checks.images(shape)
        if len(shape) != 4 or self.crop_height > height or self.crop_width > width:
            raise Error(
                f"a {self.crop_height}x{self.crop_width} crop does not fit the "
                f"{checks.dimensions(shape)} input; use a smaller crop_height and crop_width"
            )
        return images, self.crop_height, self.crop_width, channels

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        training, stream = recorder.training, recorder.stream
        spare_rows, spare_columns = x.shape[1] - self.crop_height, x.shape[2] - self.crop_width

        def parts(counters: Array, images: Array) -> Iterator[Array]:
            keys = image_keys(counters, stream, len(images))
            draws = random.bits(keys[:, None], range(3)).tolist()
            for image, (down, across, coin) in zip(images, draws, strict=True):
                top = down % (spare_rows + 1) if training else spare_rows // 2
                left = across % (spare_columns + 1) if training else spare_columns // 2
                part = image[top : top + self.crop_height, left : left + self.crop_width]
                yield part[:, ::-1] if training and self.flip and coin % 2 else part

        def cut(counters: Array, x: Array, y: Array) -> None:
            for part, image in zip(parts(counters, x), y, strict=True):
                image[...] = part

        def paste(counters: Array, dy: Array, dx: Array) -> None:
            dx[...] = 0
            for part, image in zip(parts(counters, dx), dy, strict=True):
                part[...] = image

        def backward(dy: Tensor) -> tuple[Tensor]:
            dy = recorder.scaled(dy, 1 if self.noadjust else 2)
            return (recorder.call(paste, [recorder.counters, dy], x.shape),)

        y = recorder.call(cut, [recorder.counters, x], self.output_shape(x.shape))
        if not self.noadjust:
            scale, shift = (recorder.constant(value, x.shape[-1]) for value in (2, -1))
            y = recorder.pointwise(y, op.Stage(scale, shift))
        return y, backward

    def export(self, shapes: list[Shape], x: Value) -> Value:
        for axis, side in ((2, self.crop_height), (3, self.crop_width)):
            start = (shapes[0][axis - 1] - side) // 2
            x = x.part(axis, start, start + side)
        return x if self.noadjust else x * 2 - 1
