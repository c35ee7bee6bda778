"""Prints pip constraints that hold each dependency at the minimum that pyproject.toml declares."""

import re
import tomllib
from itertools import chain
from pathlib import Path

settings = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
requirements = chain(
    settings["build-system"]["requires"],
    settings["project"]["dependencies"],
    *settings["project"]["optional-dependencies"].values(),
)
matches = (re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", text) for text in requirements)
print(*sorted({f"{match[1]}=={match[2]}" for match in matches if match}), sep="\n")
