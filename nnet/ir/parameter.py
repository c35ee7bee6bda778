"""A layer's learned arrays."""

import weakref
from numbers import Number
from typing import Any, Literal, Protocol, get_args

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
from nnet.ir.operand import ACTIVE_TRACE, Operand, refuse_while_tracing

Role = Literal["weight", "bias", "statistic"]


class Home(Protocol):
    """A network's block of weights, as the parameters in it see it."""

    lent: set["Parameter"]  # those whose values may change without the network's knowing


class Parameter(Operand):
    """An array and its gradient. `value` and `grad` are live: changing them changes the layer.
    They are CuPy arrays if it runs on a GPU.

    Weight decay applies to the role "weight" and not to "bias". A "statistic" is not trained but
    follows what its layer observes. A network leaves a `frozen` parameter as it is, and spends
    no time on its gradient. `rate` multiplies the learning rate.

    In a layer's `call` or a compiled function, the parameter itself stands in expressions.
    """

    _momentum = 0.1  # of a statistic: the share of the way that it moves toward an observation
    _home: weakref.ref[Home] | None = None  # weak, so that dropping a network frees its weights

    def __init__(self, value: ArrayLike, role: Role = "weight") -> None:
        refuse_while_tracing("Parameter")
        if role not in get_args(Role):
            raise Error(f"role must be 'weight', 'bias' or 'statistic', not {role!r}")
        array = as_array(value)
        with device_context(array):
            self._value = array.astype(array.dtype if array.dtype.kind == "f" else "f4", order="C")
            self._grad = module_of(array).zeros(array.shape, self._value.dtype)
        self.role, self.frozen, self.rate = role, False, 1.0

    @property
    def shape(self) -> Shape:
        return self._value.shape

    @property
    def value(self) -> Array:
        if (home := home_of(self)) is not None:
            home.lent.add(self)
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
        return vars(self) | {"_home": None}

    __hash__ = object.__hash__
    __iter__ = None

    def __eq__(self, other: object) -> Any:
        """Compares itself or, in a trace, its elements with numbers."""
        return super().__eq__(other) if _compares_elements(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return super().__ne__(other) if _compares_elements(other) else NotImplemented

    def _in_place(self, other: object) -> Any:
        if ACTIVE_TRACE.get() is None:
            raise Error("to change a Parameter, change its value, as in `p.value *= 2`")
        return NotImplemented

    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = __imatmul__ = _in_place

    def __repr__(self) -> str:
        return f"Parameter(shape={self.shape}, dtype={self._value.dtype}, role={self.role!r})"

    def _assign(self, array: Array, value: ArrayLike) -> None:
        if isinstance(value, Operand):
            raise Error(
                f"a Parameter takes an array, not a {type(value).__name__}; use another's .value, "
                "or return what a trace computes and assign that"
            )
        if np.ndim(value) and np.shape(value) != self.shape:
            raise Error(f"expected an array of shape {self.shape}, not {np.shape(value)}")
        if value is not array:  # as after +=
            synchronize(array)  # its network may be on another stream than the caller
            assign(array, value)
            synchronize(array)


def _compares_elements(other: object) -> bool:
    return ACTIVE_TRACE.get() is not None and isinstance(other, Number | np.ndarray)


# What nnet itself does with a parameter. These are functions, so that they are no part of the
# public class.


def value_of(parameter: Parameter) -> Array:
    """The parameter's array. Unlike `value`, this does not warn its network of later writes."""
    return parameter._value


def blank_parameter(shape: Shape) -> Parameter:
    """One whose zeros cost nothing, for finding out shapes."""
    parameter = Parameter.__new__(Parameter)
    parameter.role, parameter.frozen, parameter.rate = "weight", False, 1.0
    point_at(parameter, np.zeros(shape, np.float32), np.zeros(shape, np.float32))
    return parameter


def home_of(parameter: Parameter) -> Any:
    """The block of the network in whose memory it lies, or None."""
    return parameter._home and parameter._home()


def set_home(parameter: Parameter, home: Home) -> None:
    parameter._home = weakref.ref(home)


def momentum_of(statistic: Parameter) -> float:
    return statistic._momentum


def set_momentum(statistic: Parameter, momentum: float) -> None:
    statistic._momentum = momentum


def point_at(parameter: Parameter, value: Array, grad: Array) -> None:
    """Makes the parameter use these arrays from now on. Nothing is copied."""
    parameter._value, parameter._grad = value, grad


def convert(parameter: Parameter, dtype: DTypeLike) -> None:
    value = value_of(parameter)
    if value.dtype != dtype:
        point_at(parameter, value.astype(dtype), parameter.grad.astype(dtype))


def move_beside(parameter: Parameter, array: Array) -> None:
    """Moves the parameter to the array's device."""
    point_at(parameter, placed_like(value_of(parameter), array), placed_like(parameter.grad, array))
