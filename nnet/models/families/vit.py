"""The vision transformer (Dosovitskiy et al., 2020), and DINOv2 (Oquab et al., 2023)."""

import re
from typing import Any, NamedTuple

import numpy as np

from nnet.layers import Activation, AvgPool, Route
from nnet.layers.layer_scale import LayerScale
from nnet.layers.patches import PatchTokens, TokenMap
from nnet.models.families.base import Config, Ends, family
from nnet.models.families.parts import Parts

# Width, depth and heads.
SIZES = {
    "tiny": (192, 12, 3), "small": (384, 12, 6), "base": (768, 12, 12), "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}  # fmt: skip
TIMM_NAMES = rf"vit_({'|'.join(SIZES)})_patch([0-9]+)_([0-9]+|dinov2)"
LEARNING_RATE = 3e-5


class Names(NamedTuple):
    """What a library calls the modules of a block."""

    norms: tuple[str, str]
    qkv: tuple[str, ...]
    out: str
    mlp: tuple[str, str]
    scales: tuple[str, ...] = ()


class Encoder(NamedTuple):
    names: Names
    depth: int
    heads: int
    hidden: int  # the width inside the MLP
    eps: float
    qkv_bias: bool
    activation: str

    def __call__(self, parts: Parts, blocks: str, x: Any) -> Any:
        for number in range(self.depth):
            x = self.block(parts, f"{blocks}.{number}.", x)
        return x

    def block(self, parts: Parts, prefix: str, x: Any) -> Any:
        names = self.names

        def scaled(y: Any, branch: int) -> Any:
            if not names.scales:
                return y
            return parts.taking(LayerScale(), {"scale": prefix + names.scales[branch]})(y)

        qkv = tuple(prefix + name for name in names.qkv)
        y = parts.layer_norm(prefix + names.norms[0], self.eps)(x)
        x = scaled(parts.attention(qkv, prefix + names.out, self.heads, self.qkv_bias)(y), 0) + x
        y = parts.layer_norm(prefix + names.norms[1], self.eps)(x)
        y = Activation(self.activation)(parts.linear(prefix + names.mlp[0], self.hidden)(y))
        return scaled(parts.linear(prefix + names.mlp[1], x.shape[-1])(y), 1) + x


def grid_of(size: Any, patch: int) -> tuple[int, int]:
    """The patches down and across an image of one side or two."""
    down, across = (np.broadcast_to(size, 2) // patch).tolist()
    return down, across


@family("ViT", "timm", TIMM_NAMES, LEARNING_RATE)
def timm_vit(parts: Parts, config: Config, x: Any) -> Ends:
    name = re.fullmatch(TIMM_NAMES, config.architecture)
    assert name is not None
    width, depth, heads = SIZES[name[1]]
    own = config.arguments(
        img_size=config.values["pretrained_cfg"]["input_size"][1:],
        patch_size=int(name[2]),
        embed_dim=width,
        depth=depth,
        num_heads=heads,
        mlp_ratio=4,
        qkv_bias=True,
        init_values=name[3] == "dinov2",
        global_pool="token",
    )
    averages = config.choice("global_pool", own["global_pool"], ("token", "avg")) == "avg"
    width, patch = own["embed_dim"], own["patch_size"]
    patches = parts.conv("patch_embed.proj", width, patch, patch, padding=0, bias=True)(x)
    tokens = PatchTokens(grid_of(own["img_size"], patch), antialias=True)
    x = parts.taking(tokens, {"token": "cls_token", "positions": "pos_embed"})(patches)
    scales = ("ls1.gamma", "ls2.gamma") if own["init_values"] else ()
    names = Names(("norm1", "norm2"), ("attn.qkv",), "attn.proj", ("mlp.fc1", "mlp.fc2"), scales)
    sizes = own["depth"], own["num_heads"], int(width * own["mlp_ratio"])
    x = Encoder(names, *sizes, 1e-6, own["qkv_bias"], "gelu_exact")(parts, "blocks", x)
    if averages:
        embedding = parts.layer_norm("fc_norm", 1e-6)(AvgPool()(TokenMap()(x, patches)))
    else:
        embedding = (x := parts.layer_norm("norm", 1e-6)(x))[:, 0]
    return Ends([x], embedding, parts.classifier("head", config.classes, embedding))


@family("ViT, DINOv2", "transformers", "vit|dinov2", LEARNING_RATE)
def transformers_vit(parts: Parts, config: Config, x: Any) -> Ends:
    is_dino, prefix = config.architecture == "dinov2", parts.prefix(config.architecture)
    own = config.arguments(
        image_size=224,
        patch_size=14 if is_dino else 16,
        hidden_size=768,
        num_hidden_layers=12,
        num_attention_heads=12,
        intermediate_size=3072,
        mlp_ratio=4,
        layer_norm_eps=1e-6 if is_dino else 1e-12,
        qkv_bias=True,
        hidden_act="gelu",
        use_swiglu_ffn=False,
    )
    config.choice("use_swiglu_ffn", own["use_swiglu_ffn"], [False])
    width, patch, eps = own["hidden_size"], own["patch_size"], own["layer_norm_eps"]
    start = f"{prefix}embeddings"
    patches = parts.conv(
        f"{start}.patch_embeddings.projection", width, patch, patch, padding=0, bias=True
    )(x)
    tensors = {"token": f"{start}.cls_token", "positions": f"{start}.position_embeddings"}
    x = parts.taking(PatchTokens(grid_of(own["image_size"], patch)), tensors)(patches)
    qkv = tuple(f"attention.attention.{name}" for name in ("query", "key", "value"))
    norms, mlp = ("layernorm_before", "layernorm_after"), ("intermediate.dense", "output.dense")
    names, hidden = Names(norms, qkv, "attention.output.dense", mlp), own["intermediate_size"]
    if is_dino:
        scales = "layer_scale1.lambda1", "layer_scale2.lambda1"
        names = names._replace(norms=("norm1", "norm2"), mlp=("mlp.fc1", "mlp.fc2"), scales=scales)
        hidden = int(width * own["mlp_ratio"])
    sizes = own["num_hidden_layers"], own["num_attention_heads"], hidden
    encoder = Encoder(names, *sizes, eps, own["qkv_bias"], config.activation(own["hidden_act"]))
    x = parts.layer_norm(f"{prefix}layernorm", eps)(encoder(parts, f"{prefix}encoder.layer", x))
    embedding = scored = x[:, 0]
    if is_dino and config.classes:
        scored = Route()(embedding, AvgPool()(TokenMap()(x, patches)))
    return Ends([x], embedding, parts.classifier("classifier", config.classes, scored))
