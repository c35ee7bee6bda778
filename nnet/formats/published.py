"""A model as timm or transformers saves it: its config, preprocessing, class names and tensors."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, deserialize, safe_open

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, file_errors, printable, warn, whole_number
from nnet._support.files import class_name, read_text
from nnet._support.limits import check_memory
from nnet.formats.hub import CONFIG, PREPROCESSOR, Repository
from nnet.models.families.base import Config

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BILINEAR, BICUBIC = 2, 3  # Pillow's numbers, which transformers uses
STRETCHED_FROM = 384  # pixels; ConvNeXt's processor no longer crops from this size on
# Of each model_type's usual processor, for the keys that its file leaves out.
PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": {"size": 224, "resample": BILINEAR},
    "ConvNext": {"size": 384, "resample": BILINEAR, "crop_pct": 0.875},
    "Bit": {"size": 224, "resample": BICUBIC, "do_center_crop": True, "crop_size": 224},
}
USUAL_PROCESSORS = {"vit": "ViT", "resnet": "ConvNext", "dinov2": "Bit"}


class Preprocessing(NamedTuple):
    shape: Shape  # of the input
    mean: Any
    std: Any
    bicubic: bool
    stretches: bool
    crop_fraction: float = 1.0

    @property
    def keys(self) -> dict[str, str]:
        """As keys of [net], but for the size."""
        return {
            "mean": ",".join(str(float(value)) for value in np.ravel(self.mean)),
            "std": ",".join(str(float(value)) for value in np.ravel(self.std)),
            "antialias": "1",
            "bicubic": str(int(self.bicubic)),
            "resize": "stretch" if self.stretches else "cover",
            "crop_fraction": str(self.crop_fraction),
        }


@contextmanager
def understanding_config() -> Iterator[None]:
    """Turns a missing key, or a value of the wrong kind, into an Error."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise Error(
            f"its config is not as timm or transformers writes one ({printable(cause)})"
        ) from None


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)).items())
    except (ValueError, AttributeError, RecursionError) as error:
        raise Error(f"its {path.name} holds no JSON object ({error})") from None


def read_config(repository: Repository) -> Config:
    values = read_json_object(repository.needed_file(CONFIG))
    if not values.keys() & {"architecture", "model_type"}:
        raise Error(f"its {CONFIG} has neither timm's architecture nor transformers' model_type")
    return Config(values)


def class_names(config: Config) -> list[str] | None:
    if labels := config.values.get("id2label"):
        names = [labels[str(number)] for number in range(len(labels))]
        names = [] if names == [f"LABEL_{number}" for number in range(len(names))] else names
    else:
        names = config.values.get("label_names") or config.values.get("labels") or []
        if isinstance(names, dict):
            names = [names.get(str(number), number) for number in range(config.classes)]
    return [class_name(str(name)) for name in names] if len(names) == config.classes > 0 else None


def head_keys(config: Config) -> dict[str, str]:
    """The task of a classifier whose scores are not for a softmax."""
    tasks = {"multi_label_classification": "multilabel", "regression": "regress"}
    is_one_number = config.library == "transformers" and config.classes == 1
    problem = config.values.get("problem_type") or "regression" * is_one_number
    return {"task": tasks[problem]} if config.classes and problem in tasks else {}


def read_preprocessing(repository: Repository, config: Config) -> Preprocessing:
    if config.library == "timm":
        return _timm_preprocessing(config)
    if path := repository.file(PREPROCESSOR):
        return _transformers_preprocessing(config, read_json_object(path))
    warn(
        f"{printable(repository.name)}: it has no {PREPROCESSOR}, so its family's usual one is used"
    )
    size = config.values.get("image_size", 224)
    usual = {"image_mean": IMAGENET_MEAN, "image_std": IMAGENET_STD, "resample": BICUBIC}
    by_type = {
        "vit": {"size": size},
        "resnet": usual | {"size": 224},
        "dinov2": usual | {"size": 256},
    }
    return _transformers_preprocessing(config, by_type[config.architecture])


