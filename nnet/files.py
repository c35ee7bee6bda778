"""Reading text, and writing files so that a crash never leaves half of one."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from unicodedata import normalize

from nnet.errors import Error, check_type, file_errors, printable
from nnet.limits import check_memory

PathLike = str | os.PathLike[str]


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
    return next(filter(os.path.lexists, places), None)


def cache_folder() -> Path:
    """For downloads and indexes, which never go among a user's data."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("NNET_CACHE") or user_cache_path("nnet"))


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` once it is written and on the disk."""
    path = Path(path)
    # A folder, since a library may put files of its own beside the one that it is asked for.
    scratch = path.parent / f".{path.name}.partial"
    with file_errors(path, "write it"):
        scratch.mkdir(exist_ok=True)
        try:
            yield (temporary := scratch / "file")
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def remove_partial_files(folder: Path) -> None:
    """Those of a writer that was killed."""
    for scratch in folder.glob(".*.partial"):
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
