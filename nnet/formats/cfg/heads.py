"""The sections of detection heads, and the arithmetic between classes and filters."""

import inspect
from dataclasses import dataclass
from typing import Any

from nnet import layers
from nnet._support.arrays import Shape
from nnet._support.errors import Error, printable
from nnet.formats.cfg.syntax import (
    PARSERS,
    Cfg,
    Section,
    flag,
    integer,
    list_of,
    number,
    one_of,
    within,
)
from nnet.layers.base import KINDS
from nnet.layers.darknet.detector import Detector

DETECTORS = ("yolo", "region", "detection")
WIDTHS = {"convolutional": "filters", "connected": "output"}
KEEP_CHANNELS = ("avgpool", "maxpool", "dropout", "activation", "batchnorm", "softmax")
GREEDY_BETA = 0.6

positive = within(integer, 1)


def detector_sections(cfg: Cfg) -> list[Section]:
    return [section for section in cfg.layers if section.kind in DETECTORS]


def is_pjreddies(net: Section) -> bool:
    return net.get("fork", one_of(("alexeyab", "pjreddie")), "alexeyab") == "pjreddie"


def detector(
    section: Section, net: Section, image: Shape = (1, 1), grid: Shape = (1, 1)
) -> Detector:
    """A head whose input is a `grid` over the network's `image`."""
    kind = KINDS[section.kind]
    settings: dict[str, Any] = {
        "classes": section.get("classes", positive, 1 if kind is layers.Detection else 20)
    }
    if kind is not layers.Yolo and section.get("coords", integer, 4) != 4:
        raise Error("coords other than 4 are not supported")
    if kind is not layers.Detection:
        settings |= {"anchors": _anchors(section), "pjreddie": is_pjreddies(net)}
    if kind is layers.Yolo:
        section.get("cls_normalizer", number, 1.0)  # without effect in Darknet too
        every = tuple(range(section.get("num", positive, 0)))
        settings["mask"] = section.get("mask", list_of(integer), every)
        settings["stride"] = image[0] / grid[0], image[1] / grid[1]
    for name, argument in list(inspect.signature(kind).parameters.items()):
        if name not in settings:
            parse = PARSERS[type(argument.default).__name__]
            settings[name] = section.get(name, parse, argument.default)
    head = kind(**settings)
    assert isinstance(head, Detector)
    return head


def _anchors(section: Section) -> tuple[float, ...]:
    sides: tuple[float, ...] = section.get("anchors", list_of(number), ())
    if not sides:
        raise Error("needs anchors=; `nnet anchors` fits them to your boxes")
    count = section.get("num", positive, len(sides) // 2)
    if len(sides) < 2 * count:
        raise Error(f"anchors has {len(sides)} numbers, but num={count} needs {2 * count}")
    return sides if section.kind == "yolo" else sides[: 2 * count]


def _scorer(cfg: Cfg, head: Section) -> Section | None:
    """The section whose width must suit a head's classes."""
    before = cfg.layers[: next(n for n, section in enumerate(cfg.layers) if section is head)]
    found = next((s for s in reversed(before) if s.kind not in KEEP_CHANNELS), None)
    return found if found and found.kind in WIDTHS else None


def _head(cfg: Cfg, section: Section) -> Detector:
    with section.blamed():
        return detector(section, cfg.net)


def _needed_width(cfg: Cfg, head: Section) -> int:
    layer = _head(cfg, head)
    return layer._width(layer.classes)


def check_widths(cfg: Cfg) -> None:
    """Where `classes` was set by hand, the layer before follows. Elsewhere it must fit already."""
    faults = []
    for head in detector_sections(cfg):
        if scorer := _scorer(cfg, head):
            key, needed = WIDTHS[scorer.kind], _needed_width(cfg, head)
            if head.is_overridden("classes") and not scorer.is_overridden(key):
                scorer.override(key, str(needed), head.entries["classes"].place)
            if (width := scorer.get(key, positive, 1)) != needed:
                place = scorer.entries[key].place if key in scorer.entries else scorer.place
                faults.append(
                    f"{place}: {key}={width}, but the [{head.kind}] after it needs {key}={needed}"
                )
    if faults:
        raise Error(f"{'; '.join(faults)}; correct that, or let --fit-classes do it")
    if len({_head(cfg, head).classes for head in detector_sections(cfg)}) > 1:
        raise Error(f"{detector_sections(cfg)[-1].place}: give every head the same classes=")


def set_classes(cfg: Cfg, classes: int | None) -> None:
    """Resizes every head, and the layer before it. None keeps a detector's last `classes`."""
    if classes is None and (heads := detector_sections(cfg)):
        classes = _head(cfg, heads[-1]).classes
    for head in cfg.layers if classes else ():
        if head.kind not in (*DETECTORS, "softmax", "cost"):
            continue
        if (scorer := _scorer(cfg, head)) is None:
            raise Error(
                f"{head.place}: to fit the classes, a [convolutional] or [connected] must feed "
                f"this [{printable(head.kind)}]"
            )
        if head.kind in DETECTORS:
            head.override("classes", str(classes), "--fit-classes")
        width = _needed_width(cfg, head) if head.kind in DETECTORS else classes
        scorer.override(WIDTHS[scorer.kind], str(width), "--fit-classes")


@dataclass(frozen=True)
class DetectKeys:
    """How a detector sees its images and chooses its boxes."""

    letterbox: bool
    threshold: float
    nms_threshold: float
    nms_beta: float  # 0 for plain IoU
    random: float  # the most that a training image's sides are scaled by; 1 for not at all


def read_detect_keys(cfg: Cfg) -> DetectKeys | None:
    """As in Darknet, the last head speaks for all."""
    net, keys = cfg.net, None
    for head in detector_sections(cfg):
        head.get("max", positive, 0)  # the size of Darknet's buffer; ours grows
        kind = head.get("nms_kind", one_of(("default", "greedynms", "diounms")), "default")
        beta = head.get("beta_nms", within(number, 0), GREEDY_BETA)
        factor = head.get("random", within(number, 0, 10), 0.0)
        keys = DetectKeys(
            letterbox=net.get("letter_box", flag, head.kind != "detection" and is_pjreddies(net)),
            threshold=net.get("threshold", within(number, 0, 1), 0.25),
            nms_threshold=net.get("nms_threshold", within(number, 0), 0.45),
            nms_beta={"default": 0.0, "greedynms": GREEDY_BETA, "diounms": beta}[kind],
            random=1.4 if factor == 1 else max(factor, 1 / (factor or 1)),
        )
    return keys
