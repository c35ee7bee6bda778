"""A layer's learned arrays."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnet._support.arrays import (
    Array,
    Shape,
    as_array,
    assign,
    device_context,
    module_of,
    placed_like,
    synchronize,
)
from nnet._support.errors import Error

Role = Literal["weight", "bias", "statistic"]


class Parameter:
    """An array and its gradient. `value` and `grad` are live: changing them changes the layer.
    They are CuPy arrays if it runs on a GPU.

    Weight decay applies to the role "weight" and not to "bias". A "statistic" is not trained but
    follows what its layer observes. A network leaves a `frozen` parameter as it is, and spends
    no time on its gradient. `rate` multiplies the learning rate.
    """

    def __init__(self, value: ArrayLike, role: Role = "weight") -> None:
        if role not in get_args(Role):
            raise Error(f"role must be 'weight', 'bias' or 'statistic', not {role!r}")
        array = as_array(value)
        with device_context(array):
            self._value = array.astype(array.dtype if array.dtype.kind == "f" else "f4", order="C")
            self._grad = module_of(array).zeros(array.shape, self._value.dtype)
        self.role, self.frozen, self.rate = role, False, 1.0
        # Its network's set of the parameters whose `value` a user has taken, and may write to.
        self._lent: set[Parameter] | None = None

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def value(self) -> Array:
        if self._lent is not None:
            self._lent.add(self)
        return self._value

    @value.setter
    def value(self, value: ArrayLike) -> None:
        self._assign(self.value, value)

    @property
    def grad(self) -> Array:
        return self._grad

    @grad.setter
    def grad(self, grad: ArrayLike) -> None:
        self._assign(self._grad, grad)

    def zero_grad(self) -> None:
        assign(self._grad, 0)

    def __getstate__(self) -> dict[str, object]:
        """A copy belongs to no network."""
        return vars(self) | {"_lent": None}

    def __repr__(self) -> str:
        return f"Parameter(shape={self.shape}, dtype={self._value.dtype}, role={self.role!r})"

    def _assign(self, array: Array, value: ArrayLike) -> None:
        if np.ndim(value) and np.shape(value) != self.shape:
            raise Error(f"expected an array of shape {self.shape}, not {np.shape(value)}")
        if value is not array:  # as after +=
            synchronize(array)  # its network may be on another stream than the caller
            assign(array, value)
            synchronize(array)


# What nnet itself does with a parameter. These are functions, so that they are no part of the
# public class.


def value_of(parameter: Parameter) -> Array:
    """The parameter's array. Unlike `value`, this does not warn its network of later writes."""
    return parameter._value


def is_in_a_network(parameter: Parameter) -> bool:
    return parameter._lent is not None


def point_at(parameter: Parameter, value: Array, grad: Array) -> None:
    """Makes the parameter use these arrays from now on. Nothing is copied."""
    parameter._value, parameter._grad = value, grad


def note_loans_in(parameter: Parameter, lent: set[Parameter]) -> None:
    """From now on, taking the parameter's `value` adds the parameter to `lent`."""
    parameter._lent = lent


def convert(parameter: Parameter, dtype: DTypeLike) -> None:
    value = value_of(parameter)
    if value.dtype != dtype:
        point_at(parameter, value.astype(dtype), parameter.grad.astype(dtype))


def move_beside(parameter: Parameter, array: Array) -> None:
    """Moves the parameter to the array's device."""
    point_at(parameter, placed_like(value_of(parameter), array), placed_like(parameter.grad, array))
