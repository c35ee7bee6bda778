"""The base of users' own losses."""

from typing import Any, ClassVar

import numpy as np

from nnet._support.arrays import Array, Shape, assign, device_context, on_host, placed_like
from nnet._support.errors import Error
from nnet.ir import operations as op
from nnet.ir.exported import Value
from nnet.ir.recorder import Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.array_code import Context, checked_shape, read_only, running
from nnet.layers.base import Head


class Loss(Head):
    """A head of your own. Define `loss`, and `predict` if the network's output is not x itself.

    Class numbers reach `loss` as weights in x's shape. With `classifies = False`, targets of any
    shape arrive as they were given, as floats, and validation reports the loss alone.
    """

    classifies: ClassVar[bool] = True

    def loss(self, ctx: Context, x: Array, targets: Array) -> tuple[Array, Array]:
        """Each image's loss, (N,), and the gradient of their sum by x. That by any parameters of
        its own, it adds into their `grad`."""
        raise NotImplementedError(f"{type(self).__name__} does not define loss")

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

    def _checked_loss(self, ctx: Context, x: Array, targets: Array) -> tuple[Array, Array]:
        name = f"{type(self).__name__}.loss"
        found = self.loss(ctx, x, targets.reshape(x.shape) if self.classifies else targets)
        if not isinstance(found, tuple) or len(found) != 2:
            raise Error(f"{name} must return each image's loss, and the gradient")
        return checked_shape(found[0], x.shape[:1], name), checked_shape(found[1], x.shape, name)

    def _record_loss(
        self, recorder: Recorder, x: Tensor, targets: Tensor, weight: float
    ) -> tuple[Tensor, Tensor]:
        stream = recorder.stream
        parameters = [p for _, p in self._named_parameters() if p.role != "statistic"]
        totals = [recorder.gradient(parameter) for parameter in parameters]
        sums = [total for total, _ in totals]

        def compare(
            counters: Array, x: Array, targets: Array, losses: Array, dx: Array, *_: Array
        ) -> None:
            context = Context._at(counters, stream, training=True)
            earlier = [total.array.copy() if accumulate else 0 for total, accumulate in totals]
            for parameter in parameters:
                parameter.zero_grad()
            with running(self, counters, stream, in_network=True):
                found, gradient = self._checked_loss(context, read_only(x), read_only(targets))
            for parameter, total, before in zip(parameters, sums, earlier, strict=True):
                total.array[...] = before + parameter.grad * weight
            assign(losses, found)
            assign(dx, gradient * weight)

        losses, dx = recorder.tensor(x.shape[:1]), recorder.tensor(x.shape)
        recorder.emit(op.Call(compare, (recorder.counters, x, targets), (losses, dx, *sums)))
        return losses, dx

    def _judge(self, x: Array, targets: Array) -> tuple[Array, Array]:
        like = next((parameter._value for _, parameter in self._named_parameters()), x)
        with device_context(like):
            context = Context._at(placed_like(np.zeros(3, np.int64), like), 0, training=False)
            x, targets = placed_like(x, like), placed_like(targets, like)
            losses, _ = self._checked_loss(context, x, targets)
            return on_host(self.predict(context, x)), on_host(losses)

    def _export(self, shapes: list[Shape], x: Value) -> Value:
        is_plain = (type(self).predict, type(self).forward) == (Loss.predict, Loss.forward)
        return x if is_plain else super()._export(shapes, x)
