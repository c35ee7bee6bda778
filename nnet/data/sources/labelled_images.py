"""Images that each have a file of boxes."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nnet._support.errors import DamagedImage, Error, Fault, fault_of, printable, warn
from nnet._support.files import filled_lines
from nnet._support.system import whole_path
from nnet.data.sources import Files, Unlabelled
from nnet.data.sources.box_files import read_labelme, read_voc, read_yolo
from nnet.data.sources.boxes import Boxed, Collector
from nnet.data.sources.folders import Folder, UnreadableFolder, stem_of
from nnet.data.sources.label_places import (
    LABEL_FOLDERS,
    LabelFiles,
    add_other_label_files,
    usual_label_files,
    usual_places,
)
from nnet.data.sources.masks import look_like_masks
from nnet.data.sources.reading import Reading, counted, some_of
from nnet.data.sources.splits import implied_by_paths, may_hold_masks, opened_splits

LAYOUTS = {".txt": "YOLO labels", ".xml": "Pascal VOC", ".json": "labelme"}


@dataclass
class LabelledImages:
    """Joins the images of all splits to their files. `home` is the folder in which both are looked
    for, and `label_folder` one that the user has given."""

    reading: Reading
    home: Folder
    label_folder: Path | None = None
    has_keypoints: bool = False

    def open(self, splits: Mapping[str, Files]) -> tuple[str, dict[str, Boxed]]:
        """The layout's name, and the splits."""
        paths = {split: _whole_paths(images) for split, images in splits.items()}
        self._found = self._label_files([path for own in paths.values() for path in own if path])
        parts = {split: self._without_masks(splits[split], paths[split]) for split in splits}
        parts = self._parted_by_labels(parts)
        opened = opened_splits(parts, lambda part: self._read(*part), self.reading)
        self._account_for_strays()
        return LAYOUTS[self._layout], opened

    def _label_files(self, images: list[str]) -> list[LabelFiles]:
        """Those of each format that some image has."""
        reading, given = self.reading, self.label_folder
        found = [usual_label_files(images, suffix, reading, given) for suffix in LABEL_FOLDERS]
        usual = [files for files in found if files.of_image]
        is_complete = usual and len(usual[0].of_image) == len(set(images))
        # Beside a list, other labels are those of other lists' images.
        if reading.root or not is_complete:
            search, wanted = reading.folder(given) if given else self.home, set(images)
            with suppress(UnreadableFolder):
                for files in usual[:1] or found:
                    add_other_label_files(files, wanted, self.home, search, reading)
        return [files for files in found if files.of_image]

    def _without_masks(self, images: Files, paths: list[str]) -> tuple[Files, list[str]]:
        """Leaves out folders without any label, that have the labelled images' masks."""
        labelled = [path for path in paths if any(path in files.of_image for files in self._found)]
        if images.listing or not labelled or len(labelled) == len(paths):
            return images, paths
        served = {path.rpartition("/")[0] for path in labelled}
        stems = {stem_of(path.rpartition("/")[2]) for path in labelled}
        unlabelled = defaultdict[str, list[str]](list)
        for path in paths:
            if (folder := path.rpartition("/")[0]) not in served:
                unlabelled[folder].append(path)

        def are_masks(folder: str, own: list[str]) -> bool:
            has_twins = any(stem_of(path.rpartition("/")[2]) in stems for path in own)
            is_likely = has_twins and may_hold_masks(Path(folder), self.home.path)
            return self.reading.has_masks_in(self.reading.folder(folder)) or (
                is_likely and look_like_masks(own)
            )

        masks = {folder for folder, own in unlabelled.items() if are_masks(folder, own)}
        kept = [n for n, path in enumerate(paths) if path.rpartition("/")[0] not in masks]
        return _some(images, kept), [paths[n] for n in kept]

    def _parted_by_labels(
        self, parts: dict[str, tuple[Files, list[str]]]
    ) -> dict[str, tuple[Files, list[str]]]:
        """Where only the labels' folders are named for splits."""
        if list(parts) != ["train"] or not self._found:
            return parts
        (images, paths), labels = parts["train"], self._found[0].of_image
        if not all(path in labels for path in paths) or implied_by_paths(paths):
            return parts
        if not (splits := implied_by_paths([labels[path][0] for path in paths])):
            return parts
        picks = {
            split: [n for n, own in enumerate(splits) if own == split]
            for split in dict.fromkeys(splits)
        }
        return {
            split: (_some(images, own), [paths[n] for n in own]) for split, own in picks.items()
        }

    def _read(self, images: Files, paths: list[str]) -> Boxed:
        """An image without a file of boxes counts as background, unless none has one."""
        if not (present := [path for path in paths if path]):
            raise Error(
                f"{images.describe(0)}: there is no such file, nor any other of these images"
            )
        own = [files for files in self._found if any(path in files.of_image for path in present)]
        if not own:
            tried = " or ".join(map(printable, usual_places(present[0], ".txt", self.label_folder)))
            raise Unlabelled(
                f"{images.describe(paths.index(present[0]))}: neither this image nor any other of "
                f"its {len(paths):,} has a file of boxes, as .txt, .xml or .json; it would be "
                f"{tried}, or in the folder that label_folder= names"
            )
        self._layout, collector = own[0].suffix, Collector(self.reading)
        owners, missing, commas = dict[str, str](), list[str](), list[str]()
        for path in paths:
            label, *others = own[0].of_image.get(path) or [""]
            collector.start_image(label + (":" if self._layout == ".txt" else ": object "))
            try:
                if label:
                    _check_belongs(label, others, path, owners)
                    commas += self._read_file(label, path, collector)
                elif other := next((f.of_image[path][0] for f in own if path in f.of_image), None):
                    raise Error(
                        f"{printable(other)}: other images have their boxes as {self._layout}; use "
                        "one format for all"
                    )
                elif path:
                    missing.append(printable(path))
            except Error as error:
                self.reading.report(fault_of(error))
        if commas:
            warn(
                f"{some_of(commas)}: commas are read as meant, but Darknet needs spaces and points"
            )
        if missing:
            self.reading.note(
                f"background, for lack of a {self._layout} file: {counted(len(missing), 'image')}"
            )
            warn(
                f"{some_of(missing)}: {len(missing):,} of {len(paths):,} images have no "
                f"{self._layout} file, and count as background; an empty file says so without "
                "this warning"
            )
        return Boxed(**vars(images), boxes=collector.finish(as_names=self._layout != ".txt"))

    def _read_file(self, label: str, image: str, collector: Collector) -> list[str]:
        if self._layout == ".txt":
            return read_yolo(label, collector, self.has_keypoints)
        (read_voc if self._layout == ".xml" else read_labelme)(label, image, collector)
        return []

    def _account_for_strays(self) -> None:
        if self.reading.root and (strays := [s for files in self._found for s in files.strays]):
            what = f"{counted(len(strays), 'file')} of boxes without an image"
            self.reading.leave_out(what, f"{some_of(strays)}: found {what}")


