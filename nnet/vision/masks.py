"""Masks in memory: a class number for each pixel, in a byte."""

import colorsys
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from nnet._kernels import _image
from nnet._support.arrays import Array, Shape, as_array, on_host
from nnet._support.errors import Error
from nnet.vision.preprocess import upright_views

IGNORED = 255  # a pixel that does not count; all smaller numbers can be classes
GOLDEN_TURN = 0.618034  # of the hue from class to class, which keeps neighbours apart


def as_masks(target: ArrayLike, axes: int, ignore_label: int | None = None) -> Array:
    """A user's whole numbers as bytes. One mask has two `axes`, and a batch three."""
    given = on_host(as_array(target))
    given = given[..., 0] if given.shape[axes:] == (1,) else given
    if given.ndim != axes or not given.size or given.dtype.kind not in "fiub":
        raise Error(
            f"a mask must be class numbers of shape (height, width), not {given.dtype} of shape "
            f"{given.shape[axes - 2 :]}"
        )
    if ignore_label is not None:
        given = np.where(given == ignore_label, np.uint8(IGNORED), given)
    if given.dtype != np.uint8 and (odd := ~np.isin(given, np.arange(IGNORED + 1))).any():
        raise Error(
            f"a mask has the value {given[odd][0]:g}; it must hold class numbers from 0 to "
            f"{IGNORED - 1}, or the value of ignore_label"
        )
    return np.ascontiguousarray(given, np.uint8)


def viewed(mask: Array, view: Array, size: Shape) -> Array:
    """What a view shows of a mask. Pixels outside it do not count."""
    result = np.empty(size[:2], np.uint8)
    _image.sample_nearest(mask, result, view["matrix"], IGNORED)
    return result


def resized(mask: Array, size: Shape) -> Array:
    if mask.shape == size[:2]:
        return mask
    steps = np.divide([mask.shape], size[:2])
    return viewed(mask, upright_views(steps / 2 - 0.5, steps)[0], size)


def likeliest(chances: Array, size: Shape) -> Array:
    """The mask of this size, from (H, W, classes) probabilities that are resized bilinearly."""
    mask, best = np.zeros(size[:2], np.uint8), np.full(size[:2], -1, np.float32)
    for number in range(chances.shape[-1]):  # one at a time, since the mask may be large
        plane = Image.fromarray(np.ascontiguousarray(chances[..., number], np.float32))
        own = np.asarray(plane.resize((size[1], size[0]), Image.Resampling.BILINEAR))
        mask[own > best] = number
        np.maximum(best, own, out=best)
    return mask


def counts_in(mask: Array) -> Array:
    """The pixels of each of the 256 values."""
    return np.array(Image.fromarray(mask).histogram())  # NumPy would first widen every pixel


def colour_of(number: int) -> tuple[int, ...]:
    """One for drawing a class."""
    hue = number * GOLDEN_TURN % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.65, 1))


def with_palette(mask: Array, colours: Sequence[int] = ()) -> Image.Image:
    """Class numbers, under these colours of the form 0xRRGGBB, or else nnet's with 0 in black."""
    palette = [tuple(colour.to_bytes(3)) for colour in colours or [0]]
    palette += [colour_of(number) for number in range(len(palette), IGNORED + 1)]
    picture = Image.fromarray(mask)
    picture.putpalette([part for colour in palette for part in colour])
    return picture
