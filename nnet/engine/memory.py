"""Plans where each tensor of a program lies in one arena, from when it is alive."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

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
        for tensor in (*operation.reads(), *operation.writes())
    }
    last_use.update((tensor.root, len(operations)) for tensor in keep)
    slots: dict[Tensor, _Slot] = {}
    for position, operation in enumerate(operations):
        for tensor in (written.root for written in operation.writes()):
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
    """Operands whose every element is read only just before the result's is written."""
    store = getattr(operation, "result", None)
    if not isinstance(store, op.Store) or store.tensor is not result:
        return []
    operands = [part.tensor for part in (store.stage.addend, store.stage.gate) if part]
    if isinstance(operation, op.Pointwise):
        operands.append(operation.x)
    roots = [tensor.root for tensor in operation.reads()]
    return [tensor for tensor in operands if roots.count(tensor) == 1]


def _pack(slots: list[_Slot]) -> list[int]:
    """Gives each slot in turn the lowest offset that no earlier one holds during its life."""
    first, last, sizes = (
        np.array([getattr(slot, name) for slot in slots], np.int64)
        for name in ("first", "last", "size")
    )
    offsets = np.zeros(len(slots), np.int64)
    for i, slot in enumerate(slots):
        rivals = np.flatnonzero((first[:i] <= slot.last) & (last[:i] >= slot.first))
        rivals = rivals[np.argsort(offsets[rivals])]
        gap_starts = np.maximum.accumulate(np.append(0, offsets[rivals] + sizes[rivals]))
        fits = np.append(offsets[rivals] - gap_starts[:-1] >= slot.size, True)
        offsets[i] = gap_starts[fits.argmax()]
    return [int(offset) for offset in offsets]
