"""Mean average precision, by COCO's protocol and by Darknet's."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from nnet._kernels import _boxes
from nnet._support.arrays import Array
from nnet._support.errors import Error
from nnet.data import Batch
from nnet.data.batch import FramedBatch
from nnet.data.sources import Source, describe, whole
from nnet.data.sources.boxes import CROWD, PLAIN, boxes_of
from nnet.tasks.detect.selection import Found, Selection, select
from nnet.tasks.intervals import ROUNDS, Groups, Intervals, bootstrap, mean_of_known
from nnet.tasks.scoring import MOST_MISTAKES, Details, Mistake, name_of, prediction
from nnet.vision import boxes

HIT, MISS = 1, 0  # any other verdict is left out
COCO_POINTS = 101
MANY_DETECTIONS = 1_000_000  # beyond, an interval is drawn from fewer rounds


class Judged(NamedTuple):
    """An image's detections, class by class. Nearly all miss at every limit of IoU, so only the
    others have `places` among the scores, and a verdict for each limit."""

    classes: Array  # each once
    counts: Array
    scores: Array
    places: Array
    verdicts: Array

    @classmethod
    def of(cls, found: Found, verdicts: Array) -> "Judged":
        places = np.flatnonzero((verdicts != MISS).any(1))
        return cls(*np.unique_counts(found.classes), found.scores, places, verdicts[places])


class Curve(NamedTuple):
    """A class's detections from the best to its last hit, which is all that its precision needs."""

    images: Array  # of each
    hits: Array  # their places
    truths: Array  # in each image

    def precision(self, times: Array) -> float:
        """The average one, if each image counted so many times."""
        if not (truths := (times * self.truths).sum()):
            return np.nan
        counted = times[self.images]
        hits, ranks = np.cumsum(counted[self.hits]), np.cumsum(counted)[self.hits]
        return _area(hits / np.maximum(ranks, 1), hits / truths, COCO_POINTS)


