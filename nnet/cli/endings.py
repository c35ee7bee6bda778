"""How commands end: after a signal, and on several ranks."""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Any

import typer

from nnet._support.errors import Error, Interrupted, TrainingError
from nnet._support.ranks import Ranks
from nnet.cli.console import say, with_notes

Command = Callable[..., None]


def status_of(error: Error) -> int:
    return 1 if isinstance(error, TrainingError) else 2


def stoppable(command: Command) -> Command:
    @wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except Interrupted as stop:
            say(with_notes(stop))
            raise typer.Exit(128 + stop.signal) from None

    return run


def run_on(ranks: Ranks, program: Callable[[], object]) -> None:
    """Only the leader prints, except for a failure that is another rank's own."""
    try:
        with ranks.together(), ExitStack() as stack:
            if not ranks.leads:
                nowhere = stack.enter_context(Path(os.devnull).open("w", errors="replace"))
                stack.enter_context(redirect_stdout(nowhere))
                stack.enter_context(redirect_stderr(nowhere))
            try:
                program()
            except SystemExit as ending:
                if ending.code:
                    raise
    except SystemExit as ending:
        if not (ranks.leads or ranks.all_failed_alike):
            say(f"error: rank {ranks.rank} ended with status {ending.code}; check its command line")
        raise
    except Error as error:
        if ranks.leads or not ranks.all_failed_alike:
            raise
        sys.exit(status_of(error))
    sys.exit(0)
