"""Large images in tiles."""

import numpy as np
import pytest

import nnet
from nnet import layers
from nnet.tasks.base import Tile
from nnet.tasks.detect.selection import Selection
from nnet.tasks.detect.tiles import joined
from tests.tasks.spots import spots


def segmenter(size):
    stack = [layers.Conv(3, 5, padding=2, seed=1)]
    return nnet.build(stack, (*size, 3), settings={"task": "segment"})


@pytest.mark.parametrize("size", [(150, 211), (64, 96), (40, 300), (20, 30)])
def test_a_tiled_mask_is_that_of_the_whole_image(size):
    image = spots(1, *size)[0]
    tiled, whole = (segmenter(own).infer(image, tile=True)[0]["mask"] for own in ((64, 96), size))
    assert len(np.unique(whole)) > 1 and (tiled == whole)[:-2, :-2].mean() > 0.998


def test_tiles_are_not_for_classes(make_cfg):
    with pytest.raises(nnet.Error, match="masks and boxes"):
        nnet.load(make_cfg()).infer(np.zeros((30, 30)), tile=True)


def test_each_object_gets_one_box():
    """A perfect detector sees the part of each object that is in its tile."""
    objects = [(x, y, x + 30, y + 24) for x in range(5, 370, 37) for y in range(3, 150, 41)]
    objects += [(20, 200, 330, 240), (350, 190, 400, 300)]  # larger than a tile

    def tile(top, left):
        seen = (np.subtract(objects, (left, top, left, top)) / 100).clip(0, 1)
        seen = seen[(seen[:, 2:] - seen[:, :2] > 0.04).all(1)]
        rows = [
            (seen[:, :2] + seen[:, 2:]) / 2,
            seen[:, 2:] - seen[:, :2],
            np.full((len(seen), 2), 0.9),
        ]
        return Tile(top, left, np.hstack(rows).astype(np.float32))

    tiles = [tile(top, left) for top in range(0, 201, 50) for left in range(0, 301, 50)]
    found = joined(tiles, (300, 400), (100, 100), 0.25, Selection(0.25, 0.45, 0)).boxes * (
        400,
        300,
        400,
        300,
    )
    corners = np.hstack([found[:, :2] - found[:, 2:] / 2, found[:, :2] + found[:, 2:] / 2])
    assert sorted(map(tuple, corners.round().astype(int).tolist())) == sorted(objects)


def test_a_trained_detector_on_a_sheet_of_its_images(trained):
    from tests.tasks.detect.shapes import picture

    network = nnet.load(trained / "best.safetensors")
    pictures = [picture(1000 + n, *network.input_shape[:2]) for n in range(9)]
    sheet = np.vstack([np.hstack([image for image, _ in pictures[n : n + 3]]) for n in (0, 3, 6)])
    (record,) = network.infer(sheet, threshold=0.5, tile=True)
    assert len(record["predictions"]) == pytest.approx(
        sum(len(rows) for _, rows in pictures), rel=0.2
    )
