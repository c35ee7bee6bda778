"""Finds images that show the same picture, though they were saved again or resized."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from nnet._support.arrays import Array

SIDE = 16  # of a thumbnail
ENOUGH = 128  # pixels of each side, to make one from
NEIGHBOURS = 8  # that each image is compared with
# Two thumbnails are alike if their root-mean-square gap is below this share of their contrast. Tiny
# images of different things resemble each other more than photographs do.
MOST_GAP, MOST_GAP_IF_TINY, TINY_SIDE = 0.075, 0.04, 32
PEAK = 3.5  # times that, which no pixel's gap may pass: a small defect makes another image
LEAST_CONTRAST = 2  # in levels; a blank image resembles nothing
MOST_STRETCH = 0.04
COLOUR_SLACK = 2  # levels
AT_ONCE = 4096
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Thumbnail(NamedTuple):
    pixels: Array
    proportions: float  # the logarithm of its image's
    most_gap: float


def thumbnail(image: Array) -> Thumbnail:
    """Always in colour and of 8 bits."""
    pixels = image[..., :3] if image.shape[2] >= 3 else image[..., 0]
    if pixels.dtype != np.uint8:
        low, high = min(0, float(pixels.min())), float(pixels.max())
        pixels = ((pixels - np.float32(low)) * (255 / (high - low or 1))).round().astype(np.uint8)
    small = Image.fromarray(pixels).resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4)
    most_gap = MOST_GAP if max(image.shape[:2]) > TINY_SIDE else MOST_GAP_IF_TINY
    return Thumbnail(
        np.asarray(small.convert("RGB")), math.log(image.shape[1] / image.shape[0]), most_gap
    )


def alike_groups(
    thumbnails: Sequence[Thumbnail | None], copies: Sequence[list[int]]
) -> list[list[int]]:
    """The indices of images that are alike, each with its exact copies."""
    from scipy.cluster.hierarchy import DisjointSet

    later = {index for group in copies for index in group[1:]}
    known = {n: own for n, own in enumerate(thumbnails) if own is not None and n not in later}
    if len(known) < 2:
        return []
    pairs = np.array(list(known))[_alike_pairs(list(known.values()))].tolist()
    joined = DisjointSet(index for pair in pairs for index in pair)
    for first, second in pairs:
        joined.merge(first, second)
    with_copies = {group[0]: group for group in copies}
    groups = (
        [n for first in own for n in with_copies.get(first, [first])] for own in joined.subsets()
    )
    return sorted(map(sorted, groups))


def _alike_pairs(thumbnails: Sequence[Thumbnail]) -> Array:
    """A few numbers for each picture find its near neighbours, and the pixels then decide."""

    def pixels(indices: Array) -> Array:
        return np.array([thumbnails[index].pixels for index in indices], np.float32)

    parts = [_outlines(pixels(some)) for some in _in_parts(np.arange(len(thumbnails)))]
    outlines, contrasts = map(np.concatenate, zip(*parts, strict=True))
    proportions, most_gaps = np.array([own[1:] for own in thumbnails]).T
    usable = np.flatnonzero(contrasts >= LEAST_CONTRAST)
    pairs = usable[_near_pairs(outlines[usable], most_gaps.max())]
    pairs = pairs[abs(np.diff(proportions[pairs])[:, 0]) <= MOST_STRETCH]
    alike = [pairs[:0]]
    for some in _in_parts(pairs):
        limits = most_gaps[some].max(1) * contrasts[some].min(1)
        gaps = (pixels(some[:, 0]) - pixels(some[:, 1])).reshape(len(some), -1, 3)
        in_grey = abs(gaps @ LUMA)
        is_close = (np.square(in_grey).mean(1) <= limits**2) & (in_grey.max(1) <= PEAK * limits)
        # JPEG keeps colour far less well than brightness.
        alike.append(some[is_close & (abs(gaps).mean((1, 2)) <= limits + COLOUR_SLACK)])
    return np.concatenate(alike)


def _in_parts(items: Array) -> Iterator[Array]:
    return (items[start : start + AT_ONCE] for start in range(0, len(items), AT_ONCE))


def _near_pairs(points: Array, distance: float) -> Array:
    from scipy.spatial import KDTree

    if len(points) < 2:
        return np.zeros((0, 2), int)
    # Copies lie far nearer than this limit, so a rough search finds them, and stays quick.
    distances, nearest = KDTree(points).query(
        points, NEIGHBOURS + 1, eps=0.5, distance_upper_bound=distance
    )
    own, rank = np.nonzero(np.isfinite(distances))
    pairs = np.unique(np.sort(np.column_stack([own, nearest[own, rank]])), axis=0)
    return pairs[pairs[:, 0] < pairs[:, 1]]


def _outlines(pictures: Array) -> tuple[Array, Array]:
    """The means of 16 blocks, scaled so that no distance exceeds the gap; and contrasts."""
    grey = pictures @ LUMA
    contrasts = grey.std((1, 2))
    blocks = grey.reshape(-1, 4, SIDE // 4, 4, SIDE // 4).mean((2, 4)).reshape(-1, 16)
    return (blocks - blocks.mean(1, keepdims=True)) / (4 * np.maximum(contrasts, 1))[
        :, None
    ], contrasts
