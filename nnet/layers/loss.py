"""The base of users' own losses."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from nnet._support.arrays import Array, assign, device_context, on_host, placed_like
from nnet._support.errors import Error
from nnet.ir.parameter import value_of
from nnet.layers.array_code import context_at, read_only, returned_array, running
from nnet.layers.base import Context, defines, parameters_of, uses_call
from nnet.layers.layer import Head, Layer
from nnet.layers.tracing import apply_layer
from nnet.ops.array_code import array_loss
from nnet.ops.gradients import record_gradients
from nnet.ops.value import Value, as_value


class Loss(Layer):
    """A head of your own. Define `call(self, x, targets)`, which gives each image's loss, or else
    `loss`, on arrays. Define `predict` too if the network's output is not x itself.

    Class numbers reach either as weights in x's shape. With `classifies = False`, targets of any
    shape arrive as they were given, as floats, and validation reports the loss alone.
    """

    classifies: ClassVar[bool] = True

    def loss(self, ctx: Context, x: Array, targets: Array) -> tuple[Array, Array]:
        """Returns each image's loss, (N,), and the gradient of their sum by x. A loss with
        parameters also adds into their `grad`."""
        raise NotImplementedError(f"{type(self).__name__} defines neither call nor loss")

    def predict(self, ctx: Context, x: Array) -> Array:
        """The network's output, in x's shape."""
        return x

    def forward(self, ctx: Context, x: Array) -> tuple[Array, Any]:
        return self.predict(ctx, x), None

    def backward(self, ctx: Context, saved: Any, dy: Array) -> Array:
        if type(self).predict is not Loss.predict:
            raise Error(
                f"to pass a gradient through {type(self).__name__}.predict, define backward"
            )
        return dy

    def _uses_call(self, inputs: int | None = None) -> bool:
        return inputs in (2, None) and defines(self, "call") and type(self).loss is Loss.loss

    @property
    def _passes_input_on(self) -> bool:
        kind = type(self)
        return (kind.predict, kind.forward, kind.backward) == (
            Loss.predict,
            Loss.forward,
            Loss.backward,
        )


@dataclass(frozen=True)
class UserHead:
    """Gives a user's Loss the methods of a Head. Its `validation_loss` takes the layer's input."""

    layer: Loss

    def checked_loss(self, ctx: Context, x: Array, targets: Array) -> tuple[Array, Array]:
        name = f"{type(self.layer).__name__}.loss"
        found = self.layer.loss(
            ctx, x, targets.reshape(x.shape) if self.layer.classifies else targets
        )
        if not isinstance(found, tuple) or len(found) != 2:
            raise Error(f"{name} must return each image's loss, and the gradient")
        return returned_array(found[0], x.shape[:1], name), returned_array(found[1], x.shape, name)

    def record_loss(self, x: Value, targets: Value, weight: float) -> tuple[Value, Value | None]:
        if not uses_call(self.layer):
            return self._record_array_code(x, targets, weight)
        own = Value(x.tensor)  # so that the walk back stops here
        losses = self.traced_losses(own, targets)
        return losses, record_gradients([(losses, as_value(np.full(losses.shape, weight)))], [own])[
            0
        ]

    def traced_losses(self, x: Value, targets: Value) -> Value:
        losses = apply_layer(
            self.layer, [x, targets.reshape(x.shape) if self.layer.classifies else targets]
        )
        if not isinstance(losses, Value) or losses.shape != x.shape[:1]:
            raise Error(
                f"{type(self.layer).__name__}.call must return each image's loss, of shape "
                f"{x.shape[:1]}, not {getattr(losses, 'shape', losses)}"
            )
        return losses

    def _record_array_code(self, x: Value, targets: Value, weight: float) -> tuple[Value, Value]:
        recorder, stream = x.trace.recorder, x.trace.stream
        parameters = [p for p in parameters_of(self.layer) if p.role != "statistic"]
        totals = [recorder.gradient(parameter) for parameter in parameters]
        sums = [total for total, _ in totals]

        def compare(x: Array, targets: Array, losses: Array, dx: Array, *_: Array) -> None:
            counters = recorder.counters.array
            context = context_at(counters, stream, training=True)
            earlier = [total.array.copy() if accumulate else 0 for total, accumulate in totals]
            for parameter in parameters:
                parameter.zero_grad()
            with running(self.layer, counters, stream, in_network=True):
                found, gradient = self.checked_loss(context, read_only(x), read_only(targets))
            for parameter, total, before in zip(parameters, sums, earlier, strict=True):
                total.array[...] = before + parameter.grad * weight
            assign(losses, found)
            assign(dx, gradient * weight)

        return array_loss(compare, x, targets, *sums)

    def validation_loss(self, x: Array, targets: Array) -> tuple[Array, Array]:
        like = next((value_of(parameter) for parameter in parameters_of(self.layer)), x)
        with device_context(like):
            context = context_at(placed_like(np.zeros(3, np.int64), like), 0, training=False)
            x, targets = placed_like(x, like), placed_like(targets, like)
            if uses_call(self.layer):
                losses = self.layer(
                    x, targets.reshape(x.shape) if self.layer.classifies else targets
                )
            else:
                losses, _ = self.checked_loss(context, x, targets)
            return on_host(self.layer.predict(context, x)), on_host(losses)


def head_of(layer: Layer) -> Head | UserHead | None:
    """What computes the layer's loss, if it has one."""
    if isinstance(layer, Loss):
        return UserHead(layer)
    return layer if isinstance(layer, Head) else None
