"""The walk back through a trace, which records every gradient and sums them at forks."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence

from nnet.ir.tensor import Index, Tensor
from nnet.ops.elementwise import expanded
from nnet.ops.value import Piece, Value


def record_gradients(
    seeds: Iterable[tuple[Value, Value]], wanted: Sequence[Value] = ()
) -> list[Value | None]:
    """From some values' gradients, records those of all that they were made from, and returns the
    ones that are `wanted`. None stands for zeros."""
    walk = _Walk()
    for value, gradient in seeds:
        walk.contribute(value, gradient)
    while walk.waiting:
        walk.pass_back(heapq.heappop(walk.waiting)[1])
    return [walk.totals.get(value) for value in wanted]


class _Walk:
    def __init__(self) -> None:
        self.waiting: list[tuple[int, Value]] = []  # the latest first
        self.totals: dict[Value, Value] = {}
        self._pieces: defaultdict[Value, list[Piece]] = defaultdict(list)

    def contribute(self, value: Value, gradient: Value | Piece) -> None:
        if value not in self.totals and value not in self._pieces:
            heapq.heappush(self.waiting, (-value.order, value))
        if isinstance(gradient, Piece):
            self._pieces[value].append(gradient)
        else:
            self._add(value, gradient)

    def pass_back(self, value: Value) -> None:
        recorder = value.trace.recorder
        recorder.node, recorder.backward = value.node, True
        for pieces in _disjoint_sets(self._pieces.pop(value, []), value):
            self._add(value, Value(_assembled(pieces, value)))
        if self.totals[value].shape != value.shape:
            self.totals[value] = expanded(self.totals[value], value.shape)
        if value.backward:
            for source, gradient in zip(
                value.inputs, value.backward(self.totals[value]), strict=True
            ):
                if gradient is not None:
                    self.contribute(source, gradient)

    def _add(self, value: Value, gradient: Value) -> None:
        self.totals[value] = gradient + self.totals[value] if value in self.totals else gradient


def _disjoint_sets(pieces: list[Piece], value: Value) -> list[list[Piece]]:
    """Neighbouring pieces that do not overlap, and so can be written into one tensor."""
    sets: list[list[Piece]] = []
    for piece in pieces:
        if not sets or any(_overlap(piece.part, other.part, value) for other in sets[-1]):
            sets.append([])
        sets[-1].append(piece)
    return sets


def _overlap(first: Index, second: Index, value: Value) -> bool:
    def taken(index: Index) -> Iterable[Sequence[int]]:
        entries = (entry for entry in index if entry is not None)
        for entry, length in zip(entries, value.shape, strict=True):
            yield [entry % length] if isinstance(entry, int) else range(length)[entry]

    pairs = zip(taken(first), taken(second), strict=True)
    return all(a == b or not set(a).isdisjoint(b) for a, b in pairs)


def _assembled(pieces: list[Piece], value: Value) -> Tensor:
    """It lies in memory as the value does, so that the way back through transposes is free."""
    recorder, whole = value.trace.recorder, value.tensor.empty_like()
    is_covered = sum(piece.gradient.size for piece in pieces) == value.size
    if not is_covered:
        recorder.map(None, recorder.constant(0), result=whole)
    for index, gradient in pieces:
        if is_covered:
            recorder.copy(gradient.tensor, whole.part(index))
        else:  # it must not be made in its place before the zeros are
            recorder.map(None, gradient.tensor, result=whole.part(index))
    return whole
