"""Finds the images that an annotation names, wherever they lie.

Names that lead to files as they are written are left alone. Otherwise they are looked up by their
stems, and the choice is made between folders and never file by file: a missing train/5.jpg must not
become test/5.jpg.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

from nnet._support.errors import Error, printable
from nnet._support.files import find
from nnet._support.system import shared_folder, slashed, whole_path
from nnet.data.sources.folders import Folder, UnreadableFolder, is_image_name, stem_of
from nnet.data.sources.reading import Reading, some_of
from nnet.data.sources.splits import may_hold_masks, split_within, words_of

PROBED = 16  # names, to tell whether they lead to files as they are
MOST = 0.9  # of the names; a folder that has so many of them is not just one that is alike
ANNOTATION_WORDS = {"annotations", "annotation", "annots", "labels", "meta", "splits", "lists"}


class Match(NamedTuple):
    folder: Folder
    name: str
    shared_folders: int  # at the end of the written path and the real one
    is_borrowed: bool = False  # from the folder of another split

    @property
    def path(self) -> str:
        return f"{slashed(self.folder.path)}/{self.name}"


def search_folders(listing: Path, reading: Reading | None = None) -> list[str]:
    """Beside the list, then the working directory, then where data sets keep bare names."""
    if given := reading and reading.key("image_folder"):
        return [slashed(Path(given).absolute())]
    home = listing.absolute().parent
    usual = [folder for folder in (home / listing.stem, home / "images") if folder.is_dir()]
    return [slashed(folder) for folder in (home, Path.cwd(), *usual)]


def locate(
    names: Sequence[str],
    origin: Path,
    folders: Sequence[str],
    reading: Reading,
    splits: Sequence[str] | None = None,
) -> Sequence[str]:
    """Paths for the names that the file `origin` has, which count from one of `folders`. A name
    that no image has stays as it is. `splits` are those that the file gives its names."""
    probes = names[:: max(1, len(names) // PROBED)]
    if any(os.path.isfile(find(name, folders) or "") for name in probes):  # noqa: PTH113 (never raises)
        return names
    if not (index := _index_for(names, origin, reading)):
        return names
    matches = index.match(names, origin, splits)
    _keep_one_name_each(names, matches, origin)
    homes = dict.fromkeys(printable(match.folder.path) for match in matches.values())
    reading.note(f"the images of {printable(origin.name)} are in {some_of(list(homes))}")
    wholes = {m.folder: f"{whole_path(m.folder.path)}/" for m in matches.values()}
    reading.borrowed |= {wholes[m.folder] + m.name for m in matches.values() if m.is_borrowed}
    return [
        wholes[m.folder] + m.name if (m := matches.get(n)) else name for n, name in enumerate(names)
    ]


def images_named(names: Collection[str], origin: Path, reading: Reading) -> int:
    """How many of the names that the file `origin` has are those of some image."""
    index = _index_for(names, origin, reading)
    return sum(map(bool, map(index.candidates, names))) if index else 0


def _index_for(names: Collection[str], origin: Path, reading: Reading) -> "Index | None":
    """That of the user's folder, of the data's, of the file's, or of the one above the file's."""
    given = reading.key("image_folder")
    home = reading.folder(given) if given else reading.root or reading.folder(origin.parent)
    with suppress(UnreadableFolder):
        if any(map((index := index_of(home, reading)).candidates, names)):
            return index
        is_hinted = not ANNOTATION_WORDS.isdisjoint(words_of(home.name))
        is_apart = not (home.holds_images or Path.cwd().is_relative_to(home.path.resolve()))
        if not (given or reading.root) and (is_hinted or is_apart):
            index = index_of(reading.folder(os.path.normpath(home.path / os.pardir)), reading)
            if sum(map(bool, map(index.candidates, names))) >= MOST * len(names):
                return index
    return None


def _keep_one_name_each(names: Sequence[str], matches: dict[int, Match], origin: Path) -> None:
    """An image that two names lead to belongs to the one whose folders it has."""
    best: dict[tuple[Folder, str], int] = {}
    for place in sorted(matches, key=lambda place: -matches[place].shared_folders):
        match = matches[place]
        if names[first := best.setdefault(match[:2], place)] == names[place]:
            continue
        if matches[first].shared_folders == match.shared_folders:
            raise Error(
                f"{printable(origin)}: both '{printable(names[first])}' and "
                f"'{printable(names[place])}' would be {printable(match.path)}; correct the paths"
            )
        del matches[place]


def index_of(home: Folder, reading: Reading) -> "Index":
    if home not in reading.indexes:
        reading.indexes[home] = Index(home, reading)
    index: Index = reading.indexes[home]
    return index


class Index:
    """A folder's images at any depth, by their stems."""

    def __init__(self, home: Folder, reading: Reading) -> None:
        self._home = home
        self._by_stem: dict[str, list[tuple[Folder, str]]] = defaultdict(list)
        for folder in home.walk():
            if folder.images and not reading.has_masks_in(folder):
                for name in folder.images:
                    self._by_stem[_plain(stem_of(name))].append((folder, name))

    def candidates(self, name: str) -> list[tuple[Folder, str]]:
        """The images that may be meant, whatever their folders."""
        stems = _stems_meant(_parts(name)[-1])
        return next(filter(None, map(self._by_stem.get, stems)), [])

    def match(
        self, names: Sequence[str], origin: Path, splits: Sequence[str] | None = None
    ) -> dict[int, Match]:
        own_split = split_within(origin, self._home.path)
        groups: dict[tuple[tuple[str, ...], str | None], dict[int, str]] = defaultdict(dict)
        for place, name in enumerate(names):
            *folders, base = _parts(name)
            groups[tuple(folders), splits[place] if splits else own_split][place] = base
        matches: dict[int, Match] = {}
        for (written, split), bases in groups.items():
            matches |= self._match_group(bases, written, split, origin)
        return matches

    def _match_group(
        self, bases: Mapping[int, str], written: tuple[str, ...], split: str | None, origin: Path
    ) -> dict[int, Match]:
        """For names with the same folders and split. The likeliest folder gets all that it can."""
        offers: dict[Folder, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        for place, base in bases.items():
            for folder, name in self.candidates(base):
                offers[folder][place].append(name)
        ranks = {f: self._rank(f, written, split, origin, offers[f], bases) for f in offers}
        matches: dict[int, Match] = {}
        for folder in sorted(offers, key=ranks.__getitem__, reverse=True):
            taken = [place for place in offers[folder] if place in matches]
            for place in taken:
                rival = matches[place].folder
                # More names are evidence only for a folder that has nearly all of them.
                counted = None if len(offers[rival]) >= MOST * len(bases) else -1
                if ranks[rival][:counted] == ranks[folder][:counted]:
                    other = Match(folder, offers[folder][place][0], 0)
                    fix = "set image_folder= to the folder that is meant"
                    raise _two_readings(origin, bases[place], matches[place], other, fix)
            is_test = split_within(folder.path, self._home.path) == "test"
            is_foreign = ranks[folder][1] < 0 and is_test and matches
            if 2 * len(taken) > len(offers[folder]) or is_foreign:
                continue  # other images that go by the same names
            for place, found in offers[folder].items():
                if place not in matches:
                    match = _one_of(found, bases[place], folder, ranks[folder][0], origin)
                    matches[place] = match._replace(is_borrowed=ranks[folder][1] < 0)
        return matches

    def _rank(
        self,
        folder: Folder,
        written: tuple[str, ...],
        split: str | None,
        origin: Path,
        offers: Mapping[int, list[str]],
        bases: Mapping[int, str],
    ) -> tuple[int, ...]:
        """The evidence that this folder is meant, strongest first."""
        real, root = Path(whole_path(folder.path)), self._home.path
        own_split = split_within(folder.path, root)
        near = shared_folder([real, whole_path(origin.parent)])
        return (
            _shared_tail(written, real.parts),
            (1 if own_split == split else -1) if own_split and split else 0,
            not may_hold_masks(folder.path, root),
            len(near),
            any(bases[place] in found for place, found in offers.items()),
            len(offers),
        )


def _one_of(found: list[str], base: str, folder: Folder, shared: int, origin: Path) -> Match:
    """Among files of one folder that differ in suffix or in case."""
    closest = [name for name in found if base in (name, stem_of(name))] or found
    first, *others = (Match(folder, name, shared) for name in closest)
    if others:
        raise _two_readings(
            origin, base, first, others[0], "write the whole name, or move one away"
        )
    return first


def _two_readings(origin: Path, name: str, first: Match, second: Match, fix: str) -> Error:
    return Error(
        f"{printable(origin)}: '{printable(name)}' could be {printable(first.path)} or "
        f"{printable(second.path)}; {fix}"
    )


def _parts(name: str) -> list[str]:
    """Also of an address, as Label Studio writes them."""
    return re.split(r"[/\\]|\?d=", name)


def _shared_tail(written: Sequence[str], real: Sequence[str]) -> int:
    pairs = zip(reversed(written), reversed(real), strict=False)
    same = [_plain(ours) == _plain(theirs) for ours, theirs in pairs]
    return [*same, False].index(False)


def _plain(stem: str) -> str:
    """A spreadsheet drops the zeros before a number, and Windows does not mind the case."""
    if stem.isdecimal():
        return stem.lstrip("0")
    return stem.lower() if stem.isascii() else normalize("NFC", stem).casefold()


def _stems_meant(base: str) -> Iterator[str]:
    if base:
        yield _plain(stem := stem_of(base) if is_image_name(base) else base)
        # Label Studio quotes names, and puts eight digits before those of uploads.
        yield _plain(stem := unquote(stem))
        yield _plain(re.sub(r"^[0-9a-f]{8}-", "", stem))
