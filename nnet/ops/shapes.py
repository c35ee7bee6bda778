"""Functions that rearrange elements. Most give a view, and so cost nothing."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet.ir.exported import END, OnnxValue
from nnet.ir.operand import Axes, Operand
from nnet.ir.tensor import Index
from nnet.ops.axes import broadcast, integer, integers, lengths, one_axis, several_axes
from nnet.ops.dispatch import function
from nnet.ops.elementwise import common_kind, expanded
from nnet.ops.value import Piece, Value, alias, as_value

ALL = slice(None)


@function
def reshape(x: Any, shape: Any) -> Value:
    x, wanted = as_value(x), integers("a length", shape)
    known = math.prod(length for length in wanted if length != -1)
    new = tuple(x.size // max(known, 1) if length == -1 else length for length in wanted)
    if wanted.count(-1) > 1 or min(new, default=0) < 0 or math.prod(new) != x.size:
        raise Error(f"the shape {x.shape} cannot become {wanted}")
    y = (x.tensor if x.tensor.can_reshape(new) else x.dense).reshape(*new)
    return Value(y, (x,), lambda dy: (dy.reshape(x.shape),), lambda v: v.reshape(*new), x.kind)


@function
def transpose(x: Any, axes: Any = None) -> Value:
    x = as_value(x)
    order = tuple(range(x.ndim))[::-1] if axes is None else several_axes(axes, x.shape)
    if len(order) != x.ndim:
        raise Error(f"{axes} must name each axis of the shape {x.shape}")
    undone = [order.index(axis) for axis in range(x.ndim)]

    def onnx(v: OnnxValue) -> OnnxValue:
        if order == tuple(range(x.ndim)):
            return v
        return v.channels_first() if order == (0, 3, 1, 2) else v.transpose(*order)

    return Value(
        x.tensor.transpose(order),
        (x,),
        lambda dy: (transpose(dy, undone),),
        onnx,
        x.kind,
    )


def moved_last(x: Value, axis: int) -> tuple[Value, list[int]]:
    """x with an axis at the end, and the order that moves it back."""
    order = [*range(axis), *range(axis + 1, x.ndim), axis]
    return transpose(x, order), [order.index(each) for each in range(x.ndim)]


@function
def index(x: Any, key: Any) -> Value:
    x = as_value(x)
    entries = _full_index(key if isinstance(key, tuple) else (key,), x.shape)

    def onnx(v: OnnxValue) -> OnnxValue:
        axis = 0
        for entry in entries:
            if isinstance(entry, int):
                v = v.apply("Gather", entry, axis=axis)
                continue
            if entry is None:
                v = v.apply("Unsqueeze", [axis])
            elif entry != ALL:
                start, stop = (0, END) if (entry.step or 1) > 0 else (END, -END)
                start = start if entry.start is None else entry.start
                v = v.part(axis, start, stop if entry.stop is None else entry.stop, entry.step or 1)
            axis += 1
        return v

    return Value(x.tensor.part(entries), (x,), lambda dy: (Piece(entries, dy),), onnx, x.kind)


def _full_index(key: tuple[Any, ...], shape: Shape) -> Index:
    if any(isinstance(entry, Operand | list | bool) or np.ndim(entry) for entry in key):
        raise Error(
            "an index is made of whole numbers, slices, None and `...`; for an array of indices "
            "use ops.take, and for a mask ops.where"
        )
    spare = len(shape) - sum(entry is not None and entry is not ... for entry in key)
    if spare < 0 or key.count(...) > 1:
        raise Error(f"the index {key} has too many entries for the shape {shape}")
    key = key if ... in key else (*key, ...)
    key = (*key[: key.index(...)], *[ALL] * spare, *key[key.index(...) + 1 :])
    entries, sides = list[int | slice | None](), iter(shape)
    for entry in key:
        length = 1 if entry is None else next(sides)
        if isinstance(entry, slice):
            bounds = entry.start, entry.stop, entry.step
            entry = slice(*(n if n is None else integer("a slice's bound", n) for n in bounds))
            if entry.step == 0:
                raise Error("a slice's step cannot be 0")
        elif entry is not None and not -length <= (entry := integer("an index", entry)) < length:
            raise Error(
                f"index {entry} lies outside an axis of length {length}, in the shape {shape}"
            )
        entries.append(entry)
    return tuple(entries)


def along(axis: int, start: int | None, stop: int | None, axes: int) -> Index:
    return (*[ALL] * axis, slice(start, stop), *[ALL] * (axes - axis - 1))


def _listed(arrays: Any) -> list[Value]:
    if not (values := [as_value(array) for array in arrays]):
        raise Error("it needs at least one array")
    return values


@function
def concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Value:
    parts = [part.reshape(-1) if axis is None else part for part in _listed(arrays)]
    first, recorder = parts[0], parts[0].trace.recorder
    axis = one_axis(0 if axis is None else axis, first.shape)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        if part.ndim != first.ndim or part.shape != (*before, part.shape[axis], *after):
            raise Error(f"the shapes {first.shape} and {part.shape} may differ on axis {axis} only")
    bounds = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    places = [along(axis, *ends, first.ndim) for ends in itertools.pairwise(bounds)]
    y = recorder.tensor((*before, bounds[-1], *after))
    for part, place in zip(parts, places, strict=True):
        recorder.copy(part.tensor, y.part(place))

    def onnx(*values: OnnxValue) -> OnnxValue:
        if not any(value.planes for value in values):
            return values[0].joined(*values[1:], axis=axis)
        planes = [value.channels_first() for value in values]
        return planes[0].joined(*planes[1:], axis=(0, 2, 3, 1)[axis]).channels_last()

    return Value(y, parts, lambda dy: [dy[place] for place in places], onnx, common_kind(*parts))


@function
def stack(arrays: Sequence[Any], axis: int = 0) -> Value:
    first, *_ = parts = _listed(arrays)
    if others := [part.shape for part in parts if part.shape != first.shape]:
        raise Error(f"the shapes {first.shape} and {others[0]} must be equal")
    axis = one_axis(axis, (len(parts), *first.shape))
    return concatenate([part[(*[ALL] * axis, None)] for part in parts], axis)


@function
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    """Cuts x into so many equal parts, or at these places."""
    x = as_value(x)
    length = x.shape[axis := one_axis(axis, x.shape)]
    cuts = integers("a place to split", indices_or_sections)
    if np.ndim(indices_or_sections) == 0:
        if cuts[0] < 1 or length % cuts[0]:
            raise Error(f"axis {axis} of the shape {x.shape} has no {cuts[0]} equal parts")
        cuts = tuple(n * length // cuts[0] for n in range(1, cuts[0]))
    ends = itertools.pairwise([None, *cuts, None])
    return [x[along(axis, start, stop, x.ndim)] for start, stop in ends]


@function
def roll(x: Any, shift: Any, axis: Axes = None) -> Value:
    """Moves the elements along each axis. Those that leave at one end come back at the other."""
    y = x = as_value(x)
    if axis is None:
        return roll(x.reshape(-1), shift, 0).reshape(x.shape)
    shifts, axes = integers("shift", shift), [one_axis(n, x.shape) for n in integers("axis", axis)]
    (count,) = broadcast((len(shifts),), (len(axes),))
    for distance, each in zip((shifts * count)[:count], axes * count, strict=False):
        if distance := distance % max(1, x.shape[each]):
            ends = (-distance, None), (None, -distance)
            y = concatenate([y[along(each, start, stop, x.ndim)] for start, stop in ends], each)
    return alias(y)


@function
def broadcast_to(x: Any, shape: Any) -> Value:
    x, shape = as_value(x), lengths("shape", shape)
    if broadcast(x.shape, shape) != shape:
        raise Error(f"the shape {x.shape} does not broadcast to {shape}")
    return expanded(x, shape)
