"""Darknet's activations that work across a pixel's channels, each as e / (Σe + 1e-4)."""

from collections.abc import Callable

import numpy as np

from nnet._support.arrays import Array
from nnet.ir.exported import Value


def _shares_onnx(terms: Value, rest: Value | float = 1e-4) -> Value:
    return terms / (terms.apply("ReduceSum", [1]) + rest)


def _softmax_onnx(x: Value) -> Value:
    peak = x.apply("ReduceMax", axes=[1]).apply("Relu")
    return _shares_onnx((x - peak).apply("Exp"), peak.apply("Neg").apply("Exp") * 1e-4)


# By name, with its ONNX form.
ACROSS_CHANNELS: dict[str, Callable[[Value], Value]] = {
    "normalize_channels": lambda x: _shares_onnx(x.apply("Relu")),
    "normalize_channels_softmax": _softmax_onnx,
    "normalize_channels_softmax_maxval": lambda x: _shares_onnx(
        (x - x.apply("ReduceMax", axes=[1])).apply("Exp")
    ),
}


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
