"""The precisions that a user can ask for."""

from collections.abc import Sequence
from typing import NamedTuple

from nnet._support.errors import Error, printable

BITS = {"float32": 32, "mixed": 16, "int8": 8}  # the fewest that a product's terms may have
PRECISIONS = tuple(BITS)
TRAINING_PRECISIONS = "float32", "mixed"


class Precisions(NamedTuple):
    """For each use of a network. None leaves training to the recipe, and predicts in float32."""

    training: str | None = None
    prediction: str | None = None


def checked_precision(precision: str | None, known: Sequence[str] = PRECISIONS) -> str | None:
    if precision is not None and precision not in known:
        choices = f"{', '.join(known[:-1])} or {known[-1]}"
        raise Error(f"unknown precision '{printable(str(precision))}'; use {choices}")
    return precision


def refuse_to_train_in(precision: str | None) -> None:
    if precision == "int8":
        raise Error(
            "int8 only predicts, and has no training or gradients; use float32 or mixed here, and "
            "give --precision int8 to `predict` or `valid`, or precision='int8' to nnet.load"
        )
