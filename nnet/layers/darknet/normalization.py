"""Local response normalisation."""

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, real_number
from nnet.ir.exported import Value
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register


@register("normalization")
class Normalization(BuiltIn):
    """x * (kappa + alpha * Q) ** -beta, where Q sums x² over `size` neighbouring channels.

    As in Darknet, whose weights depend on it, every Q lacks the square of channel size // 2.
    """

    def __init__(
        self, size: int = 5, alpha: float = 1e-4, beta: float = 0.75, kappa: float = 1.0
    ) -> None:
        super().__init__()
        self.size = checks.side("size", size)
        if not real_number("kappa", kappa) > 0:
            raise Error(f"kappa must be above 0, not {kappa}")
        self.alpha = real_number("alpha", alpha)
        self.beta = real_number("beta", beta)
        self.kappa = float(kappa)

    def _bases(self, x: Array) -> Array:
        squares, lost = x * x, self.size // 2
        sums = _window_sums(squares, (self.size - 1) // 2, lost)
        return self.kappa + self.alpha * (sums - squares[..., lost : lost + 1].sum(-1)[..., None])

    def _forward(self, x: Array, y: Array) -> None:
        y[...] = x * self._bases(x) ** -self.beta

    def _backward(self, x: Array, dy: Array, dx: Array) -> None:
        bases, lost = self._bases(x), self.size // 2
        by_sum = -self.alpha * self.beta * dy * x * bases ** (-self.beta - 1)
        by_square = _window_sums(by_sum, lost, (self.size - 1) // 2)
        by_square[..., lost : lost + 1] -= by_sum.sum(-1, keepdims=True)
        dx[...] = dy * bases**-self.beta + 2 * x * by_square

    def record(self, recorder: Recorder, x: Tensor) -> tuple[Tensor, Backward]:
        y = recorder.call(self._forward, [x], x.shape)
        return y, lambda dy: (recorder.call(self._backward, [x, dy], x.shape),)

    def export(self, shapes: list[Shape], x: Value) -> Value:
        weights = (self._bases(np.eye(shapes[0][-1])) - self.kappa).T[:, :, None, None]
        sums = (x * x).as_image(shapes[0]).apply("Conv", weights)
        return x * (sums.shaped(shapes[0]) + self.kappa).apply("Pow", -self.beta)


def _window_sums(values: Array, before: int, after: int) -> Array:
    sums = np.zeros_like(values)
    for shift in range(1, before + 1):
        sums[..., shift:] += values[..., :-shift]
    for shift in range(1, after + 1):
        sums[..., :-shift] += values[..., shift:]
    return sums + values
