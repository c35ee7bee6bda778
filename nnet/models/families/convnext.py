"""ConvNeXt (Liu et al., 2022)."""

from typing import Any

from nnet.layers import Activation, AvgPool
from nnet.layers.layer_scale import LayerScale
from nnet.models.families.base import Config, Ends, family
from nnet.models.families.parts import Parts

# Each stage's depth, and the first stage's width, which doubles in each of the others.
SIZES = {
    "atto": ((2, 2, 6, 2), 40), "femto": ((2, 2, 6, 2), 48), "pico": ((2, 2, 6, 2), 64),
    "nano": ((2, 2, 8, 2), 80), "tiny": ((3, 3, 9, 3), 96), "small": ((3, 3, 27, 3), 96),
    "base": ((3, 3, 27, 3), 128), "large": ((3, 3, 27, 3), 192), "xlarge": ((3, 3, 27, 3), 256),
    "xxlarge": ((3, 4, 30, 3), 384),
}  # fmt: skip


def block(parts: Parts, name: str, x: Any, own: dict[str, Any]) -> Any:
    width = x.shape[-1]
    y = parts.conv(f"{name}.conv_dw", width, own["kernel_sizes"], groups=width, bias=True)(x)
    y = parts.layer_norm(f"{name}.norm", own["norm_eps"])(y)
    y = Activation("gelu_exact")(parts.linear(f"{name}.mlp.fc1", 4 * width)(y))
    y = parts.linear(f"{name}.mlp.fc2", width)(y)
    if own["ls_init_value"] is not None:
        y = parts.taking(LayerScale(), {"scale": f"{name}.gamma"})(y)
    return y + x


@family("ConvNeXt", "timm", rf"convnext_({'|'.join(SIZES)})", learning_rate=1e-4)
def convnext(parts: Parts, config: Config, x: Any) -> Ends:
    depths, width = SIZES[size := config.architecture.removeprefix("convnext_")]
    own = config.arguments(
        depths=depths,
        dims=[width << stage for stage in range(4)],
        kernel_sizes=7,
        patch_size=4,
        ls_init_value=1e-6,
        norm_eps=1e-5 if size == "xxlarge" else 1e-6,
        conv_mlp=False,  # the same product, with its weights in another shape
    )
    config.choice("kernel_sizes", own["kernel_sizes"], range(1, 32, 2))
    patch, eps, maps = own["patch_size"], own["norm_eps"], []
    x = parts.conv("stem.0", own["dims"][0], patch, patch, padding=0, bias=True)(x)
    x = parts.layer_norm("stem.1", eps)(x)
    for stage, (depth, width) in enumerate(zip(own["depths"], own["dims"], strict=True)):
        if stage:
            x = parts.layer_norm(f"stages.{stage}.downsample.0", eps)(x)
            x = parts.conv(f"stages.{stage}.downsample.1", width, 2, 2, padding=0, bias=True)(x)
        for number in range(depth):
            x = block(parts, f"stages.{stage}.blocks.{number}", x, own)
        maps.append(x)
    embedding = parts.layer_norm("head.norm", eps)(AvgPool()(x))
    return Ends(maps, embedding, parts.classifier("head.fc", config.classes, embedding))
