"""The tune command."""

from collections import Counter
from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from nnet._support.errors import Error, TrainingError, printable
from nnet._support.system import command_line, slashed
from nnet._support.text import table
from nnet._support.threads import cpu_budget
from nnet.cli import options
from nnet.cli.console import say, show
from nnet.formats.checkpoint import is_checkpoint
from nnet.tuning.results import Group
from nnet.tuning.space import parse_space
from nnet.tuning.study import Trial
from nnet.tuning.trial import Order
from nnet.tuning.tuner import Tuner

TRIALS = 20  # by default


def tune(
    cfg: options.Model,
    more_space: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    space: Annotated[
        list[str] | None,
        Option(metavar="KEY=SPEC...", help="SPEC is LOW:HIGH, LOW:HIGH:log or A,B,C."),
    ] = None,
    trials: Annotated[
        int | None, Option(min=1, metavar="N", help=f"In the whole study. Default: {TRIALS}.")
    ] = None,
    grid: Annotated[bool, Option("--grid", help="Try every combination instead.")] = False,
    seeds: Annotated[int, Option(min=1, max=1000, metavar="N", help="Runs of each choice.")] = 1,
    jobs: Annotated[int, Option(min=1, max=256, metavar="J", help="Trials at once.")] = 1,
    trial_timeout: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="End a trial after so long.")
    ] = None,
    prune: Annotated[bool, Option(help="End trials that lag behind the median.")] = True,
    data: options.Data = None,
    task: options.Task = None,
    out: options.Out = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue or join the study in --out, or the latest.")
    ] = False,
    fit_classes: options.FitClasses = False,
    freeze: options.Freeze = None,
    weights: options.Weights = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: options.Precision = None,
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Search a cfg's settings, and keep the best."""
    if grid and trials:
        raise Error("--grid sets the number of trials itself; drop --trials")
    dimensions = parse_space([*(space or ()), *(more_space or ())])
    pairs = options.pairs_of(settings, freeze, task)
    order = Order(cfg, weights, pairs, seed, threads, device, names, fit_classes)
    order = replace(order, data=data, imports=imports or (), training_precision=precision)
    tuner = Tuner(order, dimensions, None if grid else trials or TRIALS, seeds, prune, out, resume)
    folder, cores = tuner.study.folder, cpu_budget(threads).threads
    if jobs > cores:
        say(f"warning: there are only {cores} threads to share, so {cores} trials run at once")
    jobs = min(jobs, cores)
    say(f"study: {printable(folder)}; {jobs} at once, on {cores // jobs} of {cores} threads each")
    for trial in tuner.run(jobs, trial_timeout):
        say(_line(trial, tuner.metric))
    groups = tuner.results()
    show(_ranking(groups, tuner.metric, seeds))
    endings = Counter(trial.ending for group in groups for trial in group.trials)
    show(", ".join(f"{count} {ending}" for ending, count in endings.most_common()))
    if groups and groups[0].is_complete and not (folder / "best.cfg").exists():
        won = " ".join(f"--set {key}={value}" for key, value in groups[0].best.settings.items())
        show(
            f"saved in {printable(folder)}; to train the winner again, give train {printable(won)}"
        )  # it has no cfg
    elif groups and groups[0].is_complete:
        given = [
            ("--weights", weights or (cfg if is_checkpoint(cfg) else None)),
            ("--names", names),
            ("--seed", groups[0].best.seed),
            *(("--import", module) for module in imports or ()),
        ]
        words = [str(word) for pair in given if pair[1] for word in pair]
        words += ["--fit-classes"] * fit_classes
        show(f"saved in {printable(folder)}; to train the winner again:")
        show(printable(command_line(["nnet", "train", slashed(folder / "best.cfg"), *words])))
    elif not endings["running"]:
        raise TrainingError(
            f"no choice of settings finished; see {printable(folder / 'trials.jsonl')}"
        )


def _line(trial: Trial, metric: str) -> str:
    settings = " ".join(f"{key}={value}" for key, value in trial.settings.items())
    outcome = trial.reason or f"{metric} {trial.value:.4f}"
    return printable(
        f"trial {trial.trial} ({settings}, seed {trial.seed}) {trial.ending} after "
        f"{trial.seconds:.1f} s: {outcome}"
    )


def _ranking(groups: list[Group], metric: str, seeds: int) -> str:
    def figure(value: float | None) -> str:
        return "" if value is None else f"{value:.4f}"

    keys = list(groups[0].trials[0].settings) if groups else []
    spread = ["deviation", "lowest", "highest"] * (seeds > 1)
    rows = []
    for rank, group in enumerate(groups, 1):
        values, first = group.values, group.trials[0]
        figures = group.mean, group.deviation, min(values, default=None), max(values, default=None)
        rows.append(
            (
                rank if group.is_complete else "",
                *map(figure, figures[: 1 + len(spread)]),
                *(printable(first.settings[key]) for key in keys),
                ",".join(str(trial.trial) for trial in group.trials),
                ", ".join(dict.fromkeys(trial.ending for trial in group.trials)),
            )
        )
    header = ["", metric, *spread, *map(printable, keys), "trials" if spread else "trial", ""]
    return table(">" * (len(header) - 1) + "<", header, rows)
