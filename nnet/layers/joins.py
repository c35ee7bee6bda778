"""Layers that join branches."""

from functools import partial

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, real_number, whole_number
from nnet.ir import operations as op
from nnet.ir.exported import Value
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register

Region = tuple[slice, ...]


def _paste(source: Region, target: Region, x: Array, result: Array) -> None:
    result[...] = 0
    image = x.reshape(op.image_shape(x.shape))
    result.reshape(op.image_shape(result.shape))[target] = image[source]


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

    def record(self, recorder: Recorder, *inputs: Tensor) -> tuple[Tensor, Backward]:
        if len(inputs) == self.groups == 1:
            return inputs[0], lambda dy: (dy,)
        y = recorder.tensor(self.output_shape(*(x.shape for x in inputs)))
        places, start = [], 0
        for x in inputs:
            count = x.shape[-1] // self.groups
            taken = self.group_id * count, (self.group_id + 1) * count
            given = start, start + count
            part = x.reshape(*y.shape[:-1], x.shape[-1])
            part = part.channels(*taken) if self.groups > 1 else part
            recorder.emit(op.Pointwise(part, op.Store(y.channels(*given))))
            places.append((x.shape, taken, given))
            start += count

        def gradient(dy: Tensor, shape: Shape, taken: op.Pair, given: op.Pair) -> Tensor:
            if self.groups == 1:
                return recorder.pointwise(dy.channels(*given), op.Stage()).reshape(*shape)
            pixels = (slice(None),) * 3
            paste = partial(_paste, (*pixels, slice(*given)), (*pixels, slice(*taken)))
            return recorder.call(paste, [dy], shape)

        return y, lambda dy: tuple(gradient(dy, *place) for place in places)

    def export(self, shapes: list[Shape], *inputs: Value) -> Value:
        parts = []
        for x, shape in zip(inputs, shapes, strict=True):
            count = shape[-1] // self.groups
            if len(shape) != len(shapes[0]):
                x = x.as_image(shape).shaped(shapes[0])
            if self.groups > 1:
                x = x.part(1, self.group_id * count, (self.group_id + 1) * count)
            parts.append(x)
        return parts[0].joined(*parts[1:], axis=1)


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

    def record(self, recorder: Recorder, x: Tensor, *others: Tensor) -> tuple[Tensor, Backward]:
        def move(v: Tensor, shape: Shape) -> Tensor:
            """The part of v that meets a tensor of this shape, in that shape. Its own transpose."""
            if v.shape == shape:
                return v
            return recorder.call(partial(_paste, *overlap(v.shape, shape)), [v], shape)

        def weighted(v: Tensor) -> Tensor:
            if self.alpha == 1 or others[0].shape == x.shape:
                return recorder.scaled(v, self.alpha)
            receiving = move(move(v, others[0].shape), x.shape)
            return recorder.add(v, recorder.scaled(receiving, self.alpha - 1))

        def backward(dy: Tensor) -> tuple[Tensor, ...]:
            shared = recorder.scaled(dy, self.beta)
            return weighted(dy), *(move(shared, other.shape) for other in others)

        y = weighted(x)
        for other in others:
            y = recorder.add(y, recorder.scaled(move(other, x.shape), self.beta))
        return y, backward

    def export(self, shapes: list[Shape], x: Value, *others: Value) -> Value:
        (shape, *sources), y = shapes, None
        for other, source in zip(others, sources, strict=True):
            alpha: float | Array = self.alpha
            if source != shape:
                other, receives = _exported_overlap(other, source, shape)
                alpha = np.where(receives, self.alpha, 1) if self.alpha != 1 else 1.0
            y = (y or x * alpha) + other * self.beta
        return y or x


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


def _exported_overlap(x: Value, source: Shape, shape: Shape) -> tuple[Value, Array]:
    """The part of x that meets a tensor of this shape, in that shape; and where it does."""
    x, receives = x.as_image(source), np.zeros(op.image_shape(shape))
    taken, given = overlap(source, shape)
    for axis, theirs in ((1, 2), (2, 3), (3, 1)):
        picks = np.zeros(receives.shape[axis], np.int64)
        picks[given[axis]] = np.arange(op.image_shape(source)[axis])[taken[axis]]
        x = x.apply("Gather", picks, axis=theirs)
    receives[given] = 1
    mask = np.moveaxis(receives, -1, 1) if len(shape) == 4 else receives.reshape(shape)
    return x.shaped(shape) * mask, mask