class BoxScores:
    """A protocol's way to judge detections, and the curves that follow."""

    least_score: float
    most = -1  # detections of a class in an image
    limits: Array

    def __init__(self, classes: int, selection: Selection, source: Source) -> None:
        self._selection, self._source = selection, source
        self._truths = np.zeros(classes, np.int64)
        self._judged: dict[int, Judged] = {}
        self._labels: dict[int, Array] = {}  # the classes of each image's true boxes
        self._table: list[dict[str, Any]] = []  # of the latest `metrics`
        self._worst: list[tuple[int, int, int, Found]] = []  # -errors, index, boxes not found

    def __getstate__(self) -> dict[str, Any]:
        """Ranks send their scores to each other, and have the source already."""
        return vars(self) | {"_source": ()}

    def match_boxes(self, found: Found, classes: Array, places: Array, kinds: Array) -> Array:
        raise NotImplementedError

    def add(self, outputs: Array, batch: Batch) -> None:
        for number, (index, output) in enumerate(zip(batch.indices.tolist(), outputs, strict=True)):
            rows, kinds = self._labelled(batch, number)
            if (largest := rows[:, 0].max(initial=0)) >= len(self._truths):
                place = describe(self._source, index)
                raise Error(f"{place}: label {largest:g} is outside the network's classes")
            classes = rows[:, 0].astype(np.int64)
            self._labels[index] = classes[kinds == PLAIN]
            np.add.at(self._truths, self._labels[index], 1)
            found = select(output, self.least_score, self._selection, self.most)
            verdicts = self.match_boxes(found, classes, rows[:, 1:], kinds)
            self._judged[index] = Judged.of(found, verdicts)
            is_sure = found.scores > self._selection.threshold
            missed = int((kinds == PLAIN).sum() - (verdicts[is_sure, 0] == HIT).sum())
            if errors := missed + int((verdicts[is_sure, 0] == MISS).sum()):
                sure = Found(*(part[is_sure] for part in found))
                self._worst = sorted([*self._worst, (-errors, index, missed, sure)])[:MOST_MISTAKES]

    def _labelled(self, batch: Batch, number: int) -> tuple[Array, Array]:
        """An image's true boxes, from the source if it has them. A batch's are cut at the edge."""
        if labelled := boxes_of(self._source):
            return labelled.of_image(whole(self._source, batch.indices)[1][number])
        assert isinstance(batch, FramedBatch)
        rows = batch.targets[number].astype(np.float64)
        rows[:, 1:] = boxes.out_of_frame(rows[:, 1:], batch.frames[number])
        return rows, np.full(len(rows), PLAIN)

    def merge(self, other: Self) -> None:
        self._truths += other._truths
        self._judged |= other._judged
        self._labels |= other._labels
        self._worst = sorted(self._worst + other._worst)[:MOST_MISTAKES]

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]:
        raise NotImplementedError

    def details(self, names: Sequence[str] | None) -> Details:
        mistakes = []
        for errors, index, missed, found in self._worst:
            shown = [
                prediction(int(number), float(score), names)
                | {"box": [*boxes.edges(box)[0], *box[2:]]}
                for box, number, score in zip(*found, strict=True)
            ]
            mistakes.append(Mistake(index, f"{missed} missed, {-errors - missed} false", shown))
        return Details(self._table or self.metrics(names)["per_class"], None, mistakes)

    def intervals(self, groups: Groups) -> Intervals:
        """Of the mean precision at the first limit of IoU, by COCO's protocol."""
        indices = sorted(self._judged)
        curves = [self._curve(number, indices) for number in np.flatnonzero(self._truths).tolist()]

        def metrics(times: Array) -> dict[str, float]:
            return {"map50": mean_of_known(np.array([curve.precision(times) for curve in curves]))}

        is_large = sum(len(curve.images) for curve in curves) > MANY_DETECTIONS
        return bootstrap(metrics, np.array(indices), groups, ROUNDS // 5 if is_large else ROUNDS)

    def _curve(self, number: int, indices: Sequence[int]) -> "Curve":
        scores, verdicts, images = [], [], []
        for place, image in enumerate(self._judged[index] for index in indices):
            first = np.full(len(image.scores), MISS, np.int8)
            first[image.places] = image.verdicts[:, 0]
            is_own = (np.repeat(image.classes, image.counts) == number) & np.isin(
                first, (HIT, MISS)
            )
            scores.append(image.scores[is_own])
            verdicts.append(first[is_own])
            images.append(np.full(is_own.sum(), place))
        order = np.argsort(-np.concatenate(scores), kind="stable")
        hits = np.flatnonzero(np.concatenate(verdicts)[order] == HIT)
        truths = np.array([(self._labels[index] == number).sum() for index in indices])
        return Curve(np.concatenate(images)[order][: hits.max(initial=-1) + 1], hits, truths)

    def _ranked(self) -> Iterator[tuple[Array, Array]]:
        """Each class's scores and verdicts, best first. Ties keep the images' order."""
        images = [self._judged[index] for index in sorted(self._judged)]
        totals = np.zeros(len(self._truths), np.int64)
        for image in images:
            totals[image.classes] += image.counts
        starts = np.cumsum(totals) - totals
        scores, free, all_places = np.empty(totals.sum(), np.float32), starts.copy(), []
        for image in images:
            shifts = free[image.classes] - (np.cumsum(image.counts) - image.counts)
            slots = np.repeat(shifts, image.counts) + np.arange(len(image.scores))
            scores[slots] = image.scores
            free[image.classes] += image.counts
            all_places.append(slots[image.places])
        by_place = np.argsort(places := np.concatenate(all_places))
        places, noted = places[by_place], np.concatenate([i.verdicts for i in images])[by_place]
        for start, total in zip(starts.tolist(), totals.tolist(), strict=True):
            own = slice(*np.searchsorted(places, (start, start + total)))
            verdicts = np.full((total, len(self.limits)), MISS, np.int8)
            verdicts[places[own] - start] = noted[own]
            order = np.argsort(-scores[start : start + total], kind="stable")
            yield scores[start + order], verdicts[order]


def average_precision(verdicts: Array, truths: int, points: int) -> float:
    """The area under the curve of precision against recall, or its mean at so many `points`. The
    precision at a recall is the best at that recall or above."""
    hits = np.cumsum(verdicts[(verdicts == HIT) | (verdicts == MISS)])
    return _area(hits / np.arange(1, len(hits) + 1), hits / max(truths, 1), points)


def _area(precision: Array, recall: Array, points: int) -> float:
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if not points:
        return float(np.sum(np.diff(recall, prepend=0) * envelope))
    return float(np.append(envelope, 0)[np.searchsorted(recall, np.linspace(0, 1, points))].mean())


class CocoScores(BoxScores):
    """A class without boxes has no precision, and stays out of the means."""

    least_score, most, limits = 0.001, 100, np.linspace(0.5, 0.95, 10)

    def match_boxes(self, found: Found, classes: Array, places: Array, kinds: Array) -> Array:
        order, counted = np.argsort(kinds != PLAIN, kind="stable"), int((kinds == PLAIN).sum())
        crowds = (kinds[order] == CROWD).astype(np.uint8)
        truths = np.ascontiguousarray(places[order]), classes[order], counted, crowds
        return _boxes.match(found.boxes, found.classes, *truths, self.limits)

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]:
        table: list[dict[str, Any]] = []
        for number, (truths, (_, verdicts)) in enumerate(
            zip(self._truths.tolist(), self._ranked(), strict=True)
        ):
            each = [average_precision(column, truths, COCO_POINTS) for column in verdicts.T]
            ap50, ap = (each[0], float(np.mean(each))) if truths else (None, None)
            name = name_of(number, names)
            table.append({"class": number, "name": name, "boxes": truths, "ap50": ap50, "ap": ap})
        means = {
            f"m{key}": float(np.mean([row[key] for row in table if row["boxes"]] or [np.nan]))
            for key in ("ap50", "ap")
        }
        self._table = table
        return {"images": len(self._judged), **means, "per_class": table}


