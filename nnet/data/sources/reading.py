"""What all readers of one data set share: the user's keys, the folders, and the account."""

import os
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from nnet._support.arrays import Shape
from nnet._support.errors import Error, InputWarning, Report, printable, refuse, warn
from nnet._support.files import PathLike, check_path, find
from nnet._support.system import relative_path
from nnet.data.sources.folders import Folder

MOST_NAMED = 3  # places in one message
TARGET_KINDS = "classes", "boxes", "masks", "labels", "measurements"  # that files can be read for
EVIDENT_KINDS = TARGET_KINDS[:-1]  # numbers in a table may as well be classes


@dataclass(frozen=True)
class Keys:
    """What a user has said about tables and folders. See docs/data.md."""

    image_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    image_folder: PathLike | None = None
    label_folder: PathLike | None = None
    mask_folder: PathLike | None = None
    ignore_label: int | None = None

    def found_from(self, data: Path) -> "Keys":
        """With folders that are looked for in the data's own, and then in the working directory."""
        folders: dict[str, Any] = {}
        for key, value in vars(self).items():
            if key.endswith("folder") and value is not None:
                check_path(key, value)
                folders[key] = find(
                    os.fspath(value), [str(data if data.is_dir() else data.parent), ""]
                )
                if not Path(folders[key] or value).is_dir():
                    raise Error(
                        f"{key}={printable(value)}: there is no such folder, in the data's or in "
                        "the working directory"
                    )
            elif key != "ignore_label" and not isinstance(value, str | None):
                raise Error(f"{key} must be text, not {value!r}")
        return replace(self, **folders)


NO_KEYS = Keys()
CHOOSING_KEYS = [key for key in vars(NO_KEYS) if key != "ignore_label"]  # among files and columns


class MaskCoding(NamedTuple):
    """What stands for each class in files of masks: a number, a colour as 0xRRGGBB, or both."""

    values: tuple[int, ...] = ()
    colours: tuple[int, ...] = ()


@dataclass
class Account:
    """What was made of the data, beyond what its splits show."""

    notes: list[str] = field(default_factory=list)  # how it was read
    left_out: list[str] = field(default_factory=list)
    dropped_boxes: Counter[str] = field(default_factory=Counter)  # by what is amiss
    targets: str = "classes"  # one of TARGET_KINDS
    has_sorted_names: bool = False  # nothing but their order gave the classes their numbers


@dataclass
class Reading:
    """`report` receives the faults after which reading can go on. `shape` is a network's input.
    `lists` are those of a .data file that are wanted. `root` is the data, if that is a folder."""

    report: Report = refuse
    keys: Keys = NO_KEYS
    shape: Shape | None = None
    lists: Collection[str] = ("train", "valid", "test")
    wanted: Collection[str] = ("classes",)  # the kinds of target that would do
    known_coding: MaskCoding = field(default_factory=MaskCoding)  # a trained model's
    given_names: Sequence[str] = ()
    root: Folder | None = None
    account: Account = field(default_factory=Account)
    skips_test: bool = False  # so its images are accounted for
    masks: set[str] = field(default_factory=set)  # files that were seen to be some
    borrowed: set[str] = field(default_factory=set)  # images found in another split's folder
    used_keys: set[str] = field(default_factory=set)
    indexes: dict[Folder, Any] = field(default_factory=dict)  # that joining has made
    _folders: dict[str, Folder] = field(default_factory=dict)

    @property
    def targets(self) -> str:
        """The kind that is being read."""
        return self.account.targets

    def key(self, name: str) -> str | None:
        """A key's value. One that no reader asks for has no effect."""
        self.used_keys.add(name)
        value = getattr(self.keys, name)
        return None if value is None else os.fspath(value)

    def folder(self, path: PathLike) -> Folder:
        """The same object for every spelling of a path, so that each folder is read once."""
        whole = Path(os.path.abspath(path))  # noqa: PTH100 (it must not follow links)
        if str(whole) not in self._folders:
            above = self._folders.get(str(whole.parent)) or self._known_above(whole)
            self._folders[str(whole)] = (above and above.inner(whole.name)) or Folder(path)
        return self._folders[str(whole)]

    def _known_above(self, path: Path) -> Folder | None:
        is_inside = any(str(parent) in self._folders for parent in path.parents)
        return self.folder(path.parent) if is_inside and path.parent.is_dir() else None

    @contextmanager
    def on_trial(self) -> Iterator["Reading"]:
        """One for trying a file out, which reports nothing and leaves no account."""
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            yield replace(self, report=lambda _: None, account=Account(targets=self.targets))

    def has_masks_in(self, folder: Folder) -> bool:
        """Whether the user has said so."""
        masks = self.key("mask_folder")
        return masks is not None and folder.path.resolve().is_relative_to(Path(masks).resolve())

    def note(self, text: str) -> None:
        if text not in self.account.notes:
            self.account.notes.append(text)

    def leave_out(self, what: str, warning: str = "") -> None:
        """Enters something that is not used. Without a warning, it was never meant to be."""
        self.account.left_out.append(what)
        if warning:
            warn(warning)


def some_of(places: Sequence[str]) -> str:
    return ", ".join(places[:MOST_NAMED]) + " and others" * (len(places) > MOST_NAMED)


def counted(count: int, thing: str, things: str = "") -> str:
    return f"{count:,} {thing if count == 1 else things or thing + 's'}"


def homes_of(paths: Sequence[str], root: Path) -> str:
    """Names the folders of some files in a root: the files themselves, if they lie at its top."""
    firsts = (relative_path(path, root).partition("/") for path in paths)
    return printable(
        some_of([name for name, _ in Counter(a + b for a, b, _ in firsts).most_common()])
    )
