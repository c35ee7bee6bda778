"""Tells masks from photographs. A name alone does not, since faces have masks too."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from nnet._support.errors import Error
from nnet.vision.images import as_image

PROBED = 3  # files
FEW_COLOURS, THEIR_SHARE = 32, 0.95  # of the pixels; JPEG smears the edges between them
MOST_SIDE = 128  # of the grid of pixels that are looked at


def look_like_masks(paths: Sequence[str]) -> bool:
    return all(map(_has_few_colours, paths[:: -(-len(paths) // PROBED) or 1]))


def _has_few_colours(path: str) -> bool:
    with suppress(Error):
        image = as_image(path)
        some = image[:: -(-image.shape[0] // MOST_SIDE), :: -(-image.shape[1] // MOST_SIDE)]
        counts = np.unique(some.reshape(-1, image.shape[2]), axis=0, return_counts=True)[1]
        return bool(np.sort(counts)[-FEW_COLOURS:].sum() >= THEIR_SHARE * counts.sum())
    return False
