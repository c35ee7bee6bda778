"""The train command."""

import time
from datetime import timedelta
from typing import Annotated, Any

import numpy as np
import typer

from nnet._support.errors import printable
from nnet._support.ranks import world
from nnet.cli import options
from nnet.cli.account import found_lines
from nnet.cli.console import class_table, precision_line, say, scores, show
from nnet.data.loader import order_for
from nnet.data.samplers import image_classes
from nnet.layers import BatchNorm, Layer
from nnet.layers.base import parameters_of
from nnet.models.summary import layer_table
from nnet.network import Network
from nnet.training.trainer import Progress, Trainer
from nnet.training.updates import Waiting
from nnet.training.validation import share_host

LINE_SECONDS = 5  # between lines, without a terminal
SMALL_NORM_GROUP = 4  # images
MOST_MIX_CLASSES = 10


def train(
    cfg: options.Model,
    data: options.Data = None,
    task: options.Task = None,
    out: options.Out = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run in --out, or the latest.")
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
    """Train a network, validating and saving as it goes."""
    learner = options.open_model(
        cfg,
        weights,
        settings,
        imports,
        names,
        seed,
        threads,
        device,
        fit_classes,
        freeze,
        task=task,
    )
    share_host(learner, world())
    say(learner.model.runner.backend.describe())
    with Trainer(Network(learner), data, out, resume, precision=precision) as trainer:
        say(layer_table(learner.model.graph))
        where = printable(trainer.path)
        if trainer.is_finished:
            show(f"{where} is finished already, after {learner.state.step} steps")
            return
        introduce(trainer)
        last = _follow(trainer)
    if trainer.recipe.only_solves:
        show(f"solved the last layer in {last.seconds:.1f} s")
    else:
        show(f"trained {last.step} steps in {last.seconds:.1f} s, {_waits(trainer.waiting, 1)}")
    if last.step < trainer.length:
        show(
            f"stopped early, after {trainer.recipe.patience} validations without a better "
            f"{learner.task.metric}"
        )
    if skipped := len(learner.state.skipped):
        show(f"skipped {skipped:,} damaged training image{'s' * (skipped > 1)}")
    if last.metrics:
        show(
            "\n".join(
                [scores(learner.task, last.metrics), *class_table(learner.task, last.metrics)]
            )
        )
    show(f"saved in {where}")


def _waits(waiting: Waiting, digits: int) -> str:
    ranks = f", {waiting.for_ranks:.{digits}%} for other ranks" if waiting.for_ranks else ""
    return f"{waiting.for_data:.{digits}%} waiting for data{ranks}"


def introduce(trainer: Trainer) -> None:
    learner, recipe, dataset = trainer.learner, trainer.recipe, trainer.dataset
    say(
        f"data: {printable(dataset.location or '')} ({dataset.layout}), "
        f"{len(dataset.train):,} training images; "
        f"validating on {len(dataset.valid or ()):,} ({dataset.validation})"
    )
    say("\n".join(found_lines(dataset)))
    say(f"task: {learner.task.name}; the best checkpoint is chosen by {learner.task.metric}")
    if learner.chosen:
        listed = " ".join(f"{key}={value}" for key, value in learner.chosen.items())
        say(f"chosen for this model and data, unless --set says otherwise: {listed}")
    keys = recipe.data
    if keys.sampler != "shuffle" or keys.sample_weights:
        say(f"order: {printable(keys.sample_weights or keys.sampler)}; {_class_mix(trainer)}")
    augment = {} if recipe.only_solves else keys.augment.active
    if keys.size_factor != 1:
        augment["random"] = keys.size_factor
    say("augmentation: " + (" ".join(f"{k}={v:g}" for k, v in augment.items()) or "off"))
    nodes = learner.model.graph.nodes
    if frozen := [n.section for n in nodes if _is_frozen(n.layer)]:
        say(f"frozen: layers {frozen[0]} to {frozen[-1]}")
        if not learner.model.has_learned:
            say("warning: the frozen layers have random weights; give --weights")
    say(f"recipe: {_recipe_line(trainer)}")
    say(precision_line(learner.model.runner.training_compiler))
    ranks, team = trainer.ranks.size, learner.model.runner.team
    if team:
        say(
            f"ranks: {ranks}, with {recipe.batch / ranks:g} images each and the same learning "
            f"rate; gradients go by {team.reducer.name}"
        )
    norms = (node.layer for node in nodes if isinstance(node.layer, BatchNorm))
    if any(not norm.parameters["mean"].frozen for norm in norms):
        apart = 1 if recipe.sync_batchnorm else ranks
        group = max(1, recipe.batch // (recipe.subdivisions * apart))
        if group < SMALL_NORM_GROUP:
            fix = "set sync_batchnorm=1" if apart > 1 else "use a larger batch per pass"
            say(f"warning: batch norm sees only {group} at a time; {fix}")
        elif group < recipe.batch:
            say(f"batch norm sees {group} images at a time")
    say(
        f"output: {printable(trainer.path)}"
        + f", from step {learner.state.step}" * bool(learner.state.step)
    )


def _is_frozen(layer: Layer) -> bool:
    return any(p.frozen and p.role != "statistic" for p in parameters_of(layer))


def _recipe_line(trainer: Trainer) -> str:
    recipe, solving = trainer.recipe, "the last layer is solved from each image's features"
    steps = (
        f"{trainer.length:,} steps of {recipe.batch} images, {recipe.rule.method}, "
        f"learning_rate={recipe.schedule.learning_rate:g} policy={recipe.schedule.policy}, "
        f"seed {trainer.learner.state.seed}"
    )
    return {"no": steps, "first": f"{solving}; then {steps}", "only": solving}[recipe.solve_head]


def _class_mix(trainer: Trainer) -> str:
    """What the sampler draws, beside what the data holds."""
    source, names = trainer.dataset.train, trainer.learner.model.names or []
    if not trainer.learner.task.predicts_classes:
        return "its targets have no classes"
    images, labels = image_classes(source, "the sampler")
    images, labels = images[labels >= 0], labels[labels >= 0]
    draws = np.bincount(order_for(trainer.loader)(0, trainer.inputs.epoch), minlength=len(source))
    classes = max(len(names), labels.max(initial=0) + 1)
    mix, held = (
        np.bincount(labels, n[images], classes) / n.sum() for n in (draws, np.ones(len(source)))
    )
    shown: Any = range(classes)
    if classes > MOST_MIX_CLASSES:
        ranked = np.argsort(-held, kind="stable")
        shown = [*ranked[: MOST_MIX_CLASSES // 2], *ranked[-MOST_MIX_CLASSES // 2 :]]
    shares = (
        f"{printable(names[n]) if n < len(names) else n} {mix[n]:.1%} ({held[n]:.1%})"
        for n in shown
    )
    some = "the largest and smallest classes' " * (classes > MOST_MIX_CLASSES)
    return f"{some}shares of the first epoch (and of the data): {', '.join(shares)}"


class _Meter:
    """A smoothed loss, the speed, and the time left."""

    def __init__(self, trainer: Trainer) -> None:
        self.length, self.batch = trainer.length, trainer.loader.batch
        self.first_step, self.started = trainer.learner.state.step, time.perf_counter()
        self.loss: float | None = None

    def update(self, progress: Progress, waiting: Waiting) -> None:
        self.step, self.waiting = progress.step, waiting
        self.loss = progress.loss if self.loss is None else 0.9 * self.loss + 0.1 * progress.loss

    def __str__(self) -> str:
        pace = (time.perf_counter() - self.started) / (self.step - self.first_step)
        left = timedelta(seconds=round(min(pace * (self.length - self.step), 1e12)))
        return (
            f"step {self.step}/{self.length}  loss {self.loss:.4f}  "
            f"{self.batch / pace:,.0f} images/s  {_waits(self.waiting, 0)}  {left} left"
        )


def _follow(trainer: Trainer) -> Progress:
    """Runs the trainer behind a bar or, without a terminal, plain lines. Returns its last step."""
    from rich import progress as bars
    from rich.console import Console

    console, meter, shown = Console(stderr=True), _Meter(trainer), 0.0
    columns = bars.BarColumn(), bars.TextColumn("{task.description}", markup=False)
    live = console.is_terminal
    with bars.Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not live
    ) as bar:
        task = bar.add_task("", total=trainer.length, completed=trainer.learner.state.step)
        for progress in trainer.steps():
            meter.update(progress, trainer.waiting)
            if time.perf_counter() - shown > (0.2 if live else LINE_SECONDS):
                shown = time.perf_counter()
                if live:
                    bar.update(task, completed=progress.step, description=str(meter), refresh=True)
                else:
                    say(str(meter))
            if progress.metrics:
                say(f"step {progress.step}: valid {scores(trainer.learner.task, progress.metrics)}")
    return progress
