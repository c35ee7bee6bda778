"""The part of a recipe that says where the data is, and how it is split, ordered and loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nnet._support.arrays import Shape
from nnet._support.errors import Report, refuse
from nnet._support.files import PathLike
from nnet.data.augment import Augmentation
from nnet.data.dataset import Dataset, open_data
from nnet.data.sources.reading import NO_KEYS, Keys


@dataclass(frozen=True)
class DataRecipe:
    location: str | None
    targets: str  # the kind that is read; see open_data
    first_label: int
    valid_fraction: float | None
    valid_group: str | None
    sampler: str  # a name, or a file of indices
    sample_weights: str | None
    augment: Augmentation
    size_factor: float  # the most that a training image's sides are scaled by; 1 for not at all
    damaged: str
    max_damaged: int | None
    cache_mb: float
    workers: int | None
    keys: Keys = NO_KEYS

    def open(
        self,
        location: PathLike,
        names: Sequence[str] | None,
        shape: Shape,
        report: Report = refuse,
        **options: Any,
    ) -> Dataset:
        options = {"targets": self.targets, "valid_group": self.valid_group, **options}
        return open_data(
            location,
            names,
            valid_fraction=self.valid_fraction,
            first_label=self.first_label,
            shape=shape,
            **vars(self.keys),
            _report=report,
            **options,
        )
