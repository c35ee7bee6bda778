"""Chooses which convolutions and pools go through the cache together, and in what bands.

A chain changes no result: its links keep their methods and their blocks of channels.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import mul

from nnet._kernels._kernel import Machine
from nnet.backends.cpu.cutting import Plan, even_block, pieces, window_grid
from nnet.ir import operations as op
from nnet.ir.tensor import Tensor

Link = op.Convolve | op.Pool
Planner = Callable[[Link], Plan | None]  # a link's plan on its own, if it can be in a chain

LEAST_BYTES = 1 << 16  # of an image's tensor between links; a smaller one stays in the cache anyway
MOST_RING_BYTES = 1 << 19
LIGHT_FILTER_BYTES = 1 << 16  # of all links but one, since each band reads them again
STORING_TERMS = 20  # a result costs about as much to store as so many terms of its sum
MOST_WASTE = 1.1  # from rows that two threads both make, and from threads that wait


def chained(
    operations: list[op.Operation], keep: Collection[Tensor], planner: Planner, machine: Machine
) -> list[op.Operation]:
    """Each chain takes the place of its last link, where all that it reads has been made."""
    uses = Counter(t.root for o in operations for t in (*o.reads, *o.writes))
    uses.update(tensor.root for tensor in keep)
    ending_in: dict[Tensor | None, list[Link]] = {}
    plans: dict[int, Plan] = {}
    for link in operations:
        if isinstance(link, Link) and (plan := planner(link)):
            plans[id(link)], source = plan, link.source.tensor
            is_private = source.base is None and source.memory is None and uses[source] == 2
            links = [*ending_in.get(source, ()), link] if is_private else [link]
            if links[1:] and _pays(links, [plans[id(each)] for each in links], machine):
                del ending_in[source]
                ending_in[link.result.tensor] = links
            else:
                ending_in[link.result.tensor] = [link]
    chains = [links for links in ending_in.values() if len(links) > 1]
    inner = {id(link) for links in chains for link in links[:-1]}
    whole = {id(links[-1]): op.Chain(tuple(links)) for links in chains}
    return [whole.get(id(o), o) for o in operations if id(o) not in inner]


def link_plans(links: Sequence[Link], alone: Sequence[Plan]) -> list[Plan]:
    """The plans that the links have on their own, in bands of whole rows."""
    plans: list[Plan] = []
    for link, plan in zip(links, alone, strict=True):
        grid = plan.grid
        if grid.taps == 1:  # on its own, it sees the pixels as one column
            grid = window_grid(link.window, link.result.shape, backward=False)
        rows = _band_rows(link, replace(plan, grid=grid), plan.grid.band[1])
        if plan.unloaded and plan.algorithm == "direct" and plans:
            # it reads the ring in place, so its bands must not wrap round
            rows = _rows_made(plans[-1]) * max(1, round(rows / _rows_made(plans[-1])))
        plans.append(
            replace(
                plan,
                grid=replace(grid, band=(1, min(rows, grid.vertical.cells), grid.horizontal.cells)),
                source_shape=link.source.tensor.shape,
                filter_block=_filter_block(link, plan),
                stack=1,
                tiles_ahead=False,
            )
        )
    return plans


def _band_rows(link: Link, plan: Plan, rows_alone: int) -> int:
    vertical, columns = plan.grid.vertical, plan.grid.horizontal.cells
    if plan.is_rounded_by_band:
        return rows_alone
    if plan.algorithm in ("depthwise", "pool"):
        loaded_twice = 0 if plan.unloaded else vertical.span - vertical.advance
        rows = max(pieces(2 * loaded_twice, vertical.advance), 1)
    else:
        cells = 96 if _filter_bytes(link, plan) > LIGHT_FILTER_BYTES else 48
        cells = 24 if vertical.cell > 1 else cells  # Winograd's tiles
        rows = pieces(cells, columns)
    return even_block(vertical.cells, rows)


def _filter_block(link: Link, plan: Plan) -> int:
    """No other thread shares a band."""
    if isinstance(link, op.Pool) or plan.algorithm == "depthwise":
        return plan.filter_block
    return link.result.shape[-1] // link.groups


def _rows_made(plan: Plan) -> int:
    return plan.grid.band_shape[1]


def _rows_read(plan: Plan) -> int:
    return (plan.grid.patch_shape[1] - 1) * plan.grid.vertical.skip + 1


def _rows_passed(plan: Plan) -> int:
    """From the top of one patch to that of the next."""
    return plan.grid.band[1] * plan.grid.vertical.advance * plan.grid.vertical.skip


def ring_rows(plans: Sequence[Plan]) -> list[int]:
    """Of each tensor between two links: whole bands, enough for any patch of its reader."""
    sizes = []
    for maker, reader in pairwise(plans):
        made, read, vertical = _rows_made(maker), _rows_read(reader), reader.grid.vertical
        offsets = {(vertical.origin + band * _rows_passed(reader)) % made for band in range(made)}
        bands = min(pieces(max(offsets) + read, made), pieces(maker.grid.vertical.length, made))
        sizes.append(bands * made)
    return sizes


def _filter_bytes(link: Link, plan: Plan) -> int:
    if isinstance(link, op.Pool):
        return 0
    vertical = plan.grid.vertical
    growth = vertical.span**2 / plan.grid.taps if vertical.cell > 1 else 1  # Winograd's
    return int(link.filters.size * growth * plan.bits / 8)


def _pays(links: Sequence[Link], alone: Sequence[Plan], machine: Machine) -> bool:
    plans, between = link_plans(links, alone), [link.result.shape for link in links[:-1]]
    filters = sorted(map(_filter_bytes, links, plans))
    rings = sum(
        4 * rows * math.prod(shape[2:])
        for rows, shape in zip(ring_rows(plans), between, strict=True)
    )
    return (
        4 * math.prod(between[-1][1:]) >= LEAST_BYTES
        and rings <= MOST_RING_BYTES
        and sum(filters[:-1]) <= LIGHT_FILTER_BYTES
        and _waste(links, plans, machine.threads) <= MOST_WASTE
    )


def _waste(links: Sequence[Link], plans: Sequence[Plan], threads: int) -> float:
    """The work of the busiest thread, against an equal part of the work without a chain."""
    last = plans[-1].grid
    share, in_image = pieces(last.bands, threads), last.bands // last.images
    if share >= in_image:  # it has whole images, near enough
        return share * threads / last.bands
    works = [_work(link, plan) for link, plan in zip(links, plans, strict=True)]
    busiest = max(
        sum(map(mul, works, _parts_needed(plans, range(first, min(first + share, in_image)))))
        for first in range(0, in_image, share)
    )
    return busiest * threads / (last.images * sum(works))


def _work(link: Link, plan: Plan) -> float:
    """For one image, in float32's multiplications."""
    terms = math.prod(link.filters.shape[:-1]) if isinstance(link, op.Convolve) else 0
    return math.prod(link.result.shape[1:]) * (terms * plan.bits / 32 + STORING_TERMS)


def _parts_needed(plans: Sequence[Plan], bands: range) -> list[float]:
    """The part of an image that each link must make, for these bands of the last one."""
    parts, top, bottom = list[float](), 0, 0
    for plan in reversed(plans):
        vertical, made = plan.grid.vertical, _rows_made(plan)
        if parts:
            bands = range(max(0, top) // made, min(bottom, vertical.length - 1) // made + 1)
        parts.append(
            (min(bands.stop * made, vertical.length) - bands.start * made) / vertical.length
        )
        top = vertical.origin + bands.start * _rows_passed(plan)
        bottom = top + (len(bands) - 1) * _rows_passed(plan) + _rows_read(plan) - 1
    return parts[::-1]
