"""Ranks a study's trials, and keeps its files up to date."""

import shutil
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path

from nnet._support.errors import file_errors
from nnet._support.files import remove_partial_files, replacing, stamp_of, write_text
from nnet._support.system import remove_file
from nnet.report.charts import Panel, Point, scatter_chart
from nnet.training.run_folder import BEST, OWN_FILES, json_line
from nnet.tuning.study import LOST, Study, Trial


@dataclass(frozen=True)
class Group:
    """The trials of one choice of settings. It is complete once all its seeds have finished."""

    trials: list[Trial]
    is_complete: bool
    sign: int  # that makes better values lower

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: self.sign * (trial.value or 0))

    @property
    def values(self) -> list[float]:
        return [t.value for t in self.trials if t.ending == "finished" and t.value is not None]

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.values) if self.values else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None


def publish(study: Study, metric: str) -> list[Group]:
    """Writes the study's files, and returns its groups, best first."""
    sign, folder = -1 if study.design.maximises else 1, study.folder
    with study.reading() as trials, file_errors(folder, "write it"):
        members: dict[int, list[Trial]] = {}
        for trial in (trial for trial in trials if trial.ending != LOST):
            members.setdefault(trial.group, []).append(trial)
        seeds = len(study.design.seeds)
        groups = [
            Group(own, sum(t.ending == "finished" for t in own) == seeds, sign)
            for own in members.values()
        ]
        groups.sort(
            key=lambda g: (
                not g.is_complete,
                g.mean is None,
                sign * (g.mean or 0),
                g.trials[0].group,
            )
        )
        lines = (json_line({"metric": metric, **asdict(trial)}) + "\n" for trial in trials)
        write_text(folder / "trials.jsonl", "".join(lines))
        write_text(folder / "trials.svg", _chart(study, trials, metric))
        winner = None
        if groups and groups[0].is_complete:
            winner = groups[0].best
            _crown(study.folder_of(winner.trial), folder)
        # Only weights that have won, or still may, are worth their space.
        hopeful = {
            trial.trial
            for group in groups
            if not group.is_complete and {t.ending for t in group.trials} <= {"finished", "running"}
            for trial in group.trials
        }
        for trial in trials:
            if trial.ending != "running":
                _discard_weights(
                    study.folder_of(trial.trial), trial is winner or trial.trial in hopeful
                )
    return groups


def _crown(source: Path, folder: Path) -> None:
    for name, title in ((BEST, BEST), ("final.cfg", "best.cfg")):
        theirs, ours = source / name, folder / title
        if theirs.exists() and not (
            ours.exists() and stamp_of(ours.stat()) == stamp_of(theirs.stat())
        ):
            with replacing(ours) as temporary:
                shutil.copy2(theirs, temporary)


def _discard_weights(folder: Path, keeps_best: bool) -> None:
    remove_partial_files(folder, OWN_FILES)
    for pattern in ("*.safetensors", "*.weights"):
        for path in folder.glob(pattern):
            if not (keeps_best and path.name == BEST):
                remove_file(path)


def _chart(study: Study, trials: list[Trial], metric: str) -> str:
    """Against the trials' numbers, and against each key. One without a value lies at the foot."""
    ended = [trial for trial in trials if trial.ending not in ("running", LOST)]

    def points(places: list[float]) -> list[Point]:
        return [
            Point(
                x,
                t.value if t.ending in ("finished", "pruned") else None,
                t.ending,
                f"trial {t.trial}",
            )
            for x, t in zip(places, ended, strict=True)
        ]

    panels = [Panel("trial", points([trial.trial for trial in ended]))]
    for dimension in study.design.space:
        texts, choices = [trial.settings[dimension.key] for trial in ended], dimension.choices
        places = [choices.index(text) if choices else float(text) for text in texts]
        panels.append(Panel(dimension.key, points(places), dimension.is_log, choices))
    return scatter_chart(panels, metric)
