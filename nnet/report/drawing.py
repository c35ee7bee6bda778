"""Draws predictions and labels on images."""

import io
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from nnet._support.arrays import Array
from nnet._support.errors import printable
from nnet._support.files import PathLike, replacing
from nnet.tasks.scoring import Prediction
from nnet.vision import masks
from nnet.vision.boxes import edges
from nnet.vision.masks import colour_of
from nnet.vision.preprocess import full_scale

OVERLAY = 0.5  # the share of a mask's colour in a pixel

Rectangle = tuple[float, float, float, float]  # left, top, right and bottom


def as_picture(pixels: Array, pixel_range: float | None = None) -> Image.Image:
    """Any (H, W, C) image in 8-bit colour."""
    colours = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., [0, 0, 0]]
    if (scale := full_scale(pixels.dtype, pixel_range)) != 255:
        colours = np.nan_to_num(colours * (255 / scale)).clip(0, 255).round()
    return Image.fromarray(colours.astype(np.uint8))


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
    return next(options, f"class {found.get('class', '')}")


def _figure(found: Prediction) -> str:
    forms = {"score": " {:.0%}", "value": " {:.4g}", "share": " {:.1%}"}
    return "".join(form.format(found[key]) for key, form in forms.items() if key in found)


def overlay(picture: Image.Image, mask: Array) -> Image.Image:
    """Tints each class's pixels but the first's, which is mostly the background."""
    mask = masks.resized(mask, picture.size[::-1])
    shares = [0, *[round(255 * OVERLAY)] * (masks.IGNORED - 1), 0]
    picture.paste(masks.with_palette(mask).convert("RGB"), mask=Image.fromarray(mask).point(shares))
    return picture


def drawn(picture: Image.Image, record: Mapping[str, Any]) -> Image.Image:
    """The picture with a record's predictions, and its mask if it has one."""
    picture = overlay(picture, record["mask"]) if "mask" in record else picture
    return annotate(picture, record["predictions"])


def annotate(
    picture: Image.Image,
    predictions: Sequence[Prediction],
    truths: Iterable[Array] = (),
    captions: bool = True,
) -> Image.Image:
    """Labelled boxes, the best on top. Predictions without one are listed in the corner. A caption
    never covers a better one's, and is left out if it finds no room. `truths`, which are rows of
    targets, are outlined in white."""
    side, canvas = max(picture.size), ImageDraw.Draw(picture)
    height = max(12, side // 45)
    font = _font(height)
    for row in truths:
        canvas.rectangle(
            (np.array(edges(row[1:])) * picture.size).ravel().tolist(), outline="white"
        )
    outlines = [_outline(found, picture) if "box" in found else None for found in predictions]
    for found, outline in reversed(list(zip(predictions, outlines, strict=True))):
        if outline:
            canvas.rectangle(outline, outline=colour_of(found["class"]), width=max(1, side // 300))
    taken: list[Rectangle] = []
    for found, outline in zip(predictions, outlines, strict=True) if captions else ():
        text = _drawable(found, font) + _figure(found)
        size = canvas.textlength(text, font) + 4, height + 3
        if place := _free_place(size, outline, taken, picture):
            taken.append(place)
            canvas.rectangle(place, colour_of(found.get("class", 0)))
            canvas.text((place[0] + 2, place[1]), text, "black", font)
    return picture


def _outline(found: Prediction, picture: Image.Image) -> Rectangle:
    x, y, w, h = found["box"]
    ends = np.sort([[x, y], [x + w, y + h]], 0).clip(0, np.subtract(picture.size, 1))
    left, top, right, bottom = ends.ravel().tolist()
    return left, top, right, bottom


def _free_place(
    size: tuple[float, float], box: Rectangle | None, taken: list[Rectangle], picture: Image.Image
) -> Rectangle | None:
    """For a caption: at one of its box's corners or, without a box, next in the picture's."""
    width, height = size
    corners = [(0.0, len(taken) * height)]
    if box:
        tops = box[1] - height, box[1], box[3] - height, box[3]
        corners = [(left, top) for top in tops for left in (box[0], box[2] - width)]
    for left, top in corners:
        left = max(0, min(left, picture.width - width))
        top = max(0, min(top, picture.height - height)) if box else top
        right, bottom = left + width, top + height
        if not any(left < r and right > x and top < b and bottom > y for x, y, r, b in taken):
            return left, top, right, bottom
    return None


def save_picture(picture: Image.Image, path: PathLike, **options: Any) -> None:
    """A JPEG if its name says so, and else a PNG."""
    kind = "JPEG" if Path(path).suffix.lower() in (".jpg", ".jpeg") else "PNG"
    picture.save(
        content := io.BytesIO(), kind, quality=90, **options
    )  # Pillow overlooks a short write
    with replacing(path) as temporary:
        temporary.write_bytes(content.getvalue())
