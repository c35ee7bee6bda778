"""Every function, on odd sizes and with broadcasting.

A case is an expression in a, b, c and d, which NumPy can evaluate too, and what each of those is.
"""

from typing import NamedTuple

import numpy as np

from nnet import losses, ops

FUNCTIONS = {name: getattr(module, name) for module in (ops, losses) for name in module.__all__}


class Input(NamedTuple):
    shape: tuple
    low: float = -4
    high: float = 4

    def draw(self, rng):
        return rng.uniform(self.low, self.high, self.shape).astype(np.float32)


class Integers(Input):
    def draw(self, rng):
        return rng.integers(self.low, self.high, self.shape)


class Case:
    def __init__(self, text, *inputs):
        self.text = text
        self.inputs = [each if isinstance(each, Input) else Input(each) for each in inputs]

    def arrays(self, seed=0):
        rng = np.random.default_rng(seed)
        return [each.draw(rng) for each in self.inputs]

    def function(self, names=FUNCTIONS):
        return lambda *xs: eval(
            self.text, {**names, "np": np, **dict(zip("abcd", xs, strict=False))}
        )

    def __repr__(self):
        return f"{self.text} on {' '.join('x'.join(map(str, x.shape)) for x in self.inputs)}"


MAP, LONG, NARROW = (3, 5, 7, 19), (3, 9001), (3, 67, 6)
UNARY = [
    "exp",
    "abs",
    "tanh",
    "sin",
    "cos",
    "relu",
    "sigmoid",
    "silu",
    "hardswish",
    "hardsigmoid",
    "softplus",
    "gelu",
]
PAIRS = [
    (MAP, MAP),
    (MAP, (19,)),
    (MAP, (3, 1, 1, 19)),
    ((3, 1, 1, 1), MAP),
    ((3, 5, 1, 19), (7, 1)),
    (NARROW, (6,)),
    (LONG, ()),
]
BINARY = "a + b", "a - b", "a * b", "maximum(a, b)", "minimum(a, b)", "where(a < b, a, 2 * b)"
AXES = [(MAP, axis) for axis in (None, 0, -1, (1, 2), (1, 3))] + [(LONG, 1), (NARROW, 1)]
QKV = (3, 2, 71, 9), (3, 2, 135, 9), (3, 2, 135, 21)
PIXEL_LOGITS = 3, 6, 7, 5


def positive(shape):
    return Input(shape, 0.2, 3)


def shares(shape):
    return Input(shape, 0.05, 0.95)


