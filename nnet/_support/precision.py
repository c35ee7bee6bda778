"""The precisions that a user can ask for."""

from collections.abc import Sequence
from typing import NamedTuple

from nnet._support.errors import Error, printable

PRECISIONS = "float32", "mixed"


class Precisions(NamedTuple):
    """For each use of a network. None leaves training to the recipe, and predicts in float32."""

    training: str | None = None
    prediction: str | None = None


def checked_precision(precision: str | None, known: Sequence[str] = PRECISIONS) -> str | None:
    if precision is not None and precision not in known:
        raise Error(f"unknown precision '{printable(str(precision))}'; use {' or '.join(known)}")
    return precision
