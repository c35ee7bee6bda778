"""NumPy's .npy and .npz files, which are read whole unless they are large and uncompressed."""

import math
import struct
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error, file_errors, located, printable, warn
from nnet._support.files import stamp_of
from nnet._support.limits import check_memory
from nnet.data.sources import Arrays, Unlabelled, numbered
from nnet.data.sources.array_files import FileRows
from nnet.data.sources.splits import split_named, words_of

ROLES = {
    "images": {"x", "image", "images", "img", "imgs", "data"},
    "labels": {"y", "label", "labels", "target", "targets"},
}
UNNAMED = {"arr_0": "images", "arr_1": "labels"}
READ_WHOLE_BYTES = 256 << 20
ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of a member's name and extra field


def role_of(name: str) -> str | None:
    """Whether an array's name, such as x_train or val_labels, says "images" or "labels"."""
    words = set(words_of(name))
    if words & {"names", "name"}:
        return None
    return UNNAMED.get(name) or next((r for r in reversed(ROLES) if words & ROLES[r]), None)


def open_npy(paths: list[Path], shape: Shape | None) -> dict[str, Arrays]:
    """One file brings the other of its pair, from beside it."""
    if len(paths) == 1:
        (given,), folder = paths, paths[0].parent
        paths += [
            path
            for path in sorted(folder.glob("[!.]*.[nN][pP][yY]"))
            if split_named(path.stem) == split_named(given.stem)
            and role_of(path.stem) not in (None, role_of(given.stem))
        ]
    loaders = {path.stem: (str(path), partial(_load_file, path)) for path in paths}
    return _paired(loaders, paths[0].parent, shape)


def open_npz(path: Path, shape: Shape | None) -> dict[str, Arrays]:
    try:
        with file_errors(path, "read it"), zipfile.ZipFile(path) as archive:
            loaders = {
                Path(member.filename).stem: (
                    f"{path}: {Path(member.filename).stem}",
                    partial(_load_member, archive, member, path),
                )
                for member in archive.infolist()
            }
            return _paired(loaders, path, shape)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, struct.error):
        raise Error(f"{printable(path)}: this is not an .npz file, or it is damaged") from None


def _load_file(path: Path) -> Array | FileRows:
    with file_errors(path, "read it"), path.open("rb") as file:
        return _load(file, path, 0)


def _load_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Array | FileRows:
    with archive.open(member) as file:
        if member.compress_type != zipfile.ZIP_STORED:
            return _load(file, None, 0)
        header = np.fromfile(path, np.uint8, ZIP_HEADER.size, offset=member.header_offset)
        start = member.header_offset + ZIP_HEADER.size + sum(ZIP_HEADER.unpack(header.tobytes()))
        return _load(file, path, start)


def _load(file: IO[bytes], path: Path | None, start: int) -> Array | FileRows:
    """`path` is where the array lies uncompressed, from byte `start` on."""
    try:
        read_header = npy.read_array_header_1_0
        if npy.read_magic(file) != (1, 0):
            read_header = npy.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        if dtype.hasobject:
            raise Error("it holds Python objects, which nnet never unpickles; save plain arrays")
        size, start = math.prod(shape) * dtype.itemsize, start + file.tell()
        if path and start + size > (status := path.stat()).st_size:
            raise ValueError
        if path and size > READ_WHOLE_BYTES and not fortran:
            return FileRows(path.absolute(), stamp_of(status), start, shape, dtype)
        check_memory(size, "the array", "save it uncompressed, and in C's order")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    except (ValueError, SyntaxError, OverflowError):
        raise Error("this is not a NumPy array, or it is cut short") from None


def _paired(
    loaders: Mapping[str, tuple[str, Callable[[], Array | FileRows]]],
    place: Path,
    shape: Shape | None,
) -> dict[str, Arrays]:
    names: dict[tuple[str, str], str] = {}
    for name in loaders:
        if role := role_of(name):
            first = names.setdefault((split_named(name) or "train", role), name)
            if first != name:
                raise Error(
                    f"{printable(place)}: both {printable(first)} and {printable(name)} look like "
                    f"the same split's {role}; keep one"
                )
    splits = {}
    for split in (split for split, role in names if role == "images"):
        images_at, load_images = loaders[names[split, "images"]]
        if (split, "labels") not in names:
            message = f"{printable(images_at)}: it has no labels; name them y_{split} or labels"
            if split != "test" or len(names) == 1:
                raise Unlabelled(message)
            warn(f"the test split is passed over: {message}")
            continue
        labels_at, load_labels = loaders[names[split, "labels"]]
        with located(printable(images_at)):
            if isinstance(images := load_images(), FileRows):
                images = replace(images, arrange=partial(_as_images, shape=shape))
                images.shape  # noqa: B018 (it checks the first image)
            else:
                images = _as_images(images, shape)
        with located(printable(labels_at)):
            labels = _as_labels(np.asarray(load_labels()), len(images))
            splits[split] = Arrays(images, origin=labels_at, **labels)
    if not splits:
        raise Error(
            f"{printable(place)}: expected arrays with names like images and labels, or x_train "
            f"and y_train, not {printable(', '.join(loaders)) or 'none'}"
        )
    return splits


def unflattened(count: int, shape: Shape | None) -> Shape:
    """The image that so many values make: the network's input, or else a square."""
    if shape and len(shape) == 3 and math.prod(shape) == count:
        return shape
    for channels in (1, 3):
        if channels * (side := math.isqrt(count // channels)) ** 2 == count > 0:
            return side, side, channels
    raise Error(f"{count:,} values are not a square image; give the network their shape")


def _as_images(array: Array, shape: Shape | None) -> Array:
    if array.ndim not in (2, 3, 4) or not array.size or array.dtype.kind not in "fiub":
        raise Error(f"expected images, but it holds {array.dtype} of shape {array.shape}")
    if array.ndim == 2:
        return array.reshape(-1, *unflattened(array.shape[1], shape))
    if array.ndim == 3:
        return array[..., None]
    channels = shape[-1:] if shape and shape[-1] > 4 else (1, 3, 4)
    is_planar = array.shape[1] in channels and array.shape[3] not in channels
    return array.transpose(0, 2, 3, 1) if is_planar else array


def _as_labels(array: Array, images: int) -> dict[str, Any]:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and np.isin(array, (0, 1)).all() and (array.sum(1) == 1).all():
        array = array.argmax(1)
    if array.shape == (images,) and array.dtype.kind in "US":
        return numbered(array.astype(str).tolist())
    numeric = array.dtype.kind in "fiub" and np.isfinite(array).all()
    if array.shape != (images,) or not numeric or (array % 1).any():
        raise Error(
            f"expected {images:,} whole numbers, names or one-hot rows, one for each image, but it "
            f"holds {array.dtype} of shape {array.shape}"
        )
    return {"labels": array.astype(np.int64)}
