"""The sizes of the modern networks, which nnet's and PyTorch's versions share."""

from typing import NamedTuple


class Job(NamedTuple):
    batch: int
    side: int
    classes: int
    labels_each_pixel: bool = False


JOBS = {
    "vit": Job(16, 224, 1000),
    "convnext": Job(16, 224, 1000),
    "unet": Job(8, 128, 21, labels_each_pixel=True),
    "mobilenetv3": Job(16, 224, 1000),
}
LEARNING_RATE, DECAY = 1e-4, 0.05

# ViT-Tiny
PATCH, VIT_WIDTH, VIT_HEADS, VIT_DEPTH = 16, 192, 3, 12

# ConvNeXt-Atto: each stage's channels and blocks
CONVNEXT_STAGES = (40, 2), (80, 2), (160, 6), (320, 2)

UNET_WIDTHS, UNET_GROUPS = (32, 64, 128, 256), 8


class Bottleneck(NamedTuple):
    size: int
    inner: int
    outputs: int
    squeezed: int  # the channels of its squeeze and excitation, if it has that
    activation: str
    stride: int


# MobileNetV3-Large
BOTTLENECKS = (
    Bottleneck(3, 16, 16, 0, "relu", 1),
    Bottleneck(3, 64, 24, 0, "relu", 2),
    Bottleneck(3, 72, 24, 0, "relu", 1),
    Bottleneck(5, 72, 40, 24, "relu", 2),
    Bottleneck(5, 120, 40, 32, "relu", 1),
    Bottleneck(5, 120, 40, 32, "relu", 1),
    Bottleneck(3, 240, 80, 0, "hardswish", 2),
    Bottleneck(3, 200, 80, 0, "hardswish", 1),
    Bottleneck(3, 184, 80, 0, "hardswish", 1),
    Bottleneck(3, 184, 80, 0, "hardswish", 1),
    Bottleneck(3, 480, 112, 120, "hardswish", 1),
    Bottleneck(3, 672, 112, 168, "hardswish", 1),
    Bottleneck(5, 672, 160, 168, "hardswish", 2),
    Bottleneck(5, 960, 160, 240, "hardswish", 1),
    Bottleneck(5, 960, 160, 240, "hardswish", 1),
)
