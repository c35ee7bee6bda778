"""Decodes image files, whose format is told from their content."""

import io
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, UnidentifiedImageError

from nnet._support.arrays import Array, as_array, module_of, on_host
from nnet._support.errors import DamagedImage, Error, located, printable
from nnet._support.files import PathLike
from nnet._support.limits import MOST_PIXELS, MOST_RECORD_BYTES, check_memory
from nnet.vision.formats import MARK_BYTES, is_heic, reads_heic, why_unread
from nnet.vision.mending import exif_of, mended

# Pillow hands some others to programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ORIENTATION, BITS_PER_SAMPLE, SAMPLES_PER_PIXEL = 274, 258, 277
NEEDS_DEEP = "needs an extra; in nnet's folder, run: pip install '.[deep]'"
DECODING_ERRORS = (
    OSError, SyntaxError, ValueError, RuntimeError, LookupError, TypeError, EOFError,
    ArithmeticError, struct.error, UserWarning, Image.DecompressionBombError,
)  # fmt: skip


def read_image(path: PathLike) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (it is quicker)
            size = check_record(os.fstat(file.fileno()).st_size)
            return file.read(size if file.seekable() else MOST_RECORD_BYTES)  # a pipe has none
    except OSError as error:
        raise DamagedImage(f"cannot read the image: {error.strerror}") from error
    except ValueError as error:  # no file can have this name
        raise DamagedImage(f"cannot read the image: {error}") from error


def check_record(size: int) -> int:
    if size > MOST_RECORD_BYTES:
        raise DamagedImage(f"its {size:,} bytes are more than the {MOST_RECORD_BYTES:,} allowed")
    check_memory(size, "the file")
    return size


def _check_pixels(pixels: int, bytes_each: int) -> None:
    if pixels > MOST_PIXELS:
        raise DamagedImage(f"its {pixels:,} pixels are more than the {MOST_PIXELS:,} allowed")
    check_memory(2 * pixels * bytes_each, "the image")  # the decoder's, and our copy


def decode(
    content: bytes, enough: tuple[float, float] | None = None, least_reduction: int = 2
) -> Array:
    """An image file's pixels, upright, as (H, W, C) at the file's own depth.

    With `enough`, a (height, width), they are only for resampling. Colour may then have an opaque
    fourth channel, which is cheaper than to drop it, and a JPEG is decoded at as little as an
    eighth of its size, if it has at least `least_reduction` times what is enough.
    """
    try:
        return _decode(content, enough, least_reduction)
    except DECODING_ERRORS as error:
        for files in mended(content):
            with suppress(*DECODING_ERRORS):
                first, *others = (
                    _decode(file, None, 0, _orientation_in(content)) for file in files
                )
                if all(np.array_equal(first, other) for other in others):
                    return first
        raise DamagedImage(f"cannot read the image: {error}") from error


def _open(file: IO[bytes]) -> Image.Image:
    start = file.read(MARK_BYTES)
    file.seek(0)
    if is_heic(start) and reads_heic():
        from pillow_heif import HeifImageFile

        return HeifImageFile(file)
    return Image.open(file, formats=FORMATS)


def _decode(
    content: bytes, enough: tuple[float, float] | None, least_reduction: int, orientation: int = 0
) -> Array:
    try:
        image = _open(io.BytesIO(content))
    except UnidentifiedImageError:
        if content.startswith(TIFF_MARKS):
            return _deep(content, OSError(f"it is damaged, or a rare TIFF that {NEEDS_DEEP}"))
        raise OSError(why_unread(content[:MARK_BYTES])) from None
    with image:
        _check_pixels(image.height * image.width, 4)
        if _is_stack(image):
            return _deep(content, Error(f"a TIFF with a page for each channel {NEEDS_DEEP}"))
        if _is_deep_colour(image):
            return _deep(content, Error(f"16-bit or many-channel colour {NEEDS_DEEP}"))
        if image.format == "PNG":
            image.load()  # as looking for its EXIF data would, where a fault must not be lost
        # Pillow turns a TIFF upright itself, as it loads.
        orientation = (
            orientation if orientation > 1 else 1 if image.format == "TIFF" else _orientation(image)
        )
        if enough:
            height, width = enough[:: -1 if orientation > 4 else 1]
            if min(image.height / height, image.width / width) >= least_reduction:
                image.draft(None, (int(np.ceil(width)), int(np.ceil(height))))
        padded = enough and image.mode == "RGB" and image.format in ("JPEG", "MPO")
        return _upright(_padded_pixels(image) if padded else _pixels(image), orientation)


