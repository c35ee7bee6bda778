"""Images with labelled boxes."""

import itertools
import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, Fault, Place, printable, warn
from nnet.data.sources import Files, Source, Stored, numbered, whole
from nnet.data.sources.reading import Reading, some_of
from nnet.vision.boxes import SLACK
from nnet.vision.outlines import Outline

# A box that is not plain is left out of training, and neither helps nor harms a score.
PLAIN, DIFFICULT, CROWD = range(3)
REPEATED = 3  # a second copy of a box, which counts for nothing

Box = tuple[float, float, float, float]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Boxes(Stored):
    """All boxes of a split as the items of a source, so that their classes are numbered and checked
    as images' are."""

    places: Array  # centre and size, as fractions of the image
    kinds: Array
    starts: Array  # each image's first box, and the end
    origins: Sequence[str]  # for each image, what a box's line or number is appended to
    lines: Array
    sizes: Array  # each image's height and width, where its labels state them; else zeros
    outlines: Sequence[Outline] = ()  # each box's, where masks are being read

    def __bool__(self) -> bool:
        """Also when all images are background."""
        return True

    def describe(self, index: int) -> str:
        image = int(np.searchsorted(self.starts, index, "right")) - 1
        return f"{printable(self.origins[image])}{self.lines[index]}"

    def as_written(self, image: int) -> tuple[Array, Array]:
        """Rows of class, x, y, w and h; and their kinds."""
        own = slice(*self.starts[image : image + 2])
        return np.column_stack([self.labels[own], self.places[own]]), self.kinds[own]

    def of_image(self, image: int) -> tuple[Array, Array]:
        """The same without repeats."""
        rows, kinds = self.as_written(image)
        return rows[kinds != REPEATED], kinds[kinds != REPEATED]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Boxed(Files):
    """An image's target is its plain boxes, and its entry in `labels` their classes."""

    boxes: Boxes
    ids: Sequence[object] = ()  # the images' own, in COCO's format

    def target(self, index: int) -> Array:
        rows, kinds = self.boxes.of_image(index)
        return rows[kinds == PLAIN].astype(np.float32)

    def with_boxes(self, boxes: Boxes) -> Self:
        counts = boxes.kinds != REPEATED
        starts = np.cumsum([0, *counts])[boxes.starts].tolist()
        labels = boxes.labels[counts]
        classes = [labels[start:stop] for start, stop in itertools.pairwise(starts)]
        return replace(self, boxes=boxes, labels=np.fromiter(classes, object, len(classes)))


def boxes_of(source: Source) -> Boxes | None:
    """Those of the whole source behind any subsets."""
    base = whole(source, np.arange(0))[0]
    return base.boxes if isinstance(base, Boxed) else None


def box_classes(source: Source) -> Array:
    """The class of every box in a source that has `boxes_of`."""
    base, picks = whole(source, np.arange(len(source)))
    assert isinstance(base, Boxed)
    return np.concatenate([np.zeros(0, np.int64), *base.labels[picks]])


def from_corners(
    left: float, top: float, right: float, bottom: float, size: Sequence[float]
) -> Box:
    """From pixels of an image of this (height, width). A box that juts far out is cut."""
    (height, width), corners = size, (left, top, right, bottom)
    if right < left or bottom < top:
        raise Error("its width or height is negative; are its corners swapped?")
    left, top, right, bottom = left / width, top / height, right / width, bottom / height
    if left > 1 or top > 1 or right < 0 or bottom < 0:
        raise Error(
            f"the box ({', '.join(f'{side:g}' for side in corners)}) lies outside the "
            f"{width:g}x{height:g} image; was the image resized after it was labelled?"
        )
    if min(left, top) < -SLACK / 2 or max(right, bottom) > 1 + SLACK / 2:
        left, top, right, bottom = max(left, 0), max(top, 0), min(right, 1), min(bottom, 1)
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def around(xs: Sequence[float], ys: Sequence[float]) -> Box:
    """The left, top, right and bottom of some points."""
    return min(xs), min(ys), max(xs), max(ys)


