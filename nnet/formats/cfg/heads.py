"""The sections of detection heads, and the arithmetic between classes and filters."""

import inspect
from typing import Any

from nnet import layers
from nnet._support.arrays import Shape
from nnet._support.errors import Error, Fault, Place, printable
from nnet._support.parsers import PARSERS, integer, list_of, number, one_of, positive
from nnet._support.settings import Section, Settings
from nnet.layers.darknet.detector import Detector
from nnet.layers.layer import KINDS

DETECTORS = ("yolo", "region", "detection")
WIDTHS = {"convolutional": "filters", "connected": "output"}
KEEP_CHANNELS = ("avgpool", "maxpool", "dropout", "activation", "batchnorm", "softmax", "upsample")


def detector_sections(settings: Settings) -> list[Section]:
    return [section for section in settings.layers if section.kind in DETECTORS]


def is_pjreddies(net: Section) -> bool:
    return net.get("fork", one_of(("alexeyab", "pjreddie")), "alexeyab") == "pjreddie"


def detector(
    section: Section, net: Section, image: Shape = (1, 1), grid: Shape = (1, 1)
) -> Detector:
    """A head whose input is a `grid` over the network's `image`."""
    kind = KINDS[section.kind]
    arguments: dict[str, Any] = {
        "classes": section.get("classes", positive, 1 if kind is layers.Detection else 20)
    }
    if kind is not layers.Yolo and section.get("coords", integer, 4) != 4:
        raise Error("coords other than 4 are not supported")
    if kind is not layers.Detection:
        arguments |= {"anchors": _anchors(section), "pjreddie": is_pjreddies(net)}
    if kind is layers.Yolo:
        section.get("cls_normalizer", number, 1.0)  # without effect in Darknet too
        every = tuple(range(section.get("num", positive, 0)))
        arguments["mask"] = section.get("mask", list_of(integer), every)
        arguments["stride"] = image[0] / grid[0], image[1] / grid[1]
    for name, argument in list(inspect.signature(kind).parameters.items()):
        if name not in arguments:
            parse = PARSERS[type(argument.default).__name__]
            arguments[name] = section.get(name, parse, argument.default)
    head = kind(**arguments)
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


def _scorer(settings: Settings, head: Section) -> Section | None:
    """The section whose width must suit a head's classes."""
    before = settings.layers[
        : next((n for n, section in enumerate(settings.layers) if section is head), None)
    ]
    found = next((s for s in reversed(before) if s.kind not in KEEP_CHANNELS), None)
    return found if found and found.kind in WIDTHS else None


def _head(settings: Settings, section: Section) -> Detector:
    with section.blamed():
        return detector(section, settings.net)


def _needed_width(settings: Settings, head: Section) -> int:
    layer = _head(settings, head)
    return layer.input_channels(layer.classes)


def check_widths(settings: Settings) -> None:
    """Checks that the layer before each detection head suits its classes. Where `classes` is
    overridden, that layer follows."""
    faults = []
    for head in detector_sections(settings):
        if scorer := _scorer(settings, head):
            key, needed = WIDTHS[scorer.kind], _needed_width(settings, head)
            if head.is_overridden("classes") and not scorer.is_overridden(key):
                scorer.override(key, str(needed), head.entries["classes"].place)
            if (width := scorer.get(key, positive, 1)) != needed:
                text = f"{key}={width}, but the [{head.kind}] after it needs {key}={needed}"
                faults.append(Fault(scorer.place_of(key), text))
    if faults:
        first, *others = faults
        text = "; ".join([first.text, *map(str, others)])
        raise Error(Fault(first.place, text, "correct that, or let --fit-classes do it"))
    if len({_head(settings, head).classes for head in detector_sections(settings)}) > 1:
        raise Error(
            Fault(detector_sections(settings)[-1].place, "give every head the same classes=")
        )


def set_classes(settings: Settings, classes: int | None) -> None:
    """Resizes every head, and the layer before it. None keeps a detector's last `classes`."""
    if classes is None and (heads := detector_sections(settings)):
        classes = _head(settings, heads[-1]).classes
    heads = [s for s in settings.layers if s.kind in (*DETECTORS, "softmax", "cost")]
    if not heads and "task" in settings.net.entries:  # which brings its own head
        heads = [Section("task", settings.net.place_of("task"), 0)]
    for head in heads if classes else ():
        if (scorer := _scorer(settings, head)) is None:
            raise Error(
                f"{head.place}: to fit the classes, a [convolutional] or [connected] must feed "
                + ("the task's head" if head.kind == "task" else f"this [{printable(head.kind)}]")
            )
        if head.kind in DETECTORS:
            head.override("classes", str(classes), Place("--fit-classes"))
        width = _needed_width(settings, head) if head.kind in DETECTORS else classes
        scorer.override(WIDTHS[scorer.kind], str(width), Place("--fit-classes"))
