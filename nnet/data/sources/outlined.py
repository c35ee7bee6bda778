"""Makes masks of the outlines that COCO, YOLO and labelme give."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import DamagedImage, Error, located
from nnet.data.glance import check_proportions
from nnet.data.sources.boxes import Boxed
from nnet.data.sources.coco import BACKGROUND
from nnet.data.sources.masked import Masked, check_class_count, in_parallel
from nnet.data.sources.reading import Reading
from nnet.vision.images import size_of
from nnet.vision.masks import IGNORED, counts_in
from nnet.vision.outlines import painted

UNCOUNTED = "__ignore__"  # labelme's name for pixels that do not count


def from_outlines(
    splits: Mapping[str, Boxed], names: Sequence[str], reading: Reading
) -> tuple[dict[str, Masked], list[str]]:
    """Masks from numbered outlines, and their classes' names. What no outline covers is class 0."""
    count = max(len(names), *(s.boxes.labels.max(initial=-1) + 1 for s in splits.values()))
    check_class_count(count + 1)
    if any((source.boxes.labels < 0).any() for source in splits.values()):
        raise Error("an outline's class number is negative; check first_label")
    names = [*names, *map(str, range(len(names), count))]
    is_object = [name.lower() not in (*BACKGROUND, UNCOUNTED) for name in names]
    numbers = np.where(
        [name == UNCOUNTED for name in names], IGNORED, np.cumsum(is_object) * is_object
    )
    kept = [name for name, counts in zip(names, is_object, strict=True) if counts]
    reading.note("class 0 is the background, and the outlines' classes follow it")

    def with_masks(source: Boxed) -> Masked:
        masks = [partial(_paint, source, numbers, index) for index in range(len(source))]
        counts = in_parallel(partial(_pixels_in, source), enumerate(masks), reading)
        pixels = [np.zeros(IGNORED, int) if own is None else own[:IGNORED] for own in counts]
        return Masked.of(source, masks, np.array(pixels)[:, : 1 + len(kept)])

    background = next((name for name in names if name.lower() in BACKGROUND), BACKGROUND[0])
    return {split: with_masks(source) for split, source in splits.items()}, [background, *kept]


def _paint(source: Boxed, numbers: Array, index: int) -> Array:
    boxes, shape = source.boxes, size_of(source.read(index))
    check_proportions(boxes.sizes[index], shape)
    own = slice(*boxes.starts[index : index + 2])
    return painted(shape, boxes.outlines[own], numbers[boxes.labels[own]].tolist())


def _pixels_in(source: Boxed, item: tuple[int, Callable[[], Array]]) -> Array | None:
    index, paint = item
    with suppress(DamagedImage), located(source.describe(index)):  # damage is the loader's business
        return counts_in(paint())
    return None
