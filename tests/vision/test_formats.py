"""Sound pixels are read, whatever lies beside them, and an unknown format is not called damaged."""

import io
import zlib

import numpy as np
import pytest
from PIL import Image

import nnet
from nnet.vision import formats, images
from nnet.vision.images import decode, size_of

COARSE = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
PICTURE = Image.fromarray(COARSE).resize((96, 64), Image.Resampling.BICUBIC)


def saved(kind, **options):
    PICTURE.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def turned():
    (exif := Image.Exif())[274] = 6
    return exif.tobytes()


def heic(**options):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(PICTURE).save(file := io.BytesIO(), quality=95, **options)
    return file.getvalue()


@pytest.mark.parametrize("make", [lambda **options: saved("AVIF", quality=95, **options), heic])
def test_phones_formats_are_read_upright(make):
    for options, turns in (({}, 0), ({"exif": turned()}, -1)):
        pixels = decode(content := make(**options))
        assert abs(pixels - np.rot90(np.asarray(PICTURE, float), turns)).mean() < 4
        assert size_of(content) == pixels.shape[:2]
        assert formats.may_be_read(content[: formats.MARK_BYTES])


def test_heic_names_its_extra(monkeypatch):
    content = heic()
    for module in (formats, images):
        monkeypatch.setattr(module, "reads_heic", lambda: False)
    with pytest.raises(nnet.Error, match=r"it is a HEIC file, which needs an extra.*\[heic\]"):
        decode(content)


@pytest.mark.parametrize("name", formats.UNREAD_MARKS)
def test_an_unsupported_format_is_called_that(name):
    place, marks = formats.UNREAD_MARKS[name]
    with pytest.raises(nnet.Error, match=f"it is a {name} file, a format that is not supported"):
        decode(bytes(place) + marks[0] + bytes(200))


def with_segment(marker, content, jpeg):
    return jpeg[:2] + bytes([255, marker]) + (len(content) + 2).to_bytes(2) + content + jpeg[2:]


@pytest.mark.parametrize(
    ("marker", "content"),
    [
        (0xE1, b"Exif\0\0XY\0\0" + bytes(12)),
        (0xE1, b"Exif\0\0II*\0\xff\xff\xff\x7f"),
        (0xE1, b"Exif\0\0MM\0*\0\0\0\x08\0\x09\x01"),
        (0xE2, b"ICC_PROFILE\0"),
        (0xE2, b"MPF\0junk"),
        (0xED, b"Photoshop 3.0\08BIM\x03\xed\0\0\0\0\0\x01\0"),
    ],
)
@pytest.mark.parametrize("enough", [None, (64, 96)])
def test_a_jpegs_faulty_metadata_does_no_harm(marker, content, enough):
    pixels = decode(with_segment(marker, content, saved("JPEG")), enough)
    np.testing.assert_array_equal(pixels[..., :3], decode(saved("JPEG")))


@pytest.mark.parametrize("kind", [b"iCCP", b"zTXt", b"eXIf", b"pHYs"])
@pytest.mark.parametrize("has_right_sum", [True, False])
def test_a_pngs_faulty_metadata_does_no_harm(kind, has_right_sum):
    body, png = kind + b"a\0\x07b", saved("PNG")
    chunk = (4).to_bytes(4) + body + (zlib.crc32(body) * has_right_sum).to_bytes(4)
    np.testing.assert_array_equal(decode(png[:33] + chunk + png[33:]), PICTURE)


def test_a_jpeg_needs_all_of_its_pixels_but_no_end_marker():
    for options in ({}, {"exif": turned()}, {"quality": 30}):
        whole = saved("JPEG", **options)
        np.testing.assert_array_equal(decode(whole[:-2]), decode(whole))
        for lost in (10, 40, 300):
            with pytest.raises(nnet.Error, match="truncated"):
                decode(whole[:-lost])
    with pytest.raises(nnet.Error, match="truncated"):
        decode(saved("PNG")[:-200])
