"""Published models in their authors' libraries: the oracle for nnet's families."""

import json
import sys
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
from PIL import Image
from safetensors.numpy import load_file, save_file

from tests.models.families.cases import CASES, made_up_images, made_up_tensors

TORCHVISION = "", ".ops", ".ops.misc", ".transforms", ".transforms.functional", ".datasets"


def import_timm() -> Any:
    """torchvision does not import beside this PyTorch, and timm's models do not need it."""
    stand_ins = {f"torchvision{part}": MagicMock() for part in TORCHVISION}
    stand_ins["torchvision.ops.misc"].FrozenBatchNorm2d = type("Unused", (), {})
    sys.modules.update(stand_ins)
    import timm

    for name in stand_ins:  # or transformers would try to use it
        del sys.modules[name]
    return timm


@torch.no_grad()
def outputs(folder: Path, pixels: np.ndarray, is_native_size: bool = True) -> dict[str, Any]:
    """For normalised (N, H, W, C) pixels."""
    config = json.loads((folder / "config.json").read_text())
    x = torch.from_numpy(pixels).float().movedim(-1, 1)
    if "architecture" in config:
        options = {"dynamic_img_size": True} if config["architecture"].startswith("vit") else {}
        model = import_timm().create_model(f"local-dir:{folder}", pretrained=True, **options).eval()
        last = model.forward_features(x)
        found = {"embedding": model.forward_head(last, pre_logits=True), "logits": model(x)}
    else:
        import transformers

        model = getattr(transformers, config["architectures"][0]).from_pretrained(folder).eval()
        options = (
            {"interpolate_pos_encoding": not is_native_size}
            if config["model_type"] == "vit"
            else {}
        )
        last = model.base_model(x, **options).last_hidden_state
        found = {"embedding": last[:, 0] if last.ndim == 3 else last.mean((2, 3))}
        found["logits"] = getattr(model(x, **options), "logits", found["embedding"])
    return {key: value.tolist() for key, value in found.items()}


def preprocessed(folder: Path, photographs: list[str]) -> np.ndarray:
    """By transformers' own processor, or by the Pillow calls that timm's transform makes."""
    pictures = [Image.open(path).convert("RGB") for path in photographs]
    if (folder / "preprocessor_config.json").exists():
        import transformers

        kind = {"vit": "ViT", "resnet": "ConvNext", "dinov2": "Bit"}
        name = kind[json.loads((folder / "config.json").read_text())["model_type"]]
        processor = getattr(transformers, f"{name}ImageProcessorPil").from_pretrained(folder)
        return np.moveaxis(np.array(processor(pictures)["pixel_values"]), 1, -1)
    stated = json.loads((folder / "config.json").read_text())["pretrained_cfg"]
    side, crops = stated["input_size"][-1], []
    for picture in pictures:
        short = int(side / stated["crop_pct"])
        width, height = (short * length // min(picture.size) for length in picture.size)
        resized = picture.resize((width, height), Image.Resampling[stated["interpolation"].upper()])
        left, top = round((width - side) / 2), round((height - side) / 2)
        crops.append(np.asarray(resized.crop((left, top, left + side, top + side))))
    return (np.array(crops) / 255 - stated["mean"]) / stated["std"]


def on_photographs(folder: str, photographs: list[str], pixels: str) -> dict[str, Any]:
    """Also saves the normalised pixels in the file `pixels`."""
    np.save(pixels, x := preprocessed(Path(folder), photographs))
    return outputs(Path(folder), x)


def small_cases(folder: str) -> dict[str, Any]:
    """Has each library save the tests' cases, and runs them with the tests' made-up weights."""
    recorded = {}
    for name, (library, architecture, arguments) in CASES.items():
        home = Path(folder, name)
        if library == "timm":
            timm, options = import_timm(), {"num_classes": 7} | arguments
            model = timm.create_model(architecture, **options)
            timm.models._hub.save_for_hf(model, home, model_args=arguments, safe_serialization=True)  # noqa: SLF001
        else:
            import transformers

            kind = getattr(transformers, architecture)
            kind(kind.config_class(num_labels=7, **arguments)).save_pretrained(home)
        shapes = {key: array.shape for key, array in load_file(home / "model.safetensors").items()}
        save_file(made_up_tensors(shapes), home / "model.safetensors", {"format": "pt"})
        config = json.loads((home / "config.json").read_text())
        results = [outputs(home, x, not n) for n, x in enumerate(made_up_images(config))]
        recorded[name] = {"config": config, "shapes": shapes, "results": results}
    return recorded
