"""The files that a command's INPUT arguments name."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from nnet._support.errors import Error, file_errors, printable, warn
from nnet._support.files import find
from nnet._support.system import slashed
from nnet.data.sources.folders import Folder
from nnet.data.sources.joining import search_folders
from nnet.data.sources.lists import LIST_SUFFIXES, list_entries


def files_in(name: str, written: Sequence[str | None], skips_damaged: bool) -> Iterator[str]:
    """The files that an input names. A folder's leave out what an earlier call has `written`
    there."""
    path = Path(name)
    with file_errors(name, "read it"):
        path.stat()
        if path.is_dir():
            found = (folder := Folder(path)).image_paths()
            if unread := folder.unread():
                warn(f"{printable(path)}: {unread}")
            for inner in (Path(place).resolve() for place in written if place):
                if path.resolve() in inner.parents:
                    found = [
                        file for file in found if not Path(file).resolve().is_relative_to(inner)
                    ]
        elif path.suffix.lower() in LIST_SUFFIXES:
            found = list(_listed(path, skips_damaged))
        else:
            found = [name]
    if not found:
        raise Error(f"{printable(name)}: it holds no images")
    yield from found


def _listed(path: Path, skips_damaged: bool) -> Iterator[str]:
    folders = [str(path.parent), "", *search_folders(path)]  # the first two keep a path short
    for number, name, _ in list_entries(path):
        file = find(name, folders)
        if file is None and not skips_damaged:
            raise Error(
                f"{printable(path)}:{number}: there is no file '{printable(name)}', beside the "
                "list or in the working directory"
            )
        yield slashed(Path(file or path.parent / name))
