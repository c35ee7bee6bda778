"""Splits a cfg into sections, and reads their values with errors that name the line."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from nnet._support.errors import Error, located, near_word, printable, suggest, warn
from nnet._support.files import PathLike, read_text
from nnet._support.limits import MOST_LAYERS

T = TypeVar("T")

ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
    "local_avg": "local_avgpool",
    "deconv": "deconvolutional",
    "lrn": "normalization",
}


@dataclass(frozen=True)
class Entry:
    value: str
    place: str
    line: int | None  # None for a setting made outside the file


@dataclass
class Section:
    """Remembers which keys were asked for, so that the others can be reported."""

    kind: str
    place: str
    line: int
    entries: dict[str, Entry] = field(default_factory=dict)
    replaced: dict[str, Entry] = field(default_factory=dict)  # the file's, where overridden
    asked: set[str] = field(default_factory=set)

    def get(self, key: str, parse: Callable[[str], T], default: T) -> T:
        self.asked.add(key)
        entry = self.entries.get(key)
        if entry is None:
            return default
        # Only a path may hold a '#' that starts no comment.
        text = entry.value if parse is path_text else re.split("[#;]", entry.value)[0].strip()
        with located(f"{entry.place}: {key}={printable(text)}"):
            return parse(text)

    def override(self, key: str, value: str | None, place: str) -> None:
        """Sets a key, or with None removes it."""
        old = self.entries.pop(key, None)
        if old and old.line is not None:
            self.replaced[key] = old
        if value is not None:
            self.entries[key] = Entry(value, place, None)

    def is_overridden(self, key: str) -> bool:
        return key in self.entries and self.entries[key].line is None

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Gives an Error the line of the first key that it mentions, or else the section's."""
        try:
            yield
        except Error as error:
            message = str(error)
            places = (self.place, *(entry.place for entry in self.entries.values()))
            if message.startswith(tuple(f"{place}: " for place in places)):
                raise
            keys = [
                word for word in re.findall(r"\w+", message.split(";")[0]) if word in self.entries
            ]
            place = self.entries[keys[0]].place if keys else self.place
            raise Error(f"{place}: [{printable(self.kind)}] {message}") from None

    def unread(self) -> Iterator[tuple[Entry, str]]:
        for key, entry in self.entries.items():
            if key not in self.asked:
                # A key that is set as well was hardly meant.
                advice = near_word(key, self.asked - self.entries.keys())
                advice = advice if self.asked else "it has no keys"
                fault = f"{entry.place}: [{self.kind}] does not use '{printable(key)}'"
                yield entry, f"{fault}; {advice}" if advice else fault


class Cfg:
    def __init__(self, text: str, name: str, path: Path | None = None) -> None:
        self.name, self.path = printable(name), path
        self._lines = text.split("\n")
        self.sections: list[Section] = []
        for number, line in enumerate(self._lines, 1):
            self._parse(line.strip(), number)
        if not self.sections or self.sections[0].kind != "net":
            place = self.sections[0].place if self.sections else self.name
            if self.sections and self.sections[0].entries.keys() & {"height", "input", "weights"}:
                raise Error(
                    f"{place}: the dialect of 2014, with no [net] and with weights inline, is not "
                    "supported"
                )
            raise Error(f"{place}: a cfg must start with a [net] section")
        self.net, *self.layers = self.sections

    @classmethod
    def read(cls, path: PathLike) -> Cfg:
        return cls(read_text(path), str(path), Path(path))

    def _parse(self, line: str, number: int) -> None:
        place = f"{self.name}:{number}"
        if not line or line[0] in "#;":
            return
        if header := re.fullmatch(r"\[\s*([^\]]*?)\s*\]\s*([#;].*)?", line):
            if len(self.sections) > MOST_LAYERS:
                raise Error(f"{place}: a network can have at most {MOST_LAYERS:,} layers")
            self.sections.append(Section(ALIASES.get(header[1], header[1]), place, number))
            return
        key, equals, value = (part.strip() for part in line.partition("="))
        if not equals or not key or key.startswith("["):
            raise Error(f"{place}: expected [section] or key=value, not '{printable(line[:60])}'")
        if not self.sections:
            raise Error(f"{place}: a cfg must start with a [net] section")
        value, entries = re.split(r"(?:^|\s)[#;]", value)[0].strip(), self.sections[-1].entries
        if not value:
            warn(f"{place}: '{printable(key)}' has no value, and is ignored")
        elif key in entries:
            warn(
                f"{place}: '{printable(key)}' is ignored, as line {entries[key].line} sets it first"
            )
        else:
            entries[key] = Entry(value, place, number)

    def override(self, name: str, value: str) -> None:
        """Sets a [net] key, or LAYER.KEY for a layer's number or all sections of a kind."""
        place, (layer, _, key) = f"--set {printable(name)}", name.strip().rpartition(".")
        if not key or not value.strip() or not value.isprintable():
            raise Error(f"{place}: expected KEY=VALUE or LAYER.KEY=VALUE")
        if re.fullmatch(r"-?[0-9]+", layer):
            if not -len(self.layers) <= int(layer) < len(self.layers):
                raise Error(f"{place}: {self.name} has layers 0 to {len(self.layers) - 1}")
            chosen = [self.layers[int(layer)]]
        else:
            chosen = [s for s in self.sections if s.kind == ALIASES.get(layer, layer or "net")]
        if not chosen:
            advice = suggest(layer, {section.kind for section in self.sections})
            raise Error(f"{place}: {self.name} has no [{printable(layer)}]; {advice}")
        for section in chosen:
            section.override(key, value.strip(), place)

    def report_unread(self) -> None:
        """Warns of each unused key in the file. One that was set by hand is an error."""
        for section in self.sections:
            for entry, message in section.unread():
                if entry.line is None:
                    raise Error(message)
                warn(message)

    def text(self) -> str:
        """The file, comments and all, with its overrides written in."""
        lines: dict[int, list[str]] = {n: [line] for n, line in enumerate(self._lines, 1)}
        for section in self.sections:
            for old in section.replaced.values():
                lines[old.line or 0] = []
            for key, entry in section.entries.items():
                if entry.line is None:
                    old_line = section.replaced[key].line if key in section.replaced else None
                    lines[old_line or section.line].append(f"{key}={entry.value}")
        return "\n".join(line for group in lines.values() for line in group)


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
