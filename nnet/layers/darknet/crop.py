"""Darknet's crop layer."""

from collections.abc import Iterator

from nnet._support import random
from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, whole_number
from nnet.backends.reference import image_keys
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register
from nnet.ops.array_code import array_function
from nnet.ops.elementwise import rescale
from nnet.ops.value import Value, as_value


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

    def call(self, x: Value, training: bool) -> Value:
        if training:
            y = self._at_random(x)
        else:
            top, left = (x.shape[1] - self.crop_height) // 2, (x.shape[2] - self.crop_width) // 2
            y = x[:, top : top + self.crop_height, left : left + self.crop_width]
        return y if self.noadjust else rescale(y, as_value(2), as_value(-1))

    def _at_random(self, x: Value) -> Value:
        counters, stream = x.trace.recorder.counters, x.trace.next_stream()
        height, width, flip = self.crop_height, self.crop_width, self.flip

        def parts(images: Array) -> Iterator[Array]:
            keys = image_keys(counters.array, stream, len(images))
            draws = random.bits(keys[:, None], range(3)).tolist()
            for image, (down, across, coin) in zip(images, draws, strict=True):
                top, left = down % (x.shape[1] - height + 1), across % (x.shape[2] - width + 1)
                part = image[top : top + height, left : left + width]
                yield part[:, ::-1] if flip and coin % 2 else part

        def cut(x: Array, y: Array) -> None:
            for part, image in zip(parts(x), y, strict=True):
                image[...] = part

        def paste(_: Array, dy: Array, dx: Array) -> None:
            dx[...] = 0
            for part, image in zip(parts(dx), dy, strict=True):
                part[...] = image

        return array_function(x, (x.shape[0], height, width, x.shape[3]), cut, paste)
