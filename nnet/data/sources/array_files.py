"""Images in a NumPy file that is too large to be read whole."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nnet._support.arrays import Array, Shape
from nnet._support.errors import file_errors
from nnet._support.files import Stamp, check_unchanged


@dataclass(frozen=True, eq=False)
class FileRows:
    """Stands for an array whose first axis is read on demand. It is not mapped into memory, since
    saving the file again would then kill the process, or feed it other pixels without a sign.

    `arrange` makes images of some stored rows.
    """

    path: Path
    stamp: Stamp
    start: int  # bytes
    stored_shape: Shape
    dtype: np.dtype
    arrange: Callable[[Array], Array] = np.asarray

    @cached_property
    def shape(self) -> Shape:
        return len(self), *self[0].shape

    def __len__(self) -> int:
        return self.stored_shape[0]

    def __getitem__(self, index: int | slice | Array) -> Array:
        if isinstance(index, slice):
            return self._read(np.arange(*index.indices(len(self))))
        if np.ndim(index):
            return self._read(np.asarray(index))
        return self._read(np.array([range(len(self))[int(index)]]))[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def _read(self, numbers: Array) -> Array:
        size = math.prod(self.stored_shape[1:]) * self.dtype.itemsize
        rows = np.empty((len(numbers), size), np.uint8)
        with file_errors(self.path, "read it"), self.path.open("rb") as file:
            for row, number in zip(rows, numbers.tolist(), strict=True):
                file.seek(self.start + number * size)
                file.readinto(row.data)
            check_unchanged(self.path, self.stamp, os.fstat(file.fileno()))
        return self.arrange(rows.view(self.dtype).reshape(-1, *self.stored_shape[1:]))
