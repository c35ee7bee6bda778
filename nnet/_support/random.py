"""Keyed random streams: a draw depends on its key alone, never on what was drawn before it."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nnet._support.arrays import Array
from nnet._support.errors import Error


class Stream(IntEnum):
    """The first part of a key, which keeps the uses of one seed apart. Saved runs rely on these."""

    WEIGHTS = 1
    LAYER = 2
    ORDER = 3
    AUGMENT = 4
    HOLDOUT = 5
    RATE = 6
    CLASSES = 7
    MEMBERS = 8
    WEIGHTED = 9
    TRIALS = 10
    SIZE = 11
    ANCHORS = 12
    RESAMPLING = 13
    FOLDS = 14


def check_seed(seed: int) -> int:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise Error(f"a seed must be a whole number from 0 to 2**63 - 1, not {seed!r}")
    return int(seed)


def bits(*key: ArrayLike) -> NDArray[np.uint64]:
    """64 random bits for each key, by SplitMix64's mixer. The key's parts broadcast."""
    state = np.zeros(1, np.uint64)
    for part in key:
        state = state + np.asarray(part).astype(np.uint64) + 0x9E3779B97F4A7C15
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB
        state ^= state >> 31
    return state


def uniform(*key: ArrayLike) -> NDArray[np.float64]:
    """A number in [0, 1) for each key."""
    return (bits(*key) >> 11) / 2**53


def permutation(count: int, *key: ArrayLike) -> NDArray[np.intp]:
    """With a column of keys, a row for each."""
    return np.argsort(bits(*key, np.arange(count)), kind="stable")


def generator(*key: int) -> "np.random.Generator":
    return np.random.Generator(np.random.PCG64(int(bits(*key)[0])))


def element_bits(keys: NDArray[np.uint64], count: int) -> NDArray[np.uint32]:
    """32 bits for each of `count` elements under each key, cheap to repeat in vector code."""

    def scramble(x: Array) -> Array:
        x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
        x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
        return x ^ (x >> 16)

    low, high = keys.astype(np.uint32)[:, None], (keys >> 32).astype(np.uint32)[:, None]
    return scramble(scramble(np.arange(count, dtype=np.uint32) + low) ^ high)
