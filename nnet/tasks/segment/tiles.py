"""Joins the probabilities of overlapping tiles into one mask."""

import itertools
from collections.abc import Iterable

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet.tasks.base import Tile


def stitched(tiles: Iterable[Tile], size: Shape) -> Array:
    """A tile counts less toward its edges, where it sees little around a pixel, so that one fades
    into the next without a seam. Only the sums for one row of tiles are held."""
    first = next(rest := iter(tiles))
    height, width, classes = first.output.shape
    weights = np.outer(_fade(height), _fade(width))[..., None]
    mask = np.empty(size[:2], np.uint8)
    band, start = np.zeros((height, max(width, size[1]), classes), np.float32), 0
    for top, row in itertools.groupby(itertools.chain([first], rest), lambda tile: tile.top):
        done = top - start  # no later tile reaches these rows
        mask[start:top] = band[:done, : size[1]].argmax(2)
        band[: height - done], start = band[done:], top
        band[height - done :] = 0
        for tile in row:
            band[:, tile.left : tile.left + width] += weights * tile.output
    mask[start:] = band[: size[0] - start, : size[1]].argmax(2)
    return mask


def _fade(length: int) -> Array:
    return np.sin(np.pi * (np.arange(length, dtype=np.float32) + 0.5) / length) ** 2
