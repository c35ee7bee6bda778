"""Lets a function that is written for values also take arrays, and the symbols of nnet.build."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import numpy as np

from nnet._support.arrays import Array, device_of, module_of, placed_like
from nnet._support.errors import Error
from nnet.backends import backend_for
from nnet.engine.compiler import Compiler
from nnet.ir.operand import ACTIVE_TRACE, FUNCTIONS_BY_NAME, Operand
from nnet.ir.parameter import Parameter, value_of
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor
from nnet.ops.blame import blamed
from nnet.ops.value import Trace, Traced, Value, array_of, as_value

Function = Callable[..., Any]
_BUILDING: ContextVar[Placeholder | None] = ContextVar("building", default=None)
_CALLS_ON_ARRAYS = itertools.count()  # each draws new random numbers


class Placeholder(Traced):
    """Stands for an array while `nnet.build` finds out which layer feeds which."""

    def through(
        self, layer: Any, inputs: tuple[Any, ...], training: bool | None, options: dict[str, Any]
    ) -> Any:
        """Adds a layer to the network."""
        raise NotImplementedError

    def through_function(self, name: str, arguments: dict[str, Any]) -> Any:
        """Adds a function to the network."""
        raise NotImplementedError


class Images(int):
    """The first number of a placeholder's shape. It is 1, and stands for any number of images."""

    placeholder: Placeholder


@contextmanager
def building(x: Placeholder) -> Iterator[None]:
    """Surrounds nnet.build's function, in which a draw on plain arrays would be made only once."""
    token = _BUILDING.set(x)
    try:
        yield
    finally:
        _BUILDING.reset(token)


def function(compute: Function, name: str = "", draws: bool = False) -> Function:
    """Makes a function of values into one of any operands. It `draws` if it is random."""
    name = name or compute.__name__

    @wraps(compute)
    def dispatch(*arguments: Any, **keywords: Any) -> Any:
        parts = list(leaves([*arguments, *keywords.values()]))
        try:
            is_traced, placeholder = ACTIVE_TRACE.get() is not None, placeholders_in(parts)
            if draws and not (is_traced or placeholder) and _BUILDING.get() is not None:
                raise Error("in nnet.build's function, the shape must start with x.shape[0]")
            if placeholder:
                bound = inspect.signature(compute).bind(*arguments, **keywords)
                bound.apply_defaults()
                return placeholder[0].through_function(name, bound.arguments)
            if is_traced and (draws or any(isinstance(part, Operand) for part in parts)):
                return compute(*arguments, **keywords)
            return _on_arrays(partial(compute, *arguments, **keywords), parts)
        except Error as error:
            if _is_inside_a_function():
                raise
            raise blamed(error, name) from None

    FUNCTIONS_BY_NAME[name] = dispatch
    return dispatch


def _is_inside_a_function() -> bool:
    """Whether another function has called this one, and so will report the error as its own."""
    return any(caller.frame.f_globals is globals() for caller in inspect.stack(0)[2:])


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple):
        for branch in tree:
            yield from leaves(branch)
    else:
        yield tree


def placeholders_in(parts: list[Any]) -> list[Placeholder]:
    found = [part for part in parts if isinstance(part, Placeholder)]
    return found or [part.placeholder for part in parts if isinstance(part, Images)]


def _on_arrays(compute: Callable[[], Any], parts: list[Any]) -> Any:
    """Traces and runs a function once. Float64 runs on the reference, and all else as float32."""
    if any(isinstance(part, Value) for part in parts):
        raise Error("this value was kept from an earlier trace, and has no numbers")
    arrays = [value_of(part) if isinstance(part, Parameter) else part for part in parts]
    arrays = [array for array in arrays if isinstance(array, module_of(array).ndarray)]
    is_double = any(array.dtype == np.float64 for array in arrays)
    like = max(arrays, key=device_of, default=np.zeros(0))
    compiler = Compiler(backend_for(device_of(like)), np.dtype("f8" if is_double else "f4"))
    with compiler.backend.active():
        counters = placed_like(np.array([0, next(_CALLS_ON_ARRAYS), 0], np.int64), like)
        trace = Trace(Recorder(Tensor.of(counters), compiler.dtype, training=False))
        with trace.active():
            found = compute()
        written = compiler.run_once(trace.recorder)

        def result(value: Value) -> Array:
            array = array_of(value, copy=value.tensor not in written)
            return array[()] if isinstance(array, np.ndarray) else array

        return [result(value) for value in found] if isinstance(found, list) else result(found)


def operand(x: Any) -> Value:
    """Like `as_value`, for the functions that cannot do with an empty array."""
    if not (value := as_value(x)).size:
        raise Error(f"its input, of shape {value.shape}, is empty")
    return value
