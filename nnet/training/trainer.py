"""The training loop."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnet._support.errors import Error, Interrupted, OutputError, Signalled, printable
from nnet._support.files import PathLike
from nnet._support.ranks import world
from nnet._support.signals import Signals, deferred_signals
from nnet.engine.step import Team
from nnet.learner.adapting import state_task
from nnet.learner.average import MovingAverage
from nnet.learner.learner import learner_of
from nnet.network import Network
from nnet.recipes.recipe import Recipe
from nnet.report.history import logged_key
from nnet.training import continuity
from nnet.training.checks import check_run
from nnet.training.head_solving import solve_head
from nnet.training.inputs import Data, Inputs
from nnet.training.loaders import vary_size
from nnet.training.outputs import Outputs
from nnet.training.run_folder import LAST, RunFolder
from nnet.training.saving import Diverged, Saver
from nnet.training.updates import Update, Updates, Waiting
from nnet.training.validation import share_host

MOST_VALIDATIONS = 100  # in a run, by default
LONGEST_UNSAVED = 1000  # steps, by default


@dataclass(frozen=True)
class Progress:
    """The event after each step, which callbacks get. `seconds` counts from the run's start."""

    step: int
    loss: float
    learning_rate: float
    seconds: float
    metrics: dict[str, Any] | None  # after a validation
    network: Network = field(repr=False)


Callback = Callable[[Progress], object]