def _orientation(image: Image.Image) -> int:
    """Upright, if its EXIF data cannot be read; viewers show it so too."""
    with suppress(*DECODING_ERRORS):
        value = image.getexif().get(ORIENTATION)
        return value if isinstance(value, int) and 1 <= value <= 8 else 1
    return 1


def _orientation_in(content: bytes) -> int:
    """For a file that Pillow does not open as it is."""
    holder = Image.new("L", (1, 1))
    holder.info["exif"] = exif_of(content)
    return _orientation(holder)


def _upright(pixels: Array, orientation: int) -> Array:
    if orientation == 1:
        return pixels
    turned = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    down, across = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return np.ascontiguousarray(turned[:: -1 if down else 1, :: -1 if across else 1])


def _padded_pixels(image: Image.Image) -> Array:
    """Has Pillow decode into an array, since copying out of its own memory would hold the GIL."""
    pixels = np.zeros((image.height, image.width, 4), np.uint8)
    image.im = memory = Image.frombuffer("RGBX", image.size, pixels, "raw", "RGBX", 0, 1).im
    image.load()
    return pixels if image.im is memory else _pixels(image)


def _pixels(image: Image.Image) -> Array:
    if image.mode not in ("L", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        clear = image.has_transparency_data
        image = image.convert("L" if image.mode == "1" else "RGBA" if clear else "RGB")
    pixels = np.atleast_3d(np.asarray(image))
    # Pillow holds some 16-bit files in 32-bit integers.
    if image.mode.startswith("I") and 0 <= pixels.min() <= pixels.max() < 2**16:
        return pixels.astype(np.uint16)
    return pixels


def _is_stack(image: Any) -> bool:
    """Whether it is a TIFF with more pages than a picture and its thumbnails."""
    if image.format != "TIFF" or not image.is_animated:
        return False
    size = image.size
    image.seek(1)
    alike = image.size == size
    image.seek(0)
    return alike


def _is_deep_colour(image: Any) -> bool:
    """Whether Pillow would cut it to 8 bits, or drop some of its channels."""
    if image.format == "TIFF":
        bits = np.atleast_1d(image.tag_v2.get(BITS_PER_SAMPLE, 8))
        samples = image.tag_v2.get(SAMPLES_PER_PIXEL, 1)
        return samples > len(image.getbands()) or (samples > 1 and max(bits) > 8)
    if image.format in ("JPEG", "MPO") or image.mode not in ("RGB", "RGBA", "LA"):
        return False
    arguments = image.tile[0][3] if image.tile else ""
    if image.format == "PPM" and isinstance(arguments, tuple) and arguments[-1] > 255:
        raise Error("this PPM has more than 8 bits of colour; convert it to PNG or TIFF")
    return image.format == "PNG" and ";16" in str(arguments)


def _deep(content: bytes, without_extra: Exception) -> Array:
    """16-bit colour, and the TIFFs that Pillow does not know, such as those of many channels."""
    try:
        import imagecodecs
        import tifffile
    except ImportError:
        raise without_extra from None
    if not content.startswith(TIFF_MARKS):
        pixels = imagecodecs.png_decode(content)
        return pixels[..., [0, 0, 0, 1]] if pixels.shape[-1] == 2 else pixels
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        first, *others = file.series
        if not first.size:
            raise OSError(f"its shape is {first.shape}")
        pixel_count = first.sizes.get("height", 1) * first.sizes.get("width", 1)
        _check_pixels(pixel_count, first.nbytes // pixel_count)
        has_twins = any(other.shape == first.shape for other in others)
        if has_twins or first.axes not in ("YX", "YXS", "SYX", "CYX", "QYX", "YXQ", "YXC"):
            raise Error("this TIFF is a stack of pictures; save each in a file of its own")
        pixels = first.asarray() if first.axes[0] == "Y" else np.moveaxis(first.asarray(), 0, -1)
        orientation = file.pages.first.tags.valueof(ORIENTATION, 1)
        return _upright(np.atleast_3d(pixels), int(orientation))


def encode(pixels: Array, quality: int | None = None) -> bytes:
    """A JPEG of that quality or, without one, a file that loses nothing."""
    file, channels = io.BytesIO(), pixels.shape[2]
    if pixels.dtype.kind in "fb":
        pixels = pixels.astype(np.float32)
    elif pixels.dtype != np.uint8 and 0 <= pixels.min() <= pixels.max() < 2**16:
        pixels = pixels.astype(np.uint16)
    is_plain = pixels.dtype == np.uint8 and channels in (3, 4)
    if is_plain or (channels == 1 and pixels.dtype in (np.uint8, np.uint16, np.float32)):
        kind = "JPEG" if quality else "TIFF" if pixels.dtype == np.float32 else "PNG"
        options = {"quality": quality} if quality else {}
        Image.fromarray(pixels if is_plain else pixels[..., 0]).save(file, kind, **options)
        return file.getvalue()
    try:
        import tifffile
    except ImportError:
        raise Error(f"to store {channels} channels of {pixels.dtype} {NEEDS_DEEP}") from None
    colours = "rgb" if channels in (3, 4) else "minisblack"
    tifffile.imwrite(file, pixels, photometric=colours, planarconfig="contig", compression="zlib")
    return file.getvalue()


def as_image(image: PathLike | bytes | ArrayLike, *options: Any) -> Array:
    """A file, its bytes, a Pillow image or an array, as (H, W, C). The options are `decode`'s."""
    if isinstance(image, str | os.PathLike):
        with located(printable(image)):
            return decode(read_image(image), *options)
    if isinstance(image, bytes):
        return decode(image, *options)
    if isinstance(image, Image.Image):
        return _upright(_pixels(image), _orientation(image))
    pixels = on_host(as_array(image))
    if pixels.ndim not in (2, 3) or not pixels.size:
        raise Error(f"expected an image of shape (height, width, channels), not {pixels.shape}")
    return np.atleast_3d(pixels)


def size_of(image: PathLike | bytes | ArrayLike) -> tuple[int, int]:
    """The upright height and width. For a JPEG and for most PNGs, the header is enough."""
    if isinstance(image, str | bytes | os.PathLike):
        file = io.BytesIO(image) if isinstance(image, bytes) else image
        with suppress(*DECODING_ERRORS), Image.open(file, formats=["JPEG", "PNG"]) as opened:
            if opened.format != "PNG" or not _may_have_exif(image):
                is_turned = opened.format != "PNG" and _orientation(opened) > 4
                return opened.size if is_turned else opened.size[::-1]
    height, width, _ = as_image(image).shape
    return height, width


def _may_have_exif(png: PathLike | bytes) -> bool:
    """It can come after the pixels, and in three kinds of chunk."""
    content = png if isinstance(png, bytes) else read_image(png)
    return any(mark in content for mark in (b"eXIf", b"Raw profile type exif", b"tiff:Orientation"))


def is_one_image(images: Any) -> bool:
    """Whether this is an image, where several may be given. A stack of grey ones is wider."""
    if isinstance(images, module_of(images).ndarray):
        return images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
    return isinstance(images, str | bytes) or not isinstance(images, Iterable)
