"""Fits a linear layer by L-BFGS, with a penalty on its weights that cross-validation chooses."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array
from nnet.tasks.base import RowLoss

# Of half the squared weights, beside the sum of the losses, for features whose rows have length 1.
PENALTIES = 10.0 ** np.arange(1, -3.1, -0.5)
FOLDS, MOST_FOLDED = 4, 2000  # the second is the images on which the penalty is chosen
ROWS_AT_ONCE = 4096
FLAT_SHARE = (
    0.3  # of the usual deviation, which is added to each so that a flat feature stays small
)


class Examples(NamedTuple):
    features: Array  # it may lie on the disk, and is only read in parts
    targets: Array
    weights: Array

    def parts(self) -> Iterator["Examples"]:
        for start in range(0, len(self.weights), ROWS_AT_ONCE):
            yield self.some(slice(start, start + ROWS_AT_ONCE))

    def some(self, rows: slice | Array) -> "Examples":
        return Examples(*(np.asarray(column[rows]) for column in self))


class Solution(NamedTuple):
    weight: Array
    bias: Array
    loss: float  # the images' mean, without the penalty


class Problem(NamedTuple):
    """Its unknowns are the weights for standardised features, with the bias as their last row."""

    loss_of: RowLoss
    mean: Array
    scale: Array
    check: Callable[[], None]

    def layer(self, unknowns: Array) -> tuple[Array, Array]:
        weight = unknowns[:-1] * self.scale[:, None]
        return weight, unknowns[-1] - self.mean @ weight

    def loss(self, unknowns: Array, examples: Examples) -> tuple[float, Array]:
        """The sum of the losses, and its gradient."""
        (weight, bias), total, gradient = self.layer(unknowns), 0.0, np.zeros_like(unknowns)
        for features, targets, weights in examples.parts():
            losses, slopes = self.loss_of(features @ weight.astype(np.float32) + bias, targets)
            slopes, total = slopes * weights[:, None], total + float(weights @ losses)
            gradient[:-1] += features.T @ slopes.astype(np.float32)
            gradient[-1] += slopes.sum(0)
        gradient[:-1] = (gradient[:-1] - np.outer(self.mean, gradient[-1])) * self.scale[:, None]
        return total, gradient

    def solved(self, examples: Examples, penalty: float, start: Array, tolerance: float) -> Array:
        from scipy.optimize import minimize

        def objective(flat: Array) -> tuple[float, Array]:
            self.check()
            total, gradient = self.loss(unknowns := flat.reshape(start.shape), examples)
            gradient[:-1] += penalty * unknowns[:-1]
            return total + penalty / 2 * float(np.square(unknowns[:-1]).sum()), gradient.ravel()

        options = {"ftol": tolerance, "maxiter": 300}
        return minimize(
            objective, start.ravel(), jac=True, method="L-BFGS-B", options=options
        ).x.reshape(start.shape)


def fit_linear(examples: Examples, loss_of: RowLoss, check: Callable[[], None]) -> Solution:
    """`check` is called often, and may raise to stop it."""
    import scipy.optimize  # noqa: F401 (its BLAS must be loaded before it can be limited)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # the order of its sums would follow the threads
        problem = Problem(loss_of, *_standardisation(examples), check)
        start = np.zeros((len(problem.mean) + 1, examples.targets.shape[1]))
        unknowns = problem.solved(examples, _best_penalty(problem, examples, start), start, 1e-6)
        return Solution(
            *problem.layer(unknowns), problem.loss(unknowns, examples)[0] / examples.weights.sum()
        )


def _standardisation(examples: Examples) -> tuple[Array, Array]:
    """Each feature's mean, and the factor that evens out their deviations."""
    total = examples.weights.sum()
    mean = sum(part.weights @ part.features for part in examples.parts()) / total
    variance = (
        sum(part.weights @ np.square(part.features - mean) for part in examples.parts()) / total
    )
    evened = variance + (FLAT_SHARE**2 * np.mean(variance) or 1)
    return np.asarray(mean), 1 / np.sqrt(evened * (np.sum(variance / evened) or 1))


def _best_penalty(problem: Problem, examples: Examples, start: Array) -> float:
    """Lowers it for as long as the loss on held-out images falls."""
    used = np.flatnonzero(examples.weights)
    picks = used[random.permutation(len(used), random.Stream.FOLDS)][:MOST_FOLDED]
    if len(picks) < 2 * FOLDS:
        return float(np.median(PENALTIES))
    some = examples.some(picks)
    # Dealt out in the order of their classes, the folds have equal shares of each.
    order = np.argsort(np.nan_to_num(some.targets).argmax(1), kind="stable")
    folds = [np.isin(np.arange(len(picks)), order[fold::FOLDS]) for fold in range(FOLDS)]
    solutions, losses = [start] * FOLDS, list[float]()
    for penalty in PENALTIES:
        solutions = [
            problem.solved(some.some(~held), penalty, last, 1e-4)
            for held, last in zip(folds, solutions, strict=True)
        ]
        losses.append(
            sum(
                problem.loss(own, some.some(held))[0]
                for held, own in zip(folds, solutions, strict=True)
            )
        )
        if losses[-1] > 1.02 * min(losses):
            break
    return float(PENALTIES[np.argmin(losses)])
