"""Widens groups that are narrower than a vector.

Several narrow groups are one wide group whose filters are zero off the diagonal. Multiplying by
those zeros uses lanes that would be idle anyway, and lets whole vectors be loaded and stored.
"""

from dataclasses import replace

import numpy as np

from nnet._support.arrays import Array
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor


def widen_groups(operation: op.Operation, lanes: int) -> list[op.Operation]:
    """Operations with the same effect."""
    if not isinstance(operation, op.Convolve | op.InputGradient | op.FilterGradient):
        return [operation]
    narrow = operation.result if isinstance(operation, op.FilterGradient) else operation.filters
    rows, columns, inputs, filters = narrow.shape
    groups, outputs = operation.groups, filters // operation.groups
    most = max(1, lanes // min(inputs, outputs))
    merged = max(count for count in range(1, most + 1) if groups % count == 0)
    if merged == 1 or inputs == outputs == 1:
        return [operation]
    wide = Tensor.of(np.zeros((rows, columns, merged * inputs, filters), np.float32))
    blocks = wide.array.reshape(-1, merged, inputs, groups // merged, merged, outputs)
    diagonal = np.einsum("tmigmo->tigmo", blocks)  # a view

    def spread(narrow: Array, _wide: Array) -> None:
        diagonal[...] = narrow.reshape(diagonal.shape)

    def gather(_wide: Array, narrow: Array) -> None:
        narrow.reshape(diagonal.shape)[...] = diagonal

    before, after = op.Call(spread, (narrow,), (wide,)), op.Call(gather, (wide,), (narrow,))
    if isinstance(operation, op.FilterGradient):
        widened = replace(operation, result=wide, groups=groups // merged)
        return [before, widened, after] if operation.accumulate else [widened, after]
    return [before, replace(operation, filters=wide, groups=groups // merged)]
