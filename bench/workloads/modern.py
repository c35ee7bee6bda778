"""Four modern networks, written with nnet's public interface only."""

from collections.abc import Callable
from typing import Any

import numpy as np

import nnet
from bench.workloads import shapes
from nnet import ops
from nnet.layers import (
    Activation,
    Attention,
    AvgPool,
    BatchNorm,
    Conv,
    GroupNorm,
    LayerNorm,
    Linear,
    MaxPool,
    Sequential,
)


def perceptron(width: int) -> Sequential:
    return Sequential(LayerNorm(), Linear(4 * width), ops.gelu, Linear(width))


class TransformerBlock(nnet.Layer):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.attend, self.think = LayerNorm(), Attention(heads), perceptron(width)

    def call(self, x: Any) -> Any:
        x = x + self.attend(self.norm(x))
        return x + self.think(x)


class VisionTransformer(nnet.Layer):
    def __init__(self, classes: int) -> None:
        super().__init__()
        width, heads = shapes.VIT_WIDTH, shapes.VIT_HEADS
        self.patches = Conv(width, shapes.PATCH, shapes.PATCH)
        self.blocks = Sequential(*(TransformerBlock(width, heads) for _ in range(shapes.VIT_DEPTH)))
        self.norm, self.head = LayerNorm(), Linear(classes)

    def build(self, rng: np.random.Generator, shape: tuple[int, ...]) -> None:
        tokens = 1 + (shape[1] // shapes.PATCH) * (shape[2] // shapes.PATCH)
        self.token = nnet.Parameter(rng.normal(0, 0.02, (1, shapes.VIT_WIDTH)))
        self.places = nnet.Parameter(rng.normal(0, 0.02, (tokens, shapes.VIT_WIDTH)))

    def call(self, x: Any) -> Any:
        x = self.patches(x).reshape(x.shape[0], -1, shapes.VIT_WIDTH)
        x = ops.concatenate([ops.broadcast_to(self.token, x[:, :1].shape), x], axis=1)
        return self.head(self.norm(self.blocks(x + self.places)[:, 0]))


class ConvNeXtBlock(nnet.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix, self.think = Conv(width, 7, padding=3, groups=width), perceptron(width)

    def build(self, rng: np.random.Generator, shape: tuple[int, ...]) -> None:
        self.gain = nnet.Parameter(np.full(shape[-1], 0.1), role="bias")

    def call(self, x: Any) -> Any:
        return x + self.gain * self.think(self.mix(x))


class ConvNeXt(nnet.Layer):
    def __init__(self, classes: int) -> None:
        super().__init__()
        parts: list[nnet.Layer] = []
        for width, blocks in shapes.CONVNEXT_STAGES:
            parts += [LayerNorm(), Conv(width, 2, 2)] if parts else [Conv(width, 4, 4), LayerNorm()]
            parts += [ConvNeXtBlock(width) for _ in range(blocks)]
        self.body, self.norm, self.head = Sequential(*parts), LayerNorm(), Linear(classes)

    def call(self, x: Any) -> Any:
        return self.head(self.norm(self.body(x).mean((1, 2))))


def two_convolutions(width: int) -> Sequential:
    def one() -> list[Any]:
        return [Conv(width, 3, padding=1, bias=False), GroupNorm(shapes.UNET_GROUPS), ops.silu]

    return Sequential(*one(), *one())


class UNet(nnet.Layer):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.down = [two_convolutions(width) for width in shapes.UNET_WIDTHS]
        self.up = [two_convolutions(width) for width in shapes.UNET_WIDTHS[-2::-1]]
        self.pool, self.head = MaxPool(2), Conv(classes)

    def call(self, x: Any) -> Any:
        skips = []
        for part in self.down[:-1]:
            skips.append(part(x))
            x = self.pool(skips[-1])
        x = self.down[-1](x)
        for part, skip in zip(self.up, reversed(skips), strict=True):
            x = part(ops.concatenate([ops.resize(x, skip.shape[1:3]), skip], axis=-1))
        return self.head(x)


def normed(
    width: int, activation: str, size: int = 1, stride: int = 1, groups: int = 1
) -> Sequential:
    conv = Conv(width, size, stride, size // 2, groups=groups, bias=False)
    return Sequential(conv, BatchNorm(), Activation(activation))


class Excite(nnet.Layer):
    def __init__(self, width: int, squeezed: int) -> None:
        super().__init__()
        self.gate = Sequential(AvgPool(), Conv(squeezed), ops.relu, Conv(width), ops.hardsigmoid)

    def call(self, x: Any) -> Any:
        return x * self.gate(x)


class Bottleneck(nnet.Layer):
    def __init__(self, inputs: int, shape: shapes.Bottleneck) -> None:
        super().__init__()
        size, inner, outputs, squeezed, activation, stride = shape
        self.branch = Sequential(
            *([normed(inner, activation)] if inner != inputs else []),
            normed(inner, activation, size, stride, groups=inner),
            *([Excite(inner, squeezed)] if squeezed else []),
            normed(outputs, "linear"),
        )

    def call(self, x: Any) -> Any:
        y = self.branch(x)
        return x + y if x.shape == y.shape else y


class MobileNetV3(nnet.Layer):
    def __init__(self, classes: int) -> None:
        super().__init__()
        inputs = [16, *(shape.outputs for shape in shapes.BOTTLENECKS[:-1])]
        blocks = map(Bottleneck, inputs, shapes.BOTTLENECKS)
        self.body = Sequential(normed(16, "hardswish", 3, 2), *blocks, normed(960, "hardswish"))
        self.head = Sequential(Linear(1280), ops.hardswish, Linear(classes))

    def call(self, x: Any) -> Any:
        return self.head(self.body(x).mean((1, 2)))


MODELS: dict[str, Callable[[int], nnet.Layer]] = {
    "vit": VisionTransformer,
    "convnext": ConvNeXt,
    "unet": UNet,
    "mobilenetv3": MobileNetV3,
}
