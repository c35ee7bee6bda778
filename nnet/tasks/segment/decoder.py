"""The layers that lead from a backbone's maps back to a score for each pixel."""

from typing import Any

from nnet.layers import Conv, Route, Upsample
from nnet.layers.sizing import Enlarge
from nnet.tasks.heads import Backbone, conv_unit

WIDTHS = 128, 64, 32, 32  # of the levels, from the coarsest on


def decoder(backbone: Backbone, classes: int) -> Any:
    """A U-Net's way up, which joins each finer map in turn. A transformer has no finer ones, and
    gets two plain doublings."""
    *finer, x = backbone.maps
    x = conv_unit(x, WIDTHS[0], 1)  # the last map may have thousands of channels
    for level, skip in enumerate(reversed(finer)):
        x = conv_unit(
            Route()(Enlarge(repeats=True)(x, skip), skip), WIDTHS[min(level, len(WIDTHS) - 1)]
        )
    for width in () if finer else WIDTHS[1:3]:
        x = conv_unit(Upsample(2, mode="bilinear")(x), width)
    return Enlarge()(Conv(classes)(x), backbone.image)
