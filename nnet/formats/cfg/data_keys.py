"""The keys of [net] that say where the data is, and how it is split, ordered and loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from nnet._support.arrays import Shape
from nnet._support.errors import Error, Report, refuse
from nnet._support.files import PathLike
from nnet.data.augment import Augment, Augmentation
from nnet.data.box_augment import BoxAugment
from nnet.data.damage import DAMAGED
from nnet.data.dataset import Dataset, open_data
from nnet.data.loader import CACHE_MB
from nnet.formats.cfg.heads import detector_sections
from nnet.formats.cfg.syntax import Cfg, flag, integer, number, one_of, path_text, within


@dataclass(frozen=True)
class DataKeys:
    location: str | None
    boxes: bool
    first_label: int
    valid_fraction: float | None
    valid_group: str | None
    sampler: str  # a name, or a file of indices
    sample_weights: str | None
    augment: Augmentation
    pixel_range: float | None
    antialias: bool
    bicubic: bool
    crop_fraction: float
    damaged: str
    max_damaged: int | None
    cache_mb: float
    workers: int | None

    def open(
        self,
        location: PathLike,
        names: Sequence[str] | None,
        shape: Shape,
        report: Report = refuse,
        **options: Any,
    ) -> Dataset:
        return open_data(
            location,
            names,
            valid_fraction=self.valid_fraction,
            valid_group=self.valid_group,
            first_label=self.first_label,
            shape=shape,
            boxes=self.boxes,
            _report=report,
            **options,
        )


def read_data_keys(cfg: Cfg) -> DataKeys:
    net = cfg.net

    def optional(key: str, parse: Any) -> Any:
        return net.get(key, parse, None)

    count, augment = within(integer, 0), _augment(cfg)
    bicubic, boxes = net.get("bicubic", flag, False), isinstance(augment, BoxAugment)
    return DataKeys(
        location=optional("data", path_text) or None,
        boxes=boxes,
        first_label=net.get("first_label", count, 0),
        valid_fraction=optional("valid_fraction", within(number, 0, 1)),
        valid_group=optional("valid_group", path_text),
        sampler=net.get("sampler", path_text, "shuffle"),
        sample_weights=optional("sample_weights", path_text),
        augment=augment,
        pixel_range=optional("pixel_range", within(number, 1)),
        antialias=net.get("antialias", flag, augment.antialiases) or bicubic,
        bicubic=bicubic,
        crop_fraction=1.0 if boxes else net.get("crop_fraction", _share, 1.0),
        damaged=net.get("damaged", one_of(DAMAGED), DAMAGED[0]),
        max_damaged=optional("max_damaged", count),
        cache_mb=net.get("cache_mb", within(number, 0), float(CACHE_MB)),
        workers=optional("workers", within(integer, 0, 1024)),
    )


def _share(text: str) -> float:
    if not 0.1 <= (value := number(text)) <= 1:
        raise Error("must be from 0.1 to 1")
    return value


def _augment(cfg: Cfg) -> Augmentation:
    heads = detector_sections(cfg)
    kind, keys = BoxAugment if heads else Augment, dict[str, Any]()
    for field in fields(kind):
        # As in Darknet, two keys belong to the heads, and the last head speaks for all.
        for section in heads if field.name in ("jitter", "resize") else [cfg.net]:
            keys.pop(field.name, None)
            if value := section.get(field.name, number, 0.0):  # a factor of 0 can only mean "off"
                keys[field.name] = int(value) if field.type is int and value.is_integer() else value
                with section.blamed():
                    kind.check(field.name, keys[field.name])
    with cfg.net.blamed():
        return kind(**keys)
