"""The visualize command."""

import itertools
from pathlib import Path
from typing import Annotated

from typer import Option

from nnet._support.errors import Error, file_errors, printable
from nnet.cli import options
from nnet.cli.console import say, show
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
    out: Annotated[str, Option(metavar="DIR", help="Where the pictures go.")] = "pictures",
    fit_classes: options.FitClasses = False,
    weights: options.Weights = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Draw filters, activations, a class-activation map, and an augmented batch."""
    network = options.open_model(
        model, weights, settings, imports, names, seed, threads, device, fit_classes
    )
    if len(network.input_shape) != 3:
        raise Error(f"{printable(model)}: its input is no image, so there is nothing to draw")
    options.warn_if_untrained(network, weights)
    batches, x = [], None
    # With an image to look at, a checkpoint serves even where its data is gone.
    location = data or (None if image else network._cfg_data or network._record.data)
    if location:
        dataset = open_for_training(network, location)
        network._record.names = dataset.names or network.names
        check_source(network, dataset.train)
        with training_loader(network, dataset, workers=0)._with(
            batch=pictures.MOST_SAMPLES
        ) as loader:
            if network._awaits_moments:
                measure_moments(network, loader)
            batches = [("batch", pictures.labelled_batch(network, next(iter(loader))))]
        first = loader_for(
            network, dataset.valid or dataset.train, 1, sampler="sequential", workers=0
        )
        x = next(iter(first)).images[0]
    if image:
        x = network._fitted([image])[0][0]
    if x is None:
        say("only filters are drawn; for the rest, give --image or --data")
    views = () if x is None else (pictures.activations(network, x), pictures.class_map(network, x))
    with file_errors(out, "make the folder"):
        Path(out).mkdir(parents=True, exist_ok=True)
    for name, picture in itertools.chain(batches, pictures.filters(network), *views):
        save_picture(picture, path := Path(out, f"{name}.png"))
        show(printable(path))
