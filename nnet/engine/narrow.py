"""Halves a mixed-precision program's large tensors, by keeping them in bfloat16."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from nnet.backends.base import Backend
from nnet.ir import operations as op
from nnet.ir.tensor import BFLOAT16, Tensor

LEAST_ELEMENTS = 1 << 17  # fewer stay in a core's cache, where converting them gains nothing
WHOLE_CHANNELS = 8  # a part of a vector is slow to convert


def narrow(operations: list[op.Operation], keep: Collection[Tensor], backend: Backend) -> None:
    """Changes the type of each large activation or gradient that only loads and stores see."""
    wide = {tensor.root for tensor in keep}
    for operation in operations:
        uses = Counter((*operation.reads, *operation.writes))
        if backend.can_take_bfloat16(operation):
            uses -= Counter(t for t in _streamed(operation) if t.shape[-1] % WHOLE_CHANNELS == 0)
        wide.update(tensor.root for tensor in uses)
    for root in _from_convolutions(operations) - wide:
        if root.memory is None and root.dtype == np.float32 and root.size >= LEAST_ELEMENTS:
            root.dtype = BFLOAT16


def _from_convolutions(operations: list[op.Operation]) -> set[Tensor]:
    """The results of convolutions, and of pools and stages that go on from those. Other tensors may
    hold numbers that must stay exact, such as indices."""
    found: set[Tensor] = set()
    for operation in operations:
        result = getattr(operation, "result", None)
        if not (isinstance(result, op.Store) and result.tensor):
            continue
        sources = {tensor.root for tensor in _streamed(operation) if tensor is not result.tensor}
        if isinstance(operation, op.Convolve | op.InputGradient) or sources & found:
            found.add(result.tensor.root)
    return found


def _streamed(operation: op.Operation) -> list[Tensor]:
    """The tensors that go through its loads and stores pixel by pixel, once for each use."""
    found = [operation.x] if isinstance(operation, op.Pointwise) else []
    for access in vars(operation).values():
        if isinstance(access, op.Load | op.Store):
            parts = access, access.stage.addend, access.stage.gate, access.stage.partner
            found += [part.tensor for part in parts if part and part.tensor]
    return found
