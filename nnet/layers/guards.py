"""Catches uses of layers that would give wrong gradients or twin weights without a sign."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np

from nnet._support.arrays import device_context, on_host
from nnet._support.errors import Error, warn
from nnet.ir.parameter import Parameter

if TYPE_CHECKING:
    from nnet.layers.base import Layer

SAMPLED_VALUES = 4096  # of each parameter, at most

# The user's layer whose `forward` is running in a training step.
_STEPPING: ContextVar[Layer | None] = ContextVar("stepping", default=None)
_UNSEEDED: weakref.WeakValueDictionary[object, Layer] = weakref.WeakValueDictionary()


class WeightsAtForward:
    """A backward pass reads the weights again, so they must be those of its forward pass.

    Users may write to a parameter's array at any time, so only its values can tell of a change. A
    large parameter is sampled, which catches any update and costs a step almost nothing.
    """

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.parameters = [p for p in dict.fromkeys(parameters) if p.role != "statistic"]
        self._sample = self._sampled()

    def _sampled(self) -> bytes:
        flat = [parameter._value.reshape(-1) for parameter in self.parameters]
        if not flat:
            return b""
        with device_context(flat[0]):
            # An odd stride does not keep to one channel.
            parts = [values[:: -(-values.size // SAMPLED_VALUES) | 1] for values in flat]
            return on_host(np.concatenate(parts)).tobytes()

    def check_unchanged(self) -> None:
        if self._sampled() != self._sample:
            raise Error(
                "the weights have changed since this forward pass, so its gradient would be wrong; "
                "go backward before the optimizer's step, or forward again"
            )


@contextmanager
def stepping(layer: Layer | None) -> Iterator[None]:
    """Around a user's `forward` in a training step, which updates that layer's parameters."""
    token = _STEPPING.set(layer or _STEPPING.get())
    try:
        yield
    finally:
        _STEPPING.reset(token)


def check_would_be_trained(parameters: Iterable[Parameter], owner: object) -> None:
    """For a pass in training mode, which a user's layer may be making inside a step."""
    if (layer := _STEPPING.get()) is None:
        return
    updated = {parameter for _, parameter in layer._named_parameters()}
    if any(not parameter.frozen and parameter not in updated for parameter in parameters):
        raise Error(
            f"{type(layer).__name__} runs a {type(owner).__name__} in training mode, which its "
            "network would never train; only Layers that it keeps as attributes, or in a list or "
            "dict, are trained. To use fixed weights, freeze them or pass training=False"
        )


def warn_of_twin(layer: Layer) -> None:
    """For a layer on its own, after its first call. All those without a seed draw from seed 0."""
    members = [member for _, member in layer._members()]
    if _was_given_a_seed(layer) or not any(m._is_random and not m._seed for m in members):
        return
    shapes = tuple(parameter.shape for _, parameter in layer._named_parameters())
    if _UNSEEDED.setdefault((type(layer), shapes), layer) is not layer:
        warn(
            f"this {type(layer).__name__} draws the same random numbers as an earlier one, since "
            "neither has a seed; give each its own seed=, or join them with nnet.build"
        )


def _was_given_a_seed(layer: Layer) -> bool:
    """Also seed=0, which is otherwise the same as none."""
    arguments, keywords = layer._arguments
    by_place = list(inspect.signature(type(layer).__init__).parameters)[1 : 1 + len(arguments)]
    return bool(layer._seed) or "seed" in (*by_place, *keywords)
