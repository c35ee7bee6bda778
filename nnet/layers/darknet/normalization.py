"""Local response normalisation."""

from nnet import ops
from nnet._support.errors import Error, real_number
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register
from nnet.ops.value import Value


@register("normalization")
class Normalization(BuiltIn):
    """x * (kappa + alpha * Q) ** -beta, where Q sums x² over `size` neighbouring channels.

    As in Darknet, whose weights depend on it, every Q lacks the square of channel size // 2.
    """

    def __init__(
        self, size: int = 5, alpha: float = 1e-4, beta: float = 0.75, kappa: float = 1.0
    ) -> None:
        super().__init__()
        self.size = checks.side("size", size)
        if not real_number("kappa", kappa) > 0:
            raise Error(f"kappa must be above 0, not {kappa}")
        self.alpha = real_number("alpha", alpha)
        self.beta = real_number("beta", beta)
        self.kappa = float(kappa)

    def call(self, x: Value) -> Value:
        squares, channels, lost = x * x, x.shape[-1], self.size // 2
        before, after = (min(reach, channels - 1) for reach in ((self.size - 1) // 2, lost))
        padded = ops.pad(squares, [(0, 0)] * (x.ndim - 1) + [(before, after)])
        sums = sum(padded[..., start : start + channels] for start in range(before + after + 1))
        if lost < channels:
            sums = sums - squares[..., lost : lost + 1]
        return x * (self.kappa + self.alpha * sums) ** -self.beta