def _check_belongs(label: str, others: list[str], image: str, owners: dict[str, str]) -> None:
    """Refuses a file that is not the image's only one, or that is another image's too."""
    for other in others:
        if list(filled_lines(label)) != list(filled_lines(other)):
            fix = "keep one, or set label_folder= to the folder that is meant"
            raise Error(Fault(None, f"{printable(label)} and {printable(other)} differ", fix))
    if (owner := owners.setdefault(label, image)) != image:
        raise Error(
            f"{printable(label)}: it could be the boxes of {printable(owner)} or of "
            f"{printable(image)}; rename one, or set image_folder= to the folder that is meant"
        )


def _whole_paths(images: Files) -> list[str]:
    """Empty for a missing image, which is the loader's to report or to skip."""
    if not images.listing:
        homes = {path.rpartition("/")[0]: "" for path in images.paths}
        homes = {home: whole_path(home) for home in homes}
        return [
            f"{homes[home]}/{name}" for home, _, name in (p.rpartition("/") for p in images.paths)
        ]
    paths = [""] * len(images)
    for index in range(len(images)):
        with suppress(DamagedImage):
            paths[index] = whole_path(images.path(index))
    return paths


def _some(images: Files, picks: list[int]) -> Files:
    lines = [images.lines[n] for n in picks] if len(images.lines) else ()
    return replace(
        images, paths=[images.paths[n] for n in picks], lines=lines, labels=images.labels[picks]
    )
