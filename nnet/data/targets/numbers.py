"""Numbers for each image: a single one, a row, or a map."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnet._support.arrays import Array, Shape, as_array
from nnet._support.errors import Error, Fault, Place, Report, printable, warn
from nnet.data.augment import Augment
from nnet.data.dataset import Dataset
from nnet.data.loader import Loader, augmentation_of
from nnet.data.sources.tables import NUMBER
from nnet.data.targets.base import Targets, check_layout, rows_of
from nnet.vision.preprocess import full_scale

DARKEST_PIXELS = 32  # a whole batch of real images has brighter ones


@dataclass(frozen=True)
class NumberTargets(Targets):
    outputs: int
    layout: Shape  # of the head's input, for one image
    match_outputs: bool  # there is a target for each output; a user's loss may take any shape
    are_images: bool = False  # the outputs are a map, or as many as the input's
    pixel_range: float | None = None

    @property
    def are_maps(self) -> bool:
        return math.prod(self.layout[:-1]) > 1

    def check_names(self, dataset: Dataset, are_given: bool, report: Report) -> None:
        """Files give labels as classes, whose numbers may not be the numbers that were written."""
        names, place = dataset.names or [], Place(printable(dataset.location or "the data"))
        misread = [
            (name, rank)
            for rank, name in enumerate(names)
            if NUMBER.fullmatch(name) and float(name.replace(",", ".")) != rank
        ]
        if misread:
            text = (
                "its labels are read as names of classes, so this network would learn "
                f"{printable(misread[0][0])} as {misread[0][1]}"
            )
            fix = (
                "files can give it whole numbers only, in a table or a list. For other numbers, "
                "use --task regress"
            )
            report(Fault(place, text, fix))
        elif len(names) > 2 and not all(map(NUMBER.fullmatch, names)):
            shown = ", ".join(f"'{printable(name)}' as {n}" for n, name in enumerate(names[:3]))
            warn(f"{place}: this network predicts a number, and takes {shown}")

    def check_loader(self, loader: Loader) -> None:
        augment, rows = augmentation_of(loader), rows_of(loader.source)
        if self.are_maps and isinstance(augment, Augment) and augment.moving_keys:
            raise augment.cannot_move("targets, which are maps")
        if self.match_outputs and rows is not None and rows.dtype.kind == "u" and rows.max() == 1:
            raise Error(
                f"{rows.dtype} targets are scaled like pixels, but these are rows of 0 and 1; "
                "convert them to floats"
            )

    def encode(self, targets: Any, images: int) -> Array:
        given, needed = as_array(targets), self.outputs if self.match_outputs else 0
        fits = given.shape[:1] == (images,) and needed * images in (0, given.size)
        if not fits or given.dtype.kind not in "fiub":
            each = f" of {needed} numbers" * bool(needed)
            raise Error(
                f"expected {images} targets{each}, not {given.dtype} of shape {given.shape}"
            )
        if needed:
            check_layout(given.shape[1:], self.layout)
        if needed > 1 and given.dtype.kind == "u":
            return self._as_pixels(given)
        return given.astype(np.float32, copy=False)

    def _as_pixels(self, given: Array) -> Array:
        """Unsigned targets are scaled, as an autoencoder's need to be."""
        # Masks and other 8-bit targets may stand beside inputs of more bits.
        is_narrower = (self.pixel_range or 0) > np.iinfo(given.dtype).max
        scale = full_scale(given.dtype, None if is_narrower else self.pixel_range)
        largest, are_images = int(given.max()), self.are_images or given.ndim > 2
        taken = f"{given.dtype} targets are taken as pixels and divided by {scale:,.0f}"
        fix = "to learn them as they are, convert them to floats"
        if not are_images:
            warn(f"{taken}; {fix}")
        elif 0 < largest < min(DARKEST_PIXELS, scale / 8):
            warn(f"{taken}, but these are as small as a mask's class numbers; {fix}")
        return given / np.float32(scale)

    def random(self, rng: "np.random.Generator", images: int) -> Array:
        return rng.random((images, self.outputs))
