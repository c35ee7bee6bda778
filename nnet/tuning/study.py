"""A study's journal, which any number of tuners may share. It decides which trial is next."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from nnet._support import random
from nnet._support.errors import Error, OutputError, file_errors, import_extra, printable
from nnet._support.locks import FileLock
from nnet.formats.checkpoint import OUTLINE_KEY
from nnet.training.run_folder import JOURNAL
from nnet.tuning.space import Dimension, Settings

VERSION = 1
OVERWRITTEN = ("*.safetensors", "best.cfg", "trial-*", "trials.*")
UNPRUNED_TRIALS, UNPRUNED_PERCENT = 5, 25
LOST = "interrupted"  # such a trial says nothing about its settings, and does not count


@dataclass
class Trial:
    """Trials of one `group` differ only in their seed."""

    trial: int
    group: int
    settings: Settings
    seed: int
    ending: str = "running"
    reason: str | None = None
    value: float | None = None
    seconds: float | None = None
    start_seconds: float | None = None  # to its first step
    is_drawn: bool = False  # by the sampler


@dataclass(frozen=True)
class Design:
    """Either a `grid`, or so many `trials` that are drawn from the space."""

    space: list[Dimension]
    grid: list[Settings] | None
    trials: int
    seeds: range
    maximises: bool
    prunes: bool


def import_optuna() -> Any:
    optuna = import_extra("optuna", "tune", "tune")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna


def stored_identity(folder: Path) -> dict[str, Any] | None:
    """That of the study in this folder, if there is one and its journal is sound."""
    optuna = import_optuna()
    if not (folder / JOURNAL).is_file():
        return None
    with suppress(OSError, ValueError, LookupError), warnings.catch_warnings(action="ignore"):
        study = optuna.load_study(study_name="nnet", storage=_storage(optuna, folder))
        return dict(study.user_attrs["identity"])
    return None


def _storage(optuna: Any, folder: Path) -> Any:
    journal, lock = optuna.storages.journal, FileLock(folder / ".journal.lock")
    return journal.JournalStorage(journal.JournalFileBackend(str(folder / JOURNAL), lock))


class Study:
    """A study's folder and journal. A tuner can join it only with the same `identity`."""

    def __init__(
        self, folder: Path, design: Design, identity: Mapping[str, Any], resume: bool
    ) -> None:
        self.folder, self.design, self._optuna = folder, design, import_optuna()
        self._lock = FileLock(folder / ".study.lock")
        self._own: dict[int, tuple[Any, FileLock]] = {}
        where = printable(folder)
        with file_errors(folder, "use it as the output folder"):
            folder.mkdir(parents=True, exist_ok=True)
        with self._turn():
            if (folder / JOURNAL).exists() and not resume:
                raise Error(
                    f"{where}: it holds a study already; add --resume, or choose another --out"
                )
            at_risk = [path.name for pattern in OVERWRITTEN for path in folder.glob(pattern)]
            if at_risk and not (folder / JOURNAL).exists():
                raise Error(
                    f"{where}: it holds {printable(at_risk[0])} already; choose another --out"
                )
            try:
                self._study = self._optuna.create_study(
                    storage=_storage(self._optuna, folder),
                    pruner=self._optuna.pruners.MedianPruner(UNPRUNED_TRIALS, UNPRUNED_PERCENT),
                    study_name="nnet",
                    direction="maximize" if design.maximises else "minimize",
                    load_if_exists=True,
                )
            except (ValueError, LookupError) as error:
                raise Error(f"{printable(folder / JOURNAL)}: it is damaged ({error})") from error
            self._check_identity(json.loads(json.dumps({"format version": VERSION, **identity})))

    def _check_identity(self, ours: dict[str, Any]) -> None:
        if "identity" not in self._study.user_attrs:
            self._study.set_user_attr("identity", ours)
        theirs = dict(self._study.user_attrs["identity"])
        theirs.pop(OUTLINE_KEY, None)
        for key in theirs | ours:
            if ours.get(key) != theirs.get(key):
                raise Error(
                    f"{printable(self.folder)}: that study differs in {printable(key)}; repeat its "
                    "command, or choose another --out"
                )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Keeps other tuners out, and first drops a line that a killed one left unfinished."""
        path = self.folder / JOURNAL
        if not self.folder.is_dir():
            raise OutputError(f"{printable(self.folder)}: the study's folder has gone")
        with self._lock, file_errors(path, "write it"), warnings.catch_warnings(action="ignore"):
            if path.exists() and path.stat().st_size:
                with path.open("rb+") as file:
                    file.seek(-1, os.SEEK_END)
                    if file.read() != b"\n":
                        file.truncate(path.read_bytes().rfind(b"\n") + 1)
            yield

    def folder_of(self, number: int) -> Path:
        return self.folder / f"trial-{number}"

    @contextmanager
    def reading(self) -> Iterator[list[Trial]]:
        """All trials so far, which stay as they are meanwhile."""
        with self._turn():
            yield self._trials()

    def _trials(self) -> list[Trial]:
        trials = []
        for frozen in self._study.get_trials(deepcopy=False):
            record = frozen.user_attrs.get("nnet")
            trial = Trial(**record) if record else None
            if not frozen.state.is_finished() and self._is_abandoned(frozen.number):
                if trial and trial.ending == "running":
                    trial.ending, trial.reason = LOST, "its tuner was killed"
                self._tell(self._optuna.Trial(self._study, frozen._trial_id), trial)  # noqa: SLF001
            trials += [trial] if trial else []
        return trials

    def _is_abandoned(self, number: int) -> bool:
        if number in self._own:
            return False
        self.folder_of(number).mkdir(exist_ok=True)
        lock = FileLock(self.folder_of(number) / ".lock")
        if is_free := lock.acquire(waits=False):
            lock.release()
        return is_free

    def claim(self) -> Trial | None:
        """The next trial, unless all are taken."""
        design = self.design
        with self._turn():
            trials = [trial for trial in self._trials() if trial.ending != LOST]
            drawn, taken = [t for t in trials if t.is_drawn], {(t.group, t.seed) for t in trials}
            groups = dict(enumerate(design.grid or ())) | {
                trial.group: trial.settings for trial in drawn if trial.ending == "finished"
            }
            waiting = ((g, s) for g in groups for s in design.seeds if (g, s) not in taken)
            if (due := next(waiting, None)) is None and len(drawn) >= design.trials:
                return None
            # Seeded by its number, so that tuners draw apart and a resumed one does not start over.
            count = len(self._study.get_trials(deepcopy=False))
            seed = int(random.bits(random.Stream.TRIALS, design.seeds[0], count)[0]) % 2**32
            self._study.sampler = self._optuna.samplers.TPESampler(seed=seed, constant_liar=True)
            live = self._study.ask()
            if due:
                trial = Trial(live.number, due[0], groups[due[0]], due[1])
            else:
                settings = {dimension.key: dimension.draw(live) for dimension in design.space}
                trial = Trial(live.number, live.number, settings, design.seeds[0], is_drawn=True)
            self.folder_of(live.number).mkdir(exist_ok=True)
            (lock := FileLock(self.folder_of(live.number) / ".lock")).acquire()
            self._own[live.number] = live, lock
            live.set_user_attr("nnet", asdict(trial))
            return trial

    def goes_on(self, trial: Trial, percent: int, value: float) -> bool:
        """Takes a validation's result. Runs of any length are compared at the same share of it."""
        trial.value = value
        if not (trial.is_drawn and self.design.prunes):
            return True
        with self._turn():
            live = self._own[trial.trial][0]
            live.report(value, percent)
            return not live.should_prune()

    def record(self, trial: Trial) -> None:
        with self._turn():
            live, lock = self._own.pop(trial.trial)
            self._tell(live, trial)
            lock.release()

    def _tell(self, live: Any, trial: Trial | None) -> None:
        """The sampler would keep returning to settings that it was told had failed, since it learns
        nothing from those. So every bad ending counts as pruned."""
        states, ending = self._optuna.trial.TrialState, trial.ending if trial else LOST
        if trial:
            live.set_user_attr("nnet", asdict(trial))
        if trial and ending == "finished":
            self._study.tell(live, trial.value)
        else:
            self._study.tell(live, state=states.FAIL if ending == LOST else states.PRUNED)
