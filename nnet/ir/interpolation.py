"""The weights of bilinear resizing along one axis, which every back end shares."""

from typing import NamedTuple

import numpy as np

from nnet._support.arrays import Array


class Blends(NamedTuple):
    """Entry n adds weights[n] times pixel sources[n] to pixel results[n]. Results are in order."""

    results: Array
    sources: Array
    weights: Array

    def matrix(self, results: int, sources: int) -> Array:
        matrix = np.zeros((results, sources))
        np.add.at(matrix, (self.results, self.sources), self.weights)
        return matrix


def blends(sources: int, results: int, transposed: bool = False) -> Blends:
    """Pixels are squares, with their values at their centres. The edges repeat."""
    if transposed:
        forward = blends(results, sources)
        order = np.argsort(forward.sources, kind="stable")
        return Blends(forward.sources[order], forward.results[order], forward.weights[order])
    centres = np.clip((np.arange(results) + 0.5) * sources / results - 0.5, 0, sources - 1)
    before = centres.astype(np.intp)
    neighbours = np.stack([before, before + 1], 1).ravel()
    weights = np.stack([1 - (centres - before), centres - before], 1).ravel()
    used = weights > 0
    return Blends(np.arange(results).repeat(2)[used], neighbours[used], weights[used])
