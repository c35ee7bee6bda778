"""Runs one layer outside any network, on the caller's arrays.

A layer that is made of others keeps its programs, as a compiled function does. A single built-in or
hand-written one is traced at each call, so that its kernels work on the caller's arrays directly.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnet._support.arrays import Array, device_of, module_of, placed_like
from nnet._support.errors import Error
from nnet.backends import Backend, backend_for
from nnet.engine.compiler import Compiler
from nnet.ir.parameter import value_of
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.base import (
    BuiltInBase,
    LayerBase,
    awaited_by,
    checked_shape,
    is_built,
    is_composite,
    is_enclosed,
    kept_programs,
    members,
    next_call,
    parameters_of,
    seed_of,
)
from nnet.layers.building import Seeds
from nnet.layers.guards import WeightsAtForward, check_would_be_trained, warn_of_twin
from nnet.layers.programs import Arguments, Counters, Mode, Programs
from nnet.layers.tracing import LayerTrace, apply_layer, blaming
from nnet.ops.gradients import record_gradients
from nnet.ops.value import Value, numbers_in

Back = Callable[[Any], Any]


def differentiate(
    layer: LayerBase,
    inputs: Sequence[Any],
    training: bool,
    backend: Backend | None = None,
    options: Mapping[str, Any] = {},
    needs_back: bool = True,
) -> tuple[Any, Back]:
    """Layer.vjp, on a back end of choice."""
    if keeps_programs := is_composite(layer, len(inputs)):
        arguments = Arguments.of(inputs, options, fixes_numbers=True)
        arrays = list(arguments.arrays.values())
    else:
        arrays = [numbers_in(x) for x in inputs]
        with blaming(layer, shapes := [x.shape for x in arrays]):
            checked_shape(layer, *shapes)
    _check_together(layer, "inputs", *arrays)
    backend = backend or backend_for(device_of(arrays[0]) if arrays else "cpu")
    compiler = Compiler(backend, _float_type(layer, arrays))
    is_new = not is_built(layer) and not any(awaited_by(part) for _, part in members(layer))
    seed, step, position = next_call(layer, training and all(x.size for x in arrays))
    seeds, counters = (
        Seeds((seed_of(layer) or seed,), layer),
        (seed_of(layer) ^ seed, step, position),
    )
    if not keeps_programs:
        found = _run_once(layer, arrays, options, training, compiler, seeds, counters)
    else:
        function, name = partial(_traced, layer), type(layer).__name__
        programs = kept_programs(layer, lambda: Programs(function, name, seeds, alone=True))
        if needs_back:
            found = programs.vjp(compiler, arguments, training, counters)
        else:
            found = programs.run(compiler, arguments, Mode(training), counters), NotImplemented
    if is_new and not is_enclosed():
        warn_of_twin(layer)
    return found


def _traced(layer: LayerBase, /, *inputs: Any, **options: Any) -> Any:
    return apply_layer(layer, inputs, None, options)


def _float_type(layer: LayerBase, arrays: list[Array]) -> np.dtype:
    """That of the inputs or, where those can only be indices, that of the parameters."""
    floats = [x for x in arrays if x.dtype.kind == "f"]
    if is_composite(layer) or (isinstance(layer, BuiltInBase) and layer.looks_up_integers):
        floats = floats or list(map(value_of, parameters_of(layer)))
    return np.dtype(np.float64 if any(x.dtype == np.float64 for x in floats) else np.float32)


def _run_once(
    layer: LayerBase,
    arrays: list[Array],
    options: Mapping[str, Any],
    training: bool,
    compiler: Compiler,
    seeds: Seeds,
    counters: Counters,
) -> tuple[Array, Back]:
    xp, dtype, shapes = module_of(arrays[0]), compiler.dtype, [x.shape for x in arrays]
    with compiler.backend.active():
        placed = Tensor.of(placed_like(np.array(counters, np.int64), arrays[0]))
        trace = LayerTrace(Recorder(placed, dtype, training, accumulate=True, alone=True), seeds)
        if not arrays[0].size:
            if not is_built(layer):
                trace.build(layer, shapes, seeds.key)
            nothing = _one_or_all([xp.zeros(shape, dtype) for shape in shapes])
            return xp.zeros(layer.output_shape(*shapes), dtype), lambda _: nothing
        with trace.active():
            xs = [Value(_tensor(x, dtype)) for x in arrays]
            output = (y := apply_layer(layer, xs, None, options)).dense
        written = compiler.run_once(trace.recorder)
        weights = WeightsAtForward(layer.parameters.values())
        # Backward may read the output, which the caller is free to change.
        is_shared = isinstance(layer, BuiltInBase) and layer.backward_reads_output
        result = output.array.copy() if is_shared or output.root not in written else output.array
    if training:
        check_would_be_trained(weights.parameters, type(layer).__name__)

    def back(gradient: Any) -> Any:
        if (dy := numbers_in(gradient)).shape != y.shape:
            raise Error(f"expected a gradient of the output's shape {y.shape}, not {dy.shape}")
        _check_together(layer, "output and its gradient", result, dy)
        with compiler.backend.active():
            weights.check_unchanged()
            with trace.active():
                found = record_gradients([(y, Value(_tensor(dy, dtype)))], xs)
                dxs = [None if dx is None else dx.dense for dx in found]
            unclaimed = set(compiler.run_once(trace.recorder, [dx for dx in dxs if dx]))
            return _one_or_all(
                [_own_array(dx, x, dtype, unclaimed) for dx, x in zip(dxs, arrays, strict=True)]
            )

    return result, back


def _own_array(
    gradient: Tensor | None, x: Array, dtype: DTypeLike, unclaimed: set[Tensor]
) -> Array | None:
    """A gradient that only passes through a layer is still the caller's dy, and needs a copy."""
    if gradient is None:
        return module_of(x).zeros(x.shape, dtype) if x.dtype.kind == "f" else None
    if gradient.root not in unclaimed:
        return gradient.array.copy()
    unclaimed.remove(gradient.root)
    return gradient.array


def _tensor(array: Array, dtype: DTypeLike) -> Tensor:
    if module_of(array) is np:
        return Tensor.of(np.require(array, dtype, ["C", "ALIGNED"]))
    return Tensor.of(module_of(array).ascontiguousarray(array, dtype))


def _check_together(layer: LayerBase, what: str, *arrays: Array) -> None:
    if len(devices := set(map(device_of, arrays))) > 1:
        raise Error(
            f"{type(layer).__name__}'s {what} lie on {' and '.join(sorted(devices))}; a layer "
            "stays on the device of its first input"
        )


def _one_or_all(gradients: list[Any]) -> Any:
    return gradients[0] if len(gradients) == 1 else tuple(gradients)
