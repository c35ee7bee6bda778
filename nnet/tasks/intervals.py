"""How far a score could lie from the truth, on other images of the same kind."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array

Intervals = dict[str, list[float]]
Groups = Sequence[str] | None  # of each image in a source; those of one group are drawn together
ROUNDS = 1000
PERCENTILES, NORMAL_QUANTILE = (2.5, 97.5), 1.959964


def bootstrap(
    metrics: Callable[[Array], Mapping[str, float]],
    indices: Array,
    groups: Groups,
    rounds: int = ROUNDS,
) -> Intervals:
    """95% intervals, by drawing the images, or their groups, with replacement.

    `indices` are the scored images' in their source, and `metrics` takes how often each counts.
    With a single image or group, nothing is known of the spread, and the ends are NaN.
    """
    units = np.unique_inverse(indices if groups is None else np.asarray(groups)[indices])[1]
    count, rng = units.max() + 1, random.generator(random.Stream.RESAMPLING)
    drawn = defaultdict[str, list[float]](list)
    for _ in range(rounds):
        times = np.bincount(rng.integers(count, size=count), minlength=count)
        for key, value in metrics(times[units].astype(float)).items():
            drawn[key] += [value] if count > 1 and math.isfinite(value) else []
    return {
        key: np.percentile(values, PERCENTILES).tolist() if values else [math.nan] * 2
        for key, values in drawn.items()
    }


def wilson(share: float, count: int) -> list[float]:
    """For a share of so many independent trials. It is not empty when all of them succeed."""
    pull = NORMAL_QUANTILE**2 / count
    centre, reach = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return [max(0, (centre - reach) / (1 + pull)), min(1, (centre + reach) / (1 + pull))]


def mean_of_known(values: Array) -> float:
    """The mean of those that are not NaN."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan


def ratio(part: Array, whole: Array) -> Array:
    """NaN where the whole is 0."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)
