"""Random flips and shifts, drawn from each sample's position in the stream."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from nnet import random
from nnet.errors import Error, printable, suggest, whole_number
from nnet.tensor import Array


@dataclass(frozen=True)
class Augment:
    flip: int = 0  # mirror half of the images
    shift: int = 0  # move each by up to so many pixels, each way

    @classmethod
    def from_keys(cls, keys: Mapping[str, int]) -> "Augment":
        known = [field.name for field in fields(cls)]
        for key, value in keys.items():
            if key not in known:
                raise Error(f"unknown augmentation '{printable(key)}'; {suggest(key, known)}")
            whole_number(key, value, least=0)
        return cls(**keys)

    def moves(self, seed: int, positions: Array) -> Array:
        """Rows of (down, right, mirrored)."""
        draws = random.bits(random.Stream.AUGMENT, seed, positions[:, None], np.arange(3))
        choices = np.array(
            [2 * self.shift + 1, 2 * self.shift + 1, 2 if self.flip else 1], np.uint64
        )
        return (draws % choices).astype(np.intp) - (self.shift, self.shift, 0)
