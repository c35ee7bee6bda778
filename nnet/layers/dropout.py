"""Dropout, of elements or of whole images' branches."""

from nnet._support.errors import Error, real_number
from nnet.layers.layer import BuiltIn, register
from nnet.ops import draws
from nnet.ops.value import Value


class Dropping(BuiltIn):
    _is_random = True
    least_axes = 1

    def __init__(self, probability: float, seed: int = 0) -> None:
        super().__init__(seed)
        if not 0 <= real_number("probability", probability) < 1:
            raise Error(f"probability must be at least 0 and below 1, not {probability}")
        self.probability = float(probability)


@register("dropout")
class Dropout(Dropping):
    """In training, zeroes each element with this probability and scales up the others."""

    def __init__(self, probability: float = 0.2, seed: int = 0) -> None:
        super().__init__(probability, seed)

    def call(self, x: Value, training: bool) -> Value:
        return draws.dropout(x, self.probability) if training and self.probability else x


@register("droppath")
class DropPath(Dropping):
    """In training, zeroes each image with this probability and scales up the others. At the end of
    a residual branch, that is stochastic depth."""

    def call(self, x: Value, training: bool) -> Value:
        if not (training and self.probability):
            return x
        kept = draws.uniform((x.shape[0], *[1] * (x.ndim - 1))) >= self.probability
        return x * (kept / (1 - self.probability))
