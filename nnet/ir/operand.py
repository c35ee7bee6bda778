"""The operators and methods of all that can stand in an expression.

They only name functions. nnet.ops, which comes later in the order of imports, enters those here.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from nnet._support.arrays import Shape
from nnet._support.errors import Error

Axes = int | Sequence[int] | None

FUNCTIONS_BY_NAME: dict[str, Callable[..., Any]] = {}
# The trace that expressions are being recorded into, if any.
ACTIVE_TRACE: ContextVar[Any] = ContextVar("trace", default=None)

# The ufuncs that NumPy calls for an operator with an array on its left.
OPERATOR_UFUNCS = {
    "add", "subtract", "multiply", "divide", "power", "matmul", "less", "less_equal", "greater",
    "greater_equal", "equal", "not_equal", "bitwise_and", "bitwise_or",
}  # fmt: skip


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: FUNCTIONS_BY_NAME[name](*operands)


def _reflected(name: str) -> Callable[..., Any]:
    return lambda right, left: FUNCTIONS_BY_NAME[name](left, right)


def _one_sequence(numbers: tuple[Any, ...]) -> Any:
    """Lets a method take `2, 3` or `(2, 3)`."""
    is_wrapped = len(numbers) == 1 and not hasattr(numbers[0], "__index__")
    return numbers[0] if is_wrapped else numbers


class Operand:
    __slots__ = ()

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __pow__, __rpow__ = _operator("power"), _reflected("power")
    __matmul__, __rmatmul__ = _operator("matmul"), _reflected("matmul")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or"), _reflected("bitwise_or")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __invert__, __abs__ = _operator("negative"), _operator("invert"), _operator("abs")
    __getitem__ = _operator("index")
    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return FUNCTIONS_BY_NAME["equal"](self, other)

    def __ne__(self, other: object) -> Any:
        return FUNCTIONS_BY_NAME["not_equal"](self, other)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc.__name__ not in OPERATOR_UFUNCS or method != "__call__" or options:
            raise no_array_error(f"np.{ufunc.__name__}")
        return FUNCTIONS_BY_NAME[ufunc.__name__](*inputs)

    def reshape(self, *shape: int | Sequence[int]) -> Any:
        return FUNCTIONS_BY_NAME["reshape"](self, _one_sequence(shape))

    def transpose(self, *axes: int | Sequence[int]) -> Any:
        return FUNCTIONS_BY_NAME["transpose"](self, _one_sequence(axes) or None)

    @property
    def T(self) -> Any:
        return self.transpose()

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        return FUNCTIONS_BY_NAME["sum"](self, axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        return FUNCTIONS_BY_NAME["mean"](self, axis, keepdims)

    def var(self, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
        return FUNCTIONS_BY_NAME["var"](self, axis, keepdims, ddof)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        return FUNCTIONS_BY_NAME["max"](self, axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Any:
        return FUNCTIONS_BY_NAME["min"](self, axis, keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Any:
        return FUNCTIONS_BY_NAME["argmax"](self, axis, keepdims)


def no_array_error(use: str) -> Error:
    return Error(
        f"{use} needs an array, and this is not one; use the functions of nnet.ops, or put array "
        "code in a nnet.Layer with forward and backward"
    )


def refuse_while_tracing(what: str) -> None:
    if ACTIVE_TRACE.get() is not None:
        raise Error(
            f"a {what} that is made in `call` or in a compiled function would be made afresh at "
            "each trace, and never trained; make it beforehand, or in a layer's build"
        )
