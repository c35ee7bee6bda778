"""Parsers for the text of a setting. Each raises an Error that says what it expected."""

import math
import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from nnet._support.errors import Error, suggest

T = TypeVar("T")


def path_text(text: str) -> str:
    return text.strip("\"'")


def word(text: str) -> str:
    return text


def number(text: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise Error("expected a number" + (", with a point for decimals" if "," in text else ""))


def integer(text: str) -> int:
    # Darknet would read 1e3 as 1, so an exponent is ambiguous.
    if not re.fullmatch(r"[+-]?[0-9]{1,18}(\.0*)?", text):
        raise Error("expected a whole number, written in plain digits")
    return int(text.partition(".")[0])


def flag(text: str) -> bool:
    if not re.fullmatch(r"[0-9]+", text):
        raise Error("expected 0 or 1")
    return bool(text.strip("0"))


# By the name of the type that they give.
PARSERS: dict[str, Callable[[str], Any]] = {
    "int": integer,
    "float": number,
    "bool": flag,
    "str": word,
}


def list_of(parse: Callable[[str], T]) -> Callable[[str], tuple[T, ...]]:
    return lambda text: tuple(parse(item.strip()) for item in text.rstrip(", ").split(","))


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise Error(f"unknown value; {suggest(text, choices)}")
        return text

    return parse


N = TypeVar("N", int, float)


def within(parse: Callable[[str], N], low: float, below: float = math.inf) -> Callable[[str], N]:
    def checked(text: str) -> N:
        if not low <= (value := parse(text)) < below:
            raise Error(f"must be at least {low}" + (f" and below {below}" * (below < math.inf)))
        return value

    return checked


positive = within(integer, 1)
