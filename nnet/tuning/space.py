"""The settings that a study varies."""

import itertools
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from nnet._support.errors import Error, located, printable
from nnet._support.parsers import number

Settings = dict[str, str]
MOST_CELLS = 100_000
FORMS = "write KEY=LOW:HIGH, KEY=LOW:HIGH:log or KEY=A,B,C, and [A,B] for a value with commas"


@dataclass(frozen=True)
class Dimension:
    """Some choices, or else a range."""

    key: str
    choices: tuple[str, ...] = ()
    low: float = 0
    high: float = 0
    is_log: bool = False
    is_whole: bool = False

    @property
    def samples(self) -> tuple[str, ...]:
        """All that can be checked beforehand."""
        return self.choices or (self._text(self.low), self._text(self.high))

    @property
    def count(self) -> float:
        return len(self.choices) or (self.high - self.low + 1 if self.is_whole else math.inf)

    @property
    def all_values(self) -> Iterable[str]:
        if not self.choices and not (self.is_whole and not self.is_log):
            raise Error(
                f"--space {printable(self.key)}: --grid needs a list of values, such as A,B,C"
            )
        return self.choices or map(str, range(int(self.low), int(self.high) + 1)[: MOST_CELLS + 1])

    def draw(self, trial: Any) -> str:
        if self.choices:
            return str(trial.suggest_categorical(self.key, self.choices))
        if self.is_whole:
            return str(trial.suggest_int(self.key, int(self.low), int(self.high), log=self.is_log))
        drawn = trial.suggest_float(self.key, self.low, self.high, log=self.is_log)
        return self._text(min(max(float(f"{drawn:.4g}"), self.low), self.high))

    def _text(self, value: float) -> str:
        return str(int(value)) if value % 1 == 0 else repr(value)


def parse_space(specs: Iterable[str]) -> list[Dimension]:
    space: dict[str, Dimension] = {}
    for spec in specs:
        with located(f"--space {printable(spec)}"):
            dimension = _parse(*(part.strip() for part in spec.partition("=")[::2]))
            if space.setdefault(dimension.key, dimension) is not dimension:
                raise Error("that key has a range already")
    if not space:
        raise Error(f"there is nothing to tune; add --space, and {FORMS}")
    return list(space.values())


def _parse(key: str, text: str) -> Dimension:
    if not key or not text:
        raise Error(FORMS)
    if key.removeprefix("net.") == "metric":
        raise Error("trials must be ranked by one metric; choose it with --set")
    if ":" in text and not text.startswith("[") and "," not in text:
        low, high, *scale = (part.strip() for part in text.split(":"))
        if scale not in ([], ["log"]):
            raise Error(FORMS)
        dimension = Dimension(key, low=number(low), high=number(high), is_log=bool(scale))
        if not dimension.low < dimension.high:
            raise Error("LOW must be below HIGH")
        if dimension.is_log and dimension.low <= 0:
            raise Error("a log range must start above 0")
        return dimension
    value = r"\s*(\[[^\[\]]+\]|[^\[\],\s][^\[\],]*)\s*"
    if not re.fullmatch(rf"{value}(,{value})*", text):
        raise Error(FORMS)
    choices = tuple(choice.strip("[] ") for choice in re.findall(value, text))
    if len(set(choices)) < len(choices):
        raise Error("a value occurs twice")
    return Dimension(key, choices)


def checked(space: list[Dimension], check: Callable[[Settings, str], None]) -> list[Dimension]:
    """Tries each key's values beside the others' first; check(settings, key) raises an Error for
    bad ones. A range is of whole numbers if its key takes no others."""
    first, settled = {dimension.key: dimension.samples[0] for dimension in space}, []
    for dimension in space:
        key = dimension.key
        for value in dimension.samples:
            check(first | {key: value}, key)
        if not dimension.choices and dimension.low % 1 == dimension.high % 1 == 0:
            try:
                check(first | {key: str(dimension.low + 0.5)}, key)
            except Error:
                dimension = replace(dimension, is_whole=True)
        settled.append(dimension)
    return settled


def grid_of(space: list[Dimension]) -> list[Settings]:
    values = {dimension.key: list(dimension.all_values) for dimension in space}
    if math.prod(map(len, values.values())) > MOST_CELLS:
        raise Error(f"the grid has more than {MOST_CELLS:,} cells; use fewer values, or --trials")
    return [dict(zip(values, cell, strict=True)) for cell in itertools.product(*values.values())]
