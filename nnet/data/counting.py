"""Counts how often each class occurs in a source, whatever its kind of target."""

import numpy as np

from nnet.data.sources import Source, labels_of, whole
from nnet.data.sources.boxes import box_classes, boxes_of
from nnet.data.sources.masked import masked_of
from nnet.data.sources.rows import target_rows


def class_counts(source: Source, kind: str) -> dict[int, int] | None:
    """The boxes or the images of each class, or the values in each column of measurements. `kind`
    is that of the targets. None if they cannot be counted."""
    if masked := masked_of(source):
        marks = masked.pixels[whole(source, np.arange(len(source)))[1]] > 0
    elif kind in ("labels", "measurements") and (rows := target_rows(source)) is not None:
        marks = rows > 0 if kind == "labels" else ~np.isnan(rows)
    else:
        labels = box_classes(source) if boxes_of(source) else labels_of(source)
        if labels is None or labels.dtype.kind not in "iu":
            return None
        return dict(zip(*(part.tolist() for part in np.unique_counts(labels)), strict=True))
    return {number: count for number, count in enumerate(marks.sum(0).tolist()) if count}
