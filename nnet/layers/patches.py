"""The layers that turn a map of patches into a transformer's tokens, and back."""

import numpy as np

from nnet import ops
from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error
from nnet.ir.operations import Pair
from nnet.ir.parameter import Parameter
from nnet.layers import checks
from nnet.layers.layer import BuiltIn, register
from nnet.ops.value import Value, as_value


@register("patch_tokens")
class PatchTokens(BuiltIn):
    """From (N, H, W, C) to (N, 1 + H * W, C): a class token and the patches, each plus its
    position.

    The positions are learned for a `grid` of patches, and resized bicubically for any other: as
    Pillow does with `antialias`, and else as PyTorch does by default.
    """

    def __init__(self, grid: Pair, antialias: bool = False) -> None:
        super().__init__()
        self.grid, self.antialias = checks.pair("grid", grid), bool(antialias)

    def output_shape(self, shape: Shape) -> Shape:
        images, height, width, channels = checks.images(shape)
        return images, 1 + height * width, channels

    def parameter_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"token": shape[-1:], "positions": (1 + self.grid[0] * self.grid[1], shape[-1])}

    def build(self, rng: "np.random.Generator", shape: Shape) -> None:
        for name, own in self.parameter_shapes(shape).items():
            self.parameters[name] = Parameter(0.02 * rng.standard_normal(own, np.float32), "bias")

    def call(self, x: Value) -> Value:
        images, height, width, channels = checks.images(x.shape)
        token, positions = (as_value(self.parameters[name]) for name in ("token", "positions"))
        places, (rows, columns) = positions[1:], self.grid
        if (height, width) != self.grid:
            down = as_value(cubic_weights(rows, height, self.antialias))
            across = as_value(cubic_weights(columns, width, self.antialias))
            # Stacks of matrices are multiplied in float32, whatever the precision.
            places = down @ places.reshape(1, rows, columns * channels)
            places = across @ places.reshape(height, columns, channels)
        patches = x.reshape(images, height * width, channels) + places.reshape(-1, channels)
        first = ops.broadcast_to(token + positions[0], (images, 1, channels))
        return ops.concatenate([first, patches], 1)


@register("token_map")
class TokenMap(BuiltIn):
    """The patches' tokens without the class token, in the shape of the map that they came from."""

    def __init__(self) -> None:
        super().__init__()

    def output_shape(self, shape: Shape, patches: Shape) -> Shape:
        images, height, width, _ = checks.images(patches)
        if len(shape) != 3 or shape[1] != 1 + height * width:
            raise Error(f"expected a class token and {height}x{width} patches, not {shape}")
        return images, height, width, shape[-1]

    def call(self, tokens: Value, patches: Value) -> Value:
        return tokens[:, 1:].reshape(self.output_shape(tokens.shape, patches.shape))


def cubic_weights(before: int, after: int, antialias: bool) -> Array:
    """The matrix (after, before) that resizes one axis by Keys's cubic kernel."""
    step = before / after
    sharpness, reach = (-0.5, max(step, 1)) if antialias else (-0.75, 1)
    centres, taps = (np.arange(after) + 0.5) * step - 0.5, np.arange(-2, before + 2)
    d = np.abs(centres[:, None] - taps) / reach
    near = ((sharpness + 2) * d - (sharpness + 3)) * d * d + 1
    weights = np.where(d < 1, near, sharpness * (((d - 5) * d + 8) * d - 4)) * (d < 2)
    inside = weights[:, 2:-2].copy()
    if not antialias:  # taps beyond an end repeat its pixel
        inside[:, 0] += weights[:, :2].sum(1)
        inside[:, -1] += weights[:, -2:].sum(1)
    return inside / inside.sum(1, keepdims=True)
