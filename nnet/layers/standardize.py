"""Normalisation of a network's input."""

from collections.abc import Sequence

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register
from nnet.ops.elementwise import rescale
from nnet.ops.norms import standardize
from nnet.ops.value import Value, as_value

VARIANCE_FLOOR = 1e-10  # keeps a blank image finite


@register("standardize")
class Standardize(BuiltIn):
    """(x - mean) / std, with one of each for all channels or for every channel. With `per_image`,
    they are each image's own, over all its values."""

    def __init__(
        self, mean: Sequence[float] = (), std: Sequence[float] = (), per_image: bool = False
    ) -> None:
        super().__init__()
        self.mean, self.std = checks.numbers("mean", mean), checks.numbers("std", std)
        self.per_image = bool(per_image)
        if not all(deviation > 0 for deviation in self.std):
            raise Error("std must be above 0")

    @property
    def awaits_moments(self) -> bool:
        return not (self.per_image or self.mean or self.std)

    def output_shape(self, shape: Shape) -> Shape:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (0, 1, shape[-1]):
                raise Error(f"{name} has {len(values)} numbers, for {shape[-1]} channels")
        return shape

    def call(self, x: Value) -> Value:
        if self.per_image:
            rows = x.reshape(x.shape[0], x.size // x.shape[0])
            return standardize(rows, VARIANCE_FLOOR).reshape(x.shape)
        scale = np.full(x.shape[-1], 1 / np.array(self.std or (1,)))
        return rescale(x, as_value(scale), as_value(-np.array(self.mean or (0,)) * scale))
