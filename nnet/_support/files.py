"""Reading text, and writing files so that a crash never leaves half of one."""

import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from unicodedata import normalize

from nnet._support.errors import Error, check_type, file_errors, printable
from nnet._support.limits import check_memory
from nnet._support.system import replace_file, scratch_folder, slashed

PathLike = str | os.PathLike[str]
Stamp = tuple[int, int]  # a file's size, and when it was last written


def check_path(name: str, path: object) -> None:
    check_type(name, path, str | os.PathLike, "a path")


def read_text(path: PathLike) -> str:
    return "".join(read_lines(path))


def read_lines(path: PathLike) -> Iterator[str]:
    with file_errors(path, "read it"), Path(path).open(encoding="utf-8-sig") as file:
        check_memory(2 * os.fstat(file.fileno()).st_size, f"{printable(path)}: this text")
        try:
            for line in file:
                if "\0" in line:
                    raise UnicodeError
                yield line
        except UnicodeError:
            raise Error(f"{printable(path)}: this is not UTF-8 text; save it as UTF-8") from None


def filled_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, trimmed, after its number."""
    return filter(itemgetter(1), enumerate(map(str.strip, read_lines(path)), 1))


def class_name(text: str) -> str:
    """One spelling for names that look the same. macOS takes accents apart, and text that is pasted
    brings no-break spaces."""
    return normalize("NFC", text).replace("\xa0", " ").strip()


def read_names(path: PathLike) -> list[str]:
    """Class names, one on each line."""
    names = [class_name(line) for line in read_text(path).rstrip().split("\n")]
    if names == [""]:
        raise Error(f"{printable(path)}: it is empty; write one class name on each line")
    if "" in names:
        raise Error(
            f"{printable(path)}:{names.index('') + 1}: a blank line would shift the numbers of "
            "the classes after it; remove it, or give that class a name"
        )
    return names


def beside(name: str, file: Path | None) -> Path:
    """A path written in a file: beside that file if it is there, or else as it stands."""
    folders = (os.fspath(file.parent), "") if file else ("",)
    return Path(find(name, folders) or name)


def find(name: str, folders: Iterable[str]) -> str | None:
    """A written path in the first folder that has it. Backslashes may part it, as on Windows."""
    forms = [name, name.replace("\\", "/")]
    if not name.isascii():  # macOS takes accents apart, and others do not
        forms += [normalize("NFC", forms[1]), normalize("NFD", forms[1])]
    spellings = dict.fromkeys(map(os.path.expanduser, forms))
    places = (os.path.join(folder, path) for folder in folders for path in spellings)  # noqa: PTH118
    return next(map(slashed, filter(os.path.lexists, places)), None)


def find_by_tail(name: str, home: Path) -> str | None:
    """A path that was written on another machine, by the longest end of it that lies in `home`."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    tails = ("/".join(parts[start:]) for start in range(len(parts)))
    return next(filter(None, (find(tail, [str(home)]) for tail in tails)), None)


def cache_folder() -> Path:
    """The folder for downloads and indexes, which never go among a user's data."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("NNET_CACHE") or user_cache_path("nnet"))


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` once it is written and on the disk."""
    path = Path(path)
    # A folder, since a library may put files of its own beside the one that it is asked for. Each
    # writer has its own, so of two at once the later wins whole.
    with file_errors(path, "write it"):
        scratch = scratch_folder(path.parent, f".{path.name[:40]}.", ".partial")
        try:
            yield (temporary := scratch / "file")
            _settle(temporary, path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _settle(temporary: Path, path: Path) -> None:
    with temporary.open("rb+") as written:
        os.fsync(written.fileno())
    replace_file(temporary, path)


@contextmanager
def replacing_in_parts(path: PathLike) -> Iterator[Path]:
    """`replacing`, for results that are of use even if their work is cut short. They then get a
    name of their own, which a note on the exception gives, so that they never pass for whole."""
    path = Path(path)
    with replacing(path) as temporary:
        try:
            yield temporary
        except OSError:
            raise  # the file itself has failed
        except BaseException as error:
            if temporary.exists() and temporary.stat().st_size:
                marks = (f"incomplete-{n}" if n > 1 else "incomplete" for n in itertools.count(1))
                names = (path.with_stem(f"{path.stem}.{mark}") for mark in marks)
                (kept := next(name for name in names if not name.exists())).touch()
                _settle(temporary, kept)
                error.add_note(f"the results so far are in {printable(kept)}")
            raise


def remove_partial_files(folder: Path, names: Iterable[str]) -> None:
    """Removes the unfinished files of a killed writer, if their names start like one of these."""
    for name in names:
        for scratch in folder.glob(f".{name}*.partial"):
            shutil.rmtree(scratch, ignore_errors=True)


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns


def check_unchanged(path: PathLike, stamp: Stamp, status: os.stat_result) -> None:
    """Refuses a file that has changed since it had this stamp, when its index was made."""
    if stamp_of(status) != stamp:
        raise Error(
            f"{printable(path)}: it has changed since it was opened; leave it alone while it is "
            "in use"
        )


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
