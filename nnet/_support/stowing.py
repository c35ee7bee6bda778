"""Keeps arrays that may never be needed out of memory, in a temporary file without a name."""

import tempfile
from collections.abc import Callable, Sequence

import numpy as np

from nnet._support.arrays import Array


def stowed(names: Sequence[str], read: Callable[[str], Array]) -> dict[str, Array]:
    """The arrays of these names, which cost no memory until they are used.

    They are copied, since the file that they come from may be overwritten. Where there is no room
    for a temporary file, they stay in memory.
    """
    places = {}
    try:
        with tempfile.TemporaryFile() as file:
            for name in names:
                array = read(name)
                places[name] = array.shape, array.dtype, file.tell()
                file.write(np.ascontiguousarray(array).data)
            file.write(b"\0")  # an empty file cannot be mapped
            file.flush()
            whole = np.memmap(file, mode="c")
    except OSError:
        return {name: read(name) for name in names}
    return {
        name: np.ndarray(shape, dtype, whole, at) for name, (shape, dtype, at) in places.items()
    }
