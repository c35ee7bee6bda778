"""A row for each image: a 0 or 1 for each class, or measurements."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nnet._support.arrays import Array, as_array, on_host
from nnet._support.errors import Error, Fault, Report
from nnet.data.sources import Source, given_labels
from nnet.data.targets.base import Targets


def all_rows(source: Source) -> Array:
    """Every target. A source of the user's that does not list them is read through."""
    given = given_labels(source)
    rows = as_array([source[n][1] for n in range(len(source))] if given is None else given)
    if rows.dtype.kind not in "fiub" or rows.ndim > 2:
        raise Error(
            f"each target must be a row of numbers, not {rows.dtype} of shape {rows.shape[1:]}"
        )
    return rows.reshape(len(source), -1)


@dataclass(frozen=True)
class RowTargets(Targets):
    outputs: int

    def check_source(self, source: Source, head_location: str, report: Report) -> None:
        if (
            given_labels(source) is not None
            and (width := all_rows(source).shape[1]) != self.outputs
        ):
            text = f"each image has {width} targets, and the network {self.outputs} outputs"
            report(Fault(None, text, f"add --fit-classes, or give {head_location} {width} outputs"))

    def _rows(self, targets: Any, images: int) -> Array:
        given = on_host(as_array(targets))
        fits = given.shape == (images, self.outputs) or (given.shape, self.outputs) == (
            (images,),
            1,
        )
        if not fits or given.dtype.kind not in "fiub":
            raise Error(
                f"expected targets of shape ({images}, {self.outputs}), not {given.dtype} of shape "
                f"{given.shape}"
            )
        return given.reshape(images, self.outputs)


@dataclass(frozen=True)
class LabelTargets(RowTargets):
    def encode(self, targets: Any, images: int) -> Array:
        rows = self._rows(targets, images).astype(np.float32)
        if (outside := ~((rows >= 0) & (rows <= 1))).any():
            raise Error(f"each class's target must be from 0 to 1, not {rows[outside][0]:g}")
        return rows

    def random(self, rng: "np.random.Generator", images: int) -> Array:
        return rng.integers(2, size=(images, self.outputs))


@dataclass(frozen=True, eq=False)
class MeasurementTargets(RowTargets):
    """They are standardised in float64, which a large offset needs. NaN stands for none."""

    mean: Array
    std: Array

    def exact(self, targets: Any, images: int) -> Array:
        if np.isinf(rows := self._rows(targets, images).astype(float)).any():
            raise Error("a measurement is infinite; give NaN where there is none")
        return rows

    def encode(self, targets: Any, images: int) -> Array:
        return ((self.exact(targets, images) - self.mean) / self.std).astype(np.float32)

    def random(self, rng: "np.random.Generator", images: int) -> Array:
        return rng.normal(self.mean, self.std, (images, self.outputs))
