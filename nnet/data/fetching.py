"""Downloads public data sets, and checks them against their published SHA-256 sums."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from nnet._support.errors import Error, file_errors, printable, suggest
from nnet._support.files import PathLike, cache_folder, replacing, write_text


@dataclass(frozen=True)
class Public:
    url: str  # of the folder that holds the files
    checksums: dict[str, str]
    names: str  # of the classes, with commas between
    members: tuple[str, ...] = ()  # to take from the one file, which is an archive
    installed: Path | None = None  # where a Linux distribution's package puts it


def _idx_files(*checksums: str) -> dict[str, str]:
    kinds = "images-idx3", "labels-idx1"
    files = (f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k") for kind in kinds)
    return dict(zip(files, checksums, strict=True))


PUBLIC = {
    "mnist": Public(
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        _idx_files(
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
        "0,1,2,3,4,5,6,7,8,9",
    ),
    "fashion-mnist": Public(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion",
        _idx_files(
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        "t-shirt/top,trouser,pullover,dress,coat,sandal,shirt,sneaker,bag,ankle boot",
        installed=Path("/usr/share/datasets/fashion-mnist"),
    ),
    "cifar-10": Public(
        "https://www.cs.toronto.edu/~kriz",
        {
            "cifar-10-binary.tar.gz": (
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            )
        },
        "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck",
        members=(*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"),
    ),
}
PUBLIC["cifar10"] = PUBLIC["cifar-10"]
NAMES_FILE = "classes.names"
RETRIES = 2  # after a broken connection or a wrong checksum, with a pause that grows

_SHOWS_PROGRESS = ContextVar("shows progress", default=False)


@contextmanager
def showing_progress(is_shown: bool) -> Iterator[None]:
    """The library never prints, so only a command turns on the downloads' bar."""
    token = _SHOWS_PROGRESS.set(is_shown)
    try:
        yield
    finally:
        _SHOWS_PROGRESS.reset(token)


def folder_of(name: str) -> Path:
    """A public data set's folder: the system's copy, or else the cache's, fetched if need be."""
    public = PUBLIC[name]
    if public.installed and all((public.installed / file).is_file() for file in public.checksums):
        return public.installed
    # The names are written last, so they mark a whole download.
    folder = _cached(name)
    return folder if (folder / NAMES_FILE).exists() else fetch(name)


def _cached(name: str) -> Path:
    return cache_folder() / next(key for key in PUBLIC if PUBLIC[key] is PUBLIC[name])


def fetch(name: str, to: PathLike | None = None, mirror: str | None = None) -> Path:
    """Downloads the files that are missing or wrong. `mirror` defaults to NNET_MIRROR."""
    if name not in PUBLIC:
        raise Error(f"there is no data set '{printable(name)}' to fetch; {suggest(name, PUBLIC)}")
    public, folder = PUBLIC[name], Path(to) if to else _cached(name)
    base = (mirror or os.environ.get("NNET_MIRROR") or public.url).rstrip("/")
    with file_errors(folder, "write it"):
        folder.mkdir(parents=True, exist_ok=True)
    for file, checksum in public.checksums.items():
        _download(f"{base}/{file}", checksum, folder / file)
        if public.members:
            _unpack(folder / file, public.members)
    write_text(folder / NAMES_FILE, public.names.replace(",", "\n") + "\n")
    return folder


def _download(url: str, checksum: str, path: Path) -> None:
    import pooch

    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel("WARNING")  # the library never prints
    try:
        registry, urls = {path.name: f"sha256:{checksum}"}, {path.name: url}
        store = pooch.Pooch(path.parent, "", registry, urls, retry_if_failed=RETRIES)
        store.fetch(path.name, progressbar=_SHOWS_PROGRESS.get())
    except (OSError, ValueError) as error:
        if (response := getattr(error, "response", None)) is not None:
            response.close()  # pooch leaves a refused download's socket open
        wrong = str(error).startswith("SHA256")
        raise Error(
            f"{printable(url)}: cannot fetch it: "
            f"{'its checksum is wrong' if wrong else printable(str(error))}; try again, give "
            f"fetch another address with --mirror, or put the file in {printable(path.parent)}"
        ) from error
    finally:
        logger.setLevel(level)


def _unpack(path: Path, names: tuple[str, ...]) -> None:
    """Only the files of these names come out, and only into the archive's own folder."""
    import tarfile

    with tarfile.open(path) as archive:
        for member in archive:
            name = member.name.rpartition("/")[2]
            if name in names and (content := archive.extractfile(member)):
                with replacing(path.with_name(name)) as temporary, temporary.open("wb") as file:
                    shutil.copyfileobj(content, file)
