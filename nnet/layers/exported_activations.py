"""Each activation in ONNX's operators."""

from collections.abc import Callable

from nnet.ir.exported import Value


def _bent(x: Value, low: float, high: float, inner: float, outer: float) -> Value:
    return x.clip(low, high) * (inner - outer) + x * outer


def _gelu(x: Value) -> Value:
    u = x.clip(-20, 20)
    return x * (u * (u * u * (2 * 0.035677) + 2 * 0.797885)).apply("Sigmoid")


def _stair(x: Value) -> Value:
    whole, half = x.apply("Floor"), (x / 2).apply("Floor")
    return half + (whole - half * 2) * (x - whole)


def _shares(terms: Value, rest: Value | float = 1e-4) -> Value:
    return terms / (terms.apply("ReduceSum", [1]) + rest)


def _softened(x: Value) -> Value:
    peak = x.apply("ReduceMax", axes=[1]).apply("Relu")
    return _shares((x - peak).apply("Exp"), peak.apply("Neg").apply("Exp") * 1e-4)


FORMS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda x: x,
    "relu": lambda x: x.apply("Relu"),
    "leaky": lambda x: x.apply("LeakyRelu", alpha=0.1),
    "revleaky": lambda x: x.apply("LeakyRelu", alpha=0.1),
    "relie": lambda x: x.apply("LeakyRelu", alpha=0.01),
    "relu6": lambda x: x.clip(0, 6),
    "hardtan": lambda x: x.clip(-1, 1),
    "ramp": lambda x: x.apply("Relu") + x * 0.1,
    "logistic": lambda x: x.apply("Sigmoid"),
    "loggy": lambda x: x.apply("Sigmoid") * 2 - 1,
    "tanh": lambda x: x.apply("Tanh"),
    "elu": lambda x: x.apply("Elu"),
    "selu": lambda x: x.apply("Selu", alpha=1.6732, gamma=1.0507),
    "swish": lambda x: x * x.apply("Sigmoid"),
    "mish": lambda x: x * x.apply("Softplus").apply("Tanh"),
    "hard_mish": lambda x: x * (x / 2 + 1).clip(0, 1),
    "gelu": _gelu,
    "lhtan": lambda x: _bent(x, 0, 1, 1, 0.001),
    "plse": lambda x: _bent(x, -4, 4, 0.125, 0.01) + 0.5,
    "stair": _stair,
    "normalize_channels": lambda x: _shares(x.apply("Relu")),
    "normalize_channels_softmax": _softened,
    "normalize_channels_softmax_maxval": lambda x: _shares(
        (x - x.apply("ReduceMax", axes=[1])).apply("Exp")
    ),
}
