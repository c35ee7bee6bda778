"""nnet.ops and nnet.losses again, in NumPy and SciPy, with none of nnet's code."""

from types import SimpleNamespace

import numpy as np
from scipy import ndimage, special


def gelu(x, approximate=False):
    if approximate:
        return x * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)) / 2
    return x * special.ndtr(x)


def attention(q, k, v, bias=None, causal=False):
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) + (0 if bias is None else bias)
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=bool), scores, -np.inf)
    return special.softmax(scores, -1) @ v


def resize(x, size):
    factors = 1, size[0] / x.shape[1], size[1] / x.shape[2], 1
    return ndimage.zoom(x, factors, order=1, mode="nearest", grid_mode=True)


def cross_entropy(logits, targets, label_smoothing=0, weights=1, ignore=None):
    classes, is_numbered = logits.shape[-1], targets.ndim < logits.ndim
    shares = targets[..., None] == np.arange(classes) if is_numbered else targets
    shares = (shares * (1 - label_smoothing) + label_smoothing / classes) * weights
    found = -(shares * special.log_softmax(logits, -1)).sum(-1)
    return found if ignore is None else found * (targets != ignore)


def binary_cross_entropy(logits, targets):
    return -targets * special.log_expit(logits) - (1 - targets) * special.log_expit(-logits)


def focal(logits, targets, gamma=2):
    if targets.ndim < logits.ndim:
        entropy = cross_entropy(logits, targets)
        return (1 - np.exp(-entropy)) ** gamma * entropy
    p = special.expit(logits)
    return (targets + p - 2 * p * targets) ** gamma * binary_cross_entropy(logits, targets)


def dice(logits, targets, ignore=None):
    scores = []
    for image, truth in zip(logits, targets, strict=True):
        if truth.ndim < image.ndim:
            p = special.softmax(image[truth != ignore], -1)
            t = np.eye(image.shape[-1])[truth[truth != ignore]]
        else:
            p, t = (a.reshape(-1, a.shape[-1]) for a in (special.expit(image), truth))
        scores.append(np.mean((2 * (p * t).sum(0) + 1) / (p.sum(0) + t.sum(0) + 1)))
    return 1 - np.array(scores)


AS_IN_NUMPY = "exp log sqrt abs tanh sin cos maximum minimum clip where concatenate stack split"
ORACLE = SimpleNamespace(
    **{name: getattr(np, name) for name in f"{AS_IN_NUMPY} pad roll broadcast_to take".split()},
    **{f.__name__: f for f in (gelu, attention, resize)},
    **{f.__name__: f for f in (cross_entropy, binary_cross_entropy, focal, dice)},
    relu=lambda x: np.maximum(x, 0),
    sigmoid=special.expit,
    silu=lambda x: x * special.expit(x),
    hardsigmoid=lambda x: np.clip(x / 6 + 0.5, 0, 1),
    hardswish=lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    softplus=lambda x: np.logaddexp(0, x),
    softmax=lambda x, axis=-1: special.softmax(x, axis),
    log_softmax=lambda x, axis=-1: special.log_softmax(x, axis),
    logsumexp=lambda x, axis=-1: special.logsumexp(x, axis),
    squared_error=lambda x, targets: (x - targets) ** 2,
    absolute_error=lambda x, targets: abs(x - targets),
    huber=lambda x, targets, delta=1: special.huber(delta, x - targets),
)
