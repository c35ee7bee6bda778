"""Writes predictions as masks, or draws them on their images. The writers are as in
predictions.py."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from nnet._support.errors import Error, printable
from nnet._support.files import PathLike
from nnet.data.sources.label_places import is_labelled
from nnet.report.drawing import as_picture, drawn, save_picture
from nnet.report.predictions import Record, Writer, destinations
from nnet.vision.images import as_image
from nnet.vision.masks import with_palette
from nnet.vision.video import Frame, is_video, writing_frames

PREDICTED = "Software", "nnet predict"  # a note in each predicted mask


@contextmanager
def mask_files(folder: PathLike, files: Sequence[str], colours: Sequence[int]) -> Iterator[Writer]:
    """PNGs of class numbers under a palette. They replace earlier predictions, and nothing else."""
    places = destinations(folder, files, lambda path: ".png")
    for place in places.values():
        if place.exists() and not _is_predicted(place):
            raise Error(
                f"{printable(place)}: this would replace a picture that nnet did not predict; "
                "choose another folder"
            )

    def write(record: Record, frame: Frame | None) -> None:
        place, note = places[record["file"]], PngInfo()
        note.add_text(*PREDICTED)
        place = place.with_stem(f"{place.stem}_{frame.number:06d}") if frame else place
        save_picture(with_palette(record["mask"], colours), place, pnginfo=note)

    yield write


def _is_predicted(path: Path) -> bool:
    with suppress(OSError, SyntaxError, ValueError), Image.open(path, formats=["PNG"]) as picture:
        return PREDICTED in picture.info.items()
    return False


@contextmanager
def pictures(folder: PathLike, files: Sequence[str], pixel_range: float | None) -> Iterator[Writer]:
    def suffix_of(path: Path) -> str:
        is_kept = path.suffix.lower() in (".jpg", ".jpeg", ".png")
        return ".mp4" if is_video(path) else path.suffix if is_kept else f"{path.suffix}.png"

    places, add_frame = destinations(folder, files, suffix_of), None
    for place in places.values():
        if place.exists() and is_labelled(str(place)):
            raise Error(
                f"{printable(place)}: this would overwrite a labelled image; choose another folder"
            )

    def write(record: Record, frame: Frame | None) -> None:
        nonlocal add_frame
        file = record["file"]
        if frame is None:
            save_picture(drawn(as_picture(as_image(file), pixel_range), record), places[file])
            return
        if add_frame is None or not frame.number:
            video.close()
            add_frame = video.enter_context(writing_frames(places[file]))
        add_frame(frame._replace(pixels=np.asarray(drawn(as_picture(frame.pixels), record))))
        if frame.is_last:
            video.close()

    with ExitStack() as video:
        yield write
