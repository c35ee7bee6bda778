"""The training loop."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnet.data import Batch
from nnet.engine.executor import Team
from nnet.errors import Error, Interrupted, TrainingError, printable
from nnet.files import PathLike
from nnet.formats.cfg.recipe import Recipe
from nnet.network import Network
from nnet.ranks import world
from nnet.training import continuity
from nnet.training.average import Average
from nnet.training.checks import check_run
from nnet.training.inputs import Data, Inputs, vary_size
from nnet.training.outputs import Outputs
from nnet.training.run_folder import LAST, RunFolder
from nnet.training.signals import deferred_signals, start_vote
from nnet.training.updates import Update, Updates, Waiting, suspects
from nnet.training.validation import pool_skipped, share_host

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
    _waiting: Waiting = field(repr=False)

    def _record(self) -> dict[str, Any]:
        record = {key: getattr(self, key) for key in ("step", "loss", "learning_rate", "seconds")}
        metrics = self.metrics or {}
        return record | {"valid_loss" if k == "loss" else k: v for k, v in metrics.items()}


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
        valid: Any = None,
    ) -> None:
        self.network, self.ranks = network, world()
        self._outputs: Outputs | None = None  # the leader's
        self.pause_every = 0  # steps; after these too, a caller may read the weights
        if resume and out is None and network._file.name == "last.safetensors":
            out = network._file.parent
        with self.ranks.together(), ExitStack() as undo:
            # A run that is refused leaves the network's own state alone.
            undo.callback(setattr, network, "_record", replace(network._record))
            self._prepare(data, valid)
            folder = self._as_leader(partial(self._open, out, resume, undo))
            self.path, self.last = folder, folder / LAST
            continuity.follow_leader(network, self.ranks)
            self._team_up()
            undo.pop_all()

    def _as_leader(self, action: Callable[[], Path]) -> Path:
        """Every rank gets the leader's result, or its Error."""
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
        folder = RunFolder(out, self.network._file.stem, resume)
        undo.callback(folder.close)
        self._outputs = Outputs(self.network, self.dataset, folder)
        if resume and folder.last.exists():
            continuity.resume(self.network, folder.last)
        else:
            self.network._restart()
        return folder.path

    def _team_up(self) -> None:
        executor, recipe = self.network._executor, self.recipe
        if self.ranks.size > 1:
            reducer = executor.backend.reducer(self.ranks)
            executor.join(Team(self.ranks, reducer, recipe.batch, recipe.sync_batchnorm))

    def _prepare(self, data: Data | None, valid: Any) -> None:
        network = self.network
        network._check_trainable()
        share_host(network, self.ranks)
        self.inputs = Inputs(network, data, self.ranks, valid)
        self.dataset, self.loader = self.inputs.dataset, self.inputs.loader
        network._fit_length(self.inputs.epoch)
        self.recipe, self.length = network._recipe, network._record.length
        check_run(network, self.dataset, self.ranks)
        vary_size(network, self.loader)
        self.valid_every, self.save_every = intervals(self.recipe, self.length, self.inputs.epoch)
        continuity.check_ranks_agree(network, self.dataset, self.ranks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.inputs.close()
        self.network._executor.show_average(True)
        if self._outputs:
            self._outputs.close()
        self.network._executor.backend.synchronize()
        if self.network._executor.team:
            self.network._executor.join(None)

    @property
    def has_lost_patience(self) -> bool:
        return 0 < self.recipe.patience <= self.network._record.unimproved

    @property
    def is_finished(self) -> bool:
        return self.network.step >= self.length or self.has_lost_patience

    def steps(self, callbacks: Sequence[Callback] = ()) -> Generator[Progress, None, None]:
        """Trains to the end, or until a callback returns True. Raises Interrupted after a signal,
        once the run is saved."""
        network, outputs = self.network, self._outputs
        if self.is_finished:
            return
        self.pause_every = 1 if callbacks else self.pause_every
        average = Average(network)
        network._executor.show_average(False)
        self.loader.skipped = dict.fromkeys(network._record.skipped, "")
        with (
            self.ranks.together(),
            closing(self.loader._from_step(network.step)) as batches,
            deferred_signals() as signals,
        ):
            started = time.perf_counter() - (outputs.begin() if outputs else 0)
            updates = Updates(network, batches, self.ranks, average)
            for (step, rate, batch, loss), signal in self._finished(updates, signals):
                if not math.isfinite(loss):
                    raise self._diverged(f"the loss is {loss} at step {step}", batch)
                is_due = step == self.length or step % self.valid_every == 0
                metrics = self._validate() if is_due else None
                seconds = round(time.perf_counter() - started, 3)
                progress = Progress(step, loss, rate, seconds, metrics, network, updates.waiting)
                if outputs:
                    outputs.log(progress._record())
                is_last = step == self.length or self.has_lost_patience
                is_last |= bool(callbacks) and self._asks_to_stop(callbacks, progress)
                if is_last or signal or step % self.save_every == 0:
                    early = "stopped early" if is_last else "interrupted" if signal else None
                    self._save("finished" if step == self.length else early)
                yield progress
                if is_last:
                    break
                if signal:
                    raise Interrupted(
                        f"stopped after step {step} and saved {printable(self.last)}; "
                        "repeat the command with --resume to go on",
                        signal,
                    )
        self.network._executor.show_average(True)

    def _asks_to_stop(self, callbacks: Sequence[Callback], progress: Progress) -> bool:
        answers = [callback(progress) for callback in callbacks]
        stops = any(isinstance(answer, bool | np.bool) and answer for answer in answers)
        return any(self.ranks.gather(stops))

    def _finished(self, updates: Updates, signals: list[int]) -> Iterator[tuple[Update, int]]:
        """Each finished step, and the signal that stops the run after it, or 0. Where the weights
        are to be validated or saved, no later step has started."""
        network = self.network
        while network.step < self.length:
            try:
                batch = updates.next_batch()
            except Exception:  # such as a damaged image; once it is mended, the run can resume
                if self.ranks.size == 1 and network.step:  # other ranks would be in their next step
                    yield from ((update, 0) for update in updates.finish())
                    self._save(None)
                raise
            agreed_signal = start_vote(signals, self.ranks)
            updates.start(batch)
            step, signal = network.step, agreed_signal() * (network.step < self.length)
            periods = self.valid_every, self.save_every, self.pause_every or self.length
            is_due = step == self.length or any(step % period == 0 for period in periods)
            ahead = 0 if signal or is_due else network._executor.backend.lookahead
            yield from (
                (update, signal * (update.step == step)) for update in updates.finish(ahead)
            )

    def _validate(self) -> dict[str, Any] | None:
        if not self.inputs.validation:
            return None
        with self.network._executor.average_shown():
            (metrics,) = self.inputs.validation()
            if (
                self._note_best(metrics[self.recipe.metric], metrics.get("loss", 0.0))
                and self._outputs
            ):
                self._outputs.save_best()
        if self._outputs:
            self._outputs.reporter.scores = self.inputs.validation.scores[0]
        return metrics

    def _note_best(self, value: float, loss: float) -> bool:
        """A lower loss breaks a tie, which is common on few images, but renews no patience."""
        record, sign = self.network._record, -1 if self.recipe.metric == "loss" else 1
        record.unimproved += 1
        if not math.isfinite(value + loss):
            return False
        if record.best is None or sign * (value - record.best) > 0:
            record.unimproved = 0
        elif value != record.best or loss >= (record.best_loss or 0):
            return False
        record.best, record.best_loss = value, loss
        return True

    def _save(self, ending: str | None) -> None:
        network = self.network
        if not network._executor.buffers.are_finite():
            raise self._diverged(f"the weights are not finite after step {network.step}")
        continuity.keep_in_step(network, self.ranks)
        pool_skipped(self.loader, self.ranks)
        network._record.skipped = sorted(self.loader.skipped)
        if self._outputs:
            with self.network._executor.average_shown():
                self._outputs.save(ending)

    def _diverged(self, what: str, batch: Batch | None = None) -> TrainingError:
        """Every rank comes here, since all have the same loss and weights."""
        if self._outputs:
            self._outputs.flush()
            self._outputs.reporter.write(f"failed: {what}")
        own = suspects(self.network, self.loader.source, batch) if batch else (False, "")
        what += max(self.ranks.gather(own), key=lambda found: found[0])[1]
        kept = "nothing was saved"
        if self.ranks.gather(self.last.exists())[0]:
            kept = f"{printable(self.last)} holds the last good state"
        return TrainingError(f"{what}; {kept}. Try a lower learning_rate, burn_in= or clip_norm=")
