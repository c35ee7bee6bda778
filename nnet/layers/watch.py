"""Notices changes to the attributes of layers, which traced programs have compiled in."""

import operator
from collections.abc import Iterable
from typing import Any

from nnet.layers.base import BOOKKEEPING, LayerBase

PLAIN = bool, int, float, str, tuple


class Watch:
    def __init__(self, layers: Iterable[LayerBase]) -> None:
        dicts = [part for layer in layers for part in (vars(layer), layer.parameters)]
        self._copies = [(live, live.copy()) for live in dicts]

    def saw_a_change(self) -> bool:
        for number, (live, copy) in enumerate(self._copies):
            if len(live) != len(copy) or not all(map(operator.is_, live.values(), copy.values())):
                names = (live.keys() | copy.keys()) - BOOKKEEPING
                if not all(
                    name in live and name in copy and _is_same(live[name], copy[name])
                    for name in names
                ):
                    return True
                self._copies[number] = live, live.copy()
        return False


def _is_same(now: Any, before: Any) -> bool:
    if now is before or type(now) is not type(before) or type(now) not in PLAIN:
        return now is before
    if isinstance(now, tuple):
        return len(now) == len(before) and all(map(_is_same, now, before))
    return bool(now == before)
