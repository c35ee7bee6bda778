"""Draws predictions and labels on images."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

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


def annotate(picture: Image.Image, predictions: Sequence[Prediction]) -> Image.Image:
    """Labelled boxes, the best on top. Predictions without one are listed in the corner."""
    side, canvas = max(picture.size), ImageDraw.Draw(picture)
    height = max(10, side // 45)
    font = ImageFont.load_default(height)
    for rank, found in reversed(list(enumerate(predictions))):
        colour, left, top = colour_of(found["class"]), 0.0, (rank + 1) * (height + 3.0)
        if "box" in found:
            x, y, w, h = found["box"]
            ends = np.sort([[x, y], [x + w, y + h]], 0).clip(0, np.subtract(picture.size, 1))
            canvas.rectangle(ends.ravel().tolist(), outline=colour, width=max(1, side // 300))
            left, top = ends[0].tolist()
        text = printable(found["name"]) + (f" {found['score']:.0%}" if "score" in found else "")
        width = canvas.textlength(text, font) + 4
        left, top = max(0, min(left, picture.width - width)), max(0, top - height - 3)
        canvas.rectangle((left, top, left + width, top + height + 3), colour)
        canvas.text((left + 2, top), text, "black", font)
    return picture


def save_picture(picture: Image.Image, path: PathLike) -> None:
    """A JPEG if its name says so, and else a PNG."""
    with replacing(path) as temporary:
        if Path(path).suffix.lower() in (".jpg", ".jpeg"):
            picture.save(temporary, "JPEG", quality=90)
        else:
            picture.save(temporary, "PNG")
