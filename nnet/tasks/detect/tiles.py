"""Joins the boxes of overlapping tiles, so that each object has one."""

from collections.abc import Iterable

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet.tasks.base import Tile
from nnet.tasks.detect.selection import Found, Selection, select
from nnet.vision import boxes

EDGE = 0.03  # of a tile's side; a box that comes this near its edge may be cut there
MOSTLY = 0.5  # of the smaller of two boxes, which makes a cut one a part of the other
TOUCHING = 0.25  # the same for two cut ones, which may be two ends of a large object


def joined(
    tiles: Iterable[Tile], size: Shape, tile_size: Shape, threshold: float, selection: Selection
) -> Found:
    """Boxes in fractions of the whole image.

    A box that some tile sees whole replaces the same one from other tiles, and any cut part of it.
    The parts of an object that no tile sees whole become the box around them.
    """
    whole, side, parts = np.array(size[1::-1]), np.array(tile_size[1::-1]), []
    for number, tile in enumerate(tiles):
        found, corner = select(tile.output, threshold, selection), np.array([tile.left, tile.top])
        low, high = boxes.edges(found.boxes)
        is_cut = (low < EDGE) & (corner > 0) | (high > 1 - EDGE) & (corner + side < whole)
        ends = np.hstack([low * side + corner, high * side + corner])
        columns = ends, found.classes, found.scores, is_cut.any(1), np.full(len(ends), number)
        is_inside = (found.boxes[:, :2] * side + corner < whole).all(1) | (side <= whole).all()
        parts.append([column[is_inside] for column in columns])
    ends, classes, scores, are_cut, origins = map(np.concatenate, zip(*parts, strict=True))
    kept = _merge(ends, classes, scores, are_cut, origins, side, selection.nms_threshold)
    return Found(
        boxes.between(ends[kept, :2] / whole, ends[kept, 2:] / whole), classes[kept], scores[kept]
    )


def _merge(
    ends: Array,
    classes: Array,
    scores: Array,
    are_cut: Array,
    origins: Array,
    side: Array,
    limit: float,
) -> list[int]:
    """The boxes that stay. It enlarges the `ends` of those that take up other parts."""
    from scipy.spatial import KDTree

    centres, areas = (ends[:, :2] + ends[:, 2:]) / 2 / side, (ends[:, 2:] - ends[:, :2]).prod(1)
    tree, is_free, kept, given = KDTree(centres), np.ones(len(ends), bool), [], ends.copy()
    for best in np.lexsort((-scores, are_cut)).tolist():
        if not is_free[best]:
            continue
        is_free[best], pieces = False, [best]
        kept.append(best)
        while pieces:
            own = pieces.pop()
            near = np.array(tree.query_ball_point(centres[own], 1, p=np.inf), int)
            near = near[
                is_free[near] & (classes[near] == classes[own]) & (origins[near] != origins[own])
            ]
            low, high = (
                np.maximum(given[near, :2], given[own, :2]),
                np.minimum(given[near, 2:], given[own, 2:]),
            )
            shared = (high - low).clip(0).prod(1)
            is_same = shared > limit * (areas[near] + areas[own] - shared)
            share = TOUCHING if are_cut[best] else MOSTLY
            is_part = are_cut[near] & (
                shared > share * np.minimum(areas[near], areas[own] if are_cut[best] else np.inf)
            )
            is_free[taken := near[is_same | is_part]] = False
            if are_cut[best] and len(taken):
                both = np.vstack([ends[best], given[taken]])
                ends[best] = *both[:, :2].min(0), *both[:, 2:].max(0)
                pieces += taken.tolist()
    return kept