def intervals(recipe: Recipe, length: int, epoch: int) -> tuple[int, int]:
    """The steps between validations, and between checkpoints. An epoch has so many images."""
    default = max(math.ceil(epoch / recipe.batch), length // MOST_VALIDATIONS)
    valid_every = recipe.valid_every or default
    return valid_every, recipe.checkpoint_every or min(valid_every, LONGEST_UNSAVED)


class Trainer:
    """One run. Making it checks everything that can be checked before the first step."""

    def __init__(
        self,
        network: Network,
        data: Data | None,
        out: PathLike | None,
        resume: bool = False,
        valid: Data | None = None,
        precision: str | None = None,
        task: str | None = None,
    ) -> None:
        self.network, self.ranks = network, world()
        self.learner = learner = learner_of(network)
        self.waiting = Waiting(0, 0)
        self._outputs: Outputs | None = None  # the leader's
        # What asked the program to end, where the run itself could end in the ordinary way.
        self.pending_exit: BaseException | None = None
        self.pause_every = 0  # steps; after these too, a caller may read the weights
        if resume and out is None and learner.file.name == "last.safetensors":
            out = learner.file.parent
        with self.ranks.together(), learner.unchanged_if_refused(), ExitStack() as undo:
            learner.use_precision(training=precision)
            if resume:
                continuity.take_up_earlier_ways(learner, out, self.ranks)
            if task is not None:
                state_task(learner, task)
            self._prepare(data, valid, undo)
            folder = self._as_leader(partial(self._open, out, resume, undo))
            self.path, self.last = folder, folder / LAST
            continuity.follow_leader(learner, self.ranks)
            self._team_up()
            undo.pop_all()

    def _as_leader(self, action: Callable[[], Path]) -> Path:
        """Runs an action on the leader, and gives every rank its result or its Error."""
        outcome: Path | Error | None = None
        try:
            outcome = action() if self.ranks.leads else None
        except Error as error:
            outcome = error
        outcome = self.ranks.gather(outcome)[0]
        if not isinstance(outcome, Path):
            raise outcome or AssertionError
        return outcome

    def _open(self, out: PathLike | None, resume: bool, undo: ExitStack) -> Path:
        folder = RunFolder(out, self.learner.file.stem, resume)
        undo.callback(folder.close)
        self._outputs = Outputs(self.learner, self.dataset, folder)
        if resume and folder.last.exists():
            continuity.resume(self.learner, folder)
        else:
            self.learner.restart()
        return folder.path

    def _team_up(self) -> None:
        runner, recipe = self.learner.model.runner, self.recipe
        if self.ranks.size > 1:
            reducer = runner.backend.reducer(self.ranks)
            runner.join(Team(self.ranks, reducer, recipe.batch, recipe.sync_batchnorm))

    def _prepare(self, data: Data | None, valid: Data | None, undo: ExitStack) -> None:
        learner = self.learner
        learner.check_can_start()
        share_host(learner, self.ranks)
        self.inputs = Inputs(learner, data, self.ranks, valid)
        undo.callback(self.inputs.close)
        self.dataset, self.loader = self.inputs.dataset, self.inputs.loader
        learner.set_epoch(self.inputs.epoch)
        self.recipe, self.length = learner.recipe, learner.state.length
        check_run(learner, self.dataset, self.ranks)
        vary_size(learner, self.loader)
        self.valid_every, self.save_every = intervals(self.recipe, self.length, self.inputs.epoch)
        continuity.check_ranks_agree(learner, self.dataset, self.ranks)
        target_shape = self.inputs.target_shape
        has_one_program = self.ranks.size == 1 and not self.loader.pacing.size_at
        if self.recipe.only_solves:  # the whole run is then one pass of predictions
            learner.model.set_precisions(self.recipe.precision, self.recipe.precision)
        elif has_one_program and target_shape is not None:
            shapes = (
                (self.recipe.batch, *learner.model.input_shape),
                target_shape,
            )  # to see that it fits
            learner.compiled_step(*shapes, self.recipe.subdivisions)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        runner = self.learner.model.runner
        if runner.team and failure:
            runner.team.reducer.abort()
        self.inputs.close()
        self.learner.use_precision()
        self._leave_average()
        if self._outputs:
            self._outputs.close()
        runner.backend.synchronize()
        if runner.team:
            runner.join(None)

    def _leave_average(self) -> None:
        """A run leaves the network with the moving average as its weights, if it has one."""
        if average := self.learner.state.average:
            average.set_training(False)

    @property
    def has_lost_patience(self) -> bool:
        return 0 < self.recipe.patience <= self.learner.state.unimproved

    @property
    def is_finished(self) -> bool:
        if self.learner.state.unvalidated_loss is not None:
            return False
        return self.learner.state.step >= self.length or self.has_lost_patience

    def steps(self, callbacks: Sequence[Callback] = ()) -> Generator[Progress, None, None]:
        """Trains to the end, or until a callback returns True. Whatever else ends the run, the
        steps that were made are saved first. After a signal, it then raises Interrupted."""
        learner, outputs = self.learner, self._outputs
        if self.is_finished:
            return
        self.pause_every = 1 if callbacks else self.pause_every
        if self.recipe.ema_alpha:
            learner.state.average = learner.state.average or MovingAverage(learner.model.runner)
            learner.state.average.set_training(True)
        self.loader.skipped = dict.fromkeys(learner.state.skipped, "")
        self.loader.pacing = replace(self.loader.pacing, encode=learner.task.targets.encode)
        self._saver = Saver(learner, self.loader, self.ranks, outputs, self.last)
        with (
            self.ranks.together(),
            closing(self.loader.from_step(learner.state.step)) as batches,
            deferred_signals() as signals,
        ):
            self._started = time.perf_counter() - (outputs.begin() if outputs else 0)
            updates = Updates(learner, batches, self.ranks)
            try:
                with self._saved_if_cut_short(updates):
                    yield from self._steps(updates, signals, callbacks)
            except OutputError as error:
                deque(updates.finish(), 0)
                self._saver.rescue(error)
                raise
            if signals.received and not self.pending_exit:
                cause = Signalled(signals.received[0])
                self.pending_exit = Interrupted(f"{cause} came as the run ended", cause.number)
        self._leave_average()

    def _steps(
        self, updates: Updates, signals: Signals, callbacks: Sequence[Callback]
    ) -> Iterator[Progress]:
        for update in self._finished(updates, signals):
            step, loss = update.step, update.loss
            if not math.isfinite(loss):
                raise self._saver.diverged(f"the loss is {loss} at step {step}", update.batch)
            is_due = update.batch is None or step == self.length or step % self.valid_every == 0
            progress = self._log(update, self._validate(loss, signals) if is_due else None, updates)
            is_last = step == self.length or self.has_lost_patience
            is_last |= bool(callbacks) and self._asks_to_stop(callbacks, progress)
            if is_last:
                self._saver.save("finished" if step == self.length else "stopped early")
            elif step % self.save_every == 0:
                self._saver.save(None)
            yield progress
            if is_last:
                break

    def _log(self, update: Update, metrics: dict[str, Any] | None, updates: Updates) -> Progress:
        seconds = round(time.perf_counter() - self._started, 3)
        progress = Progress(update.step, update.loss, update.rate, seconds, metrics, self.network)
        self.waiting = updates.waiting
        if self._outputs:
            line = {k: getattr(progress, k) for k in ("step", "loss", "learning_rate", "seconds")}
            self._outputs.log(line | {logged_key(k): v for k, v in (metrics or {}).items()})
        return progress

    @contextmanager
    def _saved_if_cut_short(self, updates: Updates) -> Iterator[None]:
        try:
            yield
        except (Diverged, OutputError):
            raise
        except Exception as error:
            if not self.ranks.is_shared(error):  # the others are in the middle of a step
                raise
            for update in updates.finish():
                if math.isfinite(update.loss):
                    self._log(update, None, updates)
            step, where = self.learner.state.step, printable(self.last)
            if isinstance(error, Signalled):
                self._saver.save("interrupted")
                raise Interrupted(
                    f"{error}: stopped after step {step} and saved {where}; repeat the command "
                    "with --resume to go on",
                    error.number,
                ) from None
            if self._saver.has_unsaved_steps:
                ending = f"failed: {str(error) or type(error).__name__}"
                self._saver.save("finished" if self.is_finished else ending)
            if step:
                error.add_note(f"step {step} is saved in {where}, and --resume goes on from it")
            raise

    def _asks_to_stop(self, callbacks: Sequence[Callback], progress: Progress) -> bool:
        """A callback that exits the program stops the run too, and has its way once it is saved."""
        with self.ranks.sharing_errors():
            try:
                answers = [callback(progress) for callback in callbacks]
            except (SystemExit, KeyboardInterrupt) as leaving:
                answers, self.pending_exit = [True], leaving
        stops = any(isinstance(answer, bool | np.bool) and answer for answer in answers)
        return any(self.ranks.gather(stops))

    def _finished(self, updates: Updates, signals: Signals) -> Iterator[Update]:
        """Makes the steps, and yields each when it has finished.

        When the weights are to be validated or saved, no later step has started. The first step may
        be an earlier process's, whose validation was cut short.
        """
        learner, record = self.learner, self.learner.state
        if record.unvalidated_loss is not None:
            rate = self.recipe.schedule.rate(record.step, self.length, record.seed)
            yield Update(record.step, rate, None, record.unvalidated_loss)
        elif self.recipe.solve_head != "no" and not record.step:
            loss = solve_head(learner, self.loader, self.ranks, signals.check)
            if self.recipe.only_solves:
                record.step, record.seen = 1, len(self.loader.source)
                yield Update(1, 0.0, None, loss)
        while learner.state.step < self.length:
            updates.start(updates.next_batch(signals))
            periods = self.valid_every, self.save_every, self.pause_every or self.length
            is_due = learner.state.step == self.length or any(
                learner.state.step % n == 0 for n in periods
            )
            yield from updates.finish(0 if is_due else learner.model.runner.backend.lookahead)

    def _validate(self, loss: float, signals: Signals) -> dict[str, Any] | None:
        """Validates after a step with this loss. If cut short, a resumed run does it first."""
        learner, validation = self.learner, self.inputs.validation
        with learner.state.average_in_use():
            learner.state.unvalidated_loss = loss
            metrics = validation(before_batch=signals.check)[0] if validation else None
            learner.state.unvalidated_loss = None
            if validation is None or metrics is None:
                return None
            is_best = self._note_best(metrics[learner.task.metric], metrics.get("loss", 0.0))
            if self._outputs:
                self._outputs.reporter.note_validation(validation.scores[0], is_best)
            with self.ranks.sharing_errors():
                if self._outputs and is_best:
                    self._outputs.save_best()
        return metrics

    def _note_best(self, value: float, loss: float) -> bool:
        """Whether this is the best validation so far. A lower loss breaks a tie, which is common on
        few images, but does not renew the patience."""
        record, task = self.learner.state, self.learner.task
        sign = -1 if task.metric in task.lower_is_better else 1
        record.unimproved += 1
        if not math.isfinite(value + loss):
            return False
        if record.best is None or sign * (value - record.best) > 0:
            record.unimproved = 0
        elif value != record.best or loss >= (record.best_loss or 0):
            return False
        record.best, record.best_loss = value, loss
        return True
