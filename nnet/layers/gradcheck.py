"""Checks a layer's backward pass against finite differences."""

import copy
from typing import Any

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array, Shape, on_host
from nnet._support.errors import Error
from nnet.ir.parameter import convert, move_beside
from nnet.layers.base import (
    Context,
    held_networks,
    is_composite,
    named_parameters,
    parameters_of,
    uses_call,
)
from nnet.layers.building import build_once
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


def _checked_input(x: Any, keeps_integers: bool) -> Any:
    """Integers may be indices, which must not be varied."""
    if keeps_integers and (x is None or np.asarray(on_host(x)).dtype.kind != "f"):
        return on_host(x)
    return np.array(on_host(x), np.float64)


def _is_float(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def _listed(found: Any) -> list[Any]:
    return list(found) if isinstance(found, tuple) else [found]


def _copy_of(layer: Layer) -> Layer:
    """It shares held networks, since a copy of one would be float32 again."""
    return copy.deepcopy(layer, {id(network): network for network in held_networks(layer)})


def gradcheck(layer: Layer, *inputs: Any, training: bool = True, tolerance: float = 1e-5) -> None:
    """Raises Error where backward disagrees with central differences, in float64.

    For a Loss, the inputs are x and targets, and it checks the gradient that `loss` returns.
    It probes some elements of each input and parameter, on a copy of the layer on the host. At a
    kink, where the slopes on the two sides differ, any gradient between them passes.
    """
    xs = [_checked_input(x, keeps_integers=uses_call(layer)) for x in inputs]
    layer = copy.deepcopy(layer)
    varied = [number for number, x in enumerate(xs) if _is_float(x)]
    if isinstance(layer, Loss):
        if len(xs) != 2:
            raise Error("to check a loss, give x and targets")
        xs, varied = [np.array(on_host(x), np.float64) for x in inputs], [0]
        if layer.classifies and xs[1].ndim == 1:
            xs[1] = np.eye(xs[0][0].size)[xs[1].astype(np.intp)]
        xs[1] = xs[1].reshape(xs[0].shape) if layer.classifies else xs[1]
        layer = layer if uses_call(layer) else _LossOf(layer, xs.pop())
    for parameter in parameters_of(layer):
        move_beside(parameter, np.zeros(0))
    rng, found = random.generator(0), layer(*xs)
    if is_composite(layer, len(xs)):
        layer(*xs, training=training)  # which may use layers that inference does not
    for parameter in parameters_of(layer):
        convert(parameter, np.float64)
    layer.zero_grad()
    dys = [rng.standard_normal(np.shape(y)) for y in _listed(found)]

    def objective() -> float:
        # Each copy draws the same random numbers, and starts from the same statistics.
        ys = _listed(_copy_of(layer)(*xs, training=training))
        return sum(float(np.sum(y * dy)) for y, dy in zip(ys, dys, strict=True))

    differentiated = _copy_of(layer)
    dxs = differentiated.vjp(*xs, training=training)[1](
        tuple(dys) if isinstance(found, tuple) else dys[0]
    )
    probes: list[tuple[str, Array, Array]] = [
        (f"input {n}", xs[n], _listed(dxs)[n]) for n in varied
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
