"""Reads and writes videos, through PyAV."""

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnet._support.arrays import Array
from nnet._support.errors import DamagedImage, Error, import_extra, printable
from nnet._support.files import PathLike, replacing_in_parts

VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")
# Playlists, among others, would make FFmpeg open further files and addresses.
FORMATS = "asf,avi,matroska,mov,mpeg,mpegts,mpegvideo"
TICK = Fraction(1, 1000)  # seconds


class Frame(NamedTuple):
    number: int
    seconds: float
    pixels: Array  # upright, RGB
    is_last: bool = False


def is_video(path: PathLike) -> bool:
    return Path(path).suffix.lower() in VIDEO_SUFFIXES


@contextmanager
def _av(path: PathLike, action: str, kind: type[Error] = Error) -> Iterator[Any]:
    av = import_extra("av", "video", "a video")
    try:
        yield av
    except av.FFmpegError as error:
        raise kind(f"{printable(path)}: cannot {action} the video: {error.strerror}") from error


def read_frames(path: PathLike) -> Generator[Frame, None, None]:
    options = {"format_whitelist": FORMATS}
    with (
        _av(path, "read", DamagedImage) as av,
        av.open(f"file:{path}", container_options=options) as file,
    ):
        if not file.streams.video:
            raise DamagedImage(f"{printable(path)}: it has no pictures")
        rate = file.streams.video[0].guessed_rate or 25
        frames: Iterator[Any] = itertools.chain(file.decode(video=0), [None])
        for number, (frame, following) in enumerate(itertools.pairwise(frames)):
            pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
            seconds = float(number / rate) if frame.time is None else frame.time
            yield Frame(number, seconds, pixels, following is None)


@contextmanager
def writing_frames(path: PathLike) -> Iterator[Callable[[Frame], None]]:
    """As H.264 in an MP4, at the first frame's size."""
    with (
        _av(path, "write") as av,
        replacing_in_parts(path) as temporary,
        av.open(f"file:{temporary}", "w", format="mp4") as file,
    ):
        stream, last = file.add_stream("libx264", options={"preset": "veryfast"}), -1
        stream.codec_context.time_base = TICK

        def write(frame: Frame) -> None:
            nonlocal last
            if last < 0:  # the codec needs even sides
                stream.height, stream.width = (side + side % 2 for side in frame.pixels.shape[:2])
            picture = av.VideoFrame.from_ndarray(frame.pixels, format="rgb24")
            picture.pts = last = max(last + 1, round(frame.seconds / TICK))
            picture.time_base = TICK
            file.mux(stream.encode(picture))

        try:
            yield write
        finally:
            if last >= 0:
                file.mux(stream.encode())
