"""Targets that are no classes, of which only the loss tells."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nnet._support.arrays import Array, as_array
from nnet._support.errors import Error, Report, warn
from nnet.data import Batch
from nnet.data.sources import Source
from nnet.layers import Cost
from nnet.tasks.base import Choice, Details
from nnet.tasks.classify import Classify
from nnet.vision.preprocess import full_scale

DARKEST_PIXELS = 32  # a whole batch of real images has brighter ones


@dataclass(frozen=True)
class Regress(Classify):
    """`classes` counts the output's numbers. `gives_images` if they are a map, or as many as the
    input's."""

    gives_images: bool = False
    pixel_range: float | None = None

    def check_labels(self, source: Source, outputs: str, report: Report) -> None:
        pass

    def encode(self, targets: ArrayLike, images: int) -> Array:
        given, needed = as_array(targets), self.classes if isinstance(self.head, Cost) else 0
        fits = given.shape[:1] == (images,) and needed * images in (0, given.size)
        if not fits or given.dtype.kind not in "fiub":
            each = f" of {needed} numbers" * bool(needed)
            raise Error(
                f"expected {images} targets{each}, not {given.dtype} of shape {given.shape}"
            )
        if needed:
            self._check_layout(given.shape[1:])
        if needed > 1 and given.dtype.kind == "u":
            return self._as_pixels(given)
        return given.astype(np.float32, copy=False)

    def _as_pixels(self, given: Array) -> Array:
        """Unsigned targets are scaled, as an autoencoder's need to be."""
        # Masks and other 8-bit targets may stand beside inputs of more bits.
        is_narrower = (self.pixel_range or 0) > np.iinfo(given.dtype).max
        scale = full_scale(given.dtype, None if is_narrower else self.pixel_range)
        largest, are_images = int(given.max()), self.gives_images or given.ndim > 2
        taken = f"{given.dtype} targets are taken as pixels and divided by {scale:,.0f}"
        fix = "to learn them as they are, convert them to floats"
        if not are_images:
            warn(f"{taken}; {fix}")
        elif 0 < largest < min(DARKEST_PIXELS, scale / 8):
            warn(f"{taken}, but these are as small as a mask's class numbers; {fix}")
        return given / np.float32(scale)

    def check_choice(self, choice: Choice) -> None:
        if choice.threshold is not None:
            warn("this network predicts numbers and no scores, so the threshold has no effect")

    def random_targets(self, rng: "np.random.Generator", images: int) -> Array:
        return rng.random((images, self.classes))

    def scores(self, source: Source) -> "LossScores":
        return LossScores(self)

    def record(
        self, output: Array, image: Any, names: Sequence[str] | None, choice: Choice
    ) -> dict[str, Any]:
        return {"predictions": [], "output": output.tolist()}


@dataclass
class LossScores:
    task: Regress | None = field(repr=False)
    images: int = 0
    loss: float = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"task": None}

    def add(self, outputs: Array, batch: Batch) -> None:
        assert self.task is not None
        _, losses = self.task.head._judge(outputs, self.task.encode(batch.targets, len(outputs)))
        self.images += len(outputs)
        self.loss += float(np.sum(losses, dtype=float))

    def merge(self, other: Self) -> None:
        self.images, self.loss = self.images + other.images, self.loss + other.loss

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]:
        return {"images": self.images, "loss": self.loss / self.images}

    def details(self, names: Sequence[str] | None) -> Details:
        return Details()
