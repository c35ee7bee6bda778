"""A tiny labelled data set, for tests to write out in one layout after another."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from nnet.data.sources import whole

NAMES = ["bolt", "nut"]
WIDTH, HEIGHT = 40, 20
ALL = range(12)
TRAIN, VALID = ALL[:8], ALL[8:]


def name_of(n):
    return NAMES[n % 2]


def corners(n):
    return 2 + n, 4, 14 + 2 * n, 12 + n % 4


def corner_and_size(n):
    left, top, right, bottom = corners(n)
    return [left, top, right - left, bottom - top]


def fractions(n):
    """The centre and the size."""
    left, top, width, height = corner_and_size(n)
    return np.divide([left + width / 2, top + height / 2, width, height], (WIDTH, HEIGHT) * 2)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())


def rows(path, *lines):
    write(path, "".join(f"{line}\n" for line in lines))


def joined(*cells, by=","):
    return by.join(map(str, cells))


def picture(path, n):
    """Its brightness tells which image it is, whatever it is called."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (WIDTH, HEIGHT), (10 + 10 * n,) * 3).save(path, quality=95)


def pictures(pattern, numbers=ALL):
    for n in numbers:
        picture(pattern.format(n=n, name=name_of(n)), n)


def yolo(n):
    return joined(n % 2, *fractions(n), by=" ") + "\n"


def voc(n, file=""):
    sides = zip(("xmin", "ymin", "xmax", "ymax"), corners(n), strict=True)
    return (
        f"<annotation><filename>{file}</filename><size><width>{WIDTH}</width><height>{HEIGHT}"
        f"</height></size><object><name>{name_of(n)}</name><bndbox>"
        + "".join(f"<{side}>{value}</{side}>" for side, value in sides)
        + "</bndbox></object></annotation>"
    )


def coco(pattern, numbers=ALL, first=1):
    size = {"width": WIDTH, "height": HEIGHT}
    return {
        "categories": [{"id": first + n, "name": name} for n, name in enumerate(NAMES)],
        "images": [{"id": n, "file_name": pattern.format(n=n), **size} for n in numbers],
        "annotations": [
            {"id": n, "image_id": n, "category_id": first + n % 2, "bbox": corner_and_size(n)}
            for n in numbers
        ],
    }


def numbers_in(source):
    return sorted(round(source[index][0].mean() / 10) - 1 for index in range(len(source)))


def assert_is_whole(dataset, has_splits):
    """Every image is there once, in its split, with its own class and its own box."""
    if has_splits:
        assert (numbers_in(dataset.train), numbers_in(dataset.valid)) == ([*TRAIN], [*VALID])
    else:
        assert numbers_in(dataset.unsplit) == [*ALL]
    for source in (dataset.train, dataset.valid):
        for index in range(len(source)):
            image, target = source[index]
            n = round(image.mean() / 10) - 1
            if hasattr(whole(source, np.arange(0))[0], "boxes"):
                ((target, *box),) = target
                np.testing.assert_allclose(box, fractions(n), atol=1e-4)
            assert (dataset.names or NAMES)[int(target)] == name_of(n)
