"""The command line: arguments, progress, and all printing."""

import io
import sys
import warnings
from contextlib import redirect_stderr
from functools import partial
from typing import TextIO, cast

import typer
from PIL import Image

from nnet._support.errors import Error, InputWarning
from nnet._support.ranks import ALONE, world
from nnet._support.signals import interrupting_signals
from nnet._support.system import command_words
from nnet.cli import anchors, darknet, data, embed, inspect, predict, train, tune, valid, visualize
from nnet.cli.console import Unfailing, say, with_notes
from nnet.cli.endings import run_on, status_of, stoppable
from nnet.data.fetching import showing_progress

DARKNET_TRAINING = (["detector", "train"], ["classifier", "train"])

app = typer.Typer(
    help="Train and run vision models on a CPU: pretrained ones, cfg files, or your own.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    train.train,
    valid.valid,
    predict.predict,
    embed.embed,
    data.check,
    inspect.init,
    visualize.visualize,
    inspect.export,
    inspect.bench,
    tune.tune,
    anchors.anchors,
    data.fetch,
    data.pack,
):
    app.command()(stoppable(command))
for alias in (darknet.detector, darknet.classifier, darknet.detect, darknet.partial):
    app.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)(
        stoppable(alias)
    )


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names that the locale cannot show
    errors = sys.stderr or io.StringIO()  # there is none after 2>&-
    Image.MAX_IMAGE_PIXELS = None  # nnet has a limit of its own, which admits today's cameras
    with (
        warnings.catch_warnings(action="always", category=InputWarning),
        redirect_stderr(cast(TextIO, Unfailing(errors))),
        showing_progress(errors.isatty()),
    ):
        warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
        try:
            words = command_words() if arguments is None else arguments
            is_shared = words[:1] in (["train"], ["valid"]) or words[:2] in DARKNET_TRAINING
            ranks = world() if is_shared else ALONE
            with interrupting_signals():
                run_on(ranks, partial(app, words, prog_name="nnet"))
        except Error as error:
            say(f"error: {with_notes(error)}")
            sys.exit(status_of(error))
        except OSError as error:  # files have their own messages, so this is about the output
            say(f"error: {error}")
            sys.exit(1)
        except MemoryError as error:
            say(
                f"error: out of memory ({with_notes(error)}); use more subdivisions or a smaller "
                "network"
            )
            sys.exit(1)
