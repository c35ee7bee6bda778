"""Images with labelled boxes."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, Fault, Place, Report, printable, warn
from nnet.data.sources import Files, Source, Stored, numbered, whole
from nnet.vision.boxes import SLACK

# A box that is not plain is left out of training, and neither helps nor harms a score.
PLAIN, DIFFICULT, CROWD = range(3)
MOST_NAMED = 3  # places in one warning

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

    def __bool__(self) -> bool:
        """Also when all images are background."""
        return True

    def describe(self, index: int) -> str:
        image = int(np.searchsorted(self.starts, index, "right")) - 1
        return f"{printable(self.origins[image])}{self.lines[index]}"

    def of_image(self, image: int) -> tuple[Array, Array]:
        """Rows of class, x, y, w and h; and their kinds."""
        own = slice(*self.starts[image : image + 2])
        return np.column_stack([self.labels[own], self.places[own]]), self.kinds[own]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Boxed(Files):
    """An image's target is its plain boxes, and its entry in `labels` their classes."""

    boxes: Boxes
    ids: Sequence[object] = ()  # the images' own, in COCO's format

    def target(self, index: int) -> Array:
        rows, kinds = self.boxes.of_image(index)
        return rows[kinds == PLAIN].astype(np.float32)

    def with_boxes(self, boxes: Boxes) -> Self:
        classes = np.split(boxes.labels, boxes.starts[1:-1])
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


@dataclass
class Collector:
    """Gathers a split's boxes, an image at a time."""

    report: Report
    sizes: list[Sequence[float]] = field(default_factory=list)
    _labels: list[str] = field(default_factory=list)
    _numbers: "array[float]" = field(default_factory=lambda: array("d"))
    _starts: list[int] = field(default_factory=list)
    _origins: list[str] = field(default_factory=list)
    _flat: list[str] = field(default_factory=list)

    def start_image(self, origin: str) -> None:
        self.sizes.append((0, 0))
        self._starts.append(len(self._labels))
        self._origins.append(origin)

    def place(self, line: int) -> Place:
        """An origin is a text file's name and a colon, or else ends in a word such as "object"."""
        origin = printable(self._origins[-1])
        return Place(origin[:-1], line) if origin.endswith(":") else Place(f"{origin}{line}")

    def add(self, line: int, label: str, box: Box, kind: int = PLAIN) -> None:
        if not all(abs(number) < np.inf for number in box):
            self.report(Fault(self.place(line), "the box has a number that is not finite"))
        elif box[2] > 0 and box[3] > 0:
            self._labels.append(label)
            self._numbers.extend((*box, kind, line))
        else:
            self._flat.append(str(self.place(line)))

    def finish(self, as_names: bool) -> Boxes:
        if flat := self._flat:
            what = (
                "a box with no area is"
                if len(flat) == 1
                else f"{len(flat):,} boxes with no area are"
            )
            warn(f"{some_of(flat)}: {what} dropped")
        numbers = np.array(self._numbers).reshape(-1, 6)
        return Boxes(
            **numbered(self._labels, as_names),
            places=numbers[:, :4].copy(),
            kinds=numbers[:, 4].astype(np.uint8),
            starts=np.array([*self._starts, len(numbers)]),
            origins=self._origins,
            sizes=np.reshape(self.sizes, (-1, 2)),
            lines=numbers[:, 5].astype(np.int64),
        )


def some_of(places: Sequence[str]) -> str:
    return ", ".join(places[:MOST_NAMED]) + " and others" * (len(places) > MOST_NAMED)
