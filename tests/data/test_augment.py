"""The compiled pass against Pillow, SciPy and colorsys, and the draws against their ranges."""

import colorsys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import nnet
from nnet.data import Loader
from nnet.data.augment import Augment
from nnet.vision.preprocess import Preprocess
from tests.helpers import assert_close

EVERYTHING = {"flip": 1, "shift": 2, "angle": 20, "aspect": 1.3, "min_crop": 8, "max_crop": 14}
EVERYTHING |= {"hue": 0.1, "saturation": 1.5, "exposure": 1.5, "cutout": 3, "mixup": 1, "cutmix": 1}
sides = st.integers(1, 40)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def views_of(keys, shape, size=(24, 24), count=2000, antialias=False):
    augment, fit = Augment.from_keys(keys), Preprocess(*size, 3, antialias=antialias)
    return augment.views(fit, np.tile(shape, (count, 1)), augment.draws(0, np.arange(count)))


def rendered(image, view, size, channels=None, antialias=False):
    slot = np.full((*size, channels or image.shape[2]), np.nan, np.float32)
    Preprocess(*slot.shape, antialias=antialias).fill_one(slot, image, view[None])
    return slot


def boxes_of(views, size):
    """Top, left, height and width in the image."""
    steps = views["matrix"][:, [0, 1], [0, 1]]
    return np.hstack([views["matrix"][:, :, 2] + 0.5 - steps / 2, steps * size])


@given(sides, sides, sides, sides, st.integers(1, 6))
def test_a_crop_of_random_area_is_pillows_resize(height, width, rows, columns, channels):
    image, size = noise(3 * height, 3 * width, channels), (rows, columns)
    views = views_of({"crop_area": 0.08, "aspect": 4 / 3}, image.shape[:2], size, 3)
    for view, (top, left, tall, wide) in zip(views, boxes_of(views, size), strict=True):
        box = np.clip([left, top, left + wide, top + tall], 0, image.shape[1::-1] * 2).tolist()
        planes = [Image.fromarray(image[..., c]) for c in range(channels)]
        expected = np.dstack([p.resize((columns, rows), Image.BILINEAR, box) for p in planes])
        assert_close(rendered(image, view, size, antialias=True), expected, 1e-4)


@given(sides, sides, st.sampled_from([1, 3, 4, 5]), st.sampled_from([0, 180]), st.integers(0, 2))
def test_any_view_is_bilinear_and_black_outside(height, width, channels, angle, kind):
    dtype, top = [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)][kind]
    image, size = (noise(height, width, channels) * top).astype(dtype), (9, 13)
    keys = {"angle": angle, "aspect": 1.5, "min_crop": 7, "max_crop": 30, "flip": 1, "shift": 4}
    for view in views_of(keys, (height, width), size, 4):
        points = np.tensordot(view["matrix"], [*np.indices(size), np.ones(size)], 1)
        planes = [image[..., c] / top for c in range(channels)]
        expected = np.dstack(
            [ndimage.map_coordinates(p, points, order=1, mode="nearest") for p in planes]
        )
        inside = abs(points.T - ((height - 1) / 2, (width - 1) / 2)) <= (height / 2, width / 2)
        assert_close(rendered(image, view, size), expected * inside.all(2).T[..., None])


def test_antialiasing_evens_out_fine_stripes_even_when_turned():
    image = np.tile(np.float32([0, 1]), (90, 45))[..., None]
    for keys in ({}, {"angle": 10}):
        (view,) = views_of(keys, (90, 90), (10, 10), 1, antialias=True)
        assert abs(rendered(image, view, (10, 10), antialias=True)[2:-2, 2:-2] - 0.5).max() < 0.07


@pytest.mark.parametrize("channels", [3, 4])
def test_colours_change_as_in_hsv(channels):
    image = noise(3, 7, channels)
    image[0, :3, :3] = [[0, 0, 0], [0.5, 0.5, 0.5], [1, 1, 0]]
    for view in views_of({"hue": 1, "saturation": 2, "exposure": 2}, (3, 7), (3, 7), 30):
        (turn, saturation, exposure), expected = view["colour"], image.astype(float)
        for pixel in expected.reshape(-1, channels):
            h, s, v = colorsys.rgb_to_hsv(*pixel[:3])
            pixel[:3] = np.clip(
                colorsys.hsv_to_rgb((h + turn) % 1, s * saturation, v * exposure), 0, 1
            )
        assert_close(rendered(image, view, (3, 7)), expected)
        grey = image[..., :1].copy()
        assert_close(rendered(grey, view, (3, 7), 3), np.minimum(grey * exposure, 1).repeat(3, 2))


