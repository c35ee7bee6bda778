"""Optimizers against their textbook formulas, and learning-rate policies against Darknet's."""

import math

import numpy as np
import pytest

from nnet._kernels._kernel import INSTRUCTION_SETS
from nnet.backends import Cpu, Reference
from nnet.engine.optimizer import BoundUpdate, Optimizer
from nnet.engine.weights import Weights
from nnet.ir.operations import UpdateRule
from nnet.layers import Parameter
from nnet.recipes.schedule import Schedule
from tests.helpers import assert_close, normal


def textbook(rule, values, gradients, decays, rate):
    velocity = second_moment = 0
    for t, gradient in enumerate(gradients, 1):
        if rule.clip_norm:
            gradient = gradient * min(1, rule.clip_norm / np.linalg.norm(gradient))
        if rule.method == "adamw":
            values = values - rate * decays * values
        else:
            gradient = gradient + decays * values
        if rule.method == "sgd":
            velocity = 0.9 * velocity + gradient
            values = values - rate * (gradient + 0.9 * velocity if rule.nesterov else velocity)
        else:
            velocity, second_moment = (
                0.9 * velocity + 0.1 * gradient,
                0.999 * second_moment + 0.001 * gradient**2,
            )
            values = values - rate * velocity / (1 - 0.9**t) / (
                np.sqrt(second_moment / (1 - 0.999**t)) + 1e-8
            )
    return values


@pytest.mark.parametrize(
    "backend", [Reference(), *(Cpu(2, isa) for isa in INSTRUCTION_SETS)], ids=lambda b: b.describe()
)
@pytest.mark.parametrize(
    "rule",
    [
        UpdateRule("sgd", 0.1),
        UpdateRule("sgd", 0.1, nesterov=True),
        UpdateRule("sgd", 0.1, clip_norm=5),
        UpdateRule("sgd", 0.1, clip_norm=5000),
        UpdateRule("adam", 0.1),
        UpdateRule("adamw", 0.1, clip_norm=5),
    ],
)
def test_updates(backend, rule):
    sizes, start = (40001, 7), normal(0, 40008)
    weight, bias = Parameter(start[:-7]), Parameter(start[-7:], "bias")
    weights, clock = (
        Weights({"weight": weight, "bias": bias}, np.float32, backend),
        backend.clock(0),
    )
    update = BoundUpdate(Optimizer(rule), [weights], {weight: 1, bias: 1}, backend, clock)
    gradients = [normal(step + 1, 40008) + 6 for step in range(4)]
    for step, gradient in enumerate(gradients):
        weight.grad, bias.grad = gradient[:-7], gradient[-7:]
        clock.start_step(step, 0.05, False)
        update(step)
    decays = np.repeat([0.1, 0.1 if rule.method == "adam" else 0], sizes)
    expected = textbook(
        rule, start.astype(np.float64), np.array(gradients, np.float64), decays, 0.05
    )
    assert_close(np.concatenate([weight.value, bias.value]), expected, 2e-6)


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"policy": "constant", "burn_in": 10}, {1: 1e-4, 5: 0.0625, 10: 1, 500: 1}),
        ({"policy": "step", "step": 30, "scale": 0.5}, {29: 1, 30: 0.5, 95: 0.125}),
        (
            {"policy": "steps", "steps": (-1, 20, 50), "scales": (0.1, 10, 0.5)},
            {1: 0.1, 20: 1, 50: 0.5},
        ),
        ({"policy": "exp", "gamma": 0.9}, {2: 0.81}),
        ({"policy": "poly", "power": 2}, {50: 0.25, 100: 0, 150: 0}),
        (
            {"policy": "sigmoid", "gamma": 0.5, "step": 40},
            {40: 0.5, 42: 1 / (1 + math.e), 10**6: 0},
        ),
        ({"policy": "sgdr", "sgdr_cycle": 10}, {5: 0.5, 10: 0, 20: 0.5, 30: 0, 50: 0.5}),
        ({"policy": "sgdr", "sgdr_cycle": 10, "sgdr_mult": 1}, {10: 0, 15: 0.5, 1005: 0.5}),
        (
            {"policy": "cosine", "burn_in": 20, "power": 1},
            {10: 0.5, 20: 1, 60: 0.5, 100: 0, 200: 0},
        ),
        ({"policy": "onecycle", "rise": 0.2}, {10: 0.5, 20: 1, 60: 0.5, 100: 0, 200: 0}),
    ],
)
def test_policies(settings, rates):
    schedule = Schedule(learning_rate=1, learning_rate_min=0, **settings)
    assert {update: schedule.rate(update, 100, 0) for update in rates} == pytest.approx(rates)


def test_the_random_policy_repeats_with_its_seed():
    schedule = Schedule("random", learning_rate=1, power=1)
    rates = [schedule.rate(update, 0, seed=3) for update in range(1, 1000)]
    assert np.mean(rates) == pytest.approx(0.5, abs=0.03)
    assert rates[4] == schedule.rate(5, 0, seed=3) != schedule.rate(5, 0, seed=4)
