"""A folder and all that lies in it, read from the disk once and only as far as is needed."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from nnet._support.errors import Error, printable
from nnet._support.files import PathLike
from nnet._support.system import is_link, slashed
from nnet.vision.formats import (
    HEIC_SUFFIXES,
    IMAGE_SUFFIXES,
    NEEDS_HEIC,
    UNREAD_SUFFIXES,
    reads_heic,
)
from nnet.vision.video import VIDEO_SUFFIXES

SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found")


def is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in SYSTEM_FOLDERS


def is_image_name(name: str) -> bool:
    return name[-5:].lower().endswith(IMAGE_SUFFIXES)


def stem_of(name: str) -> str:
    return name.rpartition(".")[0] or name


class UnreadableFolder(Error):
    pass


class Folder:
    """Hidden files do not count. Links are followed, except back up."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.name = self.path.name or self.path.absolute().name

    @cached_property
    def _listing(self) -> tuple[list[str], list[str], dict[str, "Folder"]]:
        files, folders = list[str](), list[str]()
        try:
            with os.scandir(self.path) as entries:
                for entry in entries:
                    if not entry.is_dir():
                        files.append(entry.name)
                    elif not (is_link(entry) and self._lies_within(entry.path)):
                        folders.append(entry.name)
        except OSError as error:
            raise UnreadableFolder(
                f"{printable(self.path)}: cannot read it: {error.strerror}"
            ) from None
        suffixes = tuple(s for s in IMAGE_SUFFIXES if s not in HEIC_SUFFIXES or reads_heic())
        images, others = list[str](), list[str]()
        for name in sorted(files):
            if name[0] != ".":
                (images if name[-5:].lower().endswith(suffixes) else others).append(name)
        return images, others, {n: Folder(self.path / n) for n in sorted(folders) if is_visible(n)}

    def _lies_within(self, link: str) -> bool:
        above = (self.path, *self.path.absolute().parents)
        return Path(link).resolve() in {path.resolve() for path in above}

    @property
    def images(self) -> list[str]:
        """The names of its own."""
        return self._listing[0]

    @property
    def others(self) -> list[str]:
        """The names of its own other files."""
        return self._listing[1]

    @property
    def folders(self) -> list["Folder"]:
        return list(self._listing[2].values())

    def inner(self, name: str) -> "Folder | None":
        return self._listing[2].get(name)

    def walk(self, depth: float = float("inf")) -> Iterator["Folder"]:
        """Itself, and those up to so many levels below it."""
        yield self
        for folder in self.folders if depth else ():
            yield from folder.walk(depth - 1)

    @cached_property
    def holds_images(self) -> bool:
        return any(folder.images for folder in self.walk())

    def files(self, *suffixes: str) -> list[Path]:
        """Its own that end in one of these."""
        return [self.path / name for name in self.others if name.lower().endswith(suffixes)]

    def image_paths(self) -> list[str]:
        """The images at any depth, in the order of their paths."""
        home, paths = f"{slashed(self.path)}/", list[str]()
        if not self.folders:
            return [home + name for name in self.images]
        for name in sorted([*self.images, *self._listing[2]]):
            paths += inner.image_paths() if (inner := self.inner(name)) else [home + name]
        return paths

    def unread(self) -> str:
        """Says what it holds, at any depth, that may be pictures and is not read; or nothing."""
        counts = Counter(
            f".{name.rpartition('.')[2].lower()}" if "." in name else ""
            for folder in self.walk()
            for name in folder.others
            if "." in name or not name.isupper()  # LICENSE, README
        )
        advice = dict.fromkeys(
            ("", *UNREAD_SUFFIXES), "if they are images, save them as .jpg or .png"
        )
        advice |= dict.fromkeys(HEIC_SUFFIXES, f"HEIC {NEEDS_HEIC}")
        advice |= dict.fromkeys(VIDEO_SUFFIXES, "`nnet predict` takes a video by its own name")
        found = [suffix for suffix in advice if counts[suffix]]
        listed = ", ".join(f"{counts[s]:,} with {s or 'no suffix'}" for s in found)
        fixes = "; ".join(dict.fromkeys(advice[suffix] for suffix in found))
        return f"files are passed over ({listed}); {fixes}" if found else ""
