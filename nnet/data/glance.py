"""Finds the faults of image files that show without decoding them."""

import errno
import math
import os
from collections.abc import Iterator, Sequence

import numpy as np

from nnet._support.errors import DamagedImage, Error, fault_of
from nnet._support.system import READING, read_at
from nnet.data.sources import Files, Source, whole
from nnet.data.sources.boxes import Boxed
from nnet.vision.formats import MARK_BYTES, may_be_read, why_unread
from nnet.vision.images import size_of

MOST_STRETCH = 0.05  # between the proportions of an image and those that its labels state


def check_proportions(stated: Sequence[float], real: Sequence[int]) -> None:
    """Of heights and widths. Boxes become fractions of the stated size, so a resized image does no
    harm."""
    height, width = stated
    if height > 0 < width and abs(math.log(width / height * real[0] / real[1])) > MOST_STRETCH:
        raise Error(
            f"its labels are for a {width:g}x{height:g} image, which has other proportions; was it "
            "cut or turned, perhaps by its EXIF data?"
        )


def evident_faults(source: Source) -> Iterator[Error]:
    """Files that are missing, empty or no images are DamagedImages."""
    base, picks = whole(source, np.arange(len(source)))
    if not isinstance(base, Files):
        return
    for pick in picks.tolist():
        try:
            _glance_at(base, pick)
        except Error as error:
            yield type(error)(fault_of(error).at(base.describe(pick)))


def _glance_at(source: Files, index: int) -> None:
    path = source.path(index)
    try:
        file = os.open(path, READING)
        try:
            start = read_at(file, MARK_BYTES, 0)
        finally:
            os.close(file)
    except OSError as error:
        if error.errno == errno.ESPIPE:  # a pipe can be read only once
            return
        raise DamagedImage(f"cannot read the image: {error.strerror}") from None
    except ValueError as error:  # no file can have this name
        raise DamagedImage(f"cannot read the image: {error}") from None
    if not may_be_read(start):
        raise DamagedImage(f"cannot read the image: {why_unread(start)}")
    if isinstance(source, Boxed) and source.boxes.sizes[index].all():
        check_proportions(source.boxes.sizes[index], size_of(path))
