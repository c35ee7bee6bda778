"""Plans where each tensor of a program lies in one arena, from when it is alive."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from nnet._support.arrays import CACHE_LINE, Array
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor


@dataclass(eq=False)
class _Slot:
    """Memory for one tensor, or for several that each overwrite the one before."""

    first: int
    last: int
    size: int
    tensors: list[Tensor] = field(default_factory=list)


class Layout:
    """The tensors of `keep` live until the program's end."""

    def __init__(self, operations: list[op.Operation], keep: Collection[Tensor]) -> None:
        self._slots = _slots(operations, keep)
        self._offsets = _pack(self._slots)
        ends = (offset + slot.size for offset, slot in zip(self._offsets, self._slots, strict=True))
        self.nbytes = max(ends, default=0)

    def place(self, arena: Array) -> None:
        for offset, slot in zip(self._offsets, self._slots, strict=True):
            for tensor in slot.tensors:
                tensor.place(arena, offset)


def _slots(operations: list[op.Operation], keep: Collection[Tensor]) -> list[_Slot]:
    """The slots, largest first."""
    last_use = {
        tensor.root: position
        for position, operation in enumerate(operations)
        for tensor in (*operation.reads, *operation.writes)
    }
    last_use.update((tensor.root, len(operations)) for tensor in keep)
    slots: dict[Tensor, _Slot] = {}
    for position, operation in enumerate(operations):
        for tensor in (written.root for written in operation.writes):
            if tensor.memory is not None or tensor in slots:
                continue
            dying = [t for t in _overwritable(operation, tensor) if last_use.get(t) == position]
            size = -(-tensor.nbytes // CACHE_LINE) * CACHE_LINE
            slot = next((slots[t] for t in dying if t in slots), _Slot(position, position, size))
            slot.last = last_use[tensor]
            slot.tensors.append(tensor)
            slots[tensor] = slot
    return sorted(dict.fromkeys(slots.values()), key=lambda slot: -slot.size)


def _overwritable(operation: op.Operation, result: Tensor) -> list[Tensor]:
    """The operands whose memory the result may take. Each element of one is read just before the
    result's is written, and lies at the same place."""
    store = getattr(operation, "result", None)
    if isinstance(operation, op.Map) and store is result and not operation.reduction:
        operands = list(operation.inputs)
    elif isinstance(store, op.Store) and store.tensor is result:
        operands = [part.tensor for part in (store.stage.addend, store.stage.gate) if part]
        operands += [operation.x] if isinstance(operation, op.Pointwise) else []
    else:
        return []
    roots = [tensor.root for tensor in operation.reads]
    return [
        tensor
        for tensor in operands
        if roots.count(tensor) == 1 and (tensor.dtype, tensor.size) == (result.dtype, result.size)
    ]


def _pack(slots: list[_Slot]) -> list[int]:
    """Gives each slot in turn the lowest offset that no earlier one holds during its life.

    A segment tree over time finds those earlier slots in few steps. Each of its nodes stands for a
    span of time, and knows the bytes that are taken `throughout` it, and at `some_time` in it.
    """
    leaves = 1 << max((slot.last for slot in slots), default=0).bit_length()
    throughout, some_time = defaultdict[int, _Ranges](_Ranges), defaultdict[int, _Ranges](_Ranges)
    offsets = []
    for slot in slots:
        inside, around = _nodes_of(leaves + slot.first, leaves + slot.last)
        taken = [some_time[node] for node in inside if node in some_time]
        taken += [throughout[node] for node in around if node in throughout]
        offset, earlier = 0, -1
        while offset != earlier:
            earlier = offset
            for ranges in taken:
                offset = ranges.first_gap(offset, slot.size)
        for ranges in (
            *map(throughout.__getitem__, inside),
            *map(some_time.__getitem__, inside + around),
        ):
            ranges.add(offset, offset + slot.size)
        offsets.append(offset)
    return offsets


def _nodes_of(first: int, last: int) -> tuple[list[int], list[int]]:
    """The nodes that together cover the leaves from first to last, and those above them."""
    inside, stop = [], last + 1
    while first < stop:
        inside += [first] * (first % 2) + [stop - 1] * (stop % 2)
        first, stop = (first + 1) // 2, stop // 2
    around: set[int] = set()
    for node in inside:
        while (node := node // 2) and node not in around:
            around.add(node)
    return inside, list(around)


class _Ranges:
    """Ranges of bytes, merged where they touch, as the sorted list of their starts and stops."""

    def __init__(self) -> None:
        self._edges: list[int] = []

    def add(self, start: int, stop: int) -> None:
        low, high = bisect_left(self._edges, start), bisect_right(self._edges, stop)
        self._edges[low:high] = [start] * (low % 2 == 0) + [stop] * (high % 2 == 0)

    def first_gap(self, offset: int, size: int) -> int:
        """The lowest offset from this one on at which so many bytes are free."""
        edges = self._edges
        start = bisect_right(edges, offset) // 2 * 2  # of the first range that ends after offset
        while start < len(edges) and edges[start] < offset + size:
            offset, start = edges[start + 1], start + 2
        return offset
