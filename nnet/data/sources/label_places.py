"""Finds each image's own file of boxes: where such files usually lie, or else by their names."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PureWindowsPath

from nnet._support.errors import Error, printable
from nnet._support.files import filled_lines
from nnet._support.system import relative_path, shared_folder, whole_path
from nnet.data.sources.exports import start_of
from nnet.data.sources.folders import Folder, stem_of
from nnet.data.sources.joining import index_of
from nnet.data.sources.reading import Reading
from nnet.data.sources.splits import split_within
from nnet.vision.formats import IMAGE_SUFFIXES

IMAGE_FOLDERS = ("images", "jpegimages")
# In the order in which they count, where images have several.
LABEL_FOLDERS = {
    ".txt": ("labels", "Labels"),
    ".xml": ("Annotations", "annotations", "labels"),
    ".json": ("Annotations", "annotations", "labels"),
}
STATED_IMAGE = re.compile(r'<filename>\s*([^<]*?)\s*</filename>|"imagePath"\s*:\s*"([^"]*)"')


def usual_homes(images: str, suffix: str, folder: Path | None = None) -> list[str]:
    """Where the labels of a folder's images may be: in a given folder; or beside them, and where
    the last folder called images has a sibling for labels."""
    parents = whole_path(images).split("/")
    last = max((n for n, part in enumerate(parents) if part.lower() in IMAGE_FOLDERS), default=None)
    inner = [] if last is None else parents[last + 1 :]
    if folder:
        homes = [[whole_path(folder), *inner], [whole_path(folder)]]
    else:
        siblings = LABEL_FOLDERS[suffix] if last is not None else ()
        homes = [parents, *([*parents[:last], sibling, *inner] for sibling in siblings)]
    return list(dict.fromkeys(map("/".join, homes)))


def usual_places(image: str, suffix: str, folder: Path | None = None) -> list[str]:
    images, name = os.path.split(image)
    return [f"{home}/{stem_of(name)}{suffix}" for home in usual_homes(images, suffix, folder)]


def is_labelled(image: str) -> bool:
    return any(
        Path(p).is_file() for suffix in (".txt", ".xml") for p in usual_places(image, suffix)
    )


def is_a_label(path: Path) -> bool:
    """Whether some image would take this text file for its boxes."""
    parts = path.absolute().parent.parts
    homes = [path.parent] + [
        Path(*parts[:number], images, *parts[number + 1 :])
        for number, part in enumerate(parts)
        if part in LABEL_FOLDERS[".txt"]
        for images in ("images", "JPEGImages")
    ]
    suffixes = (*IMAGE_SUFFIXES, *map(str.upper, IMAGE_SUFFIXES))
    return any((home / f"{path.stem}{suffix}").is_file() for home in homes for suffix in suffixes)


def starts_as_boxes(path: str | Path) -> bool:
    """Whether it is one image's file of boxes, and not a caption, a list or any other file."""
    match Path(path).suffix.lower():
        case ".txt":
            with suppress(Error):
                return bool(re.fullmatch(r"[-+0-9.,;e\s]*", next(filled_lines(path), (0, ""))[1]))
        case ".xml":
            return bool(re.search(r"<annotation[\s/>]", start_of(Path(path))))
        case ".json":
            return '"shapes"' in start_of(Path(path))
    return False


def has_boxes(image: str) -> bool:
    places = (place for suffix in LABEL_FOLDERS for place in usual_places(image, suffix))
    return any(Path(place).is_file() and starts_as_boxes(place) for place in places)


@dataclass
class LabelFiles:
    """Those of one suffix, by the whole paths of their images."""

    suffix: str
    of_image: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    strays: list[str] = field(default_factory=list)  # that no image has


def usual_label_files(
    images: Sequence[str], suffix: str, reading: Reading, folder: Path | None
) -> LabelFiles:
    """`images` are whole paths, and `folder` is one that the user has given."""
    found, by_folder = LabelFiles(suffix), defaultdict[str, list[str]](list)
    for image in images:
        by_folder[image.rpartition("/")[0]].append(image)
    for place, own in by_folder.items():
        for home in filter(os.path.isdir, usual_homes(place, suffix, folder)):
            if names := {n for n in reading.folder(home).others if n.endswith(suffix)}:
                for image in own:
                    if (name := stem_of(image[len(place) + 1 :]) + suffix) in names:
                        found.of_image[image].append(f"{home}/{name}")
    if suffix == ".json" and not any(
        starts_as_boxes(own[0]) for own in list(found.of_image.values())[:8]
    ):
        return LabelFiles(suffix)
    return found


def add_other_label_files(
    found: LabelFiles, images: Collection[str], home: Folder, search: Folder, reading: Reading
) -> None:
    """Joins the files in `search` that lie in no usual place to the images in `home` that they are
    named for, or that they name. Only `images` are given any."""
    taken = {label for labels in found.of_image.values() for label in labels}
    served = {image.rpartition("/")[0] for image in found.of_image}

    @cache
    def may_serve(labels: str, place: str) -> bool:
        """Where others are in their usual places, these must be nearer their images than those."""
        shared = shared_folder([labels, place])
        return bool(shared) and not any(Path(other).is_relative_to(shared) for other in served)

    for folder in search.walk():
        whole = whole_path(folder.path)
        names = [name for name in folder.others if name.endswith(found.suffix)]
        loose = [name for name in names if f"{whole}/{name}" not in taken]
        is_in_use = len(loose) < len(names)
        if is_in_use or folder.images:  # those beside an image that is not wanted are its own
            own = set(map(stem_of, folder.images))
            loose = [name for name in loose if stem_of(name) not in own]
        if not is_in_use and not any(starts_as_boxes(f"{whole}/{name}") for name in loose[:8]):
            continue
        joined = {} if is_in_use else _joined({n: stem_of(n) for n in loose}, folder, home, reading)
        if not (is_in_use or joined):
            stated = {name: image for name in loose if (image := _stated_image(folder.path / name))}
            joined = _joined(stated, folder, home, reading)
        for name in loose:
            if (image := joined.get(name, "")) in images and may_serve(
                whole, image.rpartition("/")[0]
            ):
                found.of_image[image].append(f"{whole}/{name}")
                reading.note(f"files of boxes were found in {printable(folder.path)}")
            elif not image and (is_in_use or joined) and starts_as_boxes(f"{whole}/{name}"):
                found.strays.append(printable(folder.path / name))


def _joined(
    names: dict[str, str], labels: Folder, home: Folder, reading: Reading
) -> dict[str, str]:
    """The whole path of the image of each label file, from the name by which it knows that."""
    if not names:
        return {}
    inner, files = relative_path(labels.path, home.path), list(names)
    written = [f"{inner}/{PureWindowsPath(name).name}" for name in names.values()]
    matches = index_of(home, reading).match(
        written, labels.path / files[0], [split_within(labels.path, home.path) or ""] * len(files)
    )
    wholes = {match.folder: whole_path(match.folder.path) for match in matches.values()}
    return {
        files[place]: f"{wholes[m.folder]}/{m.name}"
        for place, m in matches.items()
        if not m.is_borrowed
    }


def _stated_image(label: Path) -> str:
    found = label.suffix != ".txt" and STATED_IMAGE.search(start_of(label))
    return found[1] or found[2] or "" if found else ""
