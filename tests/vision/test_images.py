import io
import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import nnet
from nnet.vision.images import as_image, decode, encode
from nnet.vision.preprocess import Preprocess
from tests.systems import IS_WINDOWS

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 31, 3), np.uint8)
DEEP = np.random.default_rng(0).integers(0, 2**16, (6, 7, 5), np.uint16)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_exif_rotation_is_applied(kind, orientation):
    if kind == "TIFF" and not 1 <= orientation <= 8:
        orientation = 1
    content = saved(Image.fromarray(PIXELS), kind, exif=turned(orientation))
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    assert expected.shape[0] == (31 if 5 <= orientation <= 8 else 20)
    for found in (
        decode(content),
        decode(content, (99, 99)),
        as_image(Image.open(io.BytesIO(content))),
    ):
        assert (found[..., :3] == expected).all()


@pytest.mark.parametrize("kept", [0, 20, 700])
def test_a_damaged_image_is_named(kept):
    name, shown = ("cut\u200b.jpg", "u200b") if IS_WINDOWS else ("cut\r.jpg", "r")
    Path(name).write_bytes(saved(Image.fromarray(PIXELS), "JPEG")[:kept])
    with pytest.raises(nnet.Error, match=rf"cut\\{shown}\.jpg: cannot read the image"):
        as_image(name)


@pytest.mark.parametrize(
    ("side", "antialias", "reduction"),
    [(81, False, 1), (81, True, 2), (80, False, 4), (9, False, 8)],
)
def test_large_jpegs_are_decoded_at_a_reduced_scale(side, antialias, reduction):
    photo = Image.fromarray(PIXELS[:4, :6]).resize((480, 320), Image.BICUBIC)
    content, fit = saved(photo, "JPEG", quality=95), Preprocess(side, side, 3, antialias=antialias)
    assert fit.read(content).shape[:2] == (320 // reduction, 480 // reduction)
    assert fit.read(content, zoom=20).shape[:2] == (320, 480)
    inputs = np.empty((2, side, side, 3), np.float32)
    for slot, image in zip(inputs, (fit.read(content), decode(content)), strict=True):
        fit.fill_one(slot, image)
    assert abs(inputs[0] - inputs[1]).mean() < 0.02


def test_the_reduction_minds_the_rotation():
    content = saved(Image.new("RGB", (640, 160)), "JPEG", exif=turned(6))
    assert Preprocess(80, 20, 3).read(content).shape[:2] == (80, 20)


def test_a_jpeg_is_opaque_and_a_cmyk_one_keeps_its_colours():
    slot, fit = np.empty((8, 8, 4), np.float32), Preprocess(8, 8, 4)
    for mode in ("RGB", "CMYK"):
        content = saved(Image.new("RGB", (8, 8), (255, 0, 51)).convert(mode), "JPEG", quality=99)
        fit.fill_one(slot, fit.read(content))
        assert abs(slot - (1, 0, 0.2, 1)).max() < 0.01


DEEP_FILES = {
    "png": (imagecodecs.png_encode(DEEP[..., :3].copy()), DEEP[..., :3]),
    "png with alpha": (imagecodecs.png_encode(DEEP[..., :4].copy()), DEEP[..., :4]),
    "grey png with alpha": (imagecodecs.png_encode(DEEP[..., :2].copy()), DEEP[..., [0, 0, 0, 1]]),
    "tiff": (tiff(DEEP[..., :3], photometric="rgb", compression="lzw"), DEEP[..., :3]),
    "planar tiff": (
        tiff(DEEP.transpose(2, 0, 1)[:3], photometric="rgb", planarconfig="separate"),
        DEEP[..., :3],
    ),
    "five channels": (tiff(DEEP, photometric="minisblack", planarconfig="contig"), DEEP),
}


@pytest.mark.parametrize("name", DEEP_FILES)
def test_sixteen_bit_colour_is_kept_or_else_the_extra_is_named(name, monkeypatch):
    content, expected = DEEP_FILES[name]
    assert (decode(content) == expected).all()
    with pytest.raises(nnet.Error, match="cannot read the image"):
        decode(content[: len(content) // 2])
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(nnet.Error, match=r"pip install '\.\[deep\]'"):
        decode(content)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("pixels", [DEEP, DEEP.astype(np.uint8), DEEP / np.float32(2**16)])
def test_encoding_loses_nothing(pixels, channels):
    found = decode(encode(pixels[..., :channels]))
    assert found.dtype == pixels.dtype and (found == pixels[..., :channels]).all()


def test_a_tiffs_pages_are_its_channels_or_refused():
    planes = np.moveaxis(DEEP, 2, 0)
    tifffile.imwrite("channels.tif", planes, imagej=True, metadata={"axes": "CYX"})
    assert (as_image("channels.tif") == DEEP).all()
    tifffile.imwrite("depths.tif", planes, imagej=True, metadata={"axes": "ZYX"})
    Image.fromarray(PIXELS).save(
        "pages.tif", save_all=True, append_images=[Image.fromarray(PIXELS)]
    )
    for name in ("depths.tif", "pages.tif"):
        with pytest.raises(nnet.Error, match=f"{name}: this TIFF is a stack"):
            as_image(name)
