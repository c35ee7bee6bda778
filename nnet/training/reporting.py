"""Keeps a run's report.html up to date and, if asked, its TensorBoard log."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nnet._support.errors import file_errors, import_extra
from nnet._support.files import write_text
from nnet.data.sources import Source
from nnet.learner.learner import Learner
from nnet.report.history import History, logged_key
from nnet.tasks.scoring import Details, Scores

PAUSE_SECONDS = 10  # at least, between pages
MOST_SHARE = 0.01  # of the run's time


def import_tensorboard() -> Any:
    return import_extra("tensorboardX", "tensorboard", "tensorboard=1")


class Reporter:
    def __init__(self, learner: Learner, valid: Source | None, folder: Path) -> None:
        self._learner, self._valid, self._folder = learner, valid, folder
        self._history, self._due = History(list(map(logged_key, learner.task.metric_titles))), 0.0
        self._board: Any = None
        self._details, self._details_step = Details(), 0
        self._has_details_of_best = False

    def begin(self, logged_steps: int, earlier: Iterable[dict[str, Any]]) -> float:
        """Returns the seconds that the earlier steps took."""
        for record in earlier:
            self._remember(record)
        if self._learner.recipe.tensorboard:
            with file_errors(self._folder, "write TensorBoard's log"):
                # Steps that a crash took back are made again, and TensorBoard is told to drop them.
                writer = import_tensorboard().SummaryWriter
                self._board = writer(
                    str(self._folder / "tensorboard"),
                    purge_step=logged_steps + 1,
                    flush_secs=PAUSE_SECONDS,
                )
        return float(self._history.latest["seconds"])

    def note_validation(self, scores: Scores, is_best: bool) -> None:
        """The page shows the best checkpoint's mistakes. A resumed run does not know those, and
        shows the latest until it finds a better one."""
        if is_best or not self._has_details_of_best:
            self._details = scores.details(self._learner.model.names)
            self._details_step, self._has_details_of_best = self._learner.state.step, is_best

    def _remember(self, record: dict[str, Any]) -> None:
        run, metric = self._learner.state, logged_key(self._learner.task.metric)
        scored = record.get(metric), record.get("valid_loss", 0)
        self._history.add(record, is_best=scored == (run.best, run.best_loss))

    def add(self, record: dict[str, Any]) -> None:
        self._remember(record)
        if not self._board:
            return
        tags = {key: f"train/{key}" for key in ("loss", "learning_rate")}
        tags |= {logged_key(key): f"valid/{key}" for key in self._learner.task.metric_titles}
        for key, tag in tags.items():
            if key in record:
                self._board.add_scalar(tag, record[key], record["step"])

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def write(self, ending: str | None) -> None:
        from nnet.report.page import Page  # drawing would slow every `import nnet`

        start, learner = time.monotonic(), self._learner
        page = Page(learner, self._history, self._details, self._details_step, self._valid, ending)
        write_text(self._folder / "report.html", page.html())
        self._due = start + max(PAUSE_SECONDS, (time.monotonic() - start) / MOST_SHARE)

    def close(self) -> None:
        if self._board:
            self._board.close()