def test_darknets_draws_fill_their_ranges():
    keys = {"min_crop": 24, "max_crop": 48, "aspect": 0.75, "hue": 0.1, "exposure": 1.5}
    views = views_of(keys, (60, 80))
    top, left, tall, wide = boxes_of(views, (24, 24)).T
    for values, low, high in [
        (24 * np.minimum(60 / tall, 80 / wide), 24, 48),
        (wide / tall, 0.75, 1 / 0.75),
        (top[tall < 59] / (60 - tall[tall < 59]), 0, 1),
        (left[wide < 79] / (80 - wide[wide < 79]), 0, 1),
        (views["colour"][:, 0], -0.1, 0.1),
        (views["colour"][:, 2], 1 / 1.5, 1.5),
    ]:
        assert [values.min(), values.max()] == pytest.approx([low, high], abs=0.01 * (high - low))
    turned = views_of({"angle": 30}, (24, 24))["matrix"]
    angles = np.degrees(np.arctan2(turned[:, 0, 1], turned[:, 0, 0]))
    assert [angles.min(), angles.max()] == pytest.approx([-30, 30], abs=0.3)
    assert_close(turned @ [11.5, 11.5, 1], np.full((2000, 2), 11.5))


@pytest.mark.parametrize("shape", [(375, 500), (10, 900)])
def test_crops_of_random_area_lie_inside(shape):
    boxes = boxes_of(views_of({"crop_area": 0.08, "aspect": 4 / 3}, shape), (24, 24))
    assert (
        boxes[:, :2].min() >= -1e-9 and (boxes[:, :2] + boxes[:, 2:] <= np.add(shape, 1e-9)).all()
    )
    assert abs(np.log(boxes[:, 3] / boxes[:, 2])).max() <= np.log(4 / 3) + 1e-9
    if shape == (375, 500):
        areas = boxes[:, 2:].prod(1) / (375 * 500)
        assert 0.08 <= areas.min() < 0.09 and areas.max() > 0.93


def test_cutout_blackens_one_square_cut_by_the_edges():
    images = next(iter(Loader([(np.ones((8, 9, 2)), 0)], 2000, augment={"cutout": 4}))).images
    holes = images == 0
    rows, columns = holes.any((2, 3)).sum(1), holes.any((1, 3)).sum(1)
    assert (holes.sum((1, 2, 3)) == 2 * rows * columns).all() and holes.any(0).all()
    assert set(rows) == set(columns) == {2, 3, 4} and set(np.unique(images)) == {0, 1}


@pytest.mark.parametrize("alpha", [0, 0.4])
@pytest.mark.parametrize("keys", [{"mixup": 1}, {"cutmix": 1}, {"mixup": 1, "cutmix": 1}])
def test_mixed_targets_are_the_shares_of_the_pixels(keys, alpha):
    source = [(np.broadcast_to(np.eye(3)[label], (10, 12, 3)), label) for label in range(3)]
    loader = Loader(source, 300, augment=keys | {"mix_alpha": alpha}, sampler="sequential")
    batch = next(iter(loader))
    assert_close(batch.targets, batch.images.mean((1, 2)))
    own = batch.targets[np.arange(300), batch.indices]
    assert 0.4 < (own < 1).mean() < 0.6
    assert (len(np.unique(own)) == 2) == (keys == {"mixup": 1} and not alpha)
    assert np.isin(batch.images, (0, 1)).all() == (keys == {"cutmix": 1})


def test_workers_and_shards_change_nothing_and_no_two_draws_are_alike():
    def batches(**options):
        source = [(noise(13, 17, 3), n % 3) for n in range(16)]
        return list(Loader(source, 7, (8, 8), EVERYTHING, epochs=2, **options))

    expected, shards = batches(workers=0), [batches(shard=(rank, 3)) for rank in range(3)]
    for whole, other, *parts in zip(expected, batches(workers=4), *shards, strict=True):
        for name in ("images", "targets"):
            joined = np.concatenate([getattr(part, name) for part in parts])
            assert (getattr(whole, name) == joined).all() and (getattr(other, name) == joined).all()
    assert len({image.tobytes() for batch in expected for image in batch.images}) == 32


def test_sixteen_bits_and_a_fourth_channel_survive():
    source = [(np.full((9, 9, 4), [1000, 1001, 1002, 1003], np.uint16), 0)]
    keys = {"crop_area": 0.5, "flip": 1}
    images = next(iter(Loader(source, 4, (5, 5), keys, pixel_range=4095))).images
    assert_close(images * 4095, np.broadcast_to([1000, 1001, 1002, 1003], images.shape), 1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mixup": 0.2}, "add mix_alpha=0.2"),
        ({"hue": 30}, "from 0 to 1"),
        ({"angle": float("nan")}, "angle must be"),
        ({"cutout": 0.5}, "whole number"),
        ({"min_crop": 9, "max_crop": 8}, "more than max_crop"),
        ({"min_crop": 9, "crop_area": 0.5}, "keep one"),
        (["flip"], "a dict of keys or a function"),
    ],
)
def test_bad_keys(keys, message):
    with pytest.raises(nnet.Error, match=message):
        Augment.from_keys(keys)
