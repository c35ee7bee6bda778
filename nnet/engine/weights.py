"""A model's parameters, side by side in one array, so that an optimizer's step is one loop."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakSet

from numpy.typing import DTypeLike

from nnet._support.arrays import Array, assign, device_context
from nnet.backends.base import Backend
from nnet.ir.parameter import Parameter, home_of, point_at, set_home, value_of

ALIGNMENT = 16  # elements; whole vectors on every instruction set


@dataclass(eq=False)
class Block:
    """Flat arrays of values and of gradients, and the range of each parameter in both."""

    values: Array
    gradients: Array
    ranges: dict[Parameter, tuple[int, int]]

    @classmethod
    def around(cls, parameter: Parameter) -> "Block":
        """The block of a parameter on its own, which uses that parameter's arrays."""
        values = value_of(parameter).reshape(-1)
        return cls(values, parameter.grad.reshape(-1), {parameter: (0, values.size)})

    def part(self, array: Array, parameter: Parameter) -> Array:
        """A parameter's part of an array that is laid out like `values`, in its own shape."""
        start = self.ranges[parameter][0]
        return array[start : start + math.prod(parameter.shape)].reshape(parameter.shape)


class Weights(Block):
    """The block of a model. Making it moves the parameters in.

    Several models may share a parameter. It then lies in the block that last had to `gather` it.
    """

    moves = 0  # counts the times that any block has gathered shared parameters

    def __init__(
        self, parameters: Mapping[str, Parameter], dtype: DTypeLike, backend: Backend
    ) -> None:
        self.parameters = dict(parameters)
        self.lent: set[Parameter] = set()  # those whose values a user may change at any time
        ranges, size = {}, 0
        for parameter in sorted(parameters.values(), key=lambda parameter: parameter.role):
            padded = -(-math.prod(parameter.shape) // ALIGNMENT) * ALIGNMENT
            ranges[parameter], size = (size, size + padded), size + padded
        super().__init__(backend.zeros(size, dtype), backend.zeros(size, dtype), ranges)
        self._elsewhere = {parameter for parameter in ranges if home_of(parameter)}
        self._sharers: WeakSet[Weights] = WeakSet()
        for home in {home_of(parameter) for parameter in self._elsewhere}:
            home.note_sharer(self)
            self.note_sharer(home)
        for parameter in ranges.keys() - self._elsewhere:
            self._move_in(parameter)

    @property
    def is_shared(self) -> bool:
        """Whether another model may move or change some of its parameters."""
        return bool(self._sharers or self._elsewhere)

    def note_sharer(self, other: "Weights") -> None:
        self._sharers.add(other)

    def gather(self) -> None:
        """Moves in the parameters that lie in other blocks, with their gradients."""
        while self._elsewhere:
            parameter = self._elsewhere.pop()
            if (home := home_of(parameter)) is self:
                continue  # the call that took it away was refused, and undone
            if home is not None:
                self.note_sharer(home)
                home.note_departure(parameter)
            assign(self.part(self.gradients, parameter), parameter.grad)
            self._move_in(parameter)
            Weights.moves += 1

    def note_departure(self, parameter: Parameter) -> None:
        self._elsewhere.add(parameter)

    def _move_in(self, parameter: Parameter) -> None:
        assign(value := self.part(self.values, parameter), value_of(parameter))
        point_at(parameter, value, self.part(self.gradients, parameter))
        set_home(parameter, self)

    @contextmanager
    def using(self, values: Array) -> Iterator[None]:
        """Inside, the parameters are those of a second set of values, such as a moving average."""
        first, views = self.values, [value_of(parameter) for parameter in self.ranges]
        self._point_at(values, [self.part(values, parameter) for parameter in self.ranges])
        try:
            yield
        finally:
            self._point_at(first, views)

    def _point_at(self, values: Array, views: list[Array]) -> None:
        self.values = values
        for parameter, view in zip(self.ranges, views, strict=True):
            point_at(parameter, view, parameter.grad)

    def are_finite(self) -> bool:
        # The extremes carry any NaN or infinity, and need no array of flags.
        with device_context(self.values):
            extremes = (self.values.min(), self.values.max()) if self.values.size else ()
            return all(math.isfinite(float(extreme)) for extreme in extremes)
