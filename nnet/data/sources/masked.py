"""Images with masks."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeVar

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, fault_of
from nnet._support.threads import cpu_budget, pool_threads
from nnet.data.sources import Files, Source, whole
from nnet.data.sources.reading import MaskCoding, Reading
from nnet.vision.masks import IGNORED

Item = TypeVar("Item")
Made = TypeVar("Made")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Masked(Files):
    """An image's target is its mask, at its own size, and its entry in `labels` that mask's
    classes."""

    masks: Sequence[Callable[[], Array]]  # each reads or paints one
    pixels: Array  # (images, classes)
    coding: MaskCoding = field(default_factory=MaskCoding)

    @classmethod
    def of(
        cls, images: Files, masks: Sequence[Callable[[], Array]], pixels: Array, **more: Any
    ) -> Self:
        own: dict[str, Any] = {part.name: getattr(images, part.name) for part in fields(Files)}
        labels = np.fromiter(map(np.flatnonzero, pixels), object, len(pixels))
        own["labels"] = labels
        return cls(**own, masks=masks, pixels=pixels, **more)

    def target(self, index: int) -> Array:
        return self.masks[index]()


def masked_of(source: Source) -> Masked | None:
    """The whole source behind any subsets, if that has masks."""
    base = whole(source, np.arange(0))[0]
    return base if isinstance(base, Masked) else None


def in_parallel(
    function: Callable[[Item], Made], items: Iterable[Item], reading: Reading
) -> list[Made | None]:
    """Each item's result, or None if its fault has been reported."""

    def tried(item: Item) -> Made | Error:
        try:
            return function(item)
        except Error as error:
            return error

    with ThreadPoolExecutor(pool_threads(cpu_budget().threads)) as pool:
        results = list(pool.map(tried, items))
    for error in (result for result in results if isinstance(result, Error)):
        reading.report(fault_of(error))
    return [None if isinstance(result, Error) else result for result in results]


def check_class_count(count: int) -> None:
    if count > IGNORED:
        raise Error(f"the masks have {count:,} classes, and nnet allows {IGNORED}")
