"""How an image becomes a network's input."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from nnet._kernels import _image
from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, printable
from nnet._support.files import PathLike
from nnet.vision.images import as_image

Resize = Literal["cover", "stretch", "letterbox"]
RESIZES: tuple[Resize, ...] = get_args(Resize)

GREY = 0.5  # around an image that is stretched or fitted inside

# What an input shows of its image.
VIEW = np.dtype(
    [
        ("matrix", float, (2, 3)),  # from the input's (row, column, 1) to the image's (y, x)
        ("colour", float, 3),  # the hue's turn, and factors of saturation and exposure
        ("hole", np.intp, 4),  # top, left, bottom and right of a black box
    ]
)


def full_scale(dtype: np.dtype, pixel_range: float | None) -> float:
    """The pixel value that becomes 1."""
    if dtype.kind in "fb":
        return 1
    if dtype.kind == "u" or (dtype.kind == "i" and pixel_range):
        return pixel_range or np.iinfo(dtype).max
    raise Error(
        f"cannot tell the range of {printable(str(dtype))} pixels; use uint8, uint16 or floats "
        "from 0 to 1, or set pixel_range"
    )


def upright_views(origins: Array, steps: Array) -> Array:
    """Views whose pixel (row, column) lies at origin + step * (row, column) in the image."""
    views = np.zeros(len(steps), VIEW)
    matrix = views["matrix"]
    matrix[:, 0, 0], matrix[:, 1, 1], matrix[:, :, 2] = steps[:, 0], steps[:, 1], origins
    views["colour"] = 0, 1, 1
    return views


@dataclass(frozen=True)
class Preprocess:
    """An image is resized to cover the input and cut at its centre, or stretched, or fitted inside
    on grey.

    Resizing is bilinear: Darknet's, whose corner pixels coincide, or with `antialias` Pillow's,
    which may also be `bicubic`. `crop_fraction` is the share of the short side that is kept.
    Colour becomes grey by its luma, grey is repeated, and alpha is dropped unless there are four
    channels.
    """

    height: int
    width: int
    channels: int
    pixel_range: float | None = None
    antialias: bool = False
    resize: Resize = "cover"
    bicubic: bool = False
    crop_fraction: float = 1.0

    def read(self, image: PathLike | bytes | ArrayLike, zoom: float = 1) -> Array:
        """Pixels for `fill`, with the detail for a view that enlarges by `zoom`."""
        # Up to four times the size, Darknet's pixels are kept. Beyond, they are mostly aliasing.
        least_reduction = 2 if self.antialias else 4
        zoom /= self.crop_fraction
        return as_image(image, (zoom * self.height, zoom * self.width), least_reduction)

    def _resized(self, shapes: Array) -> Array:
        size = (np.array([self.height, self.width]) / self.crop_fraction).astype(int)
        if self.resize == "stretch":
            return np.broadcast_to(size, shapes.shape)
        in_proportion = np.maximum(shapes * size[::-1] // shapes[:, ::-1], 1)
        return (np.maximum if self.resize == "cover" else np.minimum)(in_proportion, size)

    def frame(self, shape: Shape) -> Array:
        """Where an image of this shape lies in the input; see nnet.vision.boxes."""
        extent = self._resized(np.array([shape[:2]]))[0, ::-1] / (self.width, self.height)
        return np.concatenate([(1 - extent) / 2, extent])

    def window(self, shape: Shape) -> tuple[slice, slice]:
        """The input's rows and columns that an image of this shape fills."""
        size = np.array([self.height, self.width])
        height, width = np.minimum(self._resized(np.array([shape[:2]]))[0], size).tolist()
        top, left = (self.height - height) // 2, (self.width - width) // 2
        return slice(top, top + height), slice(left, left + width)

    def centred(self, shapes: Array) -> Array:
        """The plain view of each (height, width)."""
        views, size = self._from_corner(shapes), np.array([self.height, self.width])
        margins = np.maximum(size - self._resized(shapes), 0) // 2
        views["matrix"][:, :, 2] -= margins * views["matrix"][:, (0, 1), (0, 1)]
        return views

    def _from_corner(self, shapes: Array) -> Array:
        """Views that start at the corner of each image's window."""
        size = np.array([self.height, self.width])
        resized = self._resized(shapes)
        corners = np.maximum(resized - size, 0) // 2
        if self.crop_fraction < 1:  # as torchvision rounds
            corners = np.round((resized - size) / 2)
        if self.antialias:
            steps = shapes / resized
            return upright_views((corners + 0.5) * steps - 0.5, steps)
        steps = np.where(resized == shapes, 1, (shapes - 1) / np.maximum(resized - 1, 1))
        return upright_views(corners * steps, steps)

    def check(self, images: Array) -> None:
        """Refuses images that cannot become inputs."""
        full_scale(images.dtype, self.pixel_range)
        found = images.shape[3]
        if found != self.channels and not {found, self.channels} <= {1, 3, 4}:
            raise Error(
                f"cannot make {self.channels} channels from an image of shape {images.shape[1:]}; "
                "channels must come last"
            )

    def fill(self, batch: Array, images: Array, picks: Array, views: Array) -> None:
        """batch[i] = what views[i] shows of images[picks[i]]"""
        self.check(images)
        scale = full_scale(images.dtype, self.pixel_range)
        native = images.dtype in (np.uint8, np.uint16, np.float32)
        if not (native and images.flags.c_contiguous and images.flags.aligned):
            images = np.ascontiguousarray(images[picks], images.dtype if native else np.float32)
            picks = np.arange(len(picks))
        background = 0 if self.resize == "cover" else GREY
        _image.render(
            images, picks, batch, views, scale, 2 if self.bicubic else self.antialias, background
        )

    def fill_one(self, slot: Array, image: Array, view: Array | None = None) -> None:
        if view is None:
            view = self._from_corner(np.array([image.shape[:2]]))
            if self.resize == "letterbox":
                slot[...] = GREY
                slot = slot[self.window(image.shape)]
        self.fill(slot[None], image[None], np.zeros(1, np.intp), view)
