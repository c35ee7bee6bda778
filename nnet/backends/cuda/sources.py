"""The kernels' source, as a compiler takes it."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).with_name("kernels")
OPTIONS = ("--std=c++17",)


class Kernel(NamedTuple):
    file: str
    name: str  # with its template's arguments


def kernel(file: str, name: str, *arguments: object) -> Kernel:
    words = ", ".join(str(a).lower() if isinstance(a, bool) else str(a) for a in arguments)
    return Kernel(f"{file}.cu", f"{name}<{words}>" if arguments else name)


@cache
def source_of(file: str) -> str:
    """With each header pasted in once, since CuPy's cache would not notice a change in one."""
    pasted = set()

    def paste(name: str) -> str:
        if name in pasted:
            return ""
        pasted.add(name)
        text = (FOLDER / name).read_text(encoding="utf-8")
        return re.sub(r'^#include "(.*)"', lambda match: paste(match[1]), text, flags=re.M)

    return paste(file)
