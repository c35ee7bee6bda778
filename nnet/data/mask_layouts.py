"""Recognises how images and their masks are laid out, and opens their splits."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnet._support.errors import DamagedImage, Error, Fault, Place, printable
from nnet._support.files import filled_lines, find
from nnet.data.box_layouts import holds_boxes, open_box_data
from nnet.data.file_layouts import data_files
from nnet.data.layouts import Found
from nnet.data.sources import Files
from nnet.data.sources.class_folders import is_structural
from nnet.data.sources.columns import image_column
from nnet.data.sources.folders import Folder, is_image_name, stem_of
from nnet.data.sources.joining import search_folders
from nnet.data.sources.manifests import csv_errors
from nnet.data.sources.mask_classes import classes_of
from nnet.data.sources.mask_files import MaskFile, Seen, look_at
from nnet.data.sources.mask_legends import Legend, legend_files, legend_in
from nnet.data.sources.mask_pairs import MaskIndex, Picture, names_masks, parted
from nnet.data.sources.masked import Masked, in_parallel
from nnet.data.sources.masks import look_like_masks
from nnet.data.sources.names import names_in
from nnet.data.sources.reading import MaskCoding, Reading, counted, some_of
from nnet.data.sources.splits import SPLITS, by_split, pass_over_test, split_named
from nnet.data.sources.tables import TABLE_SUFFIXES, read_table
from nnet.vision.images import size_of
from nnet.vision.masks import IGNORED

NO_COLOUR = 0xFEFDFC
LIST_DEPTH = 4  # of folders, as in VOCdevkit/VOC2012/ImageSets/Segmentation
EXPECTED = (
    "expected images/1.jpg with masks/1.png or 1_mask.png, a table with a column of each, or the "
    "outlines of COCO, YOLO or labelme; mask_folder= says where the masks are"
)


class Pairs(NamedTuple):
    images: Files
    masks: Sequence[str]


def holds_masks(path: Path, reading: Reading) -> bool:
    """Whether masks are all that the data says of its images. Class folders may have some too."""
    with suppress(Error), reading.on_trial() as trial:
        if not (root := reading.root):
            return path.suffix.lower() in TABLE_SUFFIXES and _mask_column(path, trial) is not None
        if _mask_tables(root, trial):
            return True
        if _has_class_folders(root):
            return False
        files = data_files(root, only_labels=True)
        tables = set(files.paths if files and files.kind != "list" else ()) - set(
            legend_files([root])
        )
        if not reading.keys.mask_folder and not all("mask" in t.stem.lower() for t in tables):
            return False
        images, masks = _pictures(root, trial)
        index, some = MaskIndex(masks), images[:: max(1, len(images) // 50)]
        found = [mask.path for mask in map(index.mask_of, some) if mask]
        return 2 * len(found) >= len(some) > 0 and look_like_masks(found)
    return False


def _has_class_folders(folder: Folder) -> bool:
    filled = [own for own in folder.folders if own.holds_images]
    if splits := [own for own in filled if split_named(own.name) and not names_masks(own.name)]:
        return _has_class_folders(splits[0])
    if len(filled) == 1:
        return _has_class_folders(filled[0])
    return sum(not (is_structural(own.name) or names_masks(own.name)) for own in filled) > 1


def open_mask_data(path: Path, reading: Reading) -> Found:
    """Outlines come back with their boxes, and become masks once their classes are numbered."""
    home = reading.root or reading.folder(path.parent)
    if not reading.root and path.suffix.lower() in TABLE_SUFFIXES:
        return _with_masks(
            "a table of masks", {"train": _table_pairs(path, reading)}, home, reading
        )
    if reading.root and (tables := _mask_tables(reading.root, reading)):
        splits = {split: _table_pairs(table, reading) for split, table in tables.items()}
        return _with_masks("tables of masks", splits, home, reading)
    images, masks = _pictures(reading.root, reading) if reading.root else ([], [])
    if images and masks:
        return _with_masks(
            "images and masks", _folder_pairs(home, images, masks, reading), home, reading
        )
    if not holds_boxes(path, reading):
        raise Error(f"{printable(path)}: found no {'images' if masks else 'masks'}; {EXPECTED}")
    return open_box_data(path, reading)


def _pictures(root: Folder, reading: Reading) -> tuple[list[Picture], list[Picture]]:
    def inside(folder: Folder) -> list[Picture]:
        return [Picture.under(folder.path, path) for path in folder.image_paths()]

    images, masks = parted(everything := inside(root))
    if given := reading.key("mask_folder"):
        masks, home = inside(reading.folder(given)), Path(given).resolve()
        images = [p for p in images if not Path(p.path).resolve().is_relative_to(home)]
        images = images or [
            p for p in everything if not Path(p.path).resolve().is_relative_to(home)
        ]
    if given := reading.key("image_folder"):
        taken = {mask.path for mask in masks}
        images = [picture for picture in inside(reading.folder(given)) if picture.path not in taken]
    return images, masks


def _folder_pairs(
    root: Folder, images: list[Picture], masks: list[Picture], reading: Reading
) -> dict[str, Pairs]:
    index, listed = MaskIndex(masks), _listed_splits(root, images, reading)
    splits, owners = defaultdict[str, dict[str, str]](dict), dict[str, str]()
    for image in images:
        if listed and image.path not in listed:
            continue
        mask = index.mask_of(image)
        if mask and (owner := owners.setdefault(mask.path, image.path)) != image.path:
            raise Error(
                f"{printable(mask.path)}: it could be the mask of {printable(owner)} or of "
                f"{printable(image.path)}; rename one, or set image_folder="
            )
        split = listed.get(image.path) or image.split or (mask and mask.split) or "train"
        splits[split][image.path] = mask.path if mask else ""
    if len(splits) > 1 and "test" in splits and not any(splits["test"].values()):
        pass_over_test(f"{printable(next(iter(splits.pop('test'))))} has no mask", reading)
    for path in (path for own in splits.values() for path, mask in own.items() if not mask):
        fix = "add one of its name, all background if it shows nothing, or remove the image"
        reading.report(Fault(Place(printable(path)), "this image has no mask", fix))
    if not listed and (
        strays := [printable(mask.path) for mask in masks if mask.path not in owners]
    ):
        what = f"{counted(len(strays), 'mask')} without an image"
        reading.leave_out(what, f"{some_of(strays)}: found {what}")
    if listed and (unlisted := sum(image.path not in listed for image in images)):
        reading.leave_out(f"{counted(unlisted, 'image')} that no list of a split has")
    paired = {split: {p: m for p, m in own.items() if m} for split, own in splits.items()}
    if len(paired) == 1:  # as when one split's folder is named as the data
        paired = {"train": paired.popitem()[1]}
    return {
        split: Pairs(Files.unlabelled(list(own)), list(own.values()))
        for split, own in paired.items()
        if own
    }


def _listed_splits(root: Folder, images: Sequence[Picture], reading: Reading) -> dict[str, str]:
    """Each image's split by its path, where lists such as train.txt and val.txt give them."""
    homes = [
        own
        for own in root.walk(LIST_DEPTH)
        if own.path.parent.name != "ImageSets" or own.name == "Segmentation"
    ]
    for home in homes:
        lists = {p: SPLITS[p.stem.lower()] for p in home.files(".txt") if p.stem.lower() in SPLITS}
        stems = {path.stem.lower(): path for path in lists}
        if "trainval" in stems:  # it holds the validation images too
            unwanted = (
                ["trainval"] if "train" in stems else [s for s in stems if SPLITS[s] == "valid"]
            )
            lists = {
                path: split for path, split in lists.items() if path.stem.lower() not in unwanted
            }
        if "train" in lists.values():
            return _read_lists(lists, images, reading)
    return {}


