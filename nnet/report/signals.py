"""The statistics of each layer's output and gradient, and what is wrong with them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnet._support.arrays import Array
from nnet.learner.learner import Learner
from nnet.models.summary import LayerRow, layer_rows

# A factor in variance, which is a factor of a thousand in size.
OUT_OF_SCALE = 1e6
MOST_SILENT = 0.9  # of the channels


class Signal(NamedTuple):
    row: LayerRow
    output: tuple[float, float]  # mean and variance
    gradient: tuple[float, float] | None
    flags: list[str]


def _moments(array: Array) -> tuple[float, float]:
    return float(array.mean(dtype=np.float64)), float(array.var(dtype=np.float64))


def _energy(gradient: Array) -> float:
    """Summed, since a pooling layer spreads the same gradient over many numbers."""
    return float(np.square(gradient, dtype=np.float64).sum())


@np.errstate(all="ignore")
def signals(learner: Learner, x: Array, targets: Array | None) -> list[Signal]:
    """Outputs are held against the input, and gradients against those that the heads give."""
    graph, found = learner.model.graph, learner.model.runner.inspect(x, targets)
    scale = _moments(found[0][0] if graph.normalization else x)[1]
    sources = [found[graph.nodes[head].inputs[0]][1] for head in graph.heads]
    energy = sum(_energy(gradient) for gradient in sources if gradient is not None)
    results = []
    for row in layer_rows(graph):
        y, dy = found[row.last_node]
        flags = [] if row.last_node in graph.heads else list(_flags(y, dy, scale, energy))
        results.append(Signal(row, _moments(y), None if dy is None else _moments(dy), flags))
    return results


def _flags(y: Array, dy: Array | None, scale: float, energy: float) -> Iterator[str]:
    pixels = y.reshape(-1, y.shape[-1])
    variances = pixels.var(0, dtype=np.float64)
    if not np.isfinite(variances).all():
        yield "output is not finite"
    elif y.var(dtype=np.float64) > OUT_OF_SCALE * scale > 0:
        yield "output explodes"
    elif len(pixels) > 1 and variances.mean() < scale / OUT_OF_SCALE:
        yield "output dies"
    elif len(pixels) > 1 and scale and (silent := np.mean(variances == 0)) >= MOST_SILENT:
        yield f"{silent:.0%} of the channels are dead"
    if dy is not None and energy:
        if not _energy(dy) <= OUT_OF_SCALE * energy:
            yield "gradient explodes"
        elif _energy(dy) < energy / OUT_OF_SCALE**1.5:
            yield "gradient dies"
