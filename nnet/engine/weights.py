"""A model's parameters, side by side in one array, so that an optimizer's step is one loop."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from numpy.typing import DTypeLike

from nnet._support.arrays import Array, assign, device_context
from nnet.backends.base import Backend
from nnet.ir.parameter import Parameter, note_loans_in, point_at, value_of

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
    """The block of a model. Making it moves the parameters in."""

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
        for parameter in ranges:
            assign(value := self.part(self.values, parameter), value_of(parameter))
            point_at(parameter, value, self.part(self.gradients, parameter))
            note_loans_in(parameter, self.lent)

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
