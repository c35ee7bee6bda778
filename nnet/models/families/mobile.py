"""MobileNetV3 (Howard et al., 2019) and EfficientNet (Tan and Le, 2019): inverted residuals with
squeeze and excitation. The variants called tf_ pad as TensorFlow does."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from nnet.layers import Activation, AvgPool, ScaleChannels
from nnet.layers.sizing import SamePadding
from nnet.models.families.base import Config, Ends, family
from nnet.models.families.parts import Parts

LEARNING_RATE = 1e-3


class Block(NamedTuple):
    filters: int
    size: int
    stride: int
    expansion: float
    activation: str
    squeezes: bool = True


def stage(
    filters: int, size: int, stride: int, expansions: Sequence[float], *more: Any
) -> list[Block]:
    return [Block(filters, size, 1 if n else stride, e, *more) for n, e in enumerate(expansions)]


MOBILENETS = {
    "large": [
        stage(16, 3, 1, [1], "relu", False),
        stage(24, 3, 2, [4, 3], "relu", False),
        stage(40, 5, 2, [3, 3, 3], "relu"),
        stage(80, 3, 2, [6, 2.5, 2.3, 2.3], "hardswish", False),
        stage(112, 3, 1, [6, 6], "hardswish"),
        stage(160, 5, 2, [6, 6, 6], "hardswish"),
    ],
    "small": [
        stage(16, 3, 2, [1], "relu"),
        stage(24, 3, 2, [4.5, 3.67], "relu", False),
        stage(40, 5, 2, [4, 6, 6], "hardswish"),
        stage(48, 5, 1, [3, 3], "hardswish"),
        stage(96, 5, 2, [6, 6, 6], "hardswish"),
    ],
}
# Each stage's filters, size, stride and depth in B0; and each model's factors of width and depth.
EFFICIENTNET = (
    (16, 3, 1, 1), (24, 3, 2, 2), (40, 5, 2, 2), (80, 3, 2, 3), (112, 5, 1, 3), (192, 5, 2, 4),
    (320, 3, 1, 1),
)  # fmt: skip
SCALES = {
    "b0": (1, 1), "b1": (1, 1.1), "b2": (1.1, 1.2), "b3": (1.2, 1.4), "b4": (1.4, 1.8),
    "b5": (1.6, 2.2), "b6": (1.8, 2.6), "b7": (2, 3.1), "b8": (2.2, 3.6), "l2": (4.3, 5.3),
}  # fmt: skip
MOBILENET_NAMES = r"(?:tf_)?mobilenetv3_(large|small)_([0-9]{3}|150d)"


def rounded(channels: float) -> int:
    """The nearest multiple of 8 that loses no more than a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * channels)


def deepened(blocks: Sequence[Block], factor: float) -> list[Block]:
    """A stage of more blocks. Each run of one expansion gets its share, from the last run on."""
    runs = [list(run) for _, run in groupby(blocks, lambda block: block.expansion)]
    before, after, later = len(blocks), math.ceil(len(blocks) * factor), list[Block]()
    for run in reversed(runs):
        count = max(1, round(len(run) / before * after))
        before, after = before - len(run), after - count
        later = [run[0], *[run[0]._replace(stride=1)] * (count - 1), *later]
    return later


