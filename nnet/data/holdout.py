"""Chooses validation images where the data has none, by their names and never by a run's seed."""

import hashlib
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array
from nnet._support.errors import Error, printable
from nnet.data.sources import Source, Stored, column_of, describe, labels_of, whole
from nnet.data.sources.boxes import boxes_of
from nnet.data.sources.masked import masked_of
from nnet.data.sources.rows import target_rows

Groups = str | Sequence[Any] | Array | None
Copies = Sequence[list[int]]


def held_out(source: Source, fraction: float, groups: Groups, copies: Copies = ()) -> Array:
    """A mask of about that share of each class. No class is held out whole. The images of each of
    `copies` stay together, unless that would leave nothing to hold out."""
    labels = labels_of(source)
    if labels is None or (labels.dtype.kind == "f" and (labels % 1).any()):
        labels = np.zeros(len(source), int)
    classes = np.unique_inverse(labels)[1]
    counts = np.bincount(classes)
    if (members := group_names(source, groups)) is not None:
        held = _whole_groups(classes, counts, members, fraction)
        if not _parts_copies(held, copies):
            return held
        together = _whole_groups(classes, counts, _joined_by(copies, members), fraction)
        return together if together.any() else held
    # Equal names are told apart by a scrambled index, so that no two keys tie.
    places = np.arange(len(source), dtype=np.uint32) * np.uint32(0x9E3779B1)
    names = random.bits(random.Stream.HOLDOUT, *_name_hashes(source) or [places])
    order = np.argsort(names << 32 | places)
    order = order[np.argsort(classes[order].astype(np.min_scalar_type(len(counts))), kind="stable")]
    rank = np.arange(len(source)) - (np.cumsum(counts) - counts)[classes[order]]
    held, quotas = np.zeros(len(source), bool), np.minimum(np.round(counts * fraction), counts - 1)
    held[order] = rank < quotas[classes[order]]
    if not _parts_copies(held, copies):
        return held
    together = _with_copies(order, classes, quotas, copies)
    return together if together.any() else held


def _parts_copies(held: Array, copies: Copies) -> bool:
    return any(held[group].any() and not held[group].all() for group in copies)


def _with_copies(order: Array, classes: Array, quotas: Array, copies: Copies) -> Array:
    """Takes images in this order, each with its copies, while their classes' quotas have room."""
    later = {index for group in copies for index in group[1:]}
    groups = {group[0]: group for group in copies}
    firsts = [index for index in order.tolist() if index not in later]
    held, taken, counts = np.zeros(len(order), bool), Counter[int](), np.bincount(classes)

    def take(first: int, most: Array) -> None:
        added = Counter(classes[group := groups.get(first, [first])].tolist())
        if all(taken[own] + count <= most[own] for own, count in added.items()):
            held[group] = True
            taken.update(added)

    for first in firsts:
        if taken[classes[first]] < quotas[classes[first]]:
            take(first, quotas)
    # All of a class's groups may be larger than its quota, and one is better than none.
    for first in sorted(groups, key=lambda first: len(groups[first])):
        if quotas[classes[first]] and not taken[classes[first]]:
            take(first, counts // 2)
    return held


def _joined_by(copies: Copies, members: list[str]) -> list[str]:
    """Gives one name to the groups that share an image."""
    from scipy.cluster.hierarchy import DisjointSet

    joined = DisjointSet(members)
    for first, *others in copies:
        for other in others:
            joined.merge(members[first], members[other])
    return [joined[name] for name in members]


def fingerprint(source: Source) -> str:
    """A hash of a source's labels and file names, in order. Moving the data does not change it."""
    labels = labels_of(source)
    digest = hashlib.sha256(b"" if labels is None else np.unique_inverse(labels)[1].tobytes())
    if boxes := boxes_of(source):
        for pick in whole(source, np.arange(len(source)))[1].tolist():
            digest.update(boxes.as_written(pick)[0].tobytes())
    if (masked := masked_of(source)) is not None:
        digest.update(masked.pixels[whole(source, np.arange(len(source)))[1]].tobytes())
    elif (rows := target_rows(source)) is not None and _name_hashes(source):
        digest.update(rows.tobytes())
    for hashes in _name_hashes(source):
        digest.update(hashes.tobytes())
    return digest.hexdigest()[:16]


def _hashes(texts: Iterable[str]) -> Array:
    return np.fromiter((zlib.crc32(t.encode("utf-8", "surrogatepass")) for t in texts), np.uint32)


def _name_hashes(source: Source) -> list[Array]:
    """Of each file's bare name, so that adding a file moves few others. Arrays have none."""
    base, picks = whole(source, np.arange(len(source)))
    if not isinstance(base, Stored) or not base.files:
        return []
    names = (path.replace("\\", "/").rpartition("/")[2] for path in base.files)
    return [_hashes(names)[picks]]


def group_names(source: Source, groups: Groups) -> list[str] | None:
    """Each image's group: given, in a column, its folder, or what a pattern finds in its path."""
    if groups is not None and not isinstance(groups, str):
        if len(groups) != len(source):
            raise Error(f"valid_group has {len(groups):,} items, for {len(source):,} images")
        return list(map(str, groups))
    column = column_of(source, (groups or "group").lower())
    if column is not None or not groups:
        return None if column is None else list(map(str, column))
    base, picks = whole(source, np.arange(len(source)))
    if not isinstance(base, Stored) or not base.files:
        raise Error(f"valid_group={printable(groups)}: these images have no names to group them by")
    try:
        pattern = re.compile(".*/" if groups == "folder" else groups)
    except re.error as error:
        raise Error(f"valid_group={printable(groups)}: not a regular expression: {error}") from None
    found = []
    for index, pick in enumerate(picks):
        path = base.files[pick].replace("\\", "/")
        match = pattern.search(path.rpartition("/")[2]) or pattern.search(path)
        if match is None:
            raise Error(
                f"{describe(source, index)}: valid_group={printable(groups)} is no column of the "
                "data, and finds nothing in this path"
            )
        found.append(match[bool(pattern.groups)] or "")
    return found


def _whole_groups(classes: Array, counts: Array, members: list[str], fraction: float) -> Array:
    """Takes each group, in a fixed random order, if that brings the classes nearer their shares."""
    names, groups = np.unique_inverse(members)
    pairs, sizes = np.unique_counts(groups * len(counts) + classes)
    bounds = np.searchsorted(pairs // len(counts), np.arange(len(names) + 1))
    taken, chosen, gains = np.zeros(len(counts)), np.zeros(len(names), bool), {}
    for group in np.argsort(random.bits(random.Stream.HOLDOUT, _hashes(names)), kind="stable"):
        part = slice(bounds[group], bounds[group + 1])
        own, added = pairs[part] % len(counts), sizes[part]
        if (taken[own] + added < counts[own]).all():
            before, after = ((taken[own] + more) / counts[own] - fraction for more in (0, added))
            gains[group] = (before**2 - after**2).sum()
            if gains[group] > 0:
                taken[own], chosen[group] = taken[own] + added, True
    if gains and not chosen.any():  # every group is large, but one is better than none
        chosen[max(gains, key=gains.__getitem__)] = True
    return chosen[groups]