def _read_lists(
    lists: Mapping[Path, str], images: Sequence[Picture], reading: Reading
) -> dict[str, str]:
    splits, by_stem = dict[str, str](), defaultdict[str, list[Picture]](list)
    for image in images:
        by_stem[image.stem].append(image)

    def named(text: str) -> list[Picture]:
        """Those of this name whose folders end most like the line's."""
        *folders, name = text.replace("\\", "/").split("/")
        found = by_stem.get((stem_of(name) if is_image_name(name) else name).lower(), [])
        for depth in range(1, len(folders) + 1):
            found = [p for p in found if list(p.folders[-depth:]) == folders[-depth:]] or found
        return found

    for path, split in lists.items():
        for line, text in filled_lines(path):
            place, found = Place(printable(path), line), named(text) or named(text.split()[0])
            if len(found) > 1:
                reading.report(
                    Fault(place, f"several images are called '{printable(text)}'", "add the folder")
                )
            elif not found and split != "test":  # whose images are often published apart
                reading.report(Fault(place, f"there is no image '{printable(text)}'"))
            elif found and splits.setdefault(found[0].path, split) != split:
                reading.report(
                    Fault(place, f"this image is in the {splits[found[0].path]} list too")
                )
    return splits


def _mask_tables(root: Folder, reading: Reading) -> dict[str, Path]:
    """A folder's tables of images and masks, by their splits."""
    tables = []
    for path in root.files(*TABLE_SUFFIXES):
        with suppress(Error):  # it is some other table
            tables += [path] * (_mask_column(path, reading) is not None)
    return by_split(tables, lambda path: split_named(path.stem))


