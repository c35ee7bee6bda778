"""The visualize command."""

import itertools
from pathlib import Path
from typing import Annotated

from typer import Option

from nnet._support.errors import Error, file_errors, printable
from nnet._support.precision import refuse_to_train_in
from nnet.cli import options
from nnet.cli.console import say, show
from nnet.data.loader import changed_loader
from nnet.report import pictures
from nnet.report.drawing import save_picture
from nnet.training.inputs import open_for_training
from nnet.training.loaders import measure_moments, training_loader
from nnet.training.validation import check_source, loader_for


def visualize(
    model: options.Model,
    image: Annotated[
        str | None, Option(metavar="F", help="Default: the first of the data.")
    ] = None,
    data: options.Data = None,
    task: options.Task = None,
    out: Annotated[str, Option(metavar="DIR", help="Where the pictures go.")] = "pictures",
    fit_classes: options.FitClasses = False,
    weights: options.Weights = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    precision: options.Precision = None,
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Draw filters, activations, a class-activation map, and an augmented batch."""
    learner = options.open_model(
        model,
        weights,
        settings,
        imports,
        names,
        seed,
        threads,
        device,
        fit_classes,
        precision=precision,
        task=task,
    )
    if len(learner.model.input_shape) != 3:
        raise Error(f"{printable(model)}: its input is no image, so there is nothing to draw")
    options.warn_if_untrained(learner, weights)
    batches, x = [], None
    # With an image to look at, a checkpoint serves even where its data is gone.
    location = data or (None if image else learner.named_data or learner.state.data)
    if location:
        dataset = open_for_training(learner, location)
        learner.model.names = dataset.names or learner.model.names
        check_source(learner, dataset.train)
        with changed_loader(
            training_loader(learner, dataset, workers=0), batch=pictures.MOST_SAMPLES
        ) as loader:
            if learner.model.awaits_moments:
                measure_moments(learner, loader)
            batches = [("batch", pictures.labelled_batch(learner, next(iter(loader))))]
        first = loader_for(
            learner, dataset.valid or dataset.train, 1, sampler="sequential", workers=0
        )
        x = next(iter(first)).images[0]
    if image:
        x = learner.model.as_inputs([image])[0][0]
    if x is None:
        say("only filters are drawn; for the rest, give --image or --data")
    else:
        refuse_to_train_in(precision)  # a class-activation map needs gradients
    views = () if x is None else (pictures.activations(learner, x), pictures.class_map(learner, x))
    with file_errors(out, "make the folder"):
        Path(out).mkdir(parents=True, exist_ok=True)
    for name, picture in itertools.chain(batches, pictures.filters(learner), *views):
        save_picture(picture, path := Path(out, f"{name}.png"))
        show(printable(path))
