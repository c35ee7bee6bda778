"""Reading text, and writing files so that a crash never leaves half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nnet.errors import Error, file_errors, printable

PathLike = str | os.PathLike[str]


def read_text(path: PathLike) -> str:
    try:
        with file_errors(path, "read it"):
            text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Error(f"{printable(path)}: this is not UTF-8 text; save it as UTF-8")
    return text


def read_names(path: PathLike) -> list[str]:
    """Class names, one on each line."""
    names = [line.strip() for line in read_text(path).rstrip().split("\n")]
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
    path = Path(name).expanduser()
    return file.parent / path if file and os.path.lexists(file.parent / path) else path


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` once it is written and on the disk."""
    path = Path(path)
    temporary = path.with_name(f".{path.name}.partial")
    with file_errors(path, "write it"):
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")
