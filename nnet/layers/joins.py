"""Layers that join branches."""

import numpy as np

from nnet import ops
from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, real_number, whole_number
from nnet.ir import operations as op
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register
from nnet.ops.indices import gather
from nnet.ops.value import Value, as_value
from nnet.ops.windows import as_image

Region = tuple[slice, ...]


@register("route")
class Route(BuiltIn):
    """Joins its inputs' channels. With `groups`, it takes only slice `group_id` of each input."""

    def __init__(self, groups: int = 1, group_id: int = 0) -> None:
        super().__init__()
        self.groups = whole_number("groups", groups)
        self.group_id = whole_number("group_id", group_id, least=0)
        if group_id >= groups:
            raise Error(f"group_id={group_id} must be below groups={groups}")

    def output_shape(self, *shapes: Shape) -> Shape:
        if len({checks.images(shape)[:3] for shape in shapes}) > 1:
            sizes = " and ".join(map(checks.dimensions, shapes))
            raise Error(f"cannot join {sizes}: their numbers, heights and widths must be equal")
        for shape in shapes:
            if shape[-1] % self.groups:
                raise Error(f"groups={self.groups} must divide the input's {shape[-1]} channels")
        return *shapes[0][:-1], sum(shape[-1] // self.groups for shape in shapes)

    def call(self, *inputs: Value) -> Value:
        parts = []
        for x in inputs:
            count, first = x.shape[-1] // self.groups, inputs[0]
            x = x if x.ndim == first.ndim else x.reshape(*first.shape[:-1], x.shape[-1])
            start = self.group_id * count
            parts.append(x[..., start : start + count] if self.groups > 1 else x)
        return ops.concatenate(parts, -1) if len(parts) > 1 else parts[0]


@register("shortcut")
class Shortcut(BuiltIn):
    """alpha * x + beta * each other input, in the shape of x, with no activation.

    Unequal shapes follow pjreddie's Darknet: only the channels that both have are added, the larger
    map takes part with every few pixels, and alpha scales only what receives something.
    """

    def __init__(self, alpha: float = 1.0, beta: float = 1.0) -> None:
        super().__init__()
        self.alpha = real_number("alpha", alpha)
        self.beta = real_number("beta", beta)

    def output_shape(self, shape: Shape, other: Shape, *others: Shape) -> Shape:
        for source in (other, *others):
            overlap(shape, source)
        if self.alpha != 1 and others and any(source != shape for source in (other, *others)):
            raise Error("alpha needs a single source, or sources of the input's shape")
        return shape

    def call(self, x: Value, *others: Value) -> Value:
        y = x
        if self.alpha != 1 and others[0].shape != x.shape:
            y = x * np.where(_receiving(others[0].shape, x.shape), self.alpha, 1).reshape(
                x.shape[1:]
            )
        elif self.alpha != 1:
            y = x * self.alpha
        for other in others:
            other = other if other.shape == x.shape else _meeting(other, x.shape)
            y = y + (other if self.beta == 1 else other * self.beta)
        return y


def overlap(first: Shape, second: Shape) -> tuple[Region, Region]:
    """The parts of two tensors that a shortcut pairs up."""
    if first == second:
        return (), ()
    a, b = checks.images(first), checks.images(second)
    steps = [(max(1, p[1] // q[1]), max(1, p[2] // q[2])) for p, q in ((a, b), (b, a))]
    if a[0] != b[0] or any(down != across for down, across in steps):
        raise Error(
            f"cannot add {checks.dimensions(second)} to {checks.dimensions(first)}: they need "
            "equally many images, and the same ratio of heights as of widths"
        )
    _, height, width, channels = map(min, a, b)
    one, other = (
        (slice(None), slice(0, height * step, step), slice(0, width * step, step), slice(channels))
        for step, _ in steps
    )
    return one, other


def _receiving(source: Shape, shape: Shape) -> Array:
    """Where in an image of this shape a source adds something."""
    receives = np.zeros(op.image_shape(shape)[1:], bool)
    receives[overlap(source, shape)[1][1:]] = True
    return receives


def _meeting(source: Value, shape: Shape) -> Value:
    """The part of the source that meets a tensor of this shape, in that shape, among zeros."""
    (taken, given), full = overlap(source.shape, shape), op.image_shape(shape)
    part = as_image(source)[taken]
    if part.shape[1:3] != full[1:3]:
        for axis in (1, 2):
            picks = np.zeros(full[axis], int)
            picks[given[axis]] = np.arange(part.shape[axis])
            part = gather(part, as_value(picks), axis)
        part = ops.where(_receiving(source.shape, shape)[..., :1], part, 0.0)
    return ops.pad(part, [(0, 0)] * 3 + [(0, full[3] - part.shape[3])]).reshape(shape)
