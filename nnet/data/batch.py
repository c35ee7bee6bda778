"""What a loader yields."""

from dataclasses import dataclass

from nnet._support.arrays import Array


@dataclass(frozen=True)
class Batch:
    images: Array  # (N, H, W, C), float32 from 0 to 1
    targets: Array  # for boxes, N arrays of rows: class, x, y, w, h in the batch's images
    indices: Array  # in the source


@dataclass(frozen=True)
class FramedBatch(Batch):
    """A batch with boxes or masks, which also knows where each image lies in its input."""

    frames: Array  # see nnet.vision.boxes


def frames_of(batch: Batch) -> Array | None:
    return batch.frames if isinstance(batch, FramedBatch) else None
