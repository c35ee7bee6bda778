"""Darknet's activations that work across a pixel's channels, each as e / (Σe + 1e-4)."""

from collections.abc import Callable

from nnet import ops
from nnet.ops.value import Value


def _shares(terms: Value, rest: Value | float = 1e-4) -> Value:
    return terms / (terms.sum(-1, keepdims=True) + rest)


def _softmax(x: Value) -> Value:
    peak = ops.stop_gradient(ops.relu(x.max(-1, keepdims=True)))  # only so that nothing overflows
    return _shares(ops.exp(x - peak), 1e-4 * ops.exp(-peak))


ACROSS_CHANNELS: dict[str, Callable[[Value], Value]] = {
    "normalize_channels": lambda x: _shares(ops.relu(x)),
    "normalize_channels_softmax": _softmax,
    "normalize_channels_softmax_maxval": lambda x: _shares(ops.exp(x - x.max(-1, keepdims=True))),
}
