"""detector train, and classifier train."""

import math
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nnet._support.errors import (
    Error,
    InputWarning,
    Interrupted,
    OutputError,
    Signalled,
    file_errors,
    printable,
    warn,
)
from nnet._support.locks import FileLock
from nnet._support.parsers import integer
from nnet._support.ranks import world
from nnet.cli.console import say, scores, show
from nnet.cli.darknet.call import Call
from nnet.cli.darknet.results import map_line
from nnet.cli.train import introduce
from nnet.formats.cfg.heads import detector_sections
from nnet.formats.cfg.text import read_cfg
from nnet.formats.checkpoint import is_checkpoint
from nnet.formats.weights import read_header
from nnet.learner import saving
from nnet.learner.loading import find_cfg
from nnet.models.summary import layer_table
from nnet.network import Network
from nnet.training.run_folder import default_folder
from nnet.training.saving import Diverged
from nnet.training.trainer import Progress, Trainer

LAST_EVERY, NUMBERED_EVERY = 100, 1000  # steps


def _darknets_defaults(call: Call) -> dict[str, object]:
    """The augmentation that is on in Darknet unless a cfg turns it off."""
    if is_checkpoint(call.cfg):
        raise Error(f"{printable(call.cfg)}: give a cfg here, and the checkpoint as its weights")
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # it is read again
        cfg = read_cfg(find_cfg(call.cfg))
    defaults: dict[str, object] = {"flip": 1}
    defaults |= {} if call.key("valid", "") else {"valid_fraction": 0}
    if heads := detector_sections(cfg):
        defaults |= {} if "jitter" in heads[-1].entries else {f"{heads[-1].kind}.jitter": 0.2}
    elif "crop_area" not in cfg.net.entries:
        width = cfg.net.get("width", integer, 0)
        least = cfg.net.get(
            "min_crop", integer, min(width, cfg.net.get("max_crop", integer, width))
        )
        defaults |= {"min_crop": least, "max_crop": max(least, 2 * width)}
    return {key: value for key, value in defaults.items() if key not in cfg.net.entries}


def train(call: Call) -> None:
    learner, stem = call.learner(_darknets_defaults(call), trains=True), Path(call.cfg).stem
    backup, leads = Path(call.key("backup", "backup")), world().leads
    seen = 0
    if call.weights and not call.clear and not is_checkpoint(call.weights):
        seen = read_header(call.weights).seen
    if 0 < learner.recipe.max_batches <= (first := seen // learner.recipe.batch):
        raise Error(
            f"{printable(call.weights)}: these weights are at step {first:,}, and the cfg ends at "
            f"{learner.recipe.max_batches:,}; add -clear to start from step 0"
        )
    with file_errors(backup, "use it as the backup folder"):
        out = default_folder(stem, resume=False, parent=backup) if leads else None
    if leads and any((backup / f"{stem}_{end}.weights").exists() for end in ("last", "final")):
        warn(f"as in Darknet, this run replaces {printable(backup / stem)}_*.weights")

    def save(ending: object) -> None:
        if leads:
            say(f"Saving weights to {printable(path := backup / f'{stem}_{ending}.weights')}")
            saving.save(learner, path)

    with _sole_writer(backup, stem, leads), Trainer(Network(learner), call.data, out) as trainer:
        learner.state.step, learner.state.seen = first, seen
        trainer.pause_every = LAST_EVERY
        if leads and (best := backup / f"{stem}_best.weights").exists():
            with file_errors(best, "keep a copy"):
                say(f"the earlier best is kept as {printable(shutil.copy(best, trainer.path))}")
        say(layer_table(learner.model.graph))
        introduce(trainer)
        log = _Log(trainer, call.detects)
        for progress in _steps(trainer, lambda: save("last")):
            show(log.line(progress))
            if metrics := progress.metrics:
                say(f"step {progress.step}: valid {scores(learner.task, metrics)}")
                if call.map:
                    top = f"top1 accuracy = {metrics.get('top1', 0):f}"
                    show(map_line(metrics["map50"], 0.5) if call.detects else top)
                best_so_far = learner.state.best, learner.state.best_loss
                if (metrics[learner.task.metric], metrics.get("loss", 0.0)) == best_so_far:
                    save("best")
            if progress.step % NUMBERED_EVERY == 0:
                save(progress.step)
            if progress.step % LAST_EVERY == 0 or progress.step == trainer.length:
                save("last")
    save("final")


@contextmanager
def _sole_writer(backup: Path, stem: str, leads: bool) -> Iterator[None]:
    """Two runs of one cfg would take turns to overwrite each other's weights."""
    lock, is_held = FileLock(backup / f".{stem}.lock"), None
    with suppress(Error):  # some network file systems have no locks, and must still serve
        is_held = lock.acquire(waits=False) if leads else None
    if is_held is False:
        raise Error(
            f"another run is writing {printable(backup / stem)}_*.weights; give this one another "
            "backup= folder"
        )
    try:
        yield
    finally:
        if is_held:
            lock.release()


def _steps(trainer: Trainer, save_last: Callable[[], None]) -> Iterator[Progress]:
    """Darknet's users go on from the last .weights, so a run that is cut short writes those."""
    first = trainer.learner.state.step
    try:
        yield from trainer.steps()
    except (Diverged, OutputError):
        raise
    except (Error, Interrupted) as error:
        if (step := trainer.learner.state.step) > first:
            save_last()
        advice = "to go on, repeat the command with the last .weights"
        if isinstance(error, Error):
            raise type(error)(f"{error} ({advice})") from error
        raise Interrupted(
            f"stopped after step {step} by {Signalled(error.signal)}; {advice}",
            error.signal,
        ) from None


class _Log:
    def __init__(self, trainer: Trainer, detects: bool) -> None:
        self._trainer, self._detects, self._average = trainer, detects, math.nan
        self._first_step = trainer.learner.state.step
        self._started = self._previous = time.perf_counter()

    def line(self, progress: Progress) -> str:
        trainer, step, loss, now = self._trainer, progress.step, progress.loss, time.perf_counter()
        self._average = loss if math.isnan(self._average) else 0.9 * self._average + 0.1 * loss
        seconds, self._previous, seen = now - self._previous, now, trainer.learner.state.seen
        hours = (now - self._started) / (step - self._first_step) * (trainer.length - step) / 3600
        start = f"{step}, {seen / trainer.inputs.epoch:.3f}: {loss:f}, {self._average:f} avg"
        if self._detects:
            start = f" {step}: {loss:f}, {self._average:f} avg loss"
        return (
            f"{start}, {progress.learning_rate:f} rate, {seconds:f} seconds, {seen} images, "
            f"{hours:f} hours left"
        )
