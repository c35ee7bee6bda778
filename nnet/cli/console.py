"""Results go to standard output; progress and warnings to standard error."""

import os
import sys
from typing import Any

from nnet.errors import OutputError, printable
from nnet.text import TITLES, figure, table

CLASS_TITLES = {"ap50": "AP50", "ap": "AP50:95"}


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def show(text: str, goes_on: bool) -> None:
    """With `goes_on`, a reader that has seen enough, such as `head`, costs no file its rest."""
    try:
        print(text)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            raise OutputError(f"cannot write to standard output: {error.strerror}") from error
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not goes_on:
            sys.exit(1)


def scores(metrics: dict[str, Any]) -> str:
    shown = [f"{TITLES[key]} {figure(metrics[key])}" for key in TITLES if key in metrics]
    skipped = [f"({metrics['skipped']} damaged, left out)"] if "skipped" in metrics else []
    return "  ".join(shown + skipped)


def class_table(metrics: dict[str, Any]) -> list[str]:
    """Its lines, if the metrics have each class's."""
    if not (rows := metrics.get("per_class")):
        return []
    _, _, count, *keys = rows[0]
    cells = (
        (row["class"], printable(row["name"]), f"{row[count]:,}", *(figure(row[k]) for k in keys))
        for row in rows
    )
    header = "", "class", count, *(CLASS_TITLES.get(key, key) for key in keys)
    return table("><>" + ">" * len(keys), header, cells).split("\n")
