"""What a user has set for a network, in a cfg or by keyword, and where each value was written."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from nnet._support.errors import (
    Error,
    Fault,
    Place,
    fault_of,
    located,
    near_word,
    printable,
    suggest,
    warn,
)
from nnet._support.parsers import path_text

T = TypeVar("T")

AS_BUILT_KEYS = re.compile(r"height|width|channels|inputs|[0-9]+\.(layer|inputs)")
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
    place: Place
    line: int | None  # None for an override, which was made outside the file


@dataclass
class Section:
    """Remembers which keys were asked for, so that the others can be reported."""

    kind: str
    place: Place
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
        with located(entry.place), located(f"{key}={printable(text)}"):
            return parse(text)

    def override(self, key: str, value: str | None, place: Place) -> None:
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
            fault = fault_of(error)
            if fault.place in (self.place, *(entry.place for entry in self.entries.values())):
                raise
            words = re.findall(r"\w+", fault.text.split(";")[0])
            key = next((word for word in words if word in self.entries), "")
            text = f"[{printable(self.kind)}] {fault}"
            raise Error(Fault(self.place_of(key), text, kind=fault.kind)) from None

    def place_of(self, key: str) -> Place:
        """Where the key is set or, if it is not, where the section starts."""
        return self.entries[key].place if key in self.entries else self.place

    def unread(self) -> Iterator[tuple[Entry, Fault]]:
        for key, entry in self.entries.items():
            if key not in self.asked:
                # A key that is set as well was hardly meant.
                advice = near_word(key, self.asked - self.entries.keys())
                advice = advice if self.asked else "it has no keys"
                yield (
                    entry,
                    Fault(entry.place, f"[{self.kind}] does not use '{printable(key)}'", advice),
                )


@dataclass
class Settings:
    """A section for the whole network, and one for each layer.

    Overrides are applied as a network is loaded. After that, a change makes a copy.
    """

    name: str
    sections: list[Section]
    text: str | None = None  # of the cfg; a network built in Python has none
    path: Path | None = None
    # Without a cfg: the input's size and each layer as it was built. A resumed run must match.
    as_built: dict[str, str] = field(default_factory=dict)

    @classmethod
    def for_layers(cls, name: str, kinds: Iterable[str]) -> Settings:
        """Empty settings, for a network that has no cfg."""
        layers = [Section(kind, Place(f"layer {number}"), 0) for number, kind in enumerate(kinds)]
        return cls(name, [Section("net", Place(name), 0), *layers])

    @property
    def net(self) -> Section:
        return self.sections[0]

    @cached_property
    def layers(self) -> list[Section]:
        return self.sections[1:]

    def keys(self) -> dict[str, str]:
        """All values, by names as --set takes them: KEY for [net], and else LAYER.KEY."""
        return self.as_built | {
            f"{number}.{key}" if number >= 0 else key: entry.value
            for number, section in enumerate(self.sections, -1)
            for key, entry in section.entries.items()
        }

    def store(self, name: str, value: str) -> None:
        """Sets one of `keys`, as a value that was saved with the network, and so is no override."""
        if AS_BUILT_KEYS.fullmatch(name):
            self.as_built[name] = value
            return
        layer, _, key = name.rpartition(".")
        if layer and not (layer.isdecimal() and int(layer) < len(self.layers)):
            raise Error(Fault(self.net.place, f"its setting {printable(name)} is for no layer"))
        section = self.layers[int(layer)] if layer else self.net
        section.entries[key] = Entry(value, section.place, section.line)

    def copy(self) -> Settings:
        return Settings(
            self.name, copy.deepcopy(self.sections), self.text, self.path, self.as_built
        )

    def with_keys(self, keys: Mapping[str, str | None]) -> Settings:
        """A copy with these keys of [net], or without those that are None."""
        changed = self.copy()
        for key, value in keys.items():
            changed.net.override(key, value, self.net.place_of(key))
        return changed

    def override(self, name: str, value: str, option: str = "--set") -> None:
        """Sets a [net] key, or LAYER.KEY for a layer's number or all sections of a kind."""
        place, (layer, _, key) = Place(f"{option} {printable(name)}"), name.strip().rpartition(".")
        if not key or not value.strip() or not value.isprintable():
            raise Error(Fault(place, "expected KEY=VALUE or LAYER.KEY=VALUE"))
        if re.fullmatch(r"-?[0-9]+", layer):
            if not -len(self.layers) <= int(layer) < len(self.layers):
                raise Error(Fault(place, f"{self.name} has layers 0 to {len(self.layers) - 1}"))
            chosen = [self.layers[int(layer)]]
        else:
            chosen = [s for s in self.sections if s.kind == ALIASES.get(layer, layer or "net")]
        if not chosen:
            advice = suggest(layer, {section.kind for section in self.sections})
            raise Error(Fault(place, f"{self.name} has no [{printable(layer)}]; {advice}"))
        for section in chosen:
            section.override(key, value.strip(), place)

    def report_unread(self) -> None:
        """Warns of each unused key in the file. One that was set by hand is an error."""
        for section in self.sections:
            for entry, fault in section.unread():
                if entry.line is None:
                    raise Error(fault)
                warn(str(fault))
