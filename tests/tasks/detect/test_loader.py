"""Boxes move with their pixels."""

import numpy as np
import pytest

from nnet.data import Loader, open_data
from nnet.data.box_augment import random_size
from nnet.vision import boxes
from tests.tasks.detect.shapes import picture

SOURCE = [picture(seed, 120, 200) for seed in range(12)]
EVERYTHING = {
    "flip": 1,
    "jitter": 0.3,
    "resize": 1.5,
    "mosaic": 1,
    "saturation": 1.1,
    "exposure": 1.1,
}


def covered(rows, kind, shape, margin):
    mask = np.zeros(shape, bool)
    for low, high in zip(
        *boxes.edges(rows[rows[:, 0] == kind, 1:] * np.tile(shape[::-1], 2)), strict=True
    ):
        (left, top), (right, bottom) = (
            np.round(edge).astype(int).clip(0) for edge in (low - margin, high + margin)
        )
        mask[top:bottom, left:right] = True
    return mask


@pytest.mark.parametrize("letterbox", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"flip": 1},
        {"jitter": 0.3},
        EVERYTHING,
        {"mixup": 1, "flip": 1},
        {"angle": 30, "mosaic": 1},
    ],
    ids=str,
)
def test_boxes_cover_their_pixels(keys, letterbox):
    count = 0
    for batch in Loader(SOURCE, 6, (96, 112), keys, epochs=3, letterbox=letterbox):
        for image, rows in zip(batch.images, batch.targets, strict=True):
            count += len(rows)
            assert (
                np.array(boxes.edges(rows[:, 1:])).clip(-1e-6, 1 + 1e-6) == boxes.edges(rows[:, 1:])
            ).all()
            for kind in range(3):
                lit = (image[..., kind] > 0.48) & (
                    (image[..., kind] > 0.7) | (np.ptp(image, axis=2) > 0.35)
                )
                assert not (lit & ~covered(rows, kind, (96, 112), 1.5))[1:-1, 1:-1].sum() > 40 * (
                    "mosaic" in keys
                )
                if "angle" not in keys:
                    assert (image[..., kind] > 0.48)[covered(rows, kind, (96, 112), -1.5)].all()
    assert count > 36


def test_a_letterbox_is_grey_and_a_turned_box_encloses_the_old():
    item = [(np.ones((10, 40, 3), np.float32), [[0, 0.5, 0.5, 1, 1]])]
    (batch,) = Loader(item, 1, (20, 20), letterbox=True, epochs=1)
    assert batch.images[0, :, 0, 0].tolist() == [0.5] * 7 + [1] * 5 + [0.5] * 8
    assert batch.targets[0].tolist() == [[0, 0.5, 0.5, 1, 0.25]]
    image = np.zeros((80, 80, 3), np.float32)
    image[30:40, 20:50] = 1
    for batch in Loader(
        [(image, [[0, 35 / 80, 35 / 80, 30 / 80, 10 / 80]])], 1, None, {"angle": 90}, epochs=9
    ):
        rows, columns = np.nonzero(batch.images[0, ..., 0] > 0.6)
        found = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        assert np.ravel(boxes.edges(batch.targets[0][0, 1:] * 80)) == pytest.approx(found, abs=1.5)


def test_workers_and_shards_change_nothing():
    def batches(**options):
        return list(Loader(SOURCE, 5, (32, 32), EVERYTHING | {"mixup": 1}, epochs=2, **options))

    halves = [batches(shard=(rank, 2), workers=3) for rank in (0, 1)]
    for whole, *parts in zip(batches(workers=0), *halves, strict=True):
        assert (whole.images == np.concatenate([part.images for part in parts])).all()
        assert [t.tolist() for t in whole.targets] == [t.tolist() for p in parts for t in p.targets]


def test_class_aware_sampling_sees_the_boxes_classes(shapes):
    rare = [(SOURCE[0][0], [[n == 0, 0.5, 0.5, 0.5, 0.5]]) for n in range(20)]
    (batch,) = Loader(rare, 20, (8, 8), sampler="class_aware", epochs=1)
    assert (batch.indices == 0).sum() == 10
    held = open_data("shapes/images").train
    assert len(next(iter(Loader(held, 4, (8, 8), sampler="class_aware"))).targets) == 4


def test_random_sizes_are_alexeyabs():
    sizes = [random_size((416, 320), 1.4, 32, 0, 2000, step) for step in range(2000)]
    assert set(sizes[:10] + sizes[-100:]) == {(608, 480)}
    assert {height for height, _ in sizes} == set(range(320, 609, 32))
    assert all(len(set(sizes[start : start + 10])) == 1 for start in range(0, 2000, 10))
