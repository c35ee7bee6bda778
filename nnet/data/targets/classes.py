"""A class for each image, given as its number or as a row of weights."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnet._support.arrays import Array, Shape, as_array, module_of
from nnet._support.errors import Error, Fault, Place, Report, printable, warn
from nnet._support.limits import MOST_CLASSES
from nnet.data.dataset import Dataset
from nnet.data.loader import Loader
from nnet.data.samplers import image_classes
from nnet.data.sources import Source, describe, labels_of
from nnet.data.sources.tables import NUMBER
from nnet.data.targets.base import Targets, check_layout, rows_of

TYPED_LABELS = (
    "CSV",
    "list",
    "JSON Lines",
    "JSON labels",
)  # the layouts in which a label is a piece of text
SURE_SEPARATORS, LIKELY_SEPARATORS = r"[|;,]", r"[|;,+&/\s]"


@dataclass(frozen=True)
class ClassTargets(Targets):
    classes: int
    layout: Shape  # of a target that is not a flat row
    smoothing: float = 0
    picks_one: bool = True  # the head cannot give an image several classes

    def check_names(self, dataset: Dataset, are_given: bool, report: Report) -> None:
        """Any text can be a class's name, so a measurement or a list of labels would become one."""
        names, place = dataset.names or [], Place(printable(dataset.location or "the data"))
        if len(names) == 1 and not are_given:
            warn(
                f"{place}: all images have the one class '{printable(names[0])}', so there is "
                "nothing to tell apart; is this the folder that holds the classes' folders?"
            )
        if dataset.layout not in TYPED_LABELS or are_given:
            return
        if len(names) > 2 and all(map(NUMBER.fullmatch, names)):
            warn(
                f"{place}: labels such as {printable(names[-1])} look like measurements, but each "
                f"of the {len(names):,} is learnt as a class, in no order; --task regress would "
                "learn them as numbers"
            )
        else:
            _check_one_label_each(names, place, report)
            warn_of_two_spellings(names, place)

    def check_source(self, source: Source, head_location: str, report: Report) -> None:
        labels = labels_of(source)
        if labels is not None and labels.dtype.kind in "iu":
            fix = f"add --fit-classes, or give {head_location} {labels.max(initial=0) + 1} outputs"
            check_labels(source, self.classes, "images", fix, report)

    def check_loader(self, loader: Loader) -> None:
        if self.picks_one and (rows := rows_of(loader.source)) is not None:
            rows = rows[:1000]
            if np.isin(rows, (0, 1)).all() and rows.sum(1).max() > 1:
                warn(
                    "some targets name several classes, but a softmax picks one, and validation "
                    "counts only the first; to learn each by itself, set task=multilabel"
                )

    def encode(self, targets: Any, images: int) -> Array:
        weights = class_weights(given := as_array(targets), images, self.classes, self.smoothing)
        check_layout(given.shape[1:], self.layout)
        return weights

    def random(self, rng: "np.random.Generator", images: int) -> Array:
        return rng.integers(self.classes, size=images)


def check_labels(
    source: Source, classes: int, items: str, how_to_add_classes: str, report: Report
) -> None:
    """Reports each label outside the classes. `how_to_add_classes` says how to get more classes."""
    labels = labels_of(source)
    assert labels is not None
    outside = np.flatnonzero((labels < 0) | (labels >= classes))
    _, firsts, _, counts = np.unique_all(labels[outside])
    for index, count in zip(outside[firsts].tolist(), counts, strict=True):
        fix = "correct the label" + f", or {how_to_add_classes}" * bool(labels[index] > 0)
        if (labels.min(), labels.max()) == (1, classes):
            fix += "; if the labels count from 1, set first_label=1"
        others = f", as {count - 1:,} more {items} have" * bool(count > 1)
        text = (
            f"{describe(source, index)} has label {labels[index]}, outside the network's "
            f"{classes} classes (0 to {classes - 1}){others}"
        )
        report(Fault(None, text, fix))


def class_weights(targets: ArrayLike, images: int, classes: int, smoothing: float = 0) -> Array:
    """Class numbers or weights, as (images, classes) weights.

    Smoothing moves that share of each class's weight evenly to the others, as in Darknet.
    """
    given = as_array(targets)
    if given.shape == (images,) and given.dtype.kind in "iu":
        xp = module_of(given)
        if (outside := (given < 0) | (given >= classes)).any():
            label = int(given[outside][0])
            raise Error(f"label {label} is outside the network's classes, 0 to {classes - 1}")
        weights = xp.zeros((images, classes), np.float32)
        weights[xp.arange(images), given] = 1
    elif (
        given.ndim > 1
        and given.dtype.kind in "fiub"
        and given.size == len(given) * classes == images * classes
    ):
        weights = given.reshape(images, classes).astype(np.float32, copy=False)
    else:
        raise Error(
            f"expected {images} whole class numbers, or weights of shape ({images}, {classes}), "
            f"not {given.dtype} of shape {given.shape}"
        )
    if smoothing and classes > 1:
        others = weights.sum(1, keepdims=True) - weights
        return weights * (1 - smoothing) + others * (smoothing / (classes - 1))
    return weights


def _check_one_label_each(names: Sequence[str], place: Place, report: Report) -> None:
    def parts(name: str, separators: str) -> set[str]:
        return {part.strip(" '\"[]()") for part in re.split(separators, name)} - {""}

    def is_list(name: str, separators: str) -> bool:
        return len(own := parts(name, separators)) > 1 and own <= single

    single = {own.pop() for name in names if len(own := parts(name, SURE_SEPARATORS)) == 1}
    if listed := next((name for name in names if is_list(name, SURE_SEPARATORS)), None):
        text = (
            f"'{printable(listed)}' joins labels that also stand alone, and a classifier learns "
            "one for each image"
        )
        fix = (
            "keep one, or use --task multilabel; if it is a class of its own, list all "
            "classes in a file for --names"
        )
        report(Fault(place, text, fix))
    elif listed := next(
        (name for name in names if is_list(name, LIKELY_SEPARATORS) or set(name) & set("|;")), None
    ):
        warn(
            f"{place}: '{printable(listed)}' looks like several labels, but is learnt as one class"
        )


def warn_of_two_spellings(names: Sequence[str], place: Place) -> None:
    """Single letters are left alone, since A and a may well be two classes."""
    first: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if len(plain) > 1 and first.setdefault(plain, name) != name:
            both = f"'{printable(first[plain])}' and '{printable(name)}'"
            warn(f"{place}: {both} are learnt as two classes; if they are one, spell them alike")
            return


def warn_of_sparse_classes(source: Source, classes: int) -> None:
    """Warns if most classes have no images, where the largest label has set their number."""
    labels = labels_of(source)
    if labels is not None and 2 * (used := len(np.unique(labels))) < classes:
        warn(
            f"the labels reach {classes - 1:,}, but only {used:,} of those classes have images; "
            "if they are measurements, --task regress learns them as numbers"
        )


def count_classes(dataset: Dataset) -> int:
    """The number of classes in data whose labels have no names."""
    sources = [source for source in (dataset.train, dataset.valid, dataset.test) if source]
    largest = max(int(image_classes(source, "fit_classes")[1].max()) for source in sources)
    if largest < 0:
        raise Error(
            f"{printable(dataset.location or 'the data')}: it has no boxes, and so no classes"
        )
    if largest >= MOST_CLASSES:
        raise Error(
            f"label {largest:,} would need as many classes; number them from 0, without gaps"
        )
    return largest + 1
