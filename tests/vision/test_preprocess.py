import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import nnet
from nnet.vision.images import as_image
from nnet.vision.preprocess import Preprocess
from tests.helpers import assert_close

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 31, 3), np.uint8)


def fitted(image, *shape, pixel_range=None):
    slot = np.full(shape, np.nan, np.float32)
    Preprocess(*shape, pixel_range).fill_one(slot, as_image(image))
    return slot


@pytest.mark.parametrize(("side", "width"), [(8, 12), (45, 69)])
def test_the_short_side_is_fitted_with_corners_aligned_and_the_centre_cut(side, width):
    resized = ndimage.zoom(PIXELS / 255, (side / 20, width / 31, 1), order=1, mode="nearest")
    left = (width - side) // 2
    assert_close(fitted(PIXELS, side, side, 3), resized[:, left : left + side])


@pytest.mark.parametrize("mode", ["RGBA", "CMYK", "P", "L", "LA", "1"])
def test_every_mode_becomes_rgb_or_grey(mode):
    image = Image.fromarray(PIXELS).convert(mode)
    image.save("picture.jpg", "TIFF")
    assert (as_image(image) == as_image("picture.jpg")).all()
    assert_close(fitted("picture.jpg", 20, 31, 3), np.asarray(image.convert("RGB")) / 255)
    assert_close(
        fitted("picture.jpg", 20, 31, 1)[..., 0], np.asarray(image.convert("L")) / 255, 0.003
    )


def test_sixteen_bits_and_pixel_range():
    deep = np.arange(12, dtype=np.uint16).reshape(3, 4) + 4000
    Image.fromarray(deep).save("deep.png")
    assert_close(fitted("deep.png", 3, 4, 1)[..., 0], deep / 65535, 1e-7)
    assert_close(fitted("deep.png", 3, 4, 1, pixel_range=4095)[..., 0], deep / 4095, 1e-7)
    with pytest.raises(nnet.Error, match="range of int64 pixels"):
        fitted(deep.astype(np.int64), 3, 4, 1)
    Image.fromarray(deep.astype(np.int32) << 16).save("deeper.tif")
    assert_close(fitted("deeper.tif", 3, 4, 1, pixel_range=2**28)[..., 0], deep / 4096, 1e-7)
