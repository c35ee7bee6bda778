"""CIFAR's binary files: records of one or two label bytes, then planes of red, green and blue."""

import re
from pathlib import Path

import numpy as np

from nnet._support.errors import Error, file_errors, printable
from nnet.data.sources import Arrays

CIFAR_NAME = re.compile(r"(data_batch_[0-9]+|test_batch|train|test)\.bin", re.I)
PLANES, PIXELS = (3, 32, 32), 3 * 32 * 32


def open_cifar(paths: list[Path]) -> Arrays:
    """Of CIFAR-100's two labels, the fine one serves."""
    images, labels = [], []
    for path in paths:
        with file_errors(path, "read it"):
            content = np.fromfile(path, np.uint8)
        lengths = [length for length in (PIXELS + 1, PIXELS + 2) if not len(content) % length]
        if not lengths or not len(content):
            raise Error(
                f"{printable(path)}: {len(content):,} bytes are no whole number of CIFAR records; "
                "fetch it again"
            )
        records = content.reshape(-1, lengths[0 if "batch" in path.name else -1])
        images.append(records[:, -PIXELS:].reshape(-1, *PLANES).transpose(0, 2, 3, 1))
        labels.append(records[:, -PIXELS - 1])
    joined = np.empty((sum(map(len, images)), 32, 32, 3), np.uint8)
    origin = str(paths[0] if len(paths) == 1 else paths[0].parent)
    np.concatenate(images, out=joined)
    return Arrays(joined, origin, labels=np.concatenate(labels, dtype=np.int64))
