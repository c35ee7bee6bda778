"""Finds the files that name a data set's classes, and sees that they agree."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from nnet._support.errors import Fault, printable, warn
from nnet._support.files import read_names
from nnet.data.sources.folders import Folder
from nnet.data.sources.reading import Reading

# In the order in which they count.
NAMES_FILES = (
    "*.names",
    "classes.txt",
    "_classes.txt",
    "_darknet.labels",
    "batches.meta.txt",
    "fine_label_names.txt",
    "synsets.txt",
)


def names_files(folders: Iterable[Folder]) -> list[Path]:
    """In the folders' order."""
    endings = [pattern.lstrip("*") for pattern in NAMES_FILES]
    return [
        path
        for folder in folders
        for pattern, ending in zip(NAMES_FILES, endings, strict=True)
        for path in folder.files(ending)
        if path.match(pattern)
    ]


def names_in(folders: Iterable[Folder], reading: Reading) -> list[str] | None:
    """The first file's names. One that only adds to them takes its place, since labelImg writes
    into each folder the classes that it has met so far."""
    lists = {path: read_names(path) for path in names_files(folders)}
    if not lists:
        return None
    first = next(iter(lists))
    for path, names in lists.items():
        if names[: len(lists[first])] == lists[first] and len(names) > len(lists[first]):
            first = path
    for path, names in lists.items():
        if text := clash_between(lists[first], names, printable(first), printable(path)):
            if is_renumbered(lists[first], names):
                reading.report(Fault(None, text, "make them agree, or remove the wrong one"))
            else:
                warn(f"{text}; the first one's names are used")
    return lists[first]


def compare_with_files(names: Sequence[str], origin: Path, folders: Iterable[Folder]) -> None:
    """Warns of files that disagree with the names that `origin` gives."""
    for path in names_files(folders):
        theirs = read_names(path)
        if is_renumbered(names, theirs):
            clash = clash_between(names, theirs, printable(origin), printable(path))
            warn(f"{clash}; the first counts")


def clash_between(
    ours: Sequence[str], theirs: Sequence[str], our_place: str, their_place: str
) -> str:
    """Describes a number that has two names, or else is empty."""
    pairs = [(n, a, b) for n, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b]
    for number, own, other in [
        pair for pair in pairs if pair[1] in theirs or pair[2] in ours
    ] or pairs:
        return (
            f"class {number} is '{printable(own)}' in {our_place}, and "
            + f"'{printable(other)}' in {their_place}"
        )
    return ""


def is_renumbered(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Other words may mean the same classes, but one word cannot have two numbers."""
    numbers = {name: number for number, name in reversed(list(enumerate(ours)))}
    return any(
        numbers.get(name, n) != n and ours[n : n + 1] != [name] for n, name in enumerate(theirs)
    )