ELEMENTWISE = [
    *(Case(f"{name}(a)", shape) for name in UNARY for shape in (MAP, NARROW)),
    *(Case(text, positive(MAP)) for text in ("log(a)", "sqrt(a)", "a ** -1.5", "1 / a")),
    *(Case(text, MAP) for text in ("gelu(a, approximate=True)", "-a", "a ** 3", "2 ** a")),
    *(Case(text, MAP) for text in ("1 - 3 * a", "clip(a, -1, 2)", "clip(a, None, 1)")),
]
CASES = [
    *ELEMENTWISE,
    *(Case(text, *pair) for text in BINARY for pair in PAIRS),
    *(Case("a / b", first, positive(second)) for first, second in PAIRS),
    Case("a ** b", positive(MAP), (7, 1)),
    Case("clip(a, b, b + 1)", MAP, (19,)),
    Case("where((a > 0) & ~(b >= 1) | (a <= -3), a, b)", MAP, (5, 1, 1)),
    Case("a * (b == 1) + (b != 2)", MAP, Integers((7, 19), 0, 3)),
    # Reductions
    *(Case(f"a.{name}({axis})", x) for name in ("sum", "mean", "var", "max") for x, axis in AXES),
    Case("a.min(axis=(0, 2), keepdims=True) * a.var(1, ddof=1, keepdims=True)", MAP),
    *(Case(f"a.argmax({axis})", MAP) for axis in (None, 1, -1)),
    *(
        Case(f"{name}(a, {axis})", shape)
        for name in ("softmax", "log_softmax", "logsumexp")
        for shape, axis in [(MAP, -1), (MAP, 1), (MAP, (1, 2)), (LONG, 1), (NARROW, 2)]
    ),
    # Shapes
    *(Case(f"a[{key}]", MAP) for key in ("1", ":, ::-2, None, 3", "..., 2:11", "..., -1", ":, 1:")),
    Case("a[:, 1:] * a[:, :-1] + a[:, :1, ::-1]", MAP),
    Case("a.reshape(len(a), -1, 7) * 2", MAP),
    Case("a.transpose(0, 3, 1, 2).reshape(len(a), -1)", MAP),
    Case("exp(a.transpose()) + 1", NARROW),
    *(Case(f"concatenate([a, relu(b), a], {axis})", MAP, MAP) for axis in (0, 2, -1)),
    *(Case(f"stack([a, b], {axis})", NARROW, NARROW) for axis in (1, -1)),
    Case("split(a, 3, -1)[2] * split(a, [1, 2], 2)[0]", NARROW),
    Case("pad(a, ((0, 0), (1, 2), (0, 3), (1, 0)), constant_values=1.5)", MAP),
    *(
        Case(f"pad(a, ((0, 0), (2, 1), (1, 4), (0, 0)), '{mode}')", MAP)
        for mode in ("edge", "reflect", "symmetric", "wrap")
    ),
    Case("roll(a, (2, -3), (1, 2))", MAP),
    Case("broadcast_to(a, (len(a), 4, 5, 19))", (3, 1, 5, 1)),
    Case("take(b, a, 0)", Integers((3, 50), -11, 11), (11, 37)),
    Case("take(a, np.array([[2, 0], [2, -1]]), -1)", MAP),
    Case("take(b, a)", Integers((3, 4), 0, 35), (5, 7)),
    # Products
    Case("a @ b", MAP, (19, 67)),
    Case("a @ b", (3, 2, 13, 301), (3, 2, 301, 70)),
    Case("a @ b", (3, 1, 203, 5), (4, 5, 2)),
    Case("a @ a.transpose(0, 2, 1)", NARROW),
    Case("a @ b", MAP, (19,)),
    Case("b @ a", NARROW, (67,)),
    Case("attention(a, b, c)", *QKV),
    Case("attention(a, b, c, causal=True)", *QKV),
    Case("attention(a, a, a, causal=True)", (3, 1, 261, 16)),
    Case("attention(a, b, c, d)", *QKV, (2, 71, 135)),
    Case("attention(a, b, b, where(c > -2, 0, -np.inf))", QKV[0], (3, 1, 9, 9), (3, 1, 1, 9)),
    Case("attention(a, a, a)", (3, 1, 1, 1)),
    *(Case(f"resize(a, {size})", MAP) for size in [(10, 14), (3, 2), (13, 5), (1, 1), (5, 7)]),
    Case("resize(a, (41, 70))", (3, 1, 30, 70)),
    # Losses
    Case("cross_entropy(a, b)", (3, 1001), Integers((3,), 0, 1001)),
    Case("cross_entropy(a, b, 0.1)", MAP, shares(MAP)),
    Case("cross_entropy(a, b, 0.2, c, ignore=5)", PIXEL_LOGITS, Integers((3, 6, 7), 0, 6), (5,)),
    Case("binary_cross_entropy(a, b)", MAP, shares(MAP)),
    Case("focal(a, b)", MAP, shares(MAP)),
    Case("focal(a, b, 0.5)", PIXEL_LOGITS, Integers((3, 6, 7), 0, 5)),
    Case("dice(a, b, ignore=5)", PIXEL_LOGITS, Integers((3, 6, 7), 0, 6)),
    Case("dice(a, b)", PIXEL_LOGITS, shares(PIXEL_LOGITS)),
    *(Case(f"{name}(a, b)", MAP, MAP) for name in ("squared_error", "absolute_error", "huber")),
    Case("huber(a, b, 2.5)", MAP, (19,)),
]
