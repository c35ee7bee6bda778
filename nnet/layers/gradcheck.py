"""Checks a layer's backward pass against finite differences."""

import copy

import numpy as np
from numpy.typing import ArrayLike

from nnet._support import random
from nnet._support.arrays import Array, Shape, on_host
from nnet._support.errors import Error
from nnet.ir.parameter import convert, move_beside
from nnet.layers.base import Context, build_once, named_parameters, parameters_of
from nnet.layers.layer import Layer
from nnet.layers.loss import Loss, UserHead

STEP = 1e-6
MOST_PROBES = 64  # elements of each array


class _LossOf(Layer):
    def __init__(self, head: Loss, targets: Array) -> None:
        super().__init__()
        self.head, self.targets = head, targets

    def build(self, rng: "np.random.Generator", shape: Shape) -> None:
        build_once(self.head, [shape], np.float64, 0)

    def output_shape(self, shape: Shape) -> Shape:
        return 1, 1

    def forward(self, ctx: Context, x: Array) -> tuple[Array, Array]:
        losses, dx = UserHead(self.head).checked_loss(ctx, x, self.targets)
        return np.reshape(np.sum(losses), (1, 1)), dx

    def backward(self, ctx: Context, dx: Array, dy: Array) -> Array:
        for parameter in parameters_of(self):
            parameter.grad *= dy.item()
        return dx * dy.item()

    def __repr__(self) -> str:
        return repr(self.head)


def gradcheck(
    layer: Layer, *inputs: ArrayLike, training: bool = True, tolerance: float = 1e-5
) -> None:
    """Raises Error where backward disagrees with central differences, in float64.

    For a Loss, the inputs are x and targets, and it checks the gradient that `loss` returns.
    It probes some elements of each input and parameter, on a copy of the layer on the host. At a
    kink, where the slopes on the two sides differ, any gradient between them passes.
    """
    xs = [np.array(on_host(x), np.float64) for x in inputs]
    layer = copy.deepcopy(layer)
    if isinstance(layer, Loss):
        if len(xs) != 2:
            raise Error("to check a loss, give x and targets")
        if layer.classifies and xs[1].ndim == 1:
            xs[1] = np.eye(xs[0][0].size)[xs[1].astype(np.intp)]
        layer = _LossOf(layer, xs.pop())
    for parameter in parameters_of(layer):
        move_beside(parameter, np.zeros(0))
    rng = random.generator(0)
    dy = rng.standard_normal(layer(*xs).shape)
    for parameter in parameters_of(layer):
        convert(parameter, np.float64)
    layer.zero_grad()

    def objective() -> float:
        # Each copy draws the same random numbers, and starts from the same statistics.
        return float(np.sum(copy.deepcopy(layer).vjp(*xs, training=training)[0] * dy))

    differentiated = copy.deepcopy(layer)
    dxs = differentiated.vjp(*xs, training=training)[1](dy)
    probes: list[tuple[str, Array, Array]] = [
        (f"input {number}", x, dx)
        for number, (x, dx) in enumerate(zip(xs, dxs if len(xs) > 1 else [dxs], strict=True))
    ]
    gradients = dict(named_parameters(differentiated))
    for name, parameter in named_parameters(layer):
        if parameter.role != "statistic":
            probes.append((f"parameter '{name}'", parameter.value, gradients[name].grad))

    centre = objective()
    for name, array, gradient in probes:
        for flat_index in rng.permutation(array.size)[:MOST_PROBES]:
            index = tuple(map(int, np.unravel_index(flat_index, array.shape)))
            original, slopes = array[index], []
            for step in (-STEP, STEP):
                array[index] = original + step
                slopes.append((objective() - centre) / step)
            array[index] = original
            margin = tolerance * max(1, *map(abs, slopes))
            if not min(slopes) - margin <= gradient[index] <= max(slopes) + margin:
                raise Error(
                    f"{layer!r}: backward gives {gradient[index]:.6g} for {name} at {index}, "
                    f"but finite differences give {np.mean(slopes):.6g}"
                )