def _mask_column(path: Path, reading: Reading) -> int | None:
    with csv_errors(path):
        table = read_table(path)
    files = [n for n, cell in enumerate(table.first) if is_image_name(cell)]
    named = table.given(reading, "label_column") or [
        n for n in files if names_masks(table.names[n])
    ]
    return named[0] if len(files) > 1 and len(named) == 1 and named[0] in files else None


def _table_pairs(path: Path, reading: Reading) -> Pairs:
    if (masks := _mask_column(path, reading)) is None:
        raise Error(
            f"{printable(path)}: cannot tell its column of masks; name it with label_column="
        )
    with csv_errors(path):
        table, folders = read_table(path), search_folders(path, reading)
        images, rows, found = image_column(table, reading), dict(table.rows(reading.report)), {}
    assert images is not None
    homes = [given] if (given := reading.key("mask_folder")) else search_folders(path)
    for line, cells in rows.items():
        if cells[masks] and (mask := find(cells[masks], homes)):
            found[line] = mask
        else:
            reading.report(
                Fault(table.place(line), f"there is no mask '{printable(cells[masks])}'")
            )
    files = Files.unlabelled(
        [rows[line][images] for line in found], folders, str(path), list(found)
    )
    others = {name.lower(): n for n, name in enumerate(table.names) if n not in (images, masks)}
    columns = {name: [rows[line][n] for line in found] for name, n in others.items()}
    return Pairs(replace(files, columns=columns), list(found.values()))


def _with_masks(layout: str, splits: Mapping[str, Pairs], home: Folder, reading: Reading) -> Found:
    """Reads every mask once, since any of them may have a class that the others lack."""
    items = [(pairs, index) for pairs in splits.values() for index in range(len(pairs.masks))]
    if not (seen := list(filter(None, in_parallel(_look_at_pair, items, reading)))):
        raise Error(f"{printable(home.path)}: found no image with a mask; {EXPECTED}")
    near = list(home.walk(2)) if reading.root else [home]
    legend = legend_in(near)
    if legend:
        known, names = _in_known_order(legend, reading)
    else:
        known, names = reading.known_coding, names_in(near, reading)
    classes = classes_of(seen, known, len(reading.given_names or names or ()), reading)
    files = {m.path: (m, own) for m, own in zip(seen, classes.of_masks, strict=True)}

    def masked(pairs: Pairs) -> Masked:
        pixels, masks = np.zeros((len(pairs.masks), IGNORED + 1), np.int64), []
        for row, path in zip(pixels, pairs.masks, strict=True):
            mask, own = files.get(path) or (seen[0], classes.of_masks[0])  # its fault is reported
            np.add.at(row, own, mask.counts)
            masks.append(MaskFile(mask.path, mask.values, own))
        return Masked.of(
            pairs.images, masks, pixels[:, : classes.number].copy(), coding=classes.coding
        )

    return Found(layout, {split: masked(pairs) for split, pairs in splits.items()}, names, True)


def _in_known_order(legend: Legend, reading: Reading) -> tuple[MaskCoding, list[str] | None]:
    """A legend's coding, numbered as the given names are, or else as a trained model's codes."""
    given, known, names = list(reading.given_names), reading.known_coding, legend.names
    ours, theirs = (
        coding.colours if known.colours and legend.coding.colours else coding.values
        for coding in (known, legend.coding)
    )
    if given and set(names) <= set(given):
        places = [names.index(name) if name in names else None for name in given]
    elif set(names) & set(given):
        odd = min(set(names) - set(given))
        raise Error(
            f"the masks' legend has the class '{printable(odd)}', which the model has not; "
            "name them alike, or train with --fit-classes"
        )
    elif ours and set(theirs) <= set(ours):
        places = [theirs.index(code) if code in theirs else None for code in ours]
    else:
        return legend.coding, names
    # A class that this data lacks gets a code that no pixel has.
    values = tuple(
        -1 - n if place is None else legend.coding.values[place] for n, place in enumerate(places)
    )
    colours = tuple(
        NO_COLOUR - n if place is None else legend.coding.colours[place]
        for n, place in enumerate(places)
        if legend.coding.colours
    )
    return MaskCoding(values, colours), [
        str(n) if place is None else names[place] for n, place in enumerate(places)
    ]


def _look_at_pair(item: tuple[Pairs, int]) -> Seen:
    (images, masks), index = item
    mask = look_at(masks[index])
    with suppress(DamagedImage):  # which is the loader's to report or to skip
        if (size := size_of(images.path(index))) != mask.shape:
            turned = "; does EXIF data turn the image but not the mask?" * (
                size[::-1] == mask.shape
            )
            raise Error(
                f"{printable(mask.path)}: this mask has a size of "
                f"{mask.shape[1]}x{mask.shape[0]}, and "
                f"its image {images.describe(index)} of {size[1]}x{size[0]}"
                + (turned or "; resize the mask by the nearest pixel")
            )
    return mask
