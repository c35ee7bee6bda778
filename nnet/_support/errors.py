"""The exceptions and the warning that nnet raises."""

import difflib
import errno
import importlib
import math
import numbers
import os
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from nnet._support.system import slashed

LEAST_LIKENESS = 0.75  # by difflib; two letters swapped in a word of four
MOST_LISTED = 40


@dataclass(frozen=True)
class Place:
    """Where something was written: a file, a part of one, or an option such as "--set batch"."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Fault:
    """Something wrong in the input. `kind` is set where code needs to tell it from other faults."""

    place: Place | None
    text: str
    fix: str = ""
    kind: str = ""

    def __str__(self) -> str:
        where = f"{self.place}: " if self.place else ""
        return where + (f"{self.text}; {self.fix}" if self.fix else self.text)

    def at(self, place: Place | str) -> "Fault":
        """The same fault, as part of something at this place."""
        text = f"{self.place}: {self.text}" if self.place else self.text
        return replace(self, place=Place(place) if isinstance(place, str) else place, text=text)


class Error(Exception):
    """Bad input. The message names the cause and, where there is one, the file, line and fix."""

    def __init__(self, message: object = "", *more: object) -> None:
        self._fault = message if isinstance(message, Fault) else Fault(None, str(message))
        super().__init__(str(message), *more)


def fault_of(error: Error) -> Fault:
    return error._fault  # noqa: SLF001 (Error is public, and Fault is not)


class TrainingError(Error):
    """A run that started and could not go on, as when its loss is not finite."""


class OutputError(TrainingError):
    """Results that cannot be written through no fault of the input, as on a full disk."""


class DamagedImage(Error):
    """An image that cannot be read, which a loader may be told to skip."""


class Interrupted(KeyboardInterrupt):
    """Work that a signal stopped, raised once what was done is saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


class Signalled(Exception):
    """A signal that was held back, raised where work can stop. Its text is the signal's name."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number

    def __str__(self) -> str:
        return signal.Signals(self.number).name


class InputWarning(UserWarning):
    """Input that is used, but perhaps not as its author meant."""


def printable(text: str | os.PathLike[str]) -> str:
    """A user's text or path, with hidden characters escaped."""
    text = slashed(text) if isinstance(text, os.PathLike) else str(text)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def near_word(word: str, known: Iterable[str]) -> str:
    """A clause that offers a known word, if this one may be a slip for it; or else nothing."""
    word, spellings = str(word).lower(), {choice.lower(): choice for choice in sorted(known)}
    near = difflib.get_close_matches(word, spellings, n=1, cutoff=LEAST_LIKENESS)
    return f"did you mean '{printable(spellings[near[0]])}'?" if near else ""


def suggest(word: str, known: Iterable[str]) -> str:
    """A clause that offers a known word that is near or, if none is, lists them."""
    choices = sorted(known)
    more = f" and {len(choices) - MOST_LISTED:,} more" * (len(choices) > MOST_LISTED)
    listed = printable(", ".join(choices[:MOST_LISTED]))
    return near_word(word, choices) or f"use one of: {listed}{more}"


@contextmanager
def located(place: Place | str) -> Iterator[None]:
    """Puts `place` in front of the message of an Error raised inside."""
    try:
        yield
    except Error as error:
        raise type(error)(fault_of(error).at(place)) from error.__cause__


@contextmanager
def file_errors(path: str | os.PathLike[str], action: str) -> Iterator[None]:
    """Turns the operating system's refusal into an Error that names the file."""
    try:
        yield
    except OSError as error:
        kind = OutputError if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else Error
        raise kind(
            Fault(Place(printable(path)), f"cannot {action}: {error.strerror or error}")
        ) from error


Report = Callable[[Fault], None]  # receives a fault in a file, and may raise it or note it


def refuse(fault: Fault) -> None:
    raise Error(fault)


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Error(
            f"{purpose} needs an extra; in nnet's folder, run: pip install '.[{extra}]'"
        ) from None


def check_type(name: str, value: object, kinds: Any, what: str) -> None:
    if not isinstance(value, kinds):
        raise Error(f"{name} must be {what}, not a {type(value).__name__}")


def real_number(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or math.isnan(value):
        raise Error(f"{name} must be a number, not {value!r}")
    return float(value)


def whole_number(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        span = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise Error(f"{name} must be a whole number {span}, not {value!r}")
    return int(value)
