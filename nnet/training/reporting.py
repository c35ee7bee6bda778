"""Keeps a run's report.html up to date and, if asked, its TensorBoard log."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nnet.data.sources import Source
from nnet.errors import file_errors, import_extra
from nnet.files import write_text
from nnet.network import Network
from nnet.report.history import VALIDATED, History
from nnet.tasks.base import Details, Scores

PAUSE_SECONDS = 10  # at least, between pages
MOST_SHARE = 0.01  # of the run's time


def import_tensorboard() -> Any:
    return import_extra("tensorboardX", "tensorboard", "tensorboard=1")


class Reporter:
    def __init__(self, network: Network, valid: Source | None, folder: Path) -> None:
        self._network, self._valid, self._folder = network, valid, folder
        self._history, self._due = History(), 0.0
        self._board: Any = None
        self.scores: Scores | None = None  # of the latest validation

    def begin(self, earlier: Iterable[dict[str, Any]]) -> float:
        """Returns the seconds that the earlier steps took."""
        for record in earlier:
            self._history.add(record)
        if self._network._recipe.tensorboard:
            with file_errors(self._folder, "write TensorBoard's log"):
                # Steps that a crash took back are made again, and TensorBoard is told to drop them.
                writer = import_tensorboard().SummaryWriter
                self._board = writer(
                    str(self._folder / "tensorboard"),
                    purge_step=self._network.step + 1,
                    flush_secs=PAUSE_SECONDS,
                )
        return float(self._history.latest["seconds"])

    def add(self, record: dict[str, Any]) -> None:
        self._history.add(record)
        for key in ("loss", "learning_rate", *VALIDATED) if self._board else ():
            if key in record:
                name = f"valid/{key.removeprefix('valid_')}" if key in VALIDATED else f"train/{key}"
                self._board.add_scalar(name, record[key], record["step"])

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def write(self, ending: str | None) -> None:
        from nnet.report.page import Page  # drawing would slow every `import nnet`

        start, network = time.monotonic(), self._network
        details = self.scores.details(network.names) if self.scores else Details()
        write_text(
            self._folder / "report.html",
            Page(network, self._history, details, self._valid, ending).html(),
        )
        self._due = start + max(PAUSE_SECONDS, (time.monotonic() - start) / MOST_SHARE)

    def close(self) -> None:
        if self._board:
            self._board.close()
