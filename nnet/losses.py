"""Losses, as functions of values or of plain arrays. None of them takes the mean."""

import math
from typing import Any

import numpy as np

from nnet import ops
from nnet._support.errors import Error, real_number
from nnet.ops.axes import broadcast, integer
from nnet.ops.dispatch import function, operand
from nnet.ops.indices import is_index, require
from nnet.ops.value import Value, as_value

__all__ = [
    "absolute_error",
    "binary_cross_entropy",
    "cross_entropy",
    "dice",
    "focal",
    "huber",
    "squared_error",
]

TINY = 1e-30  # keeps the slope of a power below 1 finite


def _paired(x: Any, targets: Any) -> tuple[Value, Value]:
    x, targets = operand(x), operand(targets)
    if broadcast(x.shape, targets.shape) != x.shape:
        raise Error(f"the targets {targets.shape} must have the shape of the outputs, {x.shape}")
    return x, targets


def _has_class_numbers(logits: Value, targets: Value) -> bool:
    if not logits.ndim or targets.shape not in (logits.shape, logits.shape[:-1]):
        raise Error(
            f"the targets {targets.shape} must have the shape of the logits {logits.shape} or, as "
            "class numbers, that without its last axis"
        )
    return targets.ndim < logits.ndim


def _one_hot(numbers: Value, classes: int, ignore: Any, loss: str) -> Value:
    is_allowed = is_index(numbers, 0, classes)
    if ignore is not None:
        is_allowed |= numbers == integer("ignore", ignore)
    require(is_allowed, f"{loss}: each target must be a class number from 0 to {classes - 1}")
    return numbers[..., None] == np.arange(classes)


def _counted(targets: Value, ignore: Any) -> Value | None:
    return None if ignore is None else targets != integer("ignore", ignore)


@function
def cross_entropy(
    logits: Any,
    targets: Any,
    label_smoothing: float = 0,
    weights: Any = None,
    ignore: int | None = None,
) -> Value:
    """-Σ weights * targets * log_softmax(logits), over the last axis.

    Targets are class numbers, or each class's share in the logits' shape. Smoothing spreads its
    share evenly over all classes. A class number that equals `ignore` has a loss of 0.
    """
    logits, targets = operand(logits), operand(targets)
    is_numbered, classes = _has_class_numbers(logits, targets), logits.shape[-1]
    if ignore is not None and not is_numbered:
        raise Error("ignore needs class numbers as targets")
    shares = _one_hot(targets, classes, ignore, "cross_entropy") if is_numbered else targets
    if isinstance(label_smoothing, Value) or label_smoothing:
        if not (
            isinstance(label_smoothing, Value)
            or 0 <= real_number("label_smoothing", label_smoothing) <= 1
        ):
            raise Error(f"label_smoothing must be from 0 to 1, not {label_smoothing}")
        shares = shares * (1 - label_smoothing) + label_smoothing / classes
    if weights is not None:
        if (weights := as_value(weights)).shape != (classes,):
            raise Error(f"the weights {weights.shape} must be one for each of {classes} classes")
        shares = shares * weights
    if (counts := _counted(targets, ignore)) is not None:
        shares = ops.where(counts[..., None], shares, 0)
    logs = ops.log_softmax(logits)
    is_ruled_out = (shares == 0) & (logs == -math.inf)  # 0 * log 0 is 0
    return 0 - (shares * ops.where(is_ruled_out, 0, logs)).sum(-1)


@function
def binary_cross_entropy(logits: Any, targets: Any) -> Value:
    """For each logit, with a target from 0 to 1."""
    logits, targets = _paired(logits, targets)
    return targets * ops.softplus(-logits) + (1 - targets) * ops.softplus(logits)


@function
def focal(logits: Any, targets: Any, gamma: float = 2) -> Value:
    """The cross-entropy times (1 - p)^gamma, where p is the chance given to the truth.

    With targets in the logits' shape, each logit is a choice of its own, as in
    `binary_cross_entropy`. With class numbers, the last axis is one choice.
    """
    logits, targets = operand(logits), operand(targets)
    if _has_class_numbers(logits, targets):
        entropy = cross_entropy(logits, targets)
        miss = 1 - ops.exp(-entropy)
    else:
        entropy = binary_cross_entropy(logits, targets)
        miss = targets * ops.sigmoid(-logits) + (1 - targets) * ops.sigmoid(logits)
    return ops.clip(miss, TINY) ** gamma * entropy


@function
def dice(logits: Any, targets: Any, ignore: int | None = None) -> Value:
    """For each image, 1 less the classes' mean of (2 Σ p t + 1) / (Σ p + Σ t + 1).

    Logits are (N, ..., classes). With class numbers as targets, p is their softmax. With targets in
    their shape, or a single logit for each pixel, it is their sigmoid. Targets that equal `ignore`
    do not count.
    """
    logits, targets = operand(logits), operand(targets)
    if logits.ndim < 3:
        raise Error(f"expected logits of shape (images, ..., classes), not {logits.shape}")
    is_numbered, classes = _has_class_numbers(logits, targets), logits.shape[-1]
    if is_numbered and classes > 1:
        chances, truth = ops.softmax(logits), _one_hot(targets, classes, ignore, "dice")
    else:
        chances, truth = ops.sigmoid(logits), targets[..., None] if is_numbered else targets
    if (counts := _counted(targets, ignore)) is not None:
        counts = counts[..., None] if is_numbered else counts
        chances, truth = ops.where(counts, chances, 0), ops.where(counts, truth, 0)
    require((truth >= 0) & (truth <= 1), "dice: each target of a sigmoid must be from 0 to 1")
    pixels = tuple(range(1, logits.ndim - 1))
    overlaps = (2 * (chances * truth).sum(pixels) + 1) / ((chances + truth).sum(pixels) + 1)
    return 1 - overlaps.mean(1)


@function
def squared_error(x: Any, targets: Any) -> Value:
    x, targets = _paired(x, targets)
    return (x - targets) ** 2.0


@function
def absolute_error(x: Any, targets: Any) -> Value:
    x, targets = _paired(x, targets)
    return ops.abs(x - targets)


@function
def huber(x: Any, targets: Any, delta: float = 1) -> Value:
    """Half the squared error up to `delta`, and a straight line from there on."""
    if not isinstance(delta, Value) and not real_number("delta", delta) > 0:
        raise Error(f"delta must be above 0, not {delta}")
    error = absolute_error(*_paired(x, targets))
    near = ops.minimum(error, delta)
    return near * (error - near / 2)
