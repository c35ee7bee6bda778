"""Checks on layers' settings and input shapes."""

from collections.abc import Sequence

from nnet._support.arrays import Shape, as_array
from nnet._support.errors import Error, real_number, whole_number
from nnet._support.limits import MOST_CLASSES, MOST_WINDOW
from nnet.ir.operations import Pair, image_shape
from nnet.ir.parameter import Parameter


def side(name: str, value: object, least: int = 1) -> int:
    """A window's size, stride, padding or dilation."""
    return whole_number(name, value, least, MOST_WINDOW)


def classes(count: object) -> int:
    return whole_number("classes", count, most=MOST_CLASSES)


def pair(name: str, value: int | Pair, least: int = 1) -> Pair:
    """One number for both directions, or (vertical, horizontal)."""
    if isinstance(value, tuple | list) and len(value) == 2:
        return side(name, value[0], least), side(name, value[1], least)
    return (side(name, value, least),) * 2


def tidy(value: Pair) -> int | Pair:
    return value[0] if value[0] == value[1] else value


def images(shape: Shape) -> Shape:
    if len(shape) not in (2, 4):
        raise Error(f"expected an input of shape (images, height, width, channels), not {shape}")
    return image_shape(shape)


def dimensions(shape: Shape) -> str:
    """One image's shape, as messages and tables show it."""
    return "x".join(map(str, shape[1:]))


def built_for(parameter: Parameter | None, axis: int, count: int, what: str) -> None:
    """Checks that an input has as many channels or values as the parameters were made for."""
    if parameter is not None and parameter.shape[axis] != count:
        raise Error(
            f"the layer was built for {parameter.shape[axis]} {what}, not {count}, and has a "
            f"parameter of shape {parameter.shape}"
        )


def numbers(name: str, values: Sequence[float]) -> tuple[float, ...]:
    return tuple(real_number(f"each of {name}", value) for value in as_array(values).ravel())


def anchors(values: Sequence[float]) -> tuple[float, ...]:
    """Widths and heights in turn."""
    sides = numbers("anchors", values)
    if not sides or len(sides) % 2 or not min(sides) > 0:
        raise Error("anchors must list a width and a height for each, all above 0")
    return sides