def _timm_preprocessing(config: Config) -> Preprocessing:
    stated, arguments = config.values["pretrained_cfg"], config.timm_arguments
    channels, *size = stated.get("input_size", (3, 224, 224))
    size = np.broadcast_to(arguments.get("img_size", size), 2).tolist()
    mode = config.choice("crop_mode", stated.get("crop_mode") or "center", ("center", "squash"))
    filter_name = stated.get("interpolation", "bicubic")
    channels = arguments.get("in_chans", channels)
    mean, std = (
        own if len(own) == channels else np.mean(own)  # of a colour model that was made grey
        for own in (stated.get("mean", IMAGENET_MEAN), stated.get("std", IMAGENET_STD))
    )
    return Preprocessing(
        (*size, channels),
        mean,
        std,
        config.choice("interpolation", filter_name, ("bilinear", "bicubic")) == "bicubic",
        mode == "squash",
        stated.get("crop_pct") or 0.875,
    )


def _transformers_preprocessing(config: Config, stated: Mapping[str, Any]) -> Preprocessing:
    name = stated.get("image_processor_type") or stated.get("feature_extractor_type")
    kind = next((kind for kind in PROCESSORS if str(name).startswith(kind)), None)
    if name and not kind:
        raise config.refusal("the processor", name)
    kind = kind or USUAL_PROCESSORS[config.architecture]
    own = PROCESSORS[kind] | {key: value for key, value in stated.items() if value is not None}
    config.choice("do_resize", own.get("do_resize", True), [True])
    size, stretches = _sides(own["size"]), kind == "ViT" or "height" in _as_dict(own["size"])
    fraction = 1.0
    if kind == "ConvNext":
        stretches = min(size) >= STRETCHED_FROM
        fraction = 1.0 if stretches else own["crop_pct"]
    elif own.get("do_center_crop"):
        size, fraction = (crop := _sides(own["crop_size"])), min(crop) / min(size)
        if int(min(crop) / fraction) < min(_sides(own["size"])):  # it must divide back
            fraction = float(np.nextafter(fraction, 0))
    mean, std = np.array(own.get("image_mean", 0.5)), np.array(own.get("image_std", 0.5))
    mean, std = (mean, std) if own.get("do_normalize", True) else (np.zeros(1), np.ones(1))
    # nnet's pixels run from 0 to 1, whatever theirs do.
    top = round(255 * (own.get("rescale_factor", 1 / 255) if own.get("do_rescale", True) else 1), 9)
    is_bicubic = config.choice("resample", own["resample"], (BILINEAR, BICUBIC)) == BICUBIC
    shape = *size, config.values.get("num_channels", 3)
    return Preprocessing(shape, mean / top, std / top, is_bicubic, stretches, fraction)


def _as_dict(size: Any) -> dict[str, Any]:
    if isinstance(size, dict):
        return {key: side for key, side in size.items() if side is not None}
    return (
        dict(zip(("height", "width"), size, strict=True))
        if isinstance(size, list)
        else {"shortest_edge": size}
    )


def _sides(size: Any) -> list[int]:
    sides = _as_dict(size)
    return [
        whole_number("a size", sides.get(key) or sides["shortest_edge"])
        for key in ("height", "width")
    ]


class Tensors(NamedTuple):
    shapes: dict[str, Shape]
    read: Callable[[str], Array]


@contextmanager
def open_tensors(path: Path) -> Iterator[Tensors]:
    try:
        with file_errors(path, "read it"), safe_open(path, framework="np") as file:
            check_memory(2 * path.stat().st_size, "its weights")
            slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 (it is not a mapping)
            shapes = {name: tuple(part.get_shape()) for name, part in slices.items()}
            kinds = {part.get_dtype() for part in slices.values()}
            if others := kinds - {"F64", "F32", "F16", "BF16", "I64"}:
                raise Error(f"its weights are {min(others)}; nnet reads floats of 16 bits or more")
            raw = dict(deserialize(path.read_bytes())) if "BF16" in kinds else {}

            def read(name: str) -> Array:
                if slices[name].get_dtype() != "BF16":
                    return file.get_tensor(name).astype(np.float32, copy=False)
                halves = np.frombuffer(raw[name]["data"], "<u2")  # NumPy has no such type
                return (halves.astype(np.uint32) << 16).view(np.float32).reshape(shapes[name])

            yield Tensors(shapes, read)
    except SafetensorError as error:
        raise Error(f"its {path.name} is damaged or cut short ({printable(str(error))})") from None
