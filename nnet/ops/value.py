"""Values, which stand for arrays while a function is traced, and remember how they were made."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array, Shape, as_array, assign, placed_like
from nnet._support.errors import Error
from nnet.ir.exported import OnnxValue
from nnet.ir.operand import ACTIVE_TRACE, Operand, no_array_error
from nnet.ir.parameter import Parameter
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Index, Tensor
from nnet.ops.blame import blamed

# Every tensor holds floats. A value's kind says whether they stand for integers or for truth.
Kind = Literal["f", "i", "b"]
LARGEST_INTEGER = 2**24  # up to which float32 holds them all


class Piece(NamedTuple):
    """The gradient of the part of a value that an index selects. The rest is zero."""

    part: Index
    gradient: Value


# From a value's gradient to that of each input. Where an input's would only repeat along an axis,
# it may have length 1 there. None stands for zeros.
Backward = Callable[["Value"], Sequence["Value | Piece | None"]]
OnnxForm = Callable[..., OnnxValue]


class Trace:
    """One run of a function on values, whose operations go to a recorder."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.parameters: dict[Parameter, Value] = {}  # all that it has read
        self.order = itertools.count()
        self.stream, self.draws = 0, 0

    @contextmanager
    def active(self) -> Iterator[None]:
        token = ACTIVE_TRACE.set(self)
        try:
            yield
        finally:
            ACTIVE_TRACE.reset(token)

    def next_stream(self) -> int:
        """A number that keeps one draw of random numbers apart from the others."""
        self.draws += 1
        return self.stream if self.draws == 1 else mixed_stream(self.stream, self.draws)

    def parameter(self, parameter: Parameter) -> Value:
        if parameter not in self.parameters:
            recorder = self.recorder

            def add_to_grad(gradient: Value) -> Sequence[None]:
                total, accumulate = recorder.gradient(parameter)
                terms = [total] * accumulate + [gradient.tensor]
                recorder.map("add" if accumulate else None, *terms, result=total)
                return ()

            is_trained = parameter.role != "statistic"
            tensor = recorder.value(parameter)
            if not is_trained and recorder.training and recorder.changes(parameter):
                # It moves after the forward pass, and the backward one may still need it.
                tensor = recorder.call(lambda now, kept: assign(kept, now), [tensor], tensor.shape)
            value = Value(tensor, backward=add_to_grad if is_trained else None)
            value.parameter = parameter if is_trained else None
            self.parameters[parameter] = value
        return self.parameters[parameter]


def mixed_stream(*parts: int) -> int:
    return int(random.bits(*parts)[0] >> 33)


@contextmanager
def untraced() -> Iterator[None]:
    """Inside, layers and functions run on arrays, as they do outside any trace."""
    token = ACTIVE_TRACE.set(None)
    try:
        yield
    finally:
        ACTIVE_TRACE.reset(token)


def current_trace() -> Trace:
    trace: Trace | None = ACTIVE_TRACE.get()
    if trace is None:
        raise Error("this value was kept from an earlier trace, and has no numbers; return it")
    return trace


