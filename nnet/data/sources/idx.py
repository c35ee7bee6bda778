"""IDX files, as MNIST uses, plain or gzipped."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error, file_errors, located, printable
from nnet._support.limits import check_memory
from nnet.data.sources import Arrays

TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
IMAGES_NAME = re.compile(r"(.*)images([-._]idx)[34](.*?)(\.gz)?")


def read_idx(path: Path) -> Array:
    opener = gzip.open if path.suffix == ".gz" else open
    with file_errors(path, "read it"), opener(path, "rb") as file, located(printable(path)):
        try:
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            dtype = np.dtype(TYPES[code if not zero and rank <= 4 else -1])
            check_memory(size := math.prod(shape) * dtype.itemsize, "what its header promises")
            content = file.read(size + 1)
        except (gzip.BadGzipFile, EOFError, KeyError, struct.error, zlib.error):
            raise Error("this is not an IDX file, or it is damaged") from None
        if len(content) != size:
            held = "more" if len(content) > size else f"{len(content):,}"
            raise Error(f"its header promises {size:,} bytes, but it holds {held}; fetch it again")
    array = np.frombuffer(content, dtype).reshape(shape if size else 0)
    return array.astype(dtype.newbyteorder("="), copy=False)


def open_idx(images_path: Path) -> Arrays:
    """An images file, with the labels file of the matching name."""
    match = IMAGES_NAME.fullmatch(images_path.name)
    assert match is not None
    name = f"{match[1]}labels{match[2]}1{match[3]}"
    candidates = [images_path.with_name(name + suffix) for suffix in ("", ".gz")]
    labels_path = next(filter(Path.is_file, candidates), None)
    if labels_path is None:
        raise Error(
            f"{printable(images_path)}: its labels are missing; put {printable(name)} beside it"
        )
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.ndim not in (3, 4) or not images.size:
        raise Error(f"{printable(images_path)}: expected images, but its shape is {images.shape}")
    if labels.shape != images.shape[:1] or labels.dtype.kind not in "iu":
        raise Error(
            f"{printable(labels_path)}: expected {len(images)} whole numbers, one for each image, "
            f"but it holds {labels.dtype} of shape {labels.shape}"
        )
    images = images.reshape(*images.shape[:3], -1)
    return Arrays(images, str(labels_path), labels=labels.astype(np.int64))
