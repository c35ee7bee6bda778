"""Every activation and its slope, as plain array code."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnet._support.arrays import Array


class Activation(NamedTuple):
    value: Callable[[Array], Array]
    slope: Callable[[Array], Array]


def _logistic(x: Array) -> Array:
    e = np.exp(-np.abs(x))
    return np.where(x < 0, e, 1) / (1 + e)


def _logistic_slope(x: Array) -> Array:
    return _logistic(x) * _logistic(-x)


def _mish_factor(x: Array) -> Array:
    return np.tanh(np.logaddexp(x, 0))


def _mish_slope(x: Array) -> Array:
    factor = _mish_factor(x)
    return factor + x * ((1 - factor**2) * _logistic(x))


def _gelu_argument(x: Array) -> Array:
    """Twice the argument of the tanh, since (1 + tanh u) / 2 is the logistic of 2u."""
    x = np.clip(x, -20, 20)
    return 2 * (0.797885 * x + 0.035677 * x**3)


def _gelu_slope(x: Array) -> Array:
    x, u = np.clip(x, -20, 20), _gelu_argument(x)
    return _logistic(u) + x * _logistic_slope(u) * 2 * (0.797885 + 3 * 0.035677 * x**2)


def _leaky(below: float) -> Activation:
    return Activation(lambda x: np.where(x < 0, below * x, x), lambda x: np.where(x > 0, 1, below))


def _bent(low: float, high: float, inner: float, outer: float, offset: float = 0) -> Activation:
    """A line of slope `inner` from `low` to `high`, which goes on with slope `outer`."""
    return Activation(
        lambda x: offset + (inner - outer) * np.clip(x, low, high) + outer * x,
        lambda x: np.where((x > low) & (x < high), inner, outer),
    )


def _elu(scale: float, depth: float) -> Activation:
    return Activation(
        lambda x: scale * np.where(x < 0, depth * np.expm1(np.minimum(x, 0)), x),
        lambda x: scale * np.where(x < 0, depth * np.exp(np.minimum(x, 0)), 1),
    )


ACTIVATIONS = {
    "linear": Activation(lambda x: x, np.ones_like),
    "relu": Activation(lambda x: np.maximum(x, 0), lambda x: x > 0),
    "leaky": _leaky(0.1),
    "relu6": _bent(0, 6, 1, 0),
    "ramp": Activation(lambda x: np.maximum(x, 0) + 0.1 * x, lambda x: (x > 0) + 0.1),
    "logistic": Activation(_logistic, _logistic_slope),
    "tanh": Activation(np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "elu": _elu(1, 1),
    "swish": Activation(
        lambda x: x * _logistic(x), lambda x: _logistic(x) + x * _logistic_slope(x)
    ),
    "mish": Activation(lambda x: x * _mish_factor(x), _mish_slope),
    "gelu": Activation(lambda x: x * _logistic(_gelu_argument(x)), _gelu_slope),
    # Darknet's rarer ones, which have no kernel.
    "relie": _leaky(0.01),
    "revleaky": _leaky(0.1),
    "loggy": Activation(lambda x: 2 * _logistic(x) - 1, lambda x: 2 * _logistic_slope(x)),
    "selu": _elu(1.0507, 1.6732),
    "hardtan": _bent(-1, 1, 1, 0),
    "lhtan": _bent(0, 1, 1, 0.001),
    "plse": _bent(-4, 4, 0.125, 0.01, offset=0.5),
    "stair": Activation(
        lambda x: np.floor(x / 2) + np.floor(x) % 2 * (x - np.floor(x)), lambda x: np.floor(x) % 2
    ),
    "hard_mish": Activation(
        lambda x: x * np.clip(1 + x / 2, 0, 1), lambda x: np.where(x > -2, np.minimum(x + 1, 1), 0)
    ),
}


# Those that work across a pixel's channels, as e / (Σe + 1e-4).
ACROSS_CHANNELS = (
    "normalize_channels", "normalize_channels_softmax", "normalize_channels_softmax_maxval",
)  # fmt: skip


def _shares(name: str, x: Array) -> tuple[Array, Array]:
    """Each e, and what it is divided by."""
    if name == "normalize_channels":
        terms = np.maximum(x, 0)
        return terms, terms.sum(-1, keepdims=True) + 1e-4
    peak = x.max(-1, keepdims=True)
    if name == "normalize_channels_softmax":  # shifted only so that nothing overflows
        peak = np.maximum(peak, 0)
        return np.exp(x - peak), np.exp(x - peak).sum(-1, keepdims=True) + 1e-4 * np.exp(-peak)
    return np.exp(x - peak), np.exp(x - peak).sum(-1, keepdims=True) + 1e-4


def across_channels(name: str, x: Array, y: Array) -> None:
    np.divide(*_shares(name, x), out=y)


def across_channels_gradient(name: str, x: Array, dy: Array, dx: Array) -> None:
    terms, total = _shares(name, x)
    by_term = (dy - (dy * terms).sum(-1, keepdims=True) / total) / total
    dx[...] = by_term * (x > 0 if name == "normalize_channels" else terms)
    if name == "normalize_channels_softmax_maxval":
        dx -= (x == x.max(-1, keepdims=True)) * dx.sum(-1, keepdims=True)
