"""Notices changes to the attributes of layers, which traced programs have compiled in."""

import operator
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from nnet.ir.parameter import Parameter
from nnet.layers.base import BOOKKEEPING, LayerBase

PLAIN = bool, int, float, str, tuple


class Watch:
    """It also sees the layers, functions and parameters in their lists and dicts and, with
    `arrays`, the numbers in attributes that are NumPy's arrays."""

    def __init__(self, layers: Iterable[LayerBase], arrays: bool = True) -> None:
        attributes = [vars(layer) for layer in layers]
        parts = [part for own in attributes for n, part in own.items() if n not in BOOKKEEPING]
        self._attributes = [(live, live.copy()) for live in attributes]
        self._collections = [(live, tuple(live)) for live in _collections_in(parts)]
        self._arrays = [(x, x.tobytes()) for x in parts if arrays and isinstance(x, np.ndarray)]

    def saw_a_change(self) -> bool:
        for number, (live, copy) in enumerate(self._attributes):
            if not _are_the_same_objects(live.values(), copy.values()):
                names = (live.keys() | copy.keys()) - BOOKKEEPING
                if not all(
                    name in live and name in copy and _is_same(live[name], copy[name])
                    for name in names
                ):
                    return True
                self._attributes[number] = live, live.copy()
        for items, before in self._collections:
            if not _are_the_same_objects(items, before) and not _are_the_same_objects(
                _model_parts(items), _model_parts(before)
            ):
                return True
        return any(array.tobytes() != before for array, before in self._arrays)


def _collections_in(parts: Iterable[Any]) -> Iterator[Collection[Any]]:
    """A live view of each list and dict, however deep."""
    for part in parts:
        if isinstance(part, list | tuple | dict):
            yield (items := part.values() if isinstance(part, dict) else part)
            yield from _collections_in(items)


def _model_parts(items: Iterable[Any]) -> list[Any]:
    """Numbers are left out, so that a list can serve as a log."""
    inside = (item for each in _collections_in([list(items)]) for item in each)
    return [item for item in inside if callable(item) or isinstance(item, Parameter)]


def _are_the_same_objects(now: Collection[Any], before: Collection[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _is_same(now: Any, before: Any) -> bool:
    if now is before or type(now) is not type(before) or type(now) not in PLAIN:
        return now is before
    if isinstance(now, tuple):
        return len(now) == len(before) and all(map(_is_same, now, before))
    return bool(now == before)
