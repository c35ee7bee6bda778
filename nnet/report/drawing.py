"""Draws predictions and labels on images."""

import colorsys
import io
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nnet.boxes import edges
from nnet.errors import printable
from nnet.files import PathLike, replacing
from nnet.preprocess import full_scale
from nnet.tasks.base import Prediction
from nnet.tensor import Array

GOLDEN_TURN = 0.618034  # of the hue from class to class, which keeps neighbours apart


def as_picture(pixels: Array, pixel_range: float | None = None) -> Image.Image:
    """Any (H, W, C) image in 8-bit colour."""
    colours = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., [0, 0, 0]]
    if (scale := full_scale(pixels.dtype, pixel_range)) != 255:
        colours = np.nan_to_num(colours * (255 / scale)).clip(0, 255).round()
    return Image.fromarray(colours.astype(np.uint8))


def colour_of(number: int) -> tuple[int, ...]:
    return tuple(
        round(255 * part) for part in colorsys.hsv_to_rgb(number * GOLDEN_TURN % 1, 0.65, 1)
    )


@cache
def _font(height: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own has little beyond ASCII."""
    with suppress(OSError):
        return ImageFont.truetype("DejaVuSans.ttf", height)
    return ImageFont.load_default(height)


def _drawable(found: Prediction, font: ImageFont.FreeTypeFont | ImageFont.ImageFont) -> str:
    """The name, without accents that the font lacks; if it lacks more, the class's number."""
    name, absent = printable(found["name"]), bytes(font.getmask("\uffff"))
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    options = (
        text
        for text in (name, plain)
        if all(c.isascii() or bytes(font.getmask(c)) != absent for c in text)
    )
    return next(options, f"class {found['class']}")


def annotate(
    picture: Image.Image,
    predictions: Sequence[Prediction],
    truths: Iterable[Array] = (),
    captions: bool = True,
) -> Image.Image:
    """Labelled boxes, the best on top. Predictions without one are listed in the corner. `truths`,
    which are rows of targets, are outlined in white."""
    side, canvas = max(picture.size), ImageDraw.Draw(picture)
    height = max(12, side // 45)
    font = _font(height)
    for row in truths:
        canvas.rectangle(
            (np.array(edges(row[1:])) * picture.size).ravel().tolist(), outline="white"
        )
    for rank, found in reversed(list(enumerate(predictions))):
        colour, left, top = colour_of(found["class"]), 0.0, (rank + 1) * (height + 3.0)
        if "box" in found:
            x, y, w, h = found["box"]
            ends = np.sort([[x, y], [x + w, y + h]], 0).clip(0, np.subtract(picture.size, 1))
            canvas.rectangle(ends.ravel().tolist(), outline=colour, width=max(1, side // 300))
            left, top = ends[0].tolist()
        if not captions:
            continue
        text = _drawable(found, font) + (f" {found['score']:.0%}" if "score" in found else "")
        width = canvas.textlength(text, font) + 4
        left, top = max(0, min(left, picture.width - width)), max(0, top - height - 3)
        canvas.rectangle((left, top, left + width, top + height + 3), colour)
        canvas.text((left + 2, top), text, "black", font)
    return picture


def save_picture(picture: Image.Image, path: PathLike) -> None:
    """A JPEG if its name says so, and else a PNG."""
    kind = "JPEG" if Path(path).suffix.lower() in (".jpg", ".jpeg") else "PNG"
    picture.save(content := io.BytesIO(), kind, quality=90)  # Pillow overlooks a short write
    with replacing(path) as temporary:
        temporary.write_bytes(content.getvalue())
