"""How an image becomes a network's input."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps, UnidentifiedImageError

from nnet import _image
from nnet.errors import Error, file_errors, printable
from nnet.files import PathLike
from nnet.tensor import Array

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def decode(path: PathLike) -> Array:
    """An image file, upright, as (H, W, C): grey, RGB or RGBA, at the file's own depth."""
    with file_errors(path, "read the image"):
        try:
            with Image.open(path) as opened:
                return _pixels(opened)
        except UnidentifiedImageError:
            raise OSError("it is empty, damaged or not an image") from None
        except (Image.DecompressionBombError, SyntaxError, ValueError) as error:
            raise OSError(str(error)) from error


def _pixels(opened: Image.Image) -> Array:
    image = ImageOps.exif_transpose(opened) or opened
    if image.mode not in ("L", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("L" if image.mode in ("1", "LA") else "RGBA")
    pixels = np.atleast_3d(np.asarray(image))
    # Pillow holds some 16-bit files in 32-bit integers.
    if image.mode.startswith("I") and 0 <= pixels.min() <= pixels.max() < 2**16:
        return pixels.astype(np.uint16)
    return pixels


def as_array(values: Any) -> Array:
    try:
        return np.asarray(values)
    except ValueError:
        raise Error("expected an array, but its items differ in shape") from None


def as_image(image: PathLike | ArrayLike) -> Array:
    """A file, a Pillow image or an array, as (H, W, C)."""
    if isinstance(image, str | os.PathLike):
        return decode(image)
    pixels = _pixels(image) if isinstance(image, Image.Image) else as_array(image)
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise Error(f"expected an image of shape (height, width, channels), not {pixels.shape}")
    return np.atleast_3d(pixels)


def is_one_image(images: object) -> bool:
    """Whether this is an image, where several may be given. A stack of grey ones is wider."""
    if isinstance(images, np.ndarray):
        return images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
    return isinstance(images, str | os.PathLike | Image.Image)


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


@dataclass(frozen=True)
class Preprocess:
    """As in Darknet's classifiers, an image is resized to cover the input and cut at its centre.

    Colour becomes grey by its luma, grey is repeated, and alpha is dropped unless there are four
    channels.
    """

    height: int
    width: int
    channels: int
    pixel_range: float | None = None

    def fill(self, batch: Array, images: Array, picks: Array, moves: Array | None = None) -> None:
        """batch[i] = images[picks[i]], moved by moves[i] = (down, right, mirrored)."""
        scale = full_scale(images.dtype, self.pixel_range)
        direct = images.dtype in (np.uint8, np.uint16, np.float32) and images.flags.c_contiguous
        if not direct or images.shape[3] != self.channels:
            images, picks = self._converted(images[picks], scale), np.arange(len(picks))
        _, height, width, _ = images.shape
        if height * self.width > width * self.height:
            height, width = height * self.width // width, self.width
        else:
            height, width = self.height, width * self.height // height
        windows = np.zeros((len(picks), 3), np.intp)
        windows[:, :2] = (height - self.height) // 2, (width - self.width) // 2
        if moves is not None:
            windows += moves * np.array([-1, -1, 1])
        _image.place(images, np.asarray(picks, np.intp), batch, height, width, windows, scale)

    def fill_one(self, slot: Array, image: Array, move: Array | None = None) -> None:
        self.fill(slot[None], image[None], np.zeros(1, np.intp), move)

    def _converted(self, images: Array, opaque: float) -> Array:
        found = images.shape[3]
        if images.dtype not in (np.uint8, np.uint16):
            images = images.astype(np.float32)
        if found == self.channels:
            return np.ascontiguousarray(images)
        if found not in (1, 3, 4) or self.channels not in (1, 3, 4):
            raise Error(f"cannot make {self.channels} channels from an image with {found}")
        if self.channels == 1:
            return np.einsum("nhwc,c->nhw", images[..., :3], LUMA)[..., None]
        converted = np.empty((*images.shape[:3], self.channels), images.dtype)
        converted[..., :3], converted[..., 3:] = images[..., :3], opaque
        return converted
