"""Array code as a function of values, for the rare layers that have no kernel."""

from collections.abc import Callable

from nnet._support.arrays import Shape
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor
from nnet.ops.value import OnnxForm, Value


def array_function(
    x: Value,
    shape: Shape,
    forward: Callable[..., object],
    backward: Callable[..., object],
    onnx: OnnxForm | None = None,
) -> Value:
    """forward(x, y) fills y, which has this shape, and backward(x, dy, dx) fills dx."""
    recorder, source = x.trace.recorder, x.dense
    y = recorder.call(forward, [source], shape)
    return Value(
        y, (x,), lambda dy: (Value(recorder.call(backward, [source, dy.dense], x.shape)),), onnx
    )


def array_loss(
    compare: Callable[..., object], x: Value, targets: Value, *more: Tensor
) -> tuple[Value, Value]:
    """compare(x, targets, losses, dx) fills each image's loss, and the gradient. It may also write
    `more`."""
    recorder = x.trace.recorder
    losses, dx = recorder.tensor(x.shape[:1]), recorder.tensor(x.shape)
    recorder.emit(op.Call(compare, (x.dense, targets.dense), (losses, dx, *more)))
    return Value(losses), Value(dx)
