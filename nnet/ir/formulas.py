"""Formulas: chains of functions of each element, which a back end evaluates in one pass."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnet._support.arrays import Array
from nnet.ir.activations import ACTIVATIONS

INPUT = "input"
SLOPE = " slope"  # ends the name of an activation's derivative


class Term(NamedTuple):
    """A function of earlier terms, by their numbers. An INPUT has the number of a tensor."""

    function: str
    operands: tuple[int, ...]


Formula = tuple[Term, ...]  # its value is that of the last term

# What each function means. Truth is 1 or 0.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "multiply_add": lambda a, b, c: a * b + c,
    "divide": np.divide,
    "power": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "where": lambda holds, yes, no: np.where(holds != 0, yes, no),
    "negative": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "softplus": lambda x: np.logaddexp(x, 0),
    **{name: activation.value for name, activation in ACTIVATIONS.items()},
    **{name + SLOPE: activation.slope for name, activation in ACTIVATIONS.items()},
}


def input_terms(count: int) -> Formula:
    return tuple(Term(INPUT, (number,)) for number in range(count))


def formula_of(function: str | None, inputs: int = 1) -> Formula:
    """One function of the inputs or, for None, the first input itself."""
    terms = input_terms(inputs)
    return (*terms, Term(function, tuple(range(inputs)))) if function else terms[:1]


def evaluate(formula: Formula, inputs: Sequence[Array]) -> Array:
    values: list[Array] = []
    for function, operands in formula:
        if function == INPUT:
            values.append(inputs[operands[0]])
        else:
            found = FUNCTIONS[function](*(values[number] for number in operands))
            values.append(found.astype(inputs[0].dtype, copy=False))
    return values[-1]
