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
        self._lent: set[Parameter] | None = None  # where its network notes who took a value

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

    def _cast(self, dtype: DTypeLike) -> None:
        if self._value.dtype != dtype:
            self._value, self._grad = self._value.astype(dtype), self._grad.astype(dtype)

    def _place_like(self, array: Array) -> None:
        self._value, self._grad = placed_like(self._value, array), placed_like(self._grad, array)

    def _move(self, value: Array, grad: Array, lent: set["Parameter"]) -> None:
        """Moves into parts of a network's flat buffers."""
        assign(value, self._value)
        self._value, self._grad, self._lent = value, grad, lent
