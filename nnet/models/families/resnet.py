"""ResNet (He et al., 2015) and ResNeXt (Xie et al., 2016), with the deep stems of He et al.,
2018."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from nnet.layers import Activation, AvgPool, LocalAvgPool, MaxPool
from nnet.models.families.base import Config, Ends, family
from nnet.models.families.parts import Parts

DEPTHS = {
    "10": (1, 1, 1, 1), "14": (1, 1, 1, 1), "18": (2, 2, 2, 2), "26": (2, 2, 2, 2),
    "34": (3, 4, 6, 3), "50": (3, 4, 6, 3), "101": (3, 4, 23, 3), "152": (3, 8, 36, 3),
    "200": (3, 24, 36, 3),
}  # fmt: skip
WITHOUT_BOTTLENECKS = "10", "18", "34"
# By the letter after the depth: the stem's kind and width, and whether projections pool first.
STEMS = {
    "": ("", 64, False), "c": ("deep", 32, False), "d": ("deep", 32, True),
    "s": ("deep", 64, False), "t": ("deep_tiered", 32, True),
}  # fmt: skip
TIMM_NAMES = rf"(wide_)?resne(?:t|xt)({'|'.join(DEPTHS)})([cdst]?)(?:_([0-9]+)x([0-9]+)d|_2)?"
LEARNING_RATE = 2e-3


class Unit(NamedTuple):
    """A convolution and its batch norm."""

    conv: str
    norm: str
    filters: int
    size: int = 1
    stride: int = 1
    groups: int = 1

    def __call__(self, parts: Parts, x: Any) -> Any:
        conv = parts.conv(self.conv, self.filters, self.size, self.stride, groups=self.groups)
        return parts.batch_norm(self.norm)(conv(x))


def block(
    parts: Parts, x: Any, units: Sequence[Unit], projection: Unit, activation: str, pools: bool
) -> Any:
    y = x
    for unit in units[:-1]:
        y = Activation(activation)(unit(parts, y))
    y = units[-1](parts, y)
    if projection.stride > 1 and pools:
        x = projection._replace(stride=1)(parts, LocalAvgPool(2)(x))
    elif projection.stride > 1 or x.shape[-1] != projection.filters:
        x = projection(parts, x)
    return Activation(activation)(y + x)


def timm_arguments(config: Config) -> dict[str, Any]:
    name = re.fullmatch(TIMM_NAMES, config.architecture)
    assert name is not None
    is_wide, depth, letter, groups, group_width = name.groups()
    stem_type, stem_width, avg_down = STEMS[letter]
    arguments = config.arguments(
        layers=DEPTHS[depth],
        channels=(64, 128, 256, 512),
        cardinality=int(groups or 1),
        base_width=int(group_width or (128 if is_wide else 64)),
        stem_type=stem_type,
        stem_width=stem_width,
        avg_down=avg_down,
    )
    config.choice("stem_type", arguments["stem_type"], ("", "deep", "deep_tiered"))
    return arguments | {"has_bottlenecks": depth not in WITHOUT_BOTTLENECKS}


@family("ResNet, ResNeXt", "timm", TIMM_NAMES, LEARNING_RATE)
def timm_resnet(parts: Parts, config: Config, x: Any) -> Ends:
    own, stem = timm_arguments(config), [Unit("conv1", "bn1", 64, 7, 2)]
    if own["stem_type"]:
        width = own["stem_width"]
        first = 3 * (width // 4) if own["stem_type"] == "deep_tiered" else width
        stem = [Unit("conv1.0", "conv1.1", first, 3, 2), Unit("conv1.3", "conv1.4", width, 3)]
        stem.append(Unit("conv1.6", "bn1", 2 * width, 3))
    for unit in stem:
        x = Activation("relu")(unit(parts, x))
    maps, x = [x], MaxPool(3, 2, padding=2)(x)
    groups, pools = own["cardinality"], bool(own["avg_down"])
    for stage, (depth, width) in enumerate(zip(own["layers"], own["channels"], strict=True)):
        inner = width * own["base_width"] // 64 * groups
        for number in range(depth):
            name, stride = f"layer{stage + 1}.{number}", 2 if stage and not number else 1
            plan = [(width, 3, stride, 1), (width, 3, 1, 1)]
            if own["has_bottlenecks"]:
                plan = [(inner, 1, 1, 1), (inner, 3, stride, groups), (4 * width, 1, 1, 1)]
            units = [Unit(f"{name}.conv{n}", f"{name}.bn{n}", *p) for n, p in enumerate(plan, 1)]
            conv, norm = (f"{name}.downsample.{n + pools}" for n in (0, 1))
            x = block(parts, x, units, Unit(conv, norm, plan[-1][0], 1, stride), "relu", pools)
        maps.append(x)
    embedding = AvgPool()(x)
    return Ends(maps, embedding, parts.classifier("fc", config.classes, embedding))


@family("ResNet", "transformers", "resnet", LEARNING_RATE)
def transformers_resnet(parts: Parts, config: Config, x: Any) -> Ends:
    own = config.arguments(
        embedding_size=64,
        hidden_sizes=(256, 512, 1024, 2048),
        depths=(3, 4, 6, 3),
        layer_type="bottleneck",
        hidden_act="relu",
        downsample_in_first_stage=False,
        downsample_in_bottleneck=False,
    )
    is_basic = config.choice("layer_type", own["layer_type"], ("basic", "bottleneck")) == "basic"
    activation = config.choice("hidden_act", own["hidden_act"], ["relu"])

    def unit(name: str, *plan: int) -> Unit:
        name = parts.prefix("resnet") + name
        return Unit(f"{name}.convolution", f"{name}.normalization", *plan)

    x = Activation(activation)(unit("embedder.embedder", own["embedding_size"], 7, 2)(parts, x))
    maps, x = [x], MaxPool(3, 2, padding=2)(x)
    for stage, (depth, width) in enumerate(zip(own["depths"], own["hidden_sizes"], strict=True)):
        for number in range(depth):
            name = f"encoder.stages.{stage}.layers.{number}"
            stride = 2 if not number and (stage or own["downsample_in_first_stage"]) else 1
            early, late = (stride, 1) if own["downsample_in_bottleneck"] else (1, stride)
            plan = [(width // 4, 1, early), (width // 4, 3, late), (width, 1, 1)]
            plan = [(width, 3, stride), (width, 3, 1)] if is_basic else plan
            units = [unit(f"{name}.layer.{n}", *each) for n, each in enumerate(plan)]
            x = block(
                parts, x, units, unit(f"{name}.shortcut", width, 1, stride), activation, False
            )
        maps.append(x)
    embedding = AvgPool()(x)
    return Ends(maps, embedding, parts.classifier("classifier.1", config.classes, embedding))
