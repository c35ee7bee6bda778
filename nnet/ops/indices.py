"""Functions that pick elements by their indices."""

import math
from typing import Any

import numpy as np

from nnet._support.errors import Error, suggest
from nnet.ir import operations as op
from nnet.ir.exported import INT64
from nnet.ir.tensor import Tensor
from nnet.ops.axes import one_axis
from nnet.ops.blame import blamed
from nnet.ops.dispatch import function, operand
from nnet.ops.elementwise import expanded, floor
from nnet.ops.shapes import concatenate
from nnet.ops.value import LARGEST_INTEGER, Value, alias, as_value, gradient_of

PAD_MODES = "constant", "edge", "reflect", "symmetric", "wrap"


def is_index(numbers: Value, least: int, count: int) -> Value:
    """Whether each is a whole number from `least` up to, but not including, `count`."""
    if count > LARGEST_INTEGER:
        raise Error(f"indices are exact only up to {LARGEST_INTEGER:,}, and this has {count:,}")
    return (numbers >= least) & (numbers < count) & (floor(numbers) == numbers)


def require(condition: Value, message: str) -> None:
    """Makes the program stop with an Error, unless the condition holds everywhere."""
    wrong = (~condition).max()
    condition.trace.recorder.emit(op.Refuse(wrong.tensor, str(blamed(Error(message)))))


def gather(x: Value, indices: Value, axis: int) -> Value:
    """`take`, for indices that have been checked."""
    recorder, before, after = x.trace.recorder, x.shape[:axis], x.shape[axis + 1 :]
    flat = indices.dense.reshape(indices.size)

    def as_tables(tensor: Tensor) -> Tensor:
        tables, width = math.prod(before), math.prod(after)
        return tensor.reshape(tables, tensor.size // (tables * width), width)

    def backward(dy: Value) -> tuple[Value | None, None]:
        def scatter(place: Tensor, accumulate: bool) -> None:
            recorder.emit(op.Scatter(as_tables(dy.dense), flat, as_tables(place), accumulate))

        return gradient_of(x, scatter), None

    y = recorder.tensor((*before, *indices.shape, *after))
    recorder.emit(op.Gather(as_tables(x.dense), flat, as_tables(y)))
    return Value(
        y, (x, indices), backward, lambda v, n: v.apply("Gather", n.cast(INT64), axis=axis), x.kind
    )


@function
def take(x: Any, indices: Any, axis: int | None = None) -> Value:
    """The entries at these indices along an axis, or else of the flattened x."""
    x, indices = operand(x), operand(indices)
    if indices.kind == "b":
        raise Error("indices must be whole numbers; for a mask, use ops.where")
    x, axis = (x.reshape(-1), 0) if axis is None else (x, one_axis(axis, x.shape))
    count = x.shape[axis]
    message = f"take: each index must be a whole number from {-count} to {count - 1}"
    require(is_index(indices, -count, count), message)
    return gather(x, indices, axis)


@function
def pad(x: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Value:
    """Widens each axis by (before, after). The modes are constant, edge, reflect, symmetric and
    wrap."""
    y = x = operand(x)
    if mode not in PAD_MODES:
        raise Error(f"unknown mode {mode!r}; {suggest(mode, PAD_MODES)}")
    widths, fills = _pairs("pad_width", pad_width, x), _pairs("constant_values", constant_values, x)
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise Error(f"pad_width must be whole numbers of at least 0, not {pad_width}")
    for axis in np.flatnonzero(widths.any(1)).tolist():
        if mode != "constant":
            y = gather(y, as_value(np.pad(np.arange(x.shape[axis]), widths[axis], mode)), axis)
            continue
        before, after = (
            [expanded(as_value(fill), (*y.shape[:axis], width, *y.shape[axis + 1 :]))]
            if width
            else []
            for width, fill in zip(widths[axis].tolist(), fills[axis].astype(x.dtype), strict=True)
        )
        y = concatenate([*before, y, *after], axis)
    return alias(y)


def _pairs(name: str, numbers: Any, x: Value) -> Any:
    try:
        return np.broadcast_to(numbers, (x.ndim, 2))
    except ValueError:
        raise Error(
            f"{name} must be a number, a pair, or a pair for each axis of the shape {x.shape}, not "
            f"{numbers}"
        ) from None
