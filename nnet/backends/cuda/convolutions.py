"""Picks the kernel, the tile and the cuts for each pass of a convolution, by rules on shapes."""

from dataclasses import dataclass
from typing import NamedTuple

from nnet.backends.cuda.arguments import Struct, divisor, image
from nnet.backends.cuda.launches import THREADS, Plan, Sweep, ceil_div, pack_width
from nnet.backends.cuda.sources import Kernel, kernel
from nnet.backends.cuda.windows import Walk
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor

DEPTH, BUFFERS = 16, 3  # as in convolution.cu
FILLING = 256  # blocks; about two for each multiprocessor of a large card
SHORTEST_STRETCH = 256  # of a sum that is cut for want of tiles
MOST_STRETCHES = 128

Convolution = op.Convolve | op.InputGradient | op.FilterGradient
PASSES = {
    op.Convolve: "FORWARD",
    op.InputGradient: "INPUT_GRADIENT",
    op.FilterGradient: "FILTER_GRADIENT",
}


class Tile(NamedTuple):
    rows: int
    columns: int
    threads: int
    width: int = 4  # of a pack

    @property
    def shared_bytes(self) -> int:
        """For the padded operands, and then the result."""
        operands = BUFFERS * (self.rows + self.columns) * (DEPTH + 4)
        return 4 * max(operands, self.rows * (self.columns + 8))

    def kernel(self, direction: str, tf32: bool) -> Kernel:
        return kernel("convolution", "convolution", direction, *self, tf32)


# The largest needs more shared memory than cards without TF32 have.
LARGE, TALL, SMALL = Tile(128, 128, 256), Tile(128, 64, 128), Tile(64, 64, 128)
NARROW, RAGGED = Tile(128, 32, 128), Tile(128, 32, 128, width=1)


def tiles_for(tf32: bool) -> list[Tile]:
    return [*[LARGE] * tf32, TALL, SMALL, NARROW, RAGGED]


@dataclass(frozen=True)
class Product:
    """One group's, with `inputs` channels to a tap."""

    walk: Walk
    rows: int
    columns: int
    depth: int
    inputs: int

    def tiles(self, tile: Tile) -> int:
        return ceil_div(self.rows, tile.rows) * ceil_div(self.columns, tile.columns)


def plan_convolution(o: Convolution, tf32: bool, shared_bytes: int, forced: Tile | None) -> Plan:
    """A multiprocessor has so many `shared_bytes`, and should hold two blocks."""
    source = o.source.tensor
    if isinstance(o, op.FilterGradient):
        other, filters, walks = (
            o.gradient.tensor,
            o.result,
            [Walk.of(o.window, source.shape, o.gradient.tensor.shape)],
        )
        result = op.Store(filters, op.Stage(addend=op.Affine(filters) if o.accumulate else None))
    else:
        other, filters, result = o.filters, o.filters, o.result
        if isinstance(o, op.Convolve):
            walks = [Walk.of(o.window, source.shape, result.shape)]
        else:
            walks = Walk.of(o.window, result.shape, source.shape).phases()
    if filters.shape[2] == 1 and filters.shape[3] == o.groups > 1:
        return _depthwise(o, source, other, walks, result)

    inputs, columns = source.shape[-1] // o.groups, result.shape[-1] // o.groups
    order = -1 if isinstance(o, op.FilterGradient) else 1
    sides = [(walk.cells, walk.taps * inputs)[::order] for walk in walks]
    products = [
        Product(walk, rows, columns, depth, inputs)
        for walk, (rows, depth) in zip(walks, sides, strict=True)
    ]
    is_roomy = tf32 and shared_bytes > 2 * LARGE.shared_bytes
    largest = max(products, key=lambda product: product.rows * product.depth)
    tile = (
        RAGGED
        if pack_width(o, inputs, columns) == 1
        else forced or _tile(largest, o.groups, is_roomy)
    )
    # Phases without taps would only multiply their zeros.
    stretches = _stretches(largest, tile, o.groups) if all(w.taps for w in walks) else 1
    plan = Plan(f"{'tf32' if tf32 else 'float32'} {tile.rows}x{tile.columns}")
    parts = plan.tensor((stretches, *result.shape)) if stretches > 1 else None

    def launch(number: int, store: Struct) -> None:
        product = products[number]
        struct = Struct(
            "Product",
            rows=product.rows,
            columns=columns,
            depth=product.depth,
            stretch=DEPTH * ceil_div(product.depth, DEPTH * stretches),
            inputs=divisor(inputs),
            column_tiles=divisor(ceil_div(columns, tile.columns)),
            part_floats=parts and parts.size // stretches,
        )
        plan.launch(
            tile.kernel(PASSES[type(o)], tf32),
            (product.tiles(tile), stretches, o.groups),
            (image(source), image(other), product.walk.struct, struct, store),
            tile.threads,
            tile.shared_bytes,
        )

    counts = [ceil_div(product.rows, tile.rows) for product in products]
    plan.stores(op.Store(parts) if parts else result, counts, launch)
    if parts:
        plan.add_images(parts, result, tile.width)
    return plan


def _tile(product: Product, groups: int, is_roomy: bool) -> Tile:
    """The largest that wastes little, and that still leaves most of a card with work."""
    if product.columns <= NARROW.columns:
        return NARROW
    for tile in [*[LARGE] * is_roomy, TALL]:
        tiles = product.tiles(tile)
        is_full = tiles * tile.rows * tile.columns <= 1.3 * product.rows * product.columns
        if is_full and tiles * groups * _stretches(product, tile, groups) >= FILLING // 2:
            return tile
    return SMALL


def _stretches(product: Product, tile: Tile, groups: int) -> int:
    wanted = FILLING // (product.tiles(tile) * groups)
    return max(1, min(wanted, product.depth // SHORTEST_STRETCH, MOST_STRETCHES))


def _depthwise(
    o: Convolution, source: Tensor, other: Tensor, walks: list[Walk], result: op.Store
) -> Plan:
    plan, width, operands = Plan("depthwise"), pack_width(o), (image(source), image(other))
    if not isinstance(o, op.FilterGradient):
        work = [(Sweep(w.cells, o.groups, width), (*operands, w.struct)) for w in walks]
        plan.sweeps(kernel("depthwise", "depthwise", width), work, result)
        return plan
    (walk,) = walks
    sweep = Sweep(walk.cells, o.groups, width, most_blocks=ceil_div(4 * FILLING, walk.taps))
    parts = plan.tensor((sweep.parts, *result.shape))
    plan.launch(
        kernel("depthwise", "depthwise_gradient", width),
        (sweep.parts * sweep.across * walk.taps,),
        (*operands, walk.struct, sweep.struct, image(parts)),
        shared_bytes=8 * width * THREADS,
    )
    plan.add_images(parts, result, width)
    return plan
