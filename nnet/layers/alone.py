"""Runs one layer outside any network, on the caller's arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnet._support.arrays import Array, as_array, device_of, module_of, placed_like
from nnet._support.errors import Error
from nnet.backends import Backend, backend_for
from nnet.engine.compiler import Compiler
from nnet.ir import operations as op
from nnet.ir.parameter import move_beside, value_of
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.array_code import record_layer
from nnet.layers.base import (
    LayerBase,
    Recorded,
    build_once,
    checked_shape,
    is_built,
    is_enclosed,
    next_call,
    seed_of,
)
from nnet.layers.guards import WeightsAtForward, check_would_be_trained, warn_of_twin


def differentiate(
    layer: LayerBase, inputs: Sequence[ArrayLike], training: bool, backend: Backend | None = None
) -> tuple[Array, Callable[[ArrayLike], Any]]:
    """Layer.vjp, on a back end of choice."""
    arrays = [_numeric(x) for x in inputs]
    checked_shape(layer, *(x.shape for x in arrays))
    backend, is_new = backend or backend_for(device_of(arrays[0])), not is_built(layer)
    with backend.active():
        y, back = _differentiate(layer, arrays, training, backend)
        weights = WeightsAtForward(layer.parameters.values())
    if training:
        check_would_be_trained(weights.parameters, type(layer).__name__)
    if is_new and not is_enclosed():
        warn_of_twin(layer)

    def back_on_device(dy: ArrayLike) -> Any:
        with backend.active():
            weights.check_unchanged()
            return back(_numeric(dy))

    return y, back_on_device


def _differentiate(
    layer: LayerBase, arrays: list[Array], training: bool, backend: Backend
) -> tuple[Array, Callable[[Array], Any]]:
    dtype = np.float64 if any(x.dtype == np.float64 for x in arrays) else np.float32
    shapes, xp, is_new = [x.shape for x in arrays], module_of(arrays[0]), not is_built(layer)
    shape = tuple(layer.output_shape(*shapes))
    seed, step, position = next_call(layer, training and shape[0] > 0)
    build_once(layer, shapes, dtype, seed_of(layer) or seed)
    if is_new:
        for parameter in layer.parameters.values():
            move_beside(parameter, arrays[0])
    values = [value_of(parameter) for parameter in layer.parameters.values()]
    _check_together(layer, "inputs and parameters", *arrays, *values)
    if shape[0] == 0:
        return xp.zeros(shape, dtype), lambda dy: _one_or_all([xp.zeros(s, dtype) for s in shapes])

    is_single = dtype == np.float32 and all(value.dtype == np.float32 for value in values)
    compiler = Compiler(backend, np.dtype(np.float32 if is_single else np.float64))
    counters = placed_like(np.array([seed_of(layer) ^ seed, step, position], np.int64), arrays[0])
    recorder = Recorder(
        Tensor.of(counters), np.dtype(dtype), training, accumulate=True, in_network=False
    )
    xs = [_tensor(x, dtype) for x in arrays]
    y, backward = record_layer(layer, recorder, xs)
    compiler.run_once(recorder)
    for parameter in layer.parameters.values():
        if parameter.role == "statistic" and training:
            value = value_of(parameter)
            value += op.UpdateRule.statistics_rate * (parameter.grad - value)
            parameter.zero_grad()

    def back(dy: Array) -> Any:
        if dy.shape != shape:
            raise Error(f"expected a gradient of the output's shape {shape}, not {dy.shape}")
        _check_together(layer, "output and its gradient", y.array, dy)
        dxs = backward(_tensor(dy, dtype))
        written = compiler.run_once(recorder)
        # A gradient that only passes through the layer is still the caller's dy.
        return _one_or_all([dx.array if dx.root in written else dx.array.copy() for dx in dxs])

    # Backward may read the output, which the caller is free to change.
    shared = y.root in xs or (isinstance(layer, Recorded) and layer.backward_reads_output)
    return (y.array.copy() if shared else y.array), back


def _numeric(x: ArrayLike) -> Array:
    array = as_array(x)
    if array.dtype.kind not in "fiub":
        raise Error(f"expected an array of real numbers, not of {array.dtype}")
    return array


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


def _one_or_all(gradients: list[Array]) -> Any:
    return gradients[0] if len(gradients) == 1 else tuple(gradients)
