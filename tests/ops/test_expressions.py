"""Seeded random expressions, fused and planned, against the reference with neither."""

import numpy as np
import pytest

from nnet import layers, ops
from nnet._kernels._kernel import INSTRUCTION_SETS
from tests.helpers import assert_close, normal
from tests.ops.running import both_passes, on_kernels, on_reference

SHAPES = (3, 4, 6, 16), (2, 5, 5, 20), (4, 3, 8, 3), (2, 16, 16, 24), (8, 8, 8, 8)
KINDS = ("norm", "layer norm", "group norm", "conv", "depthwise", "linear")


def made(kind, channels):
    return {
        "norm": layers.BatchNorm,
        "layer norm": layers.LayerNorm,
        "group norm": lambda: layers.GroupNorm(1 if channels % 4 else 4),
        "conv": lambda: layers.Conv(channels, 3, padding=1),
        "depthwise": lambda: layers.Conv(channels, 5, padding=2, groups=channels),
        "linear": lambda: layers.Linear(channels),
    }[kind]()


def halves(x, axis):
    return ops.split(x, [x.shape[axis] // 2], axis)


def by_heads(x):
    return x.transpose(0, 2, 1, 3)


# Each keeps the shape and the rough size of its first operand, and has no kink for rounding to
# fall on either side of.
STEPS = [
    lambda x, y, axis: x + y,
    lambda x, y, axis: x + y,
    lambda x, y, axis: x - 0.5 * y,
    lambda x, y, axis: x * ops.tanh(y),
    lambda x, y, axis: x / (1 + y * y),
    lambda x, y, axis: 0.5 * x + 1,
    lambda x, y, axis: ops.silu(x),
    lambda x, y, axis: ops.gelu(x),
    lambda x, y, axis: ops.sin(x) + ops.softplus(y),
    lambda x, y, axis: x + y[0, 0, 0],
    lambda x, y, axis: x * ops.sigmoid(y[:, :1, :1]),
    lambda x, y, axis: x * ops.sigmoid(y.mean((1, 2), keepdims=True)),
    lambda x, y, axis: x - 0.5 * y.mean(axis, keepdims=True),
    lambda x, y, axis: x / ops.sqrt(1 + y.var(axis, keepdims=True)),
    lambda x, y, axis: 3 * ops.softmax(x, axis),
    lambda x, y, axis: ops.log_softmax(x, axis) + 2,
    lambda x, y, axis: x + ops.stop_gradient(y),
    lambda x, y, axis: x[(*[slice(None)] * axis, slice(None, None, -1))],
    lambda x, y, axis: ops.roll(x, 1, axis),
    lambda x, y, axis: ops.concatenate([halves(x, axis)[1], halves(y, axis)[0]], axis),
    lambda x, y, axis: ops.concatenate([x, y], -1)[..., 1::2],
    lambda x, y, axis: ops.concatenate([x, y, x], -1).reshape(*x.shape[:3], 3, -1).mean(3),
    lambda x, y, axis: ops.stack([x, y], axis).mean(axis),
    lambda x, y, axis: x.transpose(0, 2, 1, 3).reshape(x.shape),
    lambda x, y, axis: ops.tanh(x.transpose()).transpose(),
    lambda x, y, axis: ops.pad(x, ((0, 0), (1, 0), (0, 2), (0, 0)))[:, :-1, 2:],
    lambda x, y, axis: ops.take(x, np.arange(x.shape[axis]) // 2, axis),
    lambda x, y, axis: ops.resize(ops.resize(x, (7, 3)), x.shape[1:3]),
    lambda x, y, axis: ops.tanh(x @ y.transpose(0, 1, 3, 2) / 8) @ x / 4,
    lambda x, y, axis: by_heads(ops.attention(by_heads(x), by_heads(y), by_heads(x))),
]


def expression(seed, shape):
    """A function of two arrays, and the layers that it uses."""
    rng, held = np.random.default_rng(seed), [made(kind, shape[-1]) for kind in KINDS]
    steps = [*STEPS, *(lambda x, y, axis, layer=layer: layer(x) for layer in held * 2)]
    picks = [
        (steps[rng.integers(len(steps))], *rng.geometric([0.7, 0.3]), int(rng.integers(4)))
        for _ in range(rng.integers(4, 16))
    ]

    def function(*inputs):
        values = list(inputs)
        for step, first, second, axis in picks:
            values.append(step(values[-first % len(values)], values[-second % len(values)], axis))
        return values[-1] + values[len(values) // 2]

    return function, held


@pytest.mark.parametrize("seed", range(150))
def test_random_expressions(seed):
    shape, instruction_set = SHAPES[seed % 5], INSTRUCTION_SETS[seed % len(INSTRUCTION_SETS)]

    def results(compile, *options):
        function, held = expression(seed, shape)
        found = both_passes(compile(function, *options), [normal(n, *shape) for n in range(2)])
        return found + [p.grad for layer in held for p in layer.parameters.values()]

    expected, found = results(on_reference), results(on_kernels, 1, instruction_set)
    assert_close(found[0], expected[0], 1e-4)
    scale = max(abs(gradient).max() for gradient in expected[1:])  # some are 0 but for rounding
    for actual, right in zip(found[1:], expected[1:], strict=True):
        assert abs(actual - right).max() <= 1e-4 * max(abs(right).max(), 0.1 * scale)
    shared = results(on_kernels, 3, instruction_set)
    assert [array.tobytes() for array in found] == [array.tobytes() for array in shared]
