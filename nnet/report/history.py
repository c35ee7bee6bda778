"""A run's curves, in memory that does not grow with the run."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

MOST_POINTS = 400


def logged_key(metric: str) -> str:
    """A metric's key in metrics.jsonl, where "loss" is the training loss."""
    return "valid_loss" if metric == "loss" else metric


class Curve:
    """Means of stretches of points. When there are too many, neighbours merge."""

    def __init__(self) -> None:
        self._sums: list[list[float]] = []  # count, x and y
        self._span = 1

    def add(self, x: float, y: float) -> None:
        if not self._sums or self._sums[-1][0] >= self._span:
            if len(self._sums) == MOST_POINTS:
                self._sums = np.reshape(self._sums, (-1, 2, 3)).sum(1).tolist()
                self._span *= 2
            self._sums.append([0, 0, 0])
        count, xs, ys = self._sums[-1]
        self._sums[-1] = [count + 1, xs + x, ys + y]

    @property
    def points(self) -> list[tuple[float, float]]:
        return [(xs / count, ys / count) for count, xs, ys in self._sums]


class History:
    def __init__(self, metrics: Sequence[str]) -> None:
        self.metrics = metrics  # the keys of a validation's figures
        self.curves: defaultdict[str, Curve] = defaultdict(Curve)
        self.latest: dict[str, Any] = {"step": 0, "seconds": 0.0}
        self.validated: dict[str, Any] = {}  # the line of the latest validation
        self.best: dict[str, Any] = {}  # and that of the best checkpoint

    def add(self, record: dict[str, Any], is_best: bool = False) -> None:
        """A line of metrics.jsonl. A step that ends in a validation tells nothing of the speed."""
        if "images" not in record:
            self.curves["seconds"].add(record["step"], record["seconds"] - self.latest["seconds"])
        for key in ("loss", "learning_rate", *self.metrics):
            if record.get(key) is not None:
                self.curves[key].add(record["step"], record[key])
        self.latest |= record
        self.validated = record if "images" in record else self.validated
        # A later validation with the very same scores does not replace the checkpoint.
        if is_best and any(record.get(key) != self.best.get(key) for key in self.metrics):
            self.best = record