class DarknetScores(BoxScores):
    """As `detector map`: a box claims the truth that it overlaps most, even if that is taken, and a
    class without boxes counts as 0. Hits and misses are counted above `threshold`."""

    least_score = 0.005

    def __init__(
        self,
        classes: int,
        selection: Selection,
        limit: float,
        points: int,
        threshold: float,
        source: Source,
    ) -> None:
        super().__init__(classes, selection, source)
        self.limits, self._points, self._threshold = np.array([limit]), points, threshold

    def match_boxes(self, found: Found, classes: Array, places: Array, kinds: Array) -> Array:
        verdicts = np.full((len(found.classes), 1), MISS, np.int8)
        if len(classes):
            overlaps = boxes.iou(found.boxes[:, None], places) * (found.classes[:, None] == classes)
            claimants = np.flatnonzero(overlaps.max(1) > self.limits[0])
            claimed = overlaps[claimants].argmax(1)
            verdicts[claimants[np.unique(claimed, return_index=True)[1]]] = HIT
            verdicts[claimants[kinds[claimed] != PLAIN]] = -1
        return verdicts

    def metrics(self, names: Sequence[str] | None) -> dict[str, Any]:
        table: list[dict[str, Any]] = []
        for number, (truths, (scores, verdicts)) in enumerate(
            zip(self._truths.tolist(), self._ranked(), strict=True)
        ):
            sure = verdicts[scores > self._threshold]
            table.append(
                {
                    "name": name_of(number, names),
                    "boxes": truths,
                    "ap": average_precision(verdicts[:, 0], truths, self._points),
                    "hits": int((sure == HIT).sum()),
                    "misses": int((sure == MISS).sum()),
                }
            )
        mean = float(np.mean([row["ap"] for row in table]))
        return {"images": len(self._judged), "map": mean, "per_class": table}
