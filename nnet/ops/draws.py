"""Random numbers. A draw follows from the seed, the step, its place in the function, and its
image's position in the whole batch; the first axis counts images."""

import math
from collections.abc import Sequence
from functools import partial

from nnet._support.arrays import Shape
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor
from nnet.ops.axes import lengths
from nnet.ops.dispatch import function
from nnet.ops.elementwise import cos, expanded, log, sqrt
from nnet.ops.value import Value, as_value, current_trace, exported_as


def _uniform(shape: Shape) -> Value:
    trace = current_trace()
    drawn = trace.recorder.tensor(shape)
    rows = drawn.reshape(*shape or (1,))
    trace.recorder.emit(op.Uniform(rows, trace.recorder.counters, trace.next_stream()))
    return Value(drawn)


def _exported(drawn: Value, operator: str) -> Value:
    """An ONNX runtime draws numbers of its own."""
    return exported_as(drawn, (expanded(as_value(0.0), drawn.shape),), lambda v: v.apply(operator))


@partial(function, draws=True)
def uniform(shape: int | Sequence[int]) -> Value:
    """Numbers from 0 up to, but not including, 1."""
    return _exported(_uniform(lengths("shape", shape)), "RandomUniformLike")


@partial(function, draws=True)
def normal(shape: int | Sequence[int]) -> Value:
    """Numbers from the standard normal distribution."""
    radius, angle = (_uniform(lengths("shape", shape)) for _ in range(2))  # Box and Muller's
    return _exported(sqrt(-2 * log(1 - radius)) * cos(2 * math.pi * angle), "RandomNormalLike")


def dropout(x: Value, probability: float) -> Value:
    """Zeroes each element with this probability, and scales up the others."""
    recorder, stream = x.trace.recorder, x.trace.next_stream()

    def drop(v: Value) -> Tensor:
        result = recorder.tensor(v.shape)
        recorder.emit(op.Dropout(v.dense, result, probability, recorder.counters, stream))
        return result

    return Value(drop(x), (x,), lambda dy: (Value(drop(dy)),))
