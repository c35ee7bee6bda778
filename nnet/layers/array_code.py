"""Runs a user's `forward` and `backward`, which work on arrays, as operations of a program."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array, Shape, assign, module_of, on_host, placed_like
from nnet._support.errors import Error
from nnet.ir import operations as op
from nnet.ir.parameter import Parameter, momentum_of, value_of
from nnet.ir.tensor import Tensor
from nnet.layers.base import (
    Context,
    LayerBase,
    enclosing,
    named_parameters,
    parameters_of,
    passes_input_on,
)
from nnet.layers.guards import stepping
from nnet.ops.value import Value, current_trace


def context_at(counters: Array, stream: int, training: bool) -> Context:
    seed, step, position = counters.tolist()
    rng: Any = random.generator(random.Stream.LAYER, seed, step, stream, position)
    xp = module_of(counters)
    if xp is not np:
        rng = _Draws(rng, counters)
    return Context(xp, training, rng)


@dataclass(frozen=True)
class _Draws:
    """A generator whose arrays arrive on a GPU, so that a layer draws the same on every device."""

    _rng: np.random.Generator
    _like: Array

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._rng, name)

        def draw(*arguments: Any, **keywords: Any) -> Any:
            drawn = method(*map(on_host, arguments), **{k: on_host(v) for k, v in keywords.items()})
            return placed_like(drawn, self._like) if isinstance(drawn, np.ndarray) else drawn

        return draw


def call_array_code(layer: LayerBase, values: Sequence[Value]) -> Value:
    """Records a user's `forward`, and a way back through their `backward`."""
    if passes_input_on(layer):
        return values[0]
    trace, name, inputs = current_trace(), type(layer).__name__, [x.dense for x in values]
    recorder, stream, state = trace.recorder, trace.next_stream(), list[Any]()
    training, parameters = recorder.training, list(dict.fromkeys(parameters_of(layer)))
    for parameter in parameters:
        trace.parameter(parameter)
    statistics = [p for p in parameters if p.role == "statistic" and not recorder.alone]
    momenta = {parameter: momentum_of(parameter) for parameter in statistics}
    totals = [recorder.gradient(parameter) for parameter in statistics] if training else []

    def forward(counters: Array, *arrays: Array) -> None:
        context = context_at(counters, stream, training)
        with (
            _observed(momenta, totals),
            running(layer, counters, stream, recorder.in_network),
            stepping(layer if recorder.is_step else None),
        ):
            found = layer.forward(context, *map(read_only, arrays[: len(inputs)]))
        if not isinstance(found, tuple) or len(found) != 2:
            raise Error(f"{name}.forward must return its output, and whatever backward needs")
        assign(y.array, returned_array(found[0], y.shape, f"{name}.forward"))
        state[:] = context, found[1]

    y = recorder.tensor(tuple(layer.output_shape(*(x.shape for x in inputs))))
    recorder.emit(op.Call(forward, (recorder.counters, *inputs), (y, *(t for t, _ in totals))))

    def record_backward(gradient: Value) -> list[Value]:
        trained = [parameter for parameter in parameters if parameter.role != "statistic"]
        held = [parameter for parameter in trained if not recorder.changes(parameter)]
        gradients = [recorder.gradient(parameter) for parameter in trained]
        dy, dxs = gradient.dense, tuple(recorder.tensor(x.shape) for x in inputs)

        def backward(*_: Array) -> None:
            for total, accumulate in gradients:
                if not accumulate:
                    total.array[...] = 0
            before = [parameter.grad.copy() for parameter in held]
            found = layer.backward(state[0], state[1], read_only(dy.array))
            for parameter, grad in zip(held, before, strict=True):
                parameter.grad[...] = grad
            if len(dxs) > 1 and (not isinstance(found, tuple | list) or len(found) != len(dxs)):
                raise Error(f"{name}.backward must return a gradient for each of its inputs")
            for dx, array in zip(dxs, found if len(dxs) > 1 else [found], strict=True):
                assign(dx.array, returned_array(array, dx.shape, f"{name}.backward"))

        # What forward saved may be a view of an input, which must therefore still be there.
        results = (*dxs, *(total for total, _ in gradients))
        recorder.emit(op.Call(backward, (dy, y, *inputs), results))
        return [Value(dx) for dx in dxs]

    def refuse_export(*_: object) -> NoReturn:
        raise Error(f"{layer!r} is Python code, which ONNX cannot hold; keep it as .safetensors")

    return Value(y, values, record_backward, refuse_export)


@contextmanager
def running(layer: LayerBase, counters: Array, stream: int, in_network: bool) -> Iterator[None]:
    """Surrounds a call of a user's code, and refuses a parameter that it makes too late."""
    seed, step, position = counters.tolist()
    known = dict(named_parameters(layer))
    with enclosing(seed, stream, step=step, position=position):
        yield
    if in_network and (late := dict(named_parameters(layer)).keys() - known):
        raise Error(
            f"{type(layer).__name__} made its parameter '{min(late)}' too late for its network "
            "to train it; make it, or call the layer that has it, in build"
        )


@contextmanager
def _observed(
    statistics: dict[Parameter, float], totals: list[tuple[Tensor, bool]]
) -> Iterator[None]:
    """A network moves running statistics once a step, alike on all ranks. So a change that array
    code makes to one is taken back, and handed in as the observation that would cause it.
    `statistics` has the momentum of each."""
    before = [(value_of(parameter).copy(), parameter.grad.copy()) for parameter in statistics]
    for parameter in statistics:
        parameter.zero_grad()
    yield
    for number, (parameter, (value, total)) in enumerate(zip(statistics, before, strict=True)):
        observation = value + (value_of(parameter) - value) / (statistics[parameter] or 1)
        value_of(parameter)[...], parameter.grad[...] = value, total
        if totals:  # in training
            tensor, accumulate = totals[number]
            tensor.array[...] = tensor.array + observation if accumulate else observation


def read_only(array: Array) -> Array:
    if module_of(array) is not np:  # CuPy has no such flag
        return array
    view = array.view()
    view.flags.writeable = False
    return view


def returned_array(array: Any, shape: Shape, source: str) -> Any:
    if np.shape(array) != shape:
        raise Error(f"{source} returned shape {np.shape(array)}, where {shape} was expected")
    return array
