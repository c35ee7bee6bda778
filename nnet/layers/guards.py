"""Catches uses of layers that would give wrong gradients or twin weights without a sign."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from nnet._support.arrays import device_context, on_host
from nnet._support.errors import Error, warn
from nnet.ir.parameter import Parameter, value_of
from nnet.layers.base import LayerBase, draws_without_a_seed, parameters_of

SAMPLED_VALUES = 4096  # of each parameter, at most

# The user's layer whose `forward` is running in a training step.
_STEPPING: ContextVar[LayerBase | None] = ContextVar("stepping", default=None)
_UNSEEDED: weakref.WeakValueDictionary[object, LayerBase] = weakref.WeakValueDictionary()


class WeightsAtForward:
    """A backward pass reads the weights again, so they must be those of its forward pass.

    Users may write to a parameter's array at any time, so only its values can tell of a change. A
    large parameter is sampled, which catches any update and costs a step almost nothing.
    """

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.parameters = [p for p in dict.fromkeys(parameters) if p.role != "statistic"]
        self._sample = self._sampled()

    def _sampled(self) -> bytes:
        flat = [value_of(parameter).reshape(-1) for parameter in self.parameters]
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
def stepping(layer: LayerBase | None) -> Iterator[None]:
    """Notes the user's layer whose `forward` is running in a training step."""
    token = _STEPPING.set(layer or _STEPPING.get())
    try:
        yield
    finally:
        _STEPPING.reset(token)


def check_would_be_trained(parameters: Iterable[Parameter], owner: str) -> None:
    """Refuses a pass in training mode that a user's layer makes inside a step, if that step will
    not update these parameters. `owner` names the class that they belong to."""
    if (layer := _STEPPING.get()) is None:
        return
    updated = set(parameters_of(layer))
    if any(not parameter.frozen and parameter not in updated for parameter in parameters):
        raise Error(
            f"{type(layer).__name__} runs a {owner} in training mode, which its "
            "network would never train; only Layers that it keeps as attributes, or in a list or "
            "dict, are trained. To use fixed weights, freeze them or pass training=False"
        )


def warn_of_twin(layer: LayerBase) -> None:
    """Warns if a layer on its own has drawn the same numbers as another, for lack of a seed."""
    if not draws_without_a_seed(layer):
        return
    shapes = tuple(parameter.shape for parameter in parameters_of(layer))
    if _UNSEEDED.setdefault((type(layer), shapes), layer) is not layer:
        warn(
            f"this {type(layer).__name__} draws the same random numbers as an earlier one, since "
            "neither has a seed; give each, or its parts, their own seed=, or use both in one "
            "compiled function or nnet.build"
        )