@dataclass(frozen=True)
class Builder:
    parts: Parts
    pads_same: bool
    eps: float
    is_mobilenet: bool

    @classmethod
    def of(cls, parts: Parts, config: Config, **others: Any) -> "Builder":
        is_tf = config.architecture.startswith("tf_")
        own = config.arguments(pad_type="same" * is_tf, bn_eps=1e-3 if is_tf else 1e-5, **others)
        padding = config.choice("pad_type", own["pad_type"], ("", "same"))
        return cls(parts, padding == "same", own["bn_eps"], "mobilenet" in config.architecture)

    def unit(
        self,
        x: Any,
        conv: str,
        norm: str,
        filters: int,
        size: int = 1,
        stride: int = 1,
        groups: int = 1,
    ) -> Any:
        padding = size // 2
        if self.pads_same and stride > 1:
            x, padding = SamePadding(size, stride)(x), 0
        x = self.parts.conv(conv, filters, size, stride, padding=padding, groups=groups)(x)
        return self.parts.batch_norm(norm, self.eps)(x)

    def excited(self, x: Any, name: str, inputs: int) -> Any:
        width, inner, gate = round(inputs / 4), "swish", "logistic"
        if self.is_mobilenet:
            width, inner, gate = rounded(x.shape[-1] / 4), "relu", "hardsigmoid"
        y = self.parts.conv(f"{name}.conv_reduce", width, bias=True)(AvgPool()(x))
        y = self.parts.conv(f"{name}.conv_expand", x.shape[-1], bias=True)(Activation(inner)(y))
        return ScaleChannels()(Activation(gate)(y), x)

    def block(self, x: Any, name: str, plan: Block, filters: int) -> Any:
        y, inputs, norms = x, x.shape[-1], (f"{name}.bn{number}" for number in (1, 2, 3))
        if expands := plan.expansion != 1:
            y = self.unit(y, f"{name}.conv_pw", next(norms), rounded(inputs * plan.expansion))
            y = Activation(plan.activation)(y)
        width = y.shape[-1]
        y = self.unit(y, f"{name}.conv_dw", next(norms), width, plan.size, plan.stride, width)
        y = Activation(plan.activation)(y)
        y = self.excited(y, f"{name}.se", inputs) if plan.squeezes else y
        y = self.unit(y, f"{name}.conv_pwl" if expands else f"{name}.conv_pw", next(norms), filters)
        return y + x if plan.stride == 1 and filters == inputs else y

    def maps(self, x: Any, stages: Sequence[Sequence[Block]], width: float) -> Iterator[Any]:
        """The map before each halving, and the last."""
        for number, blocks in enumerate(stages):
            if blocks[0].stride > 1:
                yield x
            for place, plan in enumerate(blocks):
                x = self.block(x, f"blocks.{number}.{place}", plan, rounded(plan.filters * width))
        yield x


@family("MobileNetV3", "timm", MOBILENET_NAMES, LEARNING_RATE)
def mobilenet(parts: Parts, config: Config, x: Any) -> Ends:
    name = re.fullmatch(MOBILENET_NAMES, config.architecture)
    assert name is not None
    size, width, depth = name[1], int(name[2][:3]) / 100, 1.2 if name[2] == "150d" else 1
    net = Builder.of(parts, config, depth_multiplier=depth)
    depth = config.timm_arguments.get("depth_multiplier", depth)
    stem, stages = (
        16 if width < 0.75 else rounded(16 * width),
        [deepened(s, depth) for s in MOBILENETS[size]],
    )
    x = Activation("hardswish")(net.unit(x, "conv_stem", "bn1", stem, 3, 2))
    *maps, x = net.maps(x, stages, width)
    for last in (f"blocks.{len(stages)}.{number}" for number in range(math.ceil(depth))):
        x = net.unit(x, f"{last}.conv", f"{last}.bn1", rounded(6 * stages[-1][-1].filters * width))
        x = Activation("hardswish")(x)
    widened = parts.linear("conv_head", 1280 if size == "large" else 1024)(AvgPool()(x))
    embedding = Activation("hardswish")(widened)
    return Ends([*maps, x], embedding, parts.classifier("classifier", config.classes, embedding))


@family("EfficientNet", "timm", rf"(tf_)?efficientnet_({'|'.join(SCALES)})", LEARNING_RATE)
def efficientnet(parts: Parts, config: Config, x: Any) -> Ends:
    (width, depth), net = SCALES[config.architecture[-2:]], Builder.of(parts, config)
    stages = [
        stage(filters, size, stride, [6 if number else 1] * math.ceil(count * depth), "swish")
        for number, (filters, size, stride, count) in enumerate(EFFICIENTNET)
    ]
    x = Activation("swish")(net.unit(x, "conv_stem", "bn1", rounded(32 * width), 3, 2))
    *maps, x = net.maps(x, stages, width)
    x = Activation("swish")(net.unit(x, "conv_head", "bn2", rounded(1280 * width)))
    embedding = AvgPool()(x)
    return Ends([*maps, x], embedding, parts.classifier("classifier", config.classes, embedding))
