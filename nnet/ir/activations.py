"""Every activation, declared once: its value, its slope and its ONNX form.

A row of ACTIVATIONS is all that a new one needs. It then runs as array code on every back end,
unless that back end has a kernel of the same name.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnet._support.arrays import Array
from nnet.ir.exported import OnnxValue


class Elementwise(NamedTuple):
    """A function of each element. `value` and `slope` take NumPy's or CuPy's arrays."""

    value: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    onnx: Callable[[OnnxValue], OnnxValue]
    # slope(value(x)) equals slope(x), so the backward pass need not keep x.
    slope_from_output: bool = False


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


def _gelu_onnx(x: OnnxValue) -> OnnxValue:
    u = x.clip(-20, 20)
    return x * (u * (u * u * (2 * 0.035677) + 2 * 0.797885)).apply("Sigmoid")


def _normal_share(x: Array) -> Array:
    """The share of a standard normal distribution that lies below x."""
    from scipy.special import ndtr  # on use, since SciPy is slow to import

    return ndtr(x)


def _exact_gelu_slope(x: Array) -> Array:
    x = np.clip(x, -40, 40)
    return _normal_share(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _hard_sigmoid(x: Array) -> Array:
    return np.clip(x + 3, 0, 6) / 6


def _stair_onnx(x: OnnxValue) -> OnnxValue:
    whole, half = x.apply("Floor"), (x / 2).apply("Floor")
    return half + (whole - half * 2) * (x - whole)


def _leaky(below: float) -> Elementwise:
    return Elementwise(
        lambda x: np.where(x < 0, below * x, x),
        lambda x: np.where(x > 0, 1, below),
        lambda x: x.apply("LeakyRelu", alpha=below),
        slope_from_output=True,
    )


def _bent(low: float, high: float, inner: float, outer: float, offset: float = 0) -> Elementwise:
    """A line of slope `inner` from `low` to `high`, which goes on with slope `outer`."""
    return Elementwise(
        lambda x: offset + (inner - outer) * np.clip(x, low, high) + outer * x,
        lambda x: np.where((x > low) & (x < high), inner, outer),
        lambda x: x.clip(low, high) * (inner - outer) + x * outer + offset,
    )


def _clipped(low: float, high: float) -> Elementwise:
    line = _bent(low, high, 1, 0)
    return Elementwise(line.value, line.slope, lambda x: x.clip(low, high), slope_from_output=True)


def _elu(scale: float, depth: float, onnx: Callable[[OnnxValue], OnnxValue]) -> Elementwise:
    return Elementwise(
        lambda x: scale * np.where(x < 0, depth * np.expm1(np.minimum(x, 0)), x),
        lambda x: scale * np.where(x < 0, depth * np.exp(np.minimum(x, 0)), 1),
        onnx,
    )


ACTIVATIONS = {
    "linear": Elementwise(lambda x: x, np.ones_like, lambda x: x),
    "relu": Elementwise(
        lambda x: np.maximum(x, 0),
        lambda x: x > 0,
        lambda x: x.apply("Relu"),
        slope_from_output=True,
    ),
    "leaky": _leaky(0.1),
    "relu6": _clipped(0, 6),
    "ramp": Elementwise(
        lambda x: np.maximum(x, 0) + 0.1 * x,
        lambda x: (x > 0) + 0.1,
        lambda x: x.apply("Relu") + x * 0.1,
        slope_from_output=True,
    ),
    "logistic": Elementwise(_logistic, _logistic_slope, lambda x: x.apply("Sigmoid")),
    "tanh": Elementwise(np.tanh, lambda x: 1 - np.tanh(x) ** 2, lambda x: x.apply("Tanh")),
    "elu": _elu(1, 1, lambda x: x.apply("Elu")),
    "swish": Elementwise(
        lambda x: x * _logistic(x),
        lambda x: _logistic(x) + x * _logistic_slope(x),
        lambda x: x * x.apply("Sigmoid"),
    ),
    "mish": Elementwise(
        lambda x: x * _mish_factor(x), _mish_slope, lambda x: x * x.apply("Softplus").apply("Tanh")
    ),
    "gelu": Elementwise(lambda x: x * _logistic(_gelu_argument(x)), _gelu_slope, _gelu_onnx),
    "relie": _leaky(0.01),
    "revleaky": _leaky(0.1),
    "loggy": Elementwise(
        lambda x: 2 * _logistic(x) - 1,
        lambda x: 2 * _logistic_slope(x),
        lambda x: x.apply("Sigmoid") * 2 - 1,
    ),
    "selu": _elu(1.0507, 1.6732, lambda x: x.apply("Selu", alpha=1.6732, gamma=1.0507)),
    "hardtan": _clipped(-1, 1),
    "lhtan": _bent(0, 1, 1, 0.001),
    "plse": _bent(-4, 4, 0.125, 0.01, offset=0.5),
    "stair": Elementwise(
        lambda x: np.floor(x / 2) + np.floor(x) % 2 * (x - np.floor(x)),
        lambda x: np.floor(x) % 2,
        _stair_onnx,
    ),
    "hard_mish": Elementwise(
        lambda x: x * np.clip(1 + x / 2, 0, 1),
        lambda x: np.where(x > -2, np.minimum(x + 1, 1), 0),
        lambda x: x * (x / 2 + 1).clip(0, 1),
    ),
    "gelu_exact": Elementwise(
        lambda x: x * _normal_share(x),
        _exact_gelu_slope,
        lambda x: x * (((x / math.sqrt(2)).apply("Erf") + 1) * 0.5),
    ),
    "hardsigmoid": Elementwise(
        _hard_sigmoid,
        lambda x: np.where((x > -3) & (x < 3), 1 / 6, 0),
        lambda x: x.apply("HardSigmoid", alpha=1 / 6, beta=0.5),
    ),
    "hardswish": Elementwise(
        lambda x: x * _hard_sigmoid(x),
        lambda x: np.where(x > -3, np.where(x < 3, x / 3 + 0.5, 1), 0),
        lambda x: x.apply("HardSwish"),
    ),
}