def upright(corners: Box, degrees: float) -> Box:
    """The corners of the upright box around one that is turned about its centre."""
    if not degrees % 180:
        return corners
    left, top, right, bottom = corners
    cosine, sine = (abs(round(f(math.radians(degrees)), 12)) for f in (math.cos, math.sin))
    across = ((right - left) * cosine + (bottom - top) * sine) / 2
    down = ((right - left) * sine + (bottom - top) * cosine) / 2
    x, y = (left + right) / 2, (top + bottom) / 2
    return x - across, y - down, x + across, y + down


def around_ellipse(centre: Sequence[float], radii: Sequence[float], degrees: float) -> Box:
    (x, y), (first, second), angle = centre, radii, math.radians(degrees)
    across = math.hypot(first * math.cos(angle), second * math.sin(angle))
    down = math.hypot(first * math.sin(angle), second * math.cos(angle))
    return x - across, y - down, x + across, y + down


def four_numbers(values: Sequence[object]) -> Box:
    try:
        first, second, third, fourth = map(float, values)  # type: ignore[arg-type]
    except (ValueError, TypeError, OverflowError):
        raise Error(f"expected four numbers, not {printable(str(list(values))[:80])}") from None
    return first, second, third, fourth


@dataclass
class Collector:
    """Gathers a split's boxes, an image at a time."""

    reading: Reading
    sizes: list[Sequence[float]] = field(default_factory=list)
    _outlines: list[Outline] = field(default_factory=list)
    _labels: list[str] = field(default_factory=list)
    _numbers: "array[float]" = field(default_factory=lambda: array("d"))
    _starts: list[int] = field(default_factory=list)
    _origins: list[str] = field(default_factory=list)
    _dropped: dict[str, list[str]] = field(default_factory=dict)  # places, by what is amiss
    _seen: set[tuple[str, Box]] = field(default_factory=set)  # in this image

    def report(self, fault: Fault) -> None:
        self.reading.report(fault)

    def start_image(self, origin: str) -> None:
        self.sizes.append((0, 0))
        self._starts.append(len(self._labels))
        self._origins.append(origin)
        self._seen.clear()

    def place(self, line: int) -> Place:
        """An origin is a text file's name and a colon, or else ends in a word such as "object"."""
        origin = printable(self._origins[-1])
        return Place(origin[:-1], line) if origin.endswith(":") else Place(f"{origin}{line}")

    @property
    def needs_outlines(self) -> bool:
        return self.reading.targets == "masks"

    def add(
        self, line: int, label: str, box: Box, kind: int = PLAIN, outline: Outline | None = None
    ) -> None:
        if not math.isfinite(sum(box)):
            self.report(Fault(self.place(line), "the box has a number that is not finite"))
        elif self.needs_outlines and not outline:
            text = "it has a box but no outline, and so gives no mask"
            self.report(Fault(self.place(line), text, "for boxes, use --task detect"))
        elif box[2] > 0 and box[3] > 0:
            if self.needs_outlines and outline:
                self._outlines.append(outline)
            elif (label, box) in self._seen:
                kind = REPEATED
                self.drop(line, "written twice")
            self._seen.add((label, box))
            self._labels.append(label)
            self._numbers.extend((*box, kind, line))
        else:
            self.drop(line, "with no area")

    def drop(self, line: int, why: str) -> None:
        self._dropped.setdefault(why, []).append(str(self.place(line)))

    def finish(self, as_names: bool) -> Boxes:
        for why, places in self._dropped.items():
            some = f"a box {why} is" if len(places) == 1 else f"{len(places):,} boxes {why} are"
            self.reading.account.dropped_boxes[why] += len(places)
            warn(f"{some_of(places)}: {some} dropped")
        numbers = np.array(self._numbers).reshape(-1, 6)
        return Boxes(
            **numbered(self._labels, as_names),
            places=numbers[:, :4].copy(),
            kinds=numbers[:, 4].astype(np.uint8),
            starts=np.array([*self._starts, len(numbers)]),
            origins=self._origins,
            outlines=self._outlines,
            sizes=np.reshape(self.sizes, (-1, 2)),
            lines=numbers[:, 5].astype(np.int64),
        )
