"""Runs a study's trials, several at once."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nnet._support.errors import (
    Error,
    Interrupted,
    OutputError,
    Place,
    Signalled,
    file_errors,
    printable,
    warn,
)
from nnet._support.files import PathLike
from nnet._support.signals import deferred_signals
from nnet._support.threads import cpu_budget
from nnet.backends import device_for
from nnet.data import Dataset
from nnet.data.sources.reading import CHOOSING_KEYS
from nnet.formats.cfg.shipped import editions_of, nearest_edition
from nnet.formats.checkpoint import is_checkpoint
from nnet.formats.hub import is_published
from nnet.learner.learner import Learner
from nnet.training.continuity import identity_of, weights_digest
from nnet.training.inputs import Inputs
from nnet.training.run_folder import JOURNAL, RUNS, default_folder, latest_folder
from nnet.tuning.process import TrialProcess
from nnet.tuning.results import Group, publish
from nnet.tuning.space import Dimension, Settings, checked, grid_of
from nnet.tuning.study import LOST, Design, Study, Trial, import_optuna, stored_identity
from nnet.tuning.trial import UNWRITTEN, Order

POLL_SECONDS = 0.1
# Keys whose values only the data can judge.
DATA_KEYS = (
    "data",
    "sampler",
    "sample_weights",
    "valid_fraction",
    "valid_group",
    "first_label",
    *CHOOSING_KEYS,
)


def _as_started(order: Order, learner: Learner, name: str, out: PathLike | None) -> Order:
    """With the edition of a shipped cfg, and the split, of the study that is to be resumed."""
    with file_errors(out or RUNS, "use it as the output folder"):
        folder = Path(out) if out else latest_folder(name, JOURNAL)
        stored = stored_identity(folder) if folder else None
    if not stored:
        return order
    edition = nearest_edition(editions_of(learner.settings), stored)
    return replace(order, edition=edition, trained_on=stored.get("a fingerprint of the images"))


class Tuner:
    """Making it checks all that can be checked before the first trial. No `trials` means a grid."""

    def __init__(
        self,
        order: Order,
        space: list[Dimension],
        trials: int | None,
        seeds: int,
        prunes: bool,
        out: PathLike | None,
        resume: bool,
    ) -> None:
        import_optuna()
        device_for(order.device, 0)  # checks it; only the trials open one
        self._order = order
        if both := order.settings.keys() & {dimension.key for dimension in space}:
            raise Error(f"{printable(min(both))} has both --set and --space; keep one")
        if order.training_precision and any(d.key.endswith("precision") for d in space):
            raise Error("--precision would override --space precision; drop one of them")
        space = checked(space, self._check)
        first = {dimension.key: dimension.samples[0] for dimension in space}
        learner = self._learner(first)
        name = f"{learner.file.stem}-tune"
        if resume:
            self._order = _as_started(order, learner, name, out)
            learner = self._learner(first)
        dataset = self._check_data(learner)
        self.metric = learner.task.metric
        design = Design(
            space,
            grid_of(space) if trials is None else None,
            trials or 0,
            range(order.seed, order.seed + seeds),
            maximises=self.metric not in learner.task.lower_is_better,
            prunes=prunes,
        )
        # Drawn weights follow from the seed, and may differ in their last bits between hosts.
        is_pretrained = order.weights or is_checkpoint(order.model) or is_published(order.model)
        identity = {
            "--space": list(map(asdict, space)),
            "--grid": trials is None,
            "--seed or --seeds": list(design.seeds),
            **identity_of(learner, dataset),
            "the weights": weights_digest(learner) if is_pretrained else None,
        }
        if trials and (cells := math.prod(d.count for d in space)) <= trials:
            warn(f"the space has only {cells:g} choices, which will repeat; --grid tries each once")
        with file_errors(RUNS, "use it as the output folder"):
            folder = Path(out or default_folder(name, resume, JOURNAL))
        self.study = Study(folder, design, identity, resume)

    def _learner(self, settings: Settings) -> Learner:
        keys = self._order.settings | settings
        return replace(self._order, settings=keys, searched=list(settings), device="cpu").load()

    def _check(self, settings: Settings, key: str) -> None:
        learner = self._learner(settings)
        entries = (e for section in learner.settings.sections for e in section.entries.values())
        if Place(f"--space {printable(key)}") not in {entry.place for entry in entries}:
            raise Error(f"--space {printable(key)}: a later key overrides it; drop one of them")
        if key.removeprefix("net.") == "data" and self._order.data:
            raise Error("--data would override --space data; drop one of them")
        learner.check_can_start()
        if key.removeprefix("net.") in DATA_KEYS:
            self._check_data(learner)

    def _check_data(self, learner: Learner) -> Dataset:
        with closing(Inputs(learner, self._order.data)) as inputs:
            if not inputs.validation:
                raise Error(
                    f"trials need validation, and there is none: {inputs.dataset.validation}"
                )
            learner.set_epoch(inputs.epoch)
        if not learner.state.length:
            raise Error(
                f"{learner.settings.net.place}: [net] needs a length; add max_batches= or epochs="
            )
        return inputs.dataset

    def results(self) -> list[Group]:
        return publish(self.study, self.metric)

    def run(self, jobs: int, timeout: float | None) -> Iterator[Trial]:
        """Yields each trial as it ends. After a signal, ends them all and raises Interrupted."""
        threads = max(1, cpu_budget(self._order.threads).threads // jobs)
        running: dict[int, tuple[Trial, TrialProcess]] = {}
        with deferred_signals() as signals, ExitStack() as stack:
            stack.callback(self._abandon, running)
            may_claim = True
            while not signals.received:
                for slot in (slot for slot in range(jobs) if slot not in running):
                    if may_claim and (trial := self.study.claim()):
                        running[slot] = trial, self._start(trial, threads, slot)
                may_claim = False
                if not running:
                    return
                TrialProcess.await_any((process for _, process in running.values()), POLL_SECONDS)
                for slot, (trial, process) in list(running.items()):
                    if ending := self._attend(trial, process, timeout):
                        if ending["ending"] == UNWRITTEN:
                            raise OutputError(
                                f"{ending['reason']}; --resume goes on with the study"
                            )
                        self._finish(*running.pop(slot), **ending)
                        self.results()
                        may_claim = True
                        yield trial
        where, cause = printable(self.study.folder), Signalled(signals.received[0])
        raise Interrupted(
            f"stopped by {cause}; repeat the command with --resume --out {where} to go on",
            cause.number,
        )

    def _start(self, trial: Trial, threads: int, slot: int) -> TrialProcess:
        order = replace(
            self._order,
            settings=self._order.settings | trial.settings,
            seed=trial.seed,
            threads=threads,
            device=device_for(self._order.device, slot),
            out=str(self.study.folder_of(trial.trial)),
        )
        return TrialProcess(order)

    def _attend(
        self, trial: Trial, process: TrialProcess, timeout: float | None
    ) -> dict[str, Any] | None:
        """Answers a trial's reports, and returns its ending if it has one."""
        for report in process.reports():
            if "ending" in report:
                return report
            if "started" in report:
                trial.start_seconds = round(process.seconds, 3)
            else:
                process.tell(self.study.goes_on(trial, report["percent"], report["value"]))
        if timeout and process.seconds > timeout:
            return {"ending": "timed out", "reason": f"it ran past --trial-timeout {timeout:g}"}
        return None

    def _finish(
        self,
        trial: Trial,
        process: TrialProcess,
        ending: str,
        reason: str | None = None,
        value: float | None = None,
    ) -> None:
        process.end()
        trial.ending, trial.reason, trial.seconds = ending, reason, round(process.seconds, 3)
        trial.value = trial.value if value is None else value
        self.study.record(trial)

    def _abandon(self, running: dict[int, tuple[Trial, TrialProcess]]) -> None:
        for _, process in running.values():
            process.end()
        for trial, process in running.values():
            self._finish(trial, process, LOST, "its tuner was stopped")
        self.results()