class Traced(Operand):
    """An operand that has a shape, but no numbers yet."""

    __slots__ = ()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single number has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[n] for n in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise blamed(
            Error(
                "a value has no numbers while it is traced, so `if`, `and`, `or` and `not` "
                "cannot test it; use ops.where, `&`, `|` and `~`, or pass a bool as an argument"
            )
        )

    def __index__(self) -> NoReturn:
        raise blamed(
            Error(
                "a value has no numbers while it is traced, so it cannot be a Python number, a "
                "shape, an axis or a slice; numbers that are arguments are values too. To index, "
                "use ops.take"
            )
        )

    __int__ = __float__ = __index__

    def __setitem__(self, *_: object) -> NoReturn:
        raise blamed(Error("a value cannot be changed; use ops.where or ops.concatenate"))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise blamed(no_array_error("NumPy"))

    def __array_function__(self, function: Callable[..., Any], *_: Any) -> NoReturn:
        raise blamed(no_array_error(f"np.{function.__name__}"))

    def __array_ufunc__(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().__array_ufunc__(*arguments, **options)
        except Error as error:
            raise blamed(error) from None


class Value(Traced):
    """What a layer's `call` and a compiled function compute with.

    `backward` gives the gradients of `inputs`. `onnx` gives its form, from those of `onnx_inputs`.
    """

    def __init__(
        self,
        tensor: Tensor,
        inputs: Sequence[Value] = (),
        backward: Backward | None = None,
        onnx: OnnxForm | None = None,
        kind: Kind = "f",
    ) -> None:
        # Weak, or a trace and its values would keep their arrays until a garbage collection.
        self._trace = weakref.ref(current_trace())
        self.tensor, self.kind = tensor, kind
        self.inputs, self.backward = inputs, backward
        self.onnx_inputs, self.onnx = inputs, onnx
        self.order, self.node = next(self.trace.order), self.trace.recorder.node
        self.parameter: Parameter | None = None  # if it is a trained one
        self.number: float | None = None  # if it is a constant one
        self._copy: Tensor | None = None

    @property
    def trace(self) -> Trace:
        if (trace := self._trace()) is None:
            raise Error("this value was kept from an earlier trace; pass it as an argument")
        return trace

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def dtype(self) -> np.dtype:
        """That of the array that it would be returned as."""
        return np.dtype({"f": self.tensor.dtype, "i": np.int64, "b": bool}[self.kind])

    @property
    def dense(self) -> Tensor:
        """Its tensor, or a copy if that has gaps or lies in another order."""
        if self.tensor.is_dense:
            return self.tensor
        if self._copy is None:
            self._copy = self.trace.recorder.copy(
                self.tensor, self.trace.recorder.tensor(self.shape)
            )
        return self._copy

    @property
    def pixels(self) -> Tensor:
        """Its tensor, or a copy if a stage could not read that."""
        return self.tensor if self.tensor.has_even_pixels else self.dense

    def __repr__(self) -> str:
        return f"<Value: {self.dtype} of shape {self.shape}>"


def alias(x: Value, kind: Kind | None = None) -> Value:
    """The same numbers, as a value with a gradient of its own."""
    return Value(x.tensor, (x,), lambda dy: (dy,), lambda same: same, kind or x.kind)


def exported_as(result: Value, inputs: Sequence[Value], onnx: OnnxForm) -> Value:
    """A result of other functions, with an ONNX form of its own."""
    value = alias(result)
    value.onnx_inputs, value.onnx = inputs, onnx
    return value


def gradient_of(x: Value, write: Callable[[Tensor, bool], object]) -> Value | None:
    """For an operation that can add to a gradient: write(place, accumulate) records it. A
    parameter's gradient goes straight into its `grad`."""
    if x.parameter:
        write(*x.trace.recorder.gradient(x.parameter))
        return None
    write(place := x.trace.recorder.tensor(x.shape), False)
    return Value(place)


def as_value(x: Any) -> Value:
    """A value of the current trace, from one or from a parameter, a number or an array."""
    trace = current_trace()
    if isinstance(x, Value):
        if x.trace is not trace:
            raise Error("this value was kept from an earlier trace; pass it as an argument")
        return x
    if isinstance(x, Parameter):
        return trace.parameter(x)
    if isinstance(x, int) and abs(x) > LARGEST_INTEGER:
        x = float(x)
    array, recorder = numbers_in(x), trace.recorder
    check_exact(array)
    copy = placed_like(array.astype(recorder.dtype, order="C"), recorder.counters.array)
    value = Value(Tensor.of(copy), kind=kind_of(array))
    value.number = float(array) if array.ndim == 0 else None
    return value


def numbers_in(x: Any) -> Array:
    array = as_array(x)
    if array.dtype.kind not in "fiub":
        found = f"of {array.dtype}" if array.ndim else f"a {type(x).__name__}"
        raise Error(f"expected an array of real numbers, not {found}")
    return array


def kind_of(array: Array) -> Kind:
    return "f" if array.dtype.kind == "f" else "b" if array.dtype.kind == "b" else "i"


def check_exact(integers: Array) -> None:
    could_be_large = kind_of(integers) == "i" and integers.dtype.itemsize > 2 and integers.size
    if could_be_large and max(int(integers.max()), -int(integers.min())) > LARGEST_INTEGER:
        raise Error(
            f"integers are exact only up to {LARGEST_INTEGER:,}; convert larger ones to floats"
        )


def array_of(value: Value, copy: bool = True) -> Array:
    """The numbers of a value whose program has run."""
    array = value.tensor.array
    if value.kind == "f":
        return array.copy() if copy else array
    if value.kind == "i" and array.size and not float(abs(array).max()) <= LARGEST_INTEGER:
        raise Error(f"an integer result is beyond {LARGEST_INTEGER:,}, and so would not be exact")
    return array.astype(value.dtype, order="C")
