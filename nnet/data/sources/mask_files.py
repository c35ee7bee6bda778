"""Reads one file of a mask, whose pixels are class numbers, places in a palette, or colours."""

import io
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from nnet._support.arrays import Array
from nnet._support.errors import Error, located, printable
from nnet._support.limits import MOST_PIXELS
from nnet.vision.images import DECODING_ERRORS, FORMATS, read_image
from nnet.vision.masks import IGNORED

WHITE = 0x010101  # times a grey level
FEW_VALUES = 8  # so many can hardly be a blurred edge
MOST_VALUES = IGNORED + 1


class Pixels(NamedTuple):
    """A mask as its file has it. `values` are colours as 0xRRGGBB if it `is_colour`."""

    values: Array
    is_colour: bool
    palette: list[int] | None  # the colour of each value
    is_jpeg: bool

    def colour_of(self, value: int) -> int:
        if self.palette is not None:
            return self.palette[value] if value < len(self.palette) else 0
        return value if self.is_colour else value * WHITE


class Seen(NamedTuple):
    """What one mask holds. The lists have an item for each of its values."""

    path: str
    shape: tuple[int, ...]
    values: list[int]
    colours: list[int]
    counts: list[int]
    is_colour: bool
    has_palette: bool


def read_pixels(path: str) -> Pixels:
    try:
        with Image.open(io.BytesIO(read_image(path)), formats=FORMATS) as opened:
            if opened.width * opened.height > MOST_PIXELS:
                raise OSError(f"it has more than the {MOST_PIXELS:,} pixels that are allowed")
            is_jpeg = opened.format in ("JPEG", "MPO")
            return _pixels_of(ImageOps.exif_transpose(opened), is_jpeg)
    except (*DECODING_ERRORS, Error) as error:
        reason = "it is in no format that is read" if "identify" in str(error) else str(error)
        raise Error(
            f"cannot read the mask: {reason.removeprefix('cannot read the image: ')}"
        ) from None


def _pixels_of(image: Image.Image, is_jpeg: bool) -> Pixels:
    if image.mode == "P":
        palette = np.reshape(image.getpalette() or [], (-1, 3)) @ (1 << 16, 1 << 8, 1)
        return Pixels(np.asarray(image), False, palette.astype(int).tolist(), is_jpeg)
    if len(image.getbands()) == 1:
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
        if values.dtype.kind == "f" and not (values == np.round(values)).all():
            raise OSError("its values are not whole numbers")
        return Pixels(
            values.astype(np.int64) if values.dtype.kind == "f" else values, False, None, is_jpeg
        )
    with_alpha = np.asarray(image.convert("RGBA")).view(">u4")[..., 0]
    colours, alpha = with_alpha >> 8, with_alpha & 255
    if alpha.min() == alpha.max():
        return Pixels(colours, True, None, is_jpeg)
    if colours.min() == colours.max():  # it is drawn in its transparency alone
        return Pixels(alpha, False, None, is_jpeg)
    return Pixels(colours * (alpha > 0), True, None, is_jpeg)


def _runs(values: Array) -> tuple[Array, Array]:
    """The value and the length of each stretch of equal pixels, which are far fewer to sort."""
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    return flat[starts], np.diff(starts, append=len(flat))


def look_at(path: str) -> Seen:
    with located(printable(path)):
        pixels = read_pixels(path)
        run_values, lengths = _runs(pixels.values)
        values, places = np.unique_inverse(run_values)
        colours = list(map(pixels.colour_of, values[: MOST_VALUES + 1].tolist()))
        _check_is_sharp(pixels, values, colours)
    counts = np.bincount(places, lengths).astype(int).tolist()
    has_palette = pixels.palette is not None
    return Seen(
        path, pixels.values.shape, values.tolist(), colours, counts, pixels.is_colour, has_palette
    )


def _check_is_sharp(pixels: Pixels, values: Array, colours: list[int]) -> None:
    """A blurred edge would make a class of every shade in it."""
    if pixels.is_jpeg and not set(colours) <= {0, 255 * WHITE} and len(values) > 1:
        raise Error(
            f"JPEG has smeared this mask's classes into {len(values):,} values; save the masks as "
            "PNG from the tool that drew them, or round them to their classes first"
        )
    if len(values) > FEW_VALUES:
        v = pixels.values
        is_solid = (
            (v[1:, 1:] == v[:-1, 1:]) & (v[1:, 1:] == v[1:, :-1]) & (v[1:, 1:] == v[:-1, :-1])
        )
        if len(values) > MOST_VALUES or 2 * len(np.unique(v[1:, 1:][is_solid])) < len(values):
            raise Error(
                f"this mask has {len(values):,} values, as if its edges had been smoothed or "
                "smeared; resize masks by the nearest pixel, and save them as PNG"
            )


@dataclass(frozen=True)
class MaskFile:
    """Called, it reads the file as class numbers: one for each of its `values`, which are
    sorted."""

    path: str
    values: list[int]
    classes: list[int]

    def __call__(self) -> Array:
        with located(printable(self.path)):
            found = read_pixels(self.path).values
            run_values, lengths = _runs(found)
            places = np.searchsorted(self.values, run_values).clip(max=len(self.values) - 1)
            if (np.take(self.values, places) != run_values).any():
                raise Error("the mask has changed since the data was opened")
        return np.repeat(np.array(self.classes, np.uint8)[places], lengths).reshape(found.shape)
