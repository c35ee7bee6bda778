"""Runs one layer outside any network, on the caller's arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnet._support import random
from nnet._support.arrays import Array, as_array, device_of, module_of, placed_like
from nnet._support.errors import Error
from nnet._support.recycling import Recycler
from nnet.backends import Backend, Reference, backend_for
from nnet.backends.base import Program
from nnet.ir import operations as op
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.guards import WeightsAtForward, check_would_be_trained, warn_of_twin

if TYPE_CHECKING:
    from nnet.layers.base import Layer

# Below these, malloc reuses memory by itself. The upper bound keeps what lies idle to 128 MB.
RECYCLED_SIZES = range(2**15, 2**22 + 1)
_RESULTS = Recycler(8)

# Inside a user's layer: a seed, the step and the position for each call of a layer that it holds.
_INNER_CALLS: ContextVar[Iterator[tuple[int, int, int]] | None] = ContextVar("calls", default=None)


@contextmanager
def enclosing(*key: int, step: int = 0, position: int = 0) -> Iterator[None]:
    """Layers that are called inside draw their weights and masks from this key, and so differ from
    each other, and repeat in a resumed run."""
    seeds = (int(random.bits(*key, call)[0] >> 1) for call in itertools.count())
    token = _INNER_CALLS.set((seed, step, position) for seed in seeds)
    try:
        yield
    finally:
        _INNER_CALLS.reset(token)


def differentiate(
    layer: Layer, inputs: Sequence[ArrayLike], training: bool, backend: Backend | None = None
) -> tuple[Array, Callable[[ArrayLike], Any]]:
    """Layer.vjp, on a back end of choice."""
    arrays = [_numeric(x) for x in inputs]
    layer._checked_shape(*(x.shape for x in arrays))
    backend, is_new = backend or backend_for(device_of(arrays[0])), not layer._built
    with backend.active():
        y, back = _differentiate(layer, arrays, training, backend)
        weights = WeightsAtForward(layer.parameters.values())
    if training:
        check_would_be_trained(weights.parameters, layer)
    if is_new and _INNER_CALLS.get() is None:
        warn_of_twin(layer)

    def back_on_device(dy: ArrayLike) -> Any:
        with backend.active():
            weights.check_unchanged()
            return back(_numeric(dy))

    return y, back_on_device


def _differentiate(
    layer: Layer, arrays: list[Array], training: bool, backend: Backend
) -> tuple[Array, Callable[[Array], Any]]:
    dtype = np.float64 if any(x.dtype == np.float64 for x in arrays) else np.float32
    shapes, xp, is_new = [x.shape for x in arrays], module_of(arrays[0]), not layer._built
    shape = tuple(layer.output_shape(*shapes))
    seed, step, position = next(_INNER_CALLS.get() or iter([(0, layer._calls, 0)]))
    layer._prepare(shapes, dtype, layer._seed or seed)
    for parameter in layer.parameters.values() if is_new else ():
        parameter._place_like(arrays[0])
    values = [parameter._value for parameter in layer.parameters.values()]
    _check_together(layer, "inputs and parameters", *arrays, *values)
    if shape[0] == 0:
        return xp.zeros(shape, dtype), lambda dy: _one_or_all([xp.zeros(s, dtype) for s in shapes])

    single = dtype == np.float32 and all(value.dtype == np.float32 for value in values)
    bind = backend.bind if single else Reference().bind
    counters = placed_like(np.array([layer._seed ^ seed, step, position], np.int64), arrays[0])
    recorder = Recorder(Tensor.of(counters), dtype, training, accumulate=True)
    layer._calls += training
    xs = [_tensor(x, dtype) for x in arrays]
    y, backward = layer._record(recorder, *xs)
    _run(recorder, backend, bind)
    for parameter in layer.parameters.values():
        if parameter.role == "statistic" and training:
            parameter._value += op.UpdateRule.statistics_rate * (parameter.grad - parameter._value)
            parameter.zero_grad()

    def back(dy: Array) -> Any:
        if dy.shape != shape:
            raise Error(f"expected a gradient of the output's shape {shape}, not {dy.shape}")
        _check_together(layer, "output and its gradient", y.array, dy)
        dxs = backward(_tensor(dy, dtype))
        written = _run(recorder, backend, bind)
        # A gradient that only passes through the layer is still the caller's dy.
        return _one_or_all([dx.array if dx.root in written else dx.array.copy() for dx in dxs])

    # Backward may read the output, which the caller is free to change.
    shared = y.root in xs or layer._backward_reads_output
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


def _check_together(layer: Layer, what: str, *arrays: Array) -> None:
    if len(devices := set(map(device_of, arrays))) > 1:
        raise Error(
            f"{type(layer).__name__}'s {what} lie on {' and '.join(sorted(devices))}; a layer "
            "stays on the device of its first input"
        )


def _one_or_all(gradients: list[Array]) -> Any:
    return gradients[0] if len(gradients) == 1 else tuple(gradients)


def _run(recorder: Recorder, backend: Backend, bind: Callable[[Any], Program]) -> list[Tensor]:
    """Runs and forgets the recorded operations, and returns the tensors that they made."""
    operations, recorder.operations = recorder.operations, []
    written = [tensor.root for operation in operations for tensor in operation.writes()]
    for tensor in written:
        if tensor.memory is None:
            tensor.memory = _memory_for(tensor, backend)
    bind(operations)()
    return written


def _memory_for(tensor: Tensor, backend: Backend) -> Array:
    if backend.device == "cpu" and tensor.dtype == np.float32 and tensor.size in RECYCLED_SIZES:
        return _RESULTS.take(tensor.shape)
    return backend.empty(tensor.size, tensor.dtype).reshape(tensor.shape)
