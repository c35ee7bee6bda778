"""The launches that perform one operation, and the parts that most kernels share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet.backends.cuda import arguments
from nnet.backends.cuda.arguments import Struct, divisor, image
from nnet.backends.cuda.sources import Kernel, kernel
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor

THREADS, WARP = 256, 32  # as in machine.cuh
# Work is cut by shapes and these constants, never by the card, so that sums keep their order.
BLOCKS = 1024  # enough to fill a large card several times
LONGEST_RUN = 32  # pixels that one thread sums in float32
SUMMED_TOGETHER = 8  # columns, by a block of add_sums


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    threads: int = THREADS
    shared_bytes: int = 0


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def pixels_of(shape: Shape) -> int:
    pixels = math.prod(shape[:-1])
    if max(pixels, shape[-1]) >= 2**31 - 2**20:
        raise Error(f"the shape {shape} is too large for the GPU's kernels; use more subdivisions")
    return pixels


def pack_width(operation: op.Operation, *channels: int) -> int:
    """4 if every tensor, and every group of so many channels, starts its pixels on 16 bytes."""
    floats = [t for t in (*operation.reads, *operation.writes) if t.dtype == np.float32]
    counts = [
        *channels,
        *(count for t in floats for count in (t.shape[-1], arguments.pitch_of(t))),
        *(arguments.address_of(t) // 4 for t in floats),
    ]
    return 1 if any(count % 4 for count in counts) else 4


@dataclass(frozen=True)
class Sweep:
    """Cuts (pixels, channels) into a region for each block."""

    pixels: int
    channels: int
    width: int
    most_blocks: int = BLOCKS

    @property
    def lanes(self) -> int:
        return min(WARP, 1 << (self.channels // self.width - 1).bit_length())

    @property
    def across(self) -> int:
        return ceil_div(self.channels, self.lanes * self.width)

    @property
    def span(self) -> int:
        rows = THREADS // self.lanes
        run = ceil_div(self.pixels * self.across, rows * self.most_blocks)
        return rows * min(run, LONGEST_RUN)

    @property
    def parts(self) -> int:
        return ceil_div(self.pixels, self.span)

    @property
    def struct(self) -> Struct:
        sizes = {name: getattr(self, name) for name in ("pixels", "channels", "span", "lanes")}
        return Struct("Sweep", blocks=divisor(self.across), **sizes)


class Plan:
    """An operation's launches, and the scratch tensors that they need meanwhile."""

    def __init__(self, name: str = "compiled") -> None:
        self.name = name
        self.launches: list[Launch] = []
        self.scratch: list[Tensor] = []

    def tensor(self, shape: Shape, dtype: type = np.float32) -> Tensor:
        self.scratch.append(Tensor(shape, dtype))
        return self.scratch[-1]

    def launch(self, *fields: Any, **named: Any) -> None:
        self.launches.append(Launch(*fields, **named))

    def stores(
        self, result: op.Store, counts: list[int], launch: Callable[[int, Struct], None]
    ) -> None:
        """Calls launch(number, Store) for launches that cut their pixels into so many parts each,
        and then adds up the parts' sums."""
        sums = result.stage.sums
        parts = sums and self.tensor((sum(counts), *sums.shape), np.float64)
        for number in range(len(counts)):
            launch(number, arguments.store(result, parts, sum(counts[:number])))
        if sums and parts:
            self.add_sums(parts, sums)

    def sweeps(
        self, function: Kernel, work: list[tuple[Sweep, tuple[Any, ...]]], result: op.Store
    ) -> None:
        """Launches function(*arguments, Sweep, Store) for each sweep and its arguments."""

        def launch(number: int, store: Struct) -> None:
            sweep, leading = work[number]
            shared = 16 * sweep.width * THREADS if result.stage.sums else 0
            grid = (sweep.parts * sweep.across,)
            self.launch(function, grid, (*leading, sweep.struct, store), shared_bytes=shared)

        self.stores(result, [sweep.parts for sweep, _ in work], launch)

    def add_sums(self, parts: Tensor, sums: Tensor) -> None:
        lanes = min(SUMMED_TOGETHER, 1 << (sums.size - 1).bit_length())
        sizes = map(np.int32, (parts.shape[0], sums.size, lanes))
        function, grid = kernel("pointwise", "add_sums"), (ceil_div(sums.size, lanes),)
        self.launch(function, grid, (parts, *sizes, sums), shared_bytes=8 * THREADS)

    def add_images(self, parts: Tensor, result: op.Store, width: int) -> None:
        """Stores the sum over the first axis."""
        sweep = Sweep(pixels_of(result.shape), result.shape[-1], width)
        work = sweep, (image(parts), np.int32(parts.shape[0]))
        self.sweeps(kernel("pointwise", "add_images", width), [work], result)
