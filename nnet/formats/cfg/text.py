"""A cfg's text: parsed into settings, and written out again."""

import re
from pathlib import Path

from nnet._support.errors import Error, Fault, Place, printable, warn
from nnet._support.files import PathLike, read_text
from nnet._support.limits import MOST_LAYERS
from nnet._support.settings import ALIASES, Entry, Section, Settings

NO_NET_SECTION = "no [net]"  # a kind of fault


def read_cfg(path: PathLike) -> Settings:
    return parse_cfg(read_text(path), str(path), Path(path))


def parse_cfg(text: str, name: str, path: Path | None = None) -> Settings:
    name, sections = printable(name), list[Section]()
    for number, line in enumerate(text.split("\n"), 1):
        _parse_line(line.strip(), Place(name, number), number, sections)
    if not sections:
        raise _without_net(Place(name))
    if (first := sections[0]).kind != "net":
        if first.entries.keys() & {"height", "input", "weights"}:
            dialect = "the dialect of 2014, with no [net] and with weights inline,"
            raise Error(Fault(first.place, f"{dialect} is not supported", kind=NO_NET_SECTION))
        raise _without_net(first.place)
    return Settings(name, sections, text, path)


def _without_net(place: Place) -> Error:
    return Error(Fault(place, "a cfg must start with a [net] section", kind=NO_NET_SECTION))


def _parse_line(line: str, place: Place, number: int, sections: list[Section]) -> None:
    if not line or line[0] in "#;":
        return
    if header := re.fullmatch(r"\[\s*([^\]]*?)\s*\]\s*([#;].*)?", line):
        if len(sections) > MOST_LAYERS:
            raise Error(Fault(place, f"a network can have at most {MOST_LAYERS:,} layers"))
        sections.append(Section(ALIASES.get(header[1], header[1]), place, number))
        return
    key, equals, value = (part.strip() for part in line.partition("="))
    if not equals or not key or key.startswith("["):
        raise Error(Fault(place, f"expected [section] or key=value, not '{printable(line[:60])}'"))
    if not sections:
        raise _without_net(place)
    value, entries = re.split(r"(?:^|\s)[#;]", value)[0].strip(), sections[-1].entries
    if not value:
        warn(f"{place}: '{printable(key)}' has no value, and is ignored")
    elif key in entries:
        warn(f"{place}: '{printable(key)}' is ignored, as line {entries[key].line} sets it first")
    else:
        entries[key] = Entry(value, place, number)


def cfg_text(settings: Settings) -> str:
    """The cfg, comments and all, with its overrides written in."""
    assert settings.text is not None
    lines = {number: [line] for number, line in enumerate(settings.text.split("\n"), 1)}
    for section in settings.sections:
        for old in section.replaced.values():
            lines[old.line or 0] = []
        for key, entry in section.entries.items():
            if entry.line is None:
                old_line = section.replaced[key].line if key in section.replaced else None
                lines[old_line or section.line].append(f"{key}={entry.value}")
    return "\n".join(line for group in lines.values() for line in group)
