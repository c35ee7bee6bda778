"""The keys of [net] that say how the data is found, split, loaded and preprocessed."""

from dataclasses import fields
from typing import Any, cast

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet._support.parsers import flag, integer, number, one_of, path_text, within
from nnet._support.settings import Settings
from nnet.data.augment import Augment, Augmentation
from nnet.data.box_augment import BoxAugment
from nnet.data.damage import DAMAGED
from nnet.data.loader import CACHE_MB
from nnet.data.sources.reading import Keys
from nnet.formats.cfg.heads import detector_sections, is_pjreddies
from nnet.ir.operations import image_shape
from nnet.recipes.data import DataRecipe
from nnet.tasks import stated_task
from nnet.vision.preprocess import RESIZES, Preprocess, Resize


def target_kind(settings: Settings) -> str:
    if detector_sections(settings):
        return "boxes"
    task = stated_task(settings)
    return task.reads if task and task.reads != "boxes" else "classes"


def read_data_recipe(settings: Settings) -> DataRecipe:
    net = settings.net

    def optional(key: str, parse: Any) -> Any:
        return net.get(key, parse, None)

    count, augment = within(integer, 0), _augment(settings)
    # As in Darknet, the last head speaks for all, and random=1 means a factor of 1.4.
    factors = [
        head.get("random", within(number, 0, 10), 0.0) for head in detector_sections(settings)
    ]
    factor = factors[-1] if factors else 0.0
    return DataRecipe(
        location=optional("data", path_text) or None,
        targets=target_kind(settings),
        first_label=net.get("first_label", count, 0),
        valid_fraction=optional("valid_fraction", within(number, 0, 1)),
        valid_group=optional("valid_group", path_text),
        sampler=net.get("sampler", path_text, "shuffle"),
        sample_weights=optional("sample_weights", path_text),
        augment=augment,
        size_factor=1.4 if factor == 1 else max(factor, 1 / (factor or 1)),
        damaged=net.get("damaged", one_of(DAMAGED), DAMAGED[0]),
        max_damaged=optional("max_damaged", count),
        cache_mb=net.get("cache_mb", within(number, 0), float(CACHE_MB)),
        workers=optional("workers", within(integer, 0, 1024)),
        keys=Keys(
            image_column=optional("image_column", path_text) or None,
            label_column=optional("label_column", path_text) or None,
            label_separator=optional("label_separator", _separator),
            image_folder=optional("image_folder", path_text) or None,
            label_folder=optional("label_folder", path_text) or None,
            mask_folder=optional("mask_folder", path_text) or None,
            ignore_label=optional("ignore_label", integer),
        ),
    )


def read_preprocess(settings: Settings, input_shape: Shape) -> Preprocess:
    net, heads = settings.net, detector_sections(settings)
    has_places = target_kind(settings) in ("boxes", "masks")  # which a centre cut would lose
    allowed = [kind for kind in RESIZES if not (has_places and kind == "cover")]
    by_default = bool(heads) and heads[-1].kind != "detection" and is_pjreddies(net)
    usual: str = "letterbox" if net.get("letter_box", flag, by_default) else allowed[0]
    resize = cast(Resize, net.get("resize", one_of(allowed), usual))
    if net.is_overridden("letter_box") and not net.is_overridden("resize"):
        resize = cast(Resize, "stretch" if usual == "cover" != resize else usual)
    crop_fraction = 1.0 if heads else net.get("crop_fraction", _share, 1.0)
    antialias = net.get("antialias", flag, _augment(settings).antialiases)
    (_, height, width, channels), bicubic = (
        image_shape(input_shape),
        net.get("bicubic", flag, False),
    )
    return Preprocess(
        height,
        width,
        channels,
        pixel_range=net.get("pixel_range", within(number, 1), None),
        antialias=antialias or bicubic or (resize == "letterbox" and not heads),
        resize=resize,
        bicubic=bicubic,
        crop_fraction=1.0 if has_places or resize == "letterbox" else crop_fraction,
    )


def preprocess_keys(
    wanted: Preprocess, present: Preprocess, is_stated: bool = False
) -> dict[str, str]:
    """The keys of [net] that would turn the present preprocessing into the wanted one. The present
    `resize` may be one that `is_stated` by that key."""

    def keys(fit: Preprocess) -> dict[str, str]:
        return {
            "pixel_range": str(fit.pixel_range),
            "antialias": str(int(fit.antialias)),
            "bicubic": str(int(fit.bicubic)),
            "crop_fraction": str(fit.crop_fraction),
            "letter_box": str(int(fit.resize == "letterbox")),
        }

    changed = {key: value for key, value in keys(wanted).items() if value != keys(present)[key]}
    if wanted.pixel_range == present.pixel_range:  # as 255 and 255.0 are
        changed.pop("pixel_range", None)
    if wanted.resize != present.resize and (
        is_stated or "cover" in (wanted.resize, present.resize)
    ):
        changed.pop("letter_box", None)  # Darknet's key serves a detector's cfg, and no other
        changed["resize"] = wanted.resize
    return changed


def _separator(text: str) -> str:
    """A cfg trims spaces, and takes a semicolon for a comment, so those go by their names."""
    if not (sign := path_text(text)):
        raise Error("must be a sign, or space or semicolon")
    return {"space": " ", "semicolon": ";"}.get(sign, sign)


def _share(text: str) -> float:
    if not 0.1 <= (value := number(text)) <= 1:
        raise Error("must be from 0.1 to 1")
    return value


def _augment(settings: Settings) -> Augmentation:
    heads = detector_sections(settings)
    kind, keys = BoxAugment if heads else Augment, dict[str, Any]()
    for field in fields(kind):
        # As in Darknet, two keys belong to the heads, and the last head speaks for all.
        for section in heads if field.name in ("jitter", "resize") else [settings.net]:
            keys.pop(field.name, None)
            if value := section.get(field.name, number, 0.0):  # a factor of 0 can only mean "off"
                keys[field.name] = int(value) if field.type is int and value.is_integer() else value
                with section.blamed():
                    kind.check(field.name, keys[field.name])
    with settings.net.blamed():
        return kind(**keys)
