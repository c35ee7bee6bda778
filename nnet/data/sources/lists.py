"""Lists of images: a path on each line, perhaps with a label after it."""

import itertools
import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from nnet._support.errors import Error, Place, fault_of, printable
from nnet._support.files import filled_lines, find
from nnet.data.sources import Files, Unlabelled, numbered
from nnet.data.sources.folders import is_image_name
from nnet.data.sources.joining import locate, search_folders
from nnet.data.sources.reading import Reading
from nnet.data.sources.splits import holds_no_class
from nnet.vision.formats import IMAGE_SUFFIXES

LIST_SUFFIXES = (".txt", ".list")
LABELLED = re.compile(rf'(.+(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?[\s,;]+(.+)', re.I)
BOX_AFTER_LABEL = re.compile(r'("?[\t,;]"?[0-9.]+){4}$')  # as in Tiny ImageNet's list
COMMENT = re.compile(r"^#\s.*|\s+#\s[^/\\.]*$")
WORDS = re.compile(r"[^\W_]+")
SIGNS_TO_SPACES = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256))
NO_LABELS = (
    "nothing tells the class; write a label after each path, keep each class in its own folder, "
    "or list the classes in a .data file's labels="
)

Entry = tuple[int, str, str | None]  # a line's number, path and label


def list_entries(listing: Path) -> Iterator[Entry]:
    folders = search_folders(listing)
    for number, line in filled_lines(listing):
        path = line.strip('"')
        if "#" in path and not find(path, folders):
            path = COMMENT.sub("", path)
        if is_image_name(path):
            yield number, path, None
        elif match := LABELLED.fullmatch(path):
            label = (
                BOX_AFTER_LABEL.sub("", match[2])
                if match[2][0].isalpha() or '"' in match[2]
                else match[2]
            )
            yield number, match[1], label.strip('"')
        elif path and not line.startswith("#"):
            first, *last = path.rsplit(None, 1) or [line]
            is_labelled = (
                last and not find(path, folders) and (last[0].isdecimal() or find(first, folders))
            )
            yield (number, first, last[0]) if is_labelled else (number, path, None)


def open_list(listing: Path, reading: Reading, classes: Sequence[str] | None = None) -> Files:
    """Images without labels are matched to `classes` or, without those, take their folders'."""
    return label_entries(listing, list_entries(listing), reading, classes)


def label_entries(
    listing: Path,
    entries: Iterator[Entry],
    reading: Reading,
    classes: Sequence[str] | None = None,
    splits: Callable[[Sequence[int]], Sequence[str] | None] = lambda _: None,
) -> Files:
    """`splits` gives those of the entries on some lines, if the file has them."""
    paths: list[str] = []
    lines, implied = array("q"), _matcher(classes) if classes else _folder_class
    first = next(entries, None)
    if first is None:
        raise Error(f"{printable(listing)}: it lists no images")
    explicit = first[2] is not None

    def labels() -> Iterator[str]:
        for number, path, label in itertools.chain([first], entries):
            try:
                if explicit != (label is not None):
                    raise Error(
                        f"it has {'no' if label is None else 'a'} label, unlike the first image; "
                        "write PATH or PATH LABEL on every line"
                    )
                yield implied(path) if label is None else label
            except Error as error:
                fault = fault_of(error).at(printable(path)).at(Place(printable(listing), number))
                if isinstance(error, Unlabelled) and number == first[0] and not classes:
                    raise Unlabelled(fault) from None
                reading.report(fault)
            else:
                paths.append(path)
                lines.append(number)

    # Where the classes are called 1, 2 and 5, the label 5 is a name too.
    fields = numbered(labels(), as_names=not explicit, known=classes or ())
    if not (explicit or classes) and all(map(holds_no_class, fields["classes"])):
        raise Unlabelled(f"{printable(listing)}: {NO_LABELS}")
    folders = search_folders(listing, reading)
    found = locate(paths, listing, folders, reading, splits(lines))
    return Files(found, folders, str(listing), lines, **fields)


def _folder_and_name(path: str) -> tuple[str, str]:
    parts = path.replace("\\", "/").rsplit("/", 2)
    return parts[-2] if len(parts) > 1 else "", parts[-1]


def _folder_class(path: str) -> str:
    folder = _folder_and_name(path)[0]
    if folder in ("", ".", ".."):
        raise Unlabelled(NO_LABELS)
    return folder


def _matcher(classes: Sequence[str]) -> Callable[[str], str]:
    """Finds a path's class: its own folder, or whole words of its name. Never a mere substring."""
    known = set(classes)
    by_words: dict[tuple[str, ...], list[str]] = {}
    for name in dict.fromkeys(classes):
        by_words.setdefault(tuple(WORDS.findall(name)), []).append(name)
    first_words = {words[0].encode() for words in by_words if words}
    lengths = sorted({len(words) for words in by_words if words}, reverse=True)

    def named(stem: str) -> set[str]:
        """Longer names go first and use up their words, so that hot_dog is no dog."""
        words, found = WORDS.findall(stem), set()
        for length in lengths:
            for start in range(len(words) - length + 1):
                if names := by_words.get(tuple(words[start : start + length])):
                    words[start : start + length] = [""] * length
                    found.update(names)
        return found

    def match(path: str) -> str:
        folder, name = _folder_and_name(path)
        if folder in known and (
            name.startswith(folder + "_")
            # The quick way to see that the name has no class, for lists of millions.
            or (
                name.isascii()
                and first_words.isdisjoint(name.encode().translate(SIGNS_TO_SPACES).split())
            )
        ):
            return folder
        found = named(name.rpartition(".")[0] or name)
        if folder in known:
            # Beside a folder's class, a number in the name is only a serial number.
            found = (
                {folder} if folder in found else {folder, *(n for n in found if not n.isdigit())}
            )
        if not found:
            raise Error("no class is its folder, or a whole word of its name; add its label")
        if len(found) > 1:
            both = " or ".join(f"'{printable(name)}'" for name in sorted(found))
            raise Error(f"its class could be {both}; write each path's label after it")
        return found.pop()

    return match
