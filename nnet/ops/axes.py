"""Checks on the shapes and axes that functions are given."""

import operator
from typing import Any

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet.ir.operand import Axes


def integer(name: str, number: Any) -> int:
    try:
        return int(operator.index(number))
    except TypeError:
        raise Error(f"{name} must be a whole number, not {number!r}") from None


def integers(name: str, numbers: Any) -> Shape:
    """One whole number or several, as a tuple."""
    is_several = isinstance(numbers, list | tuple | range) or (
        isinstance(numbers, np.ndarray) and numbers.ndim > 0
    )
    return tuple(integer(name, number) for number in (numbers if is_several else [numbers]))


def lengths(name: str, numbers: Any) -> Shape:
    if min(shape := integers(f"each of {name}", numbers), default=1) < 1:
        raise Error(f"each of {name} must be at least 1, not {shape}")
    return shape


def one_axis(axis: Any, shape: Shape) -> int:
    """The axis, counted from the front."""
    if not -len(shape) <= (number := integer("axis", axis)) < len(shape):
        raise Error(f"the shape {shape} has no axis {number}")
    return number % len(shape)


def several_axes(axis: Axes, shape: Shape) -> Shape:
    """Those given, or else all."""
    given = range(len(shape)) if axis is None else integers("axis", axis)
    if len(set(axes := [one_axis(each, shape) for each in given])) < len(axes):
        raise Error(f"{axis} names an axis twice")
    return tuple(axes)


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise Error(f"the shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def padded(shape: Shape, axes: int) -> Shape:
    """With ones in front, as broadcasting sees it."""
    return (1,) * (axes - len(shape)) + shape
