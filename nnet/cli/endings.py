"""How commands end: after a signal, and on several ranks."""

import io
import os
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from functools import wraps
from typing import Any

import typer

from nnet.cli.console import say
from nnet.errors import Error, Interrupted, TrainingError
from nnet.ranks import world

Command = Callable[..., None]


def status_of(error: Error) -> int:
    return 1 if isinstance(error, TrainingError) else 2


def stoppable(command: Command) -> Command:
    @wraps(command)
    def run(**arguments: Any) -> None:
        try:
            command(**arguments)
        except Interrupted as stop:
            say(str(stop))
            raise typer.Exit(128 + stop.signal) from None

    return run


def on_all_ranks(command: Command) -> Command:
    """Only the leader prints, except for a failure that is another rank's own."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        ranks = world()
        try:
            with ranks.together(), ExitStack() as stack:
                if not ranks.leads:
                    nowhere = stack.enter_context(
                        io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8", "replace")
                    )
                    stack.enter_context(redirect_stdout(nowhere))
                    stack.enter_context(redirect_stderr(nowhere))
                command(**arguments)
        except (Error, Interrupted) as error:
            if ranks.leads or not ranks.all_failed_alike:
                raise
            raise typer.Exit(
                status_of(error) if isinstance(error, Error) else 128 + error.signal
            ) from None

    return run
