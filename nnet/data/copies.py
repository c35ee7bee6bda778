"""Finds the images that are exact copies of each other, without decoding any."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import Error
from nnet._support.files import find
from nnet._support.limits import MOST_RECORD_BYTES
from nnet._support.system import READING, is_whole, read_at
from nnet.data.sources import Arrays, Encoded, Files, Source, whole

SAMPLED_BYTES = 4096
UNKNOWN = 0  # the key of an image that has no copies, as a missing or an empty one


def copy_groups(sources: Sequence[Source]) -> list[list[int]]:
    """Each with two or more indices, which count through all of the sources."""
    parts = [whole(source, np.arange(len(source))) for source in sources]
    if all(isinstance(base, Files) for base, _ in parts):
        keys = _file_keys(file for base, picks in parts for file in _statuses(base, picks))
    else:
        digests = (_item_key(base, pick) for base, picks in parts for pick in picks.tolist())
        keys = np.fromiter(digests, np.int64)
    shared = _shared(keys)
    shared = shared[np.argsort(keys[shared], kind="stable")]
    groups = np.split(shared, np.flatnonzero(np.diff(keys[shared])) + 1) if len(shared) else []
    return sorted(group.tolist() for group in groups)


def _shared(keys: Array) -> Array:
    """The indices of the keys that occur more than once."""
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.flatnonzero((counts[places] > 1) & (keys != UNKNOWN))


def _statuses(source: Source, picks: Array) -> Iterator[tuple[str, os.stat_result | None]]:
    assert isinstance(source, Files)
    home = f"{source.folders[0]}/"
    for name in map(source.paths.__getitem__, picks.tolist()):
        if not (status := _status(path := name if is_whole(name) else home + name)):
            status = _status(path := find(name, source.folders) or "")
        yield path, status


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116 (it is quicker)
    except (OSError, ValueError):
        return None  # the checks of a run name such a file


def _file_keys(statuses: Iterable[tuple[str, os.stat_result | None]]) -> Array:
    """A file with several names is read once. Some file systems do not number their files."""
    numbers, files, picks = dict[object, int](), list[tuple[str, int]](), list[int]()
    for path, status in statuses:
        identity = (status.st_dev, status.st_ino) if status and status.st_ino else path
        picks.append(numbers.setdefault(identity, len(files)))
        if picks[-1] == len(files):
            files.append((path, status.st_size if status else UNKNOWN))
    return _content_keys(files)[picks]


def _content_keys(files: Sequence[tuple[str, int]]) -> Array:
    """A file is sampled only if another has its size, and read only if one has its sample too."""
    keys = np.array([size for _, size in files], np.int64)
    for read, most in ((0, SAMPLED_BYTES), (SAMPLED_BYTES, MOST_RECORD_BYTES)):
        unsure = [index for index in _shared(keys).tolist() if files[index][1] > read]
        keys[unsure] = [_read_key(files[index][0], files[index][1], most) for index in unsure]
    return keys


def _read_key(path: str, size: int, most: int) -> int:
    """Of at most so many bytes from the middle, since files of one camera start alike."""
    try:
        file = os.open(path, READING)
        try:
            return _digest(read_at(file, min(size, most), max(0, size - most) // 2)) ^ size
        finally:
            os.close(file)
    except OSError:
        return UNKNOWN


def _item_key(source: Source, index: int) -> int:
    """A user's own source is not read, since that may take any time."""
    try:
        if isinstance(source, Arrays):
            return _digest(source.images[index].tobytes())
        return _digest(source.read(index)) if isinstance(source, Encoded) else UNKNOWN
    except Error:
        return UNKNOWN


def _digest(content: bytes) -> int:
    digest = hashlib.sha1(content, usedforsecurity=False).digest()
    return int.from_bytes(digest[:8], signed=True) if content else UNKNOWN
