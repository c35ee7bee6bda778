"""Small published models with made-up weights. recorded.json.gz has, for each, the config and the
shapes that its library saved, and that library's results; `python -m bench families` writes it."""

import gzip
import json
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

RECORDED = Path(__file__).with_name("recorded.json.gz")
THIN = {"layers": [1, 2, 1, 1], "channels": [16, 32, 32, 64]}
TOKENS = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
STAGES = {"embedding_size": 16, "hidden_sizes": [32, 32, 64, 64], "depths": [1, 2, 1, 1]}
ENCODER = {
    "image_size": 32,
    "patch_size": 8,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
CASES = {
    "resnet": ("timm", "resnet18", THIN),
    "resnet-d": ("timm", "resnet50d", THIN),
    "resnet-t": ("timm", "resnet10t", THIN),
    "resnext": ("timm", "resnext50_32x4d", THIN | {"cardinality": 4, "base_width": 16}),
    "wide-resnet": ("timm", "wide_resnet50_2", THIN),
    "mobilenet": ("timm", "mobilenetv3_small_050", {}),
    "mobilenet-deep": ("timm", "mobilenetv3_small_075", {"depth_multiplier": 1.4}),
    "tf-mobilenet": ("timm", "tf_mobilenetv3_large_075", {}),
    "efficientnet": ("timm", "efficientnet_b0", {}),
    "tf-efficientnet": ("timm", "tf_efficientnet_b2", {}),
    "convnext": ("timm", "convnext_tiny", {"depths": [1, 1, 2, 1], "dims": [16, 24, 32, 48]}),
    "convnext-atto": ("timm", "convnext_atto", {"depths": [1, 1, 1, 1], "kernel_sizes": 5}),
    "vit": ("timm", "vit_tiny_patch16_224", TOKENS),
    "vit-averaged": (
        "timm",
        "vit_tiny_patch16_224",
        TOKENS | {"global_pool": "avg", "qkv_bias": False},
    ),
    "vit-dinov2": ("timm", "vit_small_patch14_dinov2", TOKENS | {"num_classes": 0}),
    "hf-resnet": ("transformers", "ResNetForImageClassification", STAGES),
    "hf-resnet-early": (
        "transformers",
        "ResNetModel",
        STAGES | {"downsample_in_bottleneck": True, "downsample_in_first_stage": True},
    ),
    "hf-resnet-basic": (
        "transformers",
        "ResNetForImageClassification",
        STAGES | {"layer_type": "basic"},
    ),
    "hf-vit": ("transformers", "ViTForImageClassification", ENCODER | {"intermediate_size": 48}),
    "hf-vit-bare": (
        "transformers",
        "ViTModel",
        ENCODER | {"intermediate_size": 48, "hidden_act": "gelu_new"},
    ),
    "hf-dinov2": ("transformers", "Dinov2Model", ENCODER),
    "hf-dinov2-head": ("transformers", "Dinov2ForImageClassification", ENCODER | {"mlp_ratio": 2}),
}


def made_up_tensors(shapes):
    """Running statistics and layer scales too, whose first values would hide a mistake."""

    def tensor(name, shape):
        rng = np.random.RandomState(zlib.crc32(name.encode()))  # its stream never changes
        if name.endswith("num_batches_tracked"):
            return np.array(1)
        if name.endswith("weight") and len(shape) > 1:
            gain = 4 if "conv_pwl" in name else 1.5  # a gate halves what it is given
            return rng.normal(0, (gain / np.prod(shape[1:])) ** 0.5, shape).astype(np.float32)
        is_factor = name.endswith(("weight", "running_var", "gamma", "lambda1"))
        return (rng.uniform(-0.3, 0.3, shape) + is_factor).astype(np.float32)

    return {name: tensor(name, tuple(shape)) for name, shape in shapes.items()}


def made_up_images(config):
    """Normalised pixels: at a transformer's own size, and then at one that it must resize for."""
    has_patches = "vit" in config.get("architecture", "") or "patch_size" in config
    sizes = [(32, 32), (24, 56)] if has_patches else [(64, 64), (75, 98)]
    return [
        np.random.RandomState(0).normal(0, 1, (2, *size, 3)).astype(np.float32) for size in sizes
    ]


@cache
def recorded():
    return json.loads(gzip.decompress(RECORDED.read_bytes()))


def write_published(name, folder=None, side=32, **changes):
    """A case's folder, for images of this side. `changes` replace keys of its config."""
    case, folder = recorded()[name], Path(folder or name)
    config = json.loads(json.dumps(case["config"])) | changes
    if "model_args" in config and "model_args" not in changes:  # timm states these twice
        config["model_args"] |= {k: v for k, v in changes.items() if k in config["model_args"]}
    folder.mkdir(parents=True)
    if "pretrained_cfg" in config:
        config["pretrained_cfg"] |= {"input_size": [3, side, side]}
    else:
        processor = {"image_processor_type": "ViTImageProcessor", "size": side}
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    (folder / "config.json").write_text(json.dumps(config))
    save_file(made_up_tensors(case["shapes"]), folder / "model.safetensors")
    return folder
