"""The valid command."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from nnet._support.errors import Error, printable, refuse, warn
from nnet._support.ranks import world
from nnet.cli import options
from nnet.cli.account import found_lines
from nnet.cli.console import class_table, say, scores
from nnet.data.dataset import Dataset, location_of
from nnet.data.holdout import fingerprint, group_names
from nnet.data.sources import Source
from nnet.learner.learner import Learner
from nnet.training.continuity import check_ranks_agree
from nnet.training.data_checks import check_before_use, open_to_score, warn_of_shared_images
from nnet.training.run_folder import json_line
from nnet.training.validation import Validation, share_host


class Split(StrEnum):
    valid = "valid"
    test = "test"
    train = "train"


def valid(
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="Several are also scored together.")
    ],
    data: options.Data = None,
    task: options.Task = None,
    split: Annotated[Split, Option(help="Which images to score.")] = Split.valid,
    per_class: Annotated[bool, Option("--per-class", help="Also each class's figures.")] = False,
    flips: Annotated[bool, Option("--flips", help="Average with the mirror image.")] = False,
    crops: Annotated[bool, Option("--crops", help="Average over five crops.")] = False,
    json: options.Json = False,
    weights: options.Weights = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: options.Precision = None,
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Score models, by default on the data that the first was trained on."""
    learners = [
        options.open_model(
            model,
            weights,
            settings,
            imports,
            names,
            seed,
            threads,
            device,
            precision=precision,
            slim=True,
            task=task,
        )
        for model in models
    ]
    for model, learner in zip(models, learners, strict=True):
        options.warn_if_untrained(learner, weights)
        if (
            learner.model.names
            and learners[0].model.names
            and learner.model.names != learners[0].model.names
        ):
            raise Error(f"{printable(model)}: its classes are not those of {printable(models[0])}")
    location = data or learners[0].state.data or learners[0].named_data
    if location is None:
        raise Error(f"{printable(models[0])}: it does not name its data; pass --data")
    learners[0].check_has_classes()
    dataset = open_to_score(learners[0], location)
    scored = learners[0].task
    scored.targets.check_names(dataset, True, refuse)
    source, how = getattr(dataset, split), dataset.validation
    trained_on = [learner.state.data or _location(learner) for learner in learners]
    if split == Split.valid and dataset.unsplit and dataset.location not in trained_on:
        # These models have seen none of this data, so none need be held out.
        source, how = dataset.unsplit, "all images, as it has no splits"
    elif split == Split.valid and dataset.held_from:
        now = fingerprint(dataset.train)
        if any(learner.state.fingerprints.get("images", now) != now for learner in learners):
            warn(
                "the data or its split has changed since training, so some of these images may "
                "have been trained on; the run's held-out.txt lists those that were not"
            )
    if not source:
        raise Error(f"{printable(location)}: it has no {split} images; choose another --split")
    say(f"{printable(location)}: {how if split == Split.valid else f'the {split} split'}")
    say("\n".join([f"layout: {dataset.layout}", *found_lines(dataset)]))
    check_before_use({split: source}, learners[0].recipe.data.damaged, world())
    if dataset.location in trained_on and split != Split.train and dataset.train:
        warn_of_shared_images({"train": dataset.train, split.value: source}, world())

    for learner in learners:
        check_ranks_agree(learner, Dataset((), source), world())
        share_host(learner, world())
    validation = Validation(learners, source, world(), flips=flips, crops=crops)
    results = validation()
    for metrics, gathered in zip(results, validation.scores, strict=True) if per_class else ():
        metrics["per_class"] = gathered.details(learners[0].model.names).per_class
    groups = _groups(learners[0], source)
    for metrics, gathered in zip(results, validation.scores, strict=True):
        if intervals := gathered.intervals(groups):
            metrics["intervals"] = intervals
    if per_class and not results[-1]["per_class"]:
        warn(f"--per-class has no effect on the task {scored.name}")
    if json:
        each = [
            {"model": model, **metrics} for model, metrics in zip(models, results, strict=False)
        ]
        print(json_line(results[-1] | ({"models": each} if len(models) > 1 else {})))
    else:
        for label, metrics in zip([*map(printable, models), "ensemble"], results, strict=False):
            print(f"{label}: {metrics['images']} images  {scores(scored, metrics)}")
        for line in class_table(scored, results[-1]):
            print(line)


def _groups(learner: Learner, source: Source) -> list[str] | None:
    """Images of one group are alike, and so say less than as many others would."""
    try:
        groups = group_names(source, learner.recipe.data.valid_group)
    except Error as error:
        warn(f"the intervals take each image on its own: {error}")
        return None
    if groups:
        say(f"the intervals are drawn from {len(set(groups)):,} groups")
    return groups


def _location(learner: Learner) -> str | None:
    return location_of(learner.named_data) if learner.named_data else None
