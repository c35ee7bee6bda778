"""Finds the images of each split, for data whose boxes are in a file for each image."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from nnet._support.errors import Error, located, printable
from nnet._support.files import filled_lines, find
from nnet._support.system import slashed
from nnet.data.sources import Files, Unlabelled
from nnet.data.sources.folders import Folder, is_image_name, stem_of
from nnet.data.sources.joining import images_named, locate, search_folders
from nnet.data.sources.label_places import IMAGE_FOLDERS
from nnet.data.sources.lists import list_entries
from nnet.data.sources.reading import Reading
from nnet.data.sources.splits import SPLITS, by_split, split_named

Splits = dict[str, Callable[[], Files]]  # each opens its images

LIST_DEPTH = 4  # of folders, as in KIT/VOCdevkit/VOC2007/ImageSets/Main


def image_splits(folder: Folder, images: Folder, reading: Reading) -> Splits:
    """`folder` is the data, and `images` the same or the user's image_folder."""
    apart = [own for own in folder.walk(LIST_DEPTH) if not own.images and own is not folder]
    return (
        _voc_splits([own for own in apart if own.path.match("ImageSets/Main")], reading)
        or _listed_splits(folder, reading)
        or _folder_splits(images)
        or next(filter(None, (_listed_splits(own, reading) for own in apart)), {})
        or {"train": partial(_in_folder, images)}
    )


def _voc_splits(homes: Sequence[Folder], reading: Reading) -> Splits:
    """A kit may have several years, each with its own lists."""
    lists: dict[str, list[Path]] = {}
    for home in homes:
        named = {
            path.stem.lower(): path for path in home.files(".txt") if path.stem.lower() in SPLITS
        }
        if "trainval" in named:  # it holds the validation images too
            unwanted = ("trainval",) if "train" in named else ("val", "valid", "validation")
            named = {stem: path for stem, path in named.items() if stem not in unwanted}
        for stem, path in named.items():
            lists.setdefault(SPLITS[stem], []).append(path)
    return {split: partial(_voc_sets, paths, reading) for split, paths in lists.items()}


def _voc_sets(listings: list[Path], reading: Reading) -> Files:
    return _joined([_voc_set(listing, reading) for listing in listings])


def _voc_set(listing: Path, reading: Reading) -> Files:
    """Its lines are images' names without their suffixes."""
    entries = list(filled_lines(listing))
    if not entries:
        raise Unlabelled(f"{printable(listing)}: it lists no images")
    (lines, stems), usual = zip(*entries, strict=True), listing.parents[2] / "JPEGImages"
    by_stem = {stem_of(n): n for n in reading.folder(usual).images} if usual.is_dir() else {}
    folders = search_folders(listing, reading) if reading.keys.image_folder else [slashed(usual)]
    names = locate([by_stem.get(stem, stem) for stem in stems], listing, folders, reading)
    return Files.unlabelled(names, folders, slashed(listing), lines)


def _listed_splits(folder: Folder, reading: Reading) -> Splits:
    named = (name for name in folder.others if name.endswith(".txt") and split_named(name))
    lists = [folder.path / name for name in named] if _may_have_lists(folder) else []
    paths = by_split((p for p in lists if _is_list(p, reading)), lambda p: split_named(p.stem))
    return {split: partial(listed, path, reading) for split, path in paths.items()}


def _may_have_lists(folder: Folder) -> bool:
    """Not one that only has a file of boxes for each of many images."""
    return bool(folder.images) or len(folder.others) < 100


def _is_list(path: Path, reading: Reading) -> bool:
    """A photograph of a train has its boxes in train.txt too."""
    _, name, label = next(list_entries(path), (0, "", None))
    return is_image_name(name) or (
        label is None and " " not in name and bool(images_named([name], path, reading))
    )


def _folder_splits(folder: Folder) -> Splits:
    """Without a folder for training, all images outside the others serve."""
    for home in (folder, *(own for own in folder.folders if own.name.lower() in IMAGE_FOLDERS)):
        filled = (own for own in home.folders if own.holds_images)
        if named := {own.path: own for own in filled if split_named(own.name)}:
            paths = by_split(named, lambda path: split_named(path.name))
            splits: Splits = {
                split: partial(_in_folder, named[path]) for split, path in paths.items()
            }
            if "train" not in splits:
                taken = tuple(f"{slashed(path)}/" for path in named)
                rest = [path for path in home.image_paths() if not path.startswith(taken)]
                splits |= {"train": partial(Files.unlabelled, rest)} if rest else {}
            return splits
    return {}


def _in_folder(folder: Folder) -> Files:
    if not (paths := folder.image_paths()):
        raise Unlabelled(f"{printable(folder.path)}: found no images")
    return Files.unlabelled(paths)


def listed(listing: Path, reading: Reading) -> Files:
    entries = list(list_entries(listing))
    if not entries:
        raise Error(f"{printable(listing)}: it lists no images")
    (lines, paths, _), folders = zip(*entries, strict=True), search_folders(listing, reading)
    is_cvats = not find(paths[0], folders) and find(paths[0].removeprefix("data/"), folders)
    if is_cvats:
        paths = tuple(path.removeprefix("data/") for path in paths)
    return Files.unlabelled(
        locate(paths, listing, folders, reading), folders, slashed(listing), lines
    )


def in_places(origin: Path, places: list[Path], reading: Reading) -> Files:
    """The images of some folders, lists and image files."""
    if absent := [place for place in places if not place.exists()]:
        raise Unlabelled(
            f"{printable(origin)}: there is no file or folder '{printable(absent[0])}'"
        )

    def images_of(place: Path) -> Files:
        if place.is_dir():
            return _in_folder(reading.folder(place))
        return (
            Files.unlabelled([slashed(place)])
            if is_image_name(place.name)
            else listed(place, reading)
        )

    with located(printable(origin)):
        return _joined(list(map(images_of, places)))


def _joined(parts: Sequence[Files]) -> Files:
    if len(parts) == 1:
        return parts[0]
    return Files.unlabelled(
        [find(p, part.folders) or f"{part.folders[0]}/{p}" for part in parts for p in part.paths]
    )
