"""How an image becomes a network's input."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nnet import _image
from nnet.errors import Error, printable
from nnet.files import PathLike
from nnet.images import as_image
from nnet.tensor import Array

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
    """As in Darknet's classifiers, an image is resized to cover the input and cut at its centre.

    Resizing is bilinear: Darknet's, whose corner pixels coincide, or with `antialias` Pillow's.
    Colour becomes grey by its luma, grey is repeated, and alpha is dropped unless there are four
    channels.
    """

    height: int
    width: int
    channels: int
    pixel_range: float | None = None
    antialias: bool = False

    def read(self, image: PathLike | bytes | ArrayLike, zoom: float = 1) -> Array:
        """Pixels for `fill`, with the detail for a view that enlarges by `zoom`."""
        # Up to four times the size, Darknet's pixels are kept. Beyond, they are mostly aliasing.
        least_reduction = 2 if self.antialias else 4
        return as_image(image, (zoom * self.height, zoom * self.width), least_reduction)

    def centred(self, shapes: Array) -> Array:
        """The plain view of each (height, width)."""
        size = np.array([self.height, self.width])
        resized = np.maximum(shapes * size[::-1] // shapes[:, ::-1], size)
        corners = (resized - size) // 2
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
        _image.render(images, picks, batch, views, scale, self.antialias)

    def fill_one(self, slot: Array, image: Array, view: Array | None = None) -> None:
        view = self.centred(np.array([image.shape[:2]])) if view is None else view
        self.fill(slot[None], image[None], np.zeros(1, np.intp), view)
