"""Runs one layer outside any network, on the caller's arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from nnet import operations as op
from nnet.backends import Backend, Cpu, Reference
from nnet.errors import Error
from nnet.layers.recorder import Recorder
from nnet.tensor import Array, Tensor, aligned_empty

if TYPE_CHECKING:
    from nnet.layers.base import Layer


def differentiate(
    layer: Layer, inputs: Sequence[ArrayLike], training: bool, backend: Backend | None = None
) -> tuple[Array, Callable[[ArrayLike], Any]]:
    """Layer.vjp, on a back end of choice."""
    arrays = [_numeric(x) for x in inputs]
    dtype = np.float64 if any(x.dtype == np.float64 for x in arrays) else np.float32
    shapes = [x.shape for x in arrays]
    shape = layer._checked_shape(*shapes)
    layer._prepare(shapes, dtype, layer._seed)
    if shape[0] == 0:
        return np.zeros(shape, dtype), lambda dy: _one_or_all([np.zeros(s, dtype) for s in shapes])

    single = all(p._value.dtype == np.float32 for p in layer.parameters.values())
    chosen = backend or (Cpu() if single and dtype == np.float32 else Reference())
    counters = Tensor.of(np.array([layer._seed, layer._calls, 0], np.int64))
    recorder = Recorder(counters, dtype, training, accumulate=True)
    layer._calls += training
    xs = [_tensor(x, dtype) for x in arrays]
    y, backward = layer._record(recorder, *xs)
    _run(recorder, chosen)
    for parameter in layer.parameters.values():
        if parameter.role == "statistic" and training:
            parameter._value += op.UpdateRule.statistics_rate * (parameter.grad - parameter._value)
            parameter.zero_grad()

    def back(dy: ArrayLike) -> Any:
        if np.shape(dy) != shape:
            raise Error(f"expected a gradient of the output's shape {shape}, not {np.shape(dy)}")
        dxs = backward(_tensor(_numeric(dy), dtype))
        written = _run(recorder, chosen)
        # A gradient that only passes through the layer is still the caller's dy.
        return _one_or_all([dx.array if dx.root in written else dx.array.copy() for dx in dxs])

    # Backward may read the output, which the caller is free to change.
    shared = y.root in xs or layer._backward_reads_output
    return (y.array.copy() if shared else y.array), back


def _numeric(x: ArrayLike) -> Array:
    array = np.asarray(x)
    if array.dtype.kind not in "fiub":
        raise Error(f"expected an array of real numbers, not of {array.dtype}")
    return array


def _tensor(array: Array, dtype: DTypeLike) -> Tensor:
    return Tensor.of(np.require(array, dtype, ["C", "ALIGNED"]))


def _one_or_all(gradients: list[Array]) -> Any:
    return gradients[0] if len(gradients) == 1 else tuple(gradients)


def _run(recorder: Recorder, backend: Backend) -> list[Tensor]:
    """Runs and forgets the recorded operations, and returns the tensors that they made."""
    operations, recorder.operations = recorder.operations, []
    written = [tensor.root for operation in operations for tensor in operation.writes()]
    for tensor in written:
        if tensor.memory is None:
            tensor.memory = aligned_empty(tensor.size, tensor.dtype).reshape(tensor.shape)
    backend.bind(operations)()
    return written
