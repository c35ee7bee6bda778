"""Results go to standard output; progress and warnings to standard error."""

import os
import sys
from typing import Any, TextIO

from nnet._support.errors import OutputError, printable
from nnet._support.precision import BITS
from nnet._support.system import CLOSED_PIPE
from nnet._support.text import figure, table
from nnet.engine.compiler import Compiler
from nnet.tasks.base import Task


class Unfailing:
    """A stream for messages. Work goes on without them if the terminal or the pipe has closed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
        except OSError:
            _discard(self._stream)
        return len(text)

    def flush(self) -> None:
        try:
            self._stream.flush()
        except OSError:
            _discard(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _discard(stream: TextIO) -> None:
    """Sends all that the stream holds, or is given from now on, nowhere."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, stream.fileno())
    os.close(nowhere)


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def show(text: str, goes_on: bool = True) -> None:
    """Prints a result. With `goes_on`, the work has files to write, and outlives its reader."""
    try:
        print(text, flush=True)
    except OSError as error:
        _discard(sys.stdout)
        has_left = error.errno in CLOSED_PIPE
        fault = f"cannot write to standard output: {error.strerror}"
        if goes_on and not has_left:
            say(f"warning: {fault}")
        elif not goes_on and has_left:
            sys.exit(1)
        elif not goes_on:
            raise OutputError(fault) from error


def with_notes(error: BaseException) -> str:
    return " ".join([str(error), *(f"({note})" for note in getattr(error, "__notes__", ()))])


def scores(task: Task, metrics: dict[str, Any]) -> str:
    intervals, notes = metrics.get("intervals", {}), []
    shown = [
        f"{title} {figure(metrics[key])}"
        + (" (95%: {} to {})".format(*map(figure, intervals[key])) if key in intervals else "")
        for key, title in task.metric_titles.items()
        if key in metrics
    ]
    if "skipped" in metrics:
        notes.append(f"({metrics['skipped']} damaged, left out)")
    if "empty_cells" in metrics:
        notes.append(f"({metrics['empty_cells']} empty cells, left out)")
    if "absent" in metrics:
        notes.append(
            f"(no image has {printable(', '.join(metrics['absent']))}: left out of the means)"
        )
    return "  ".join(shown + notes)


def class_table(task: Task, metrics: dict[str, Any]) -> list[str]:
    """The lines of a table of each class's figures, if the metrics have those."""
    if not (rows := metrics.get("per_class")):
        return []
    _, _, count, *keys = rows[0]
    cells = (
        (row["class"], printable(row["name"]), f"{row[count]:,}", *(figure(row[k]) for k in keys))
        for row in rows
    )
    header = "", "class", count, *(task.column_titles.get(key, key) for key in keys)
    return table("><>" + ">" * len(keys), header, cells).split("\n")


def precision_line(compiler: Compiler) -> str:
    """What a precision comes to on this device."""
    asked, bits = compiler.precision, BITS[compiler.precision]
    if compiler.actual_precision != asked:
        return (
            f"precision: {asked}, which is float32 here, since this device gains nothing from "
            f"{bits} bits"
        )
    meanings = {
        "mixed": ", with 16 bits wherever they are faster",
        "int8": ", with 8 bits wherever they are faster and safe",
    }
    return f"precision: {asked}{meanings.get(asked, '')}"
