"""The commands that use a trained network: valid and predict."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nnet.cli import options
from nnet.cli.console import say, scores
from nnet.data.dataset import Dataset, location_of
from nnet.data.holdout import fingerprint
from nnet.data.sources.folders import image_files
from nnet.data.sources.lists import LIST_SUFFIXES, list_entries, search_folders
from nnet.errors import Error, file_errors, printable, warn
from nnet.files import find
from nnet.network import Network
from nnet.ranks import world
from nnet.training.continuity import check_ranks_agree
from nnet.training.run_folder import json_line
from nnet.training.validation import Validation, share_host

FILES_AT_ONCE = 256  # results appear in groups of so many


class Split(StrEnum):
    valid = "valid"
    test = "test"
    train = "train"


def valid(
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="Several are also scored together.")
    ],
    data: options.Data = None,
    split: Annotated[Split, Option(help="Which images to score.")] = Split.valid,
    json: options.Json = False,
    weights: options.Weights = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Score models, by default on the data that the first was trained on."""
    networks = [
        options.open_model(model, weights, settings, imports, names, seed, threads, device)
        for model in models
    ]
    for model, network in zip(models, networks, strict=True):
        _warn_if_untrained(network, weights)
        if network.names and networks[0].names and network.names != networks[0].names:
            raise Error(f"{printable(model)}: its classes are not those of {printable(models[0])}")
    location = data or networks[0]._record.data or networks[0]._cfg_data
    if location is None:
        raise Error(f"{printable(models[0])}: it does not name its data; pass --data")
    dataset = networks[0]._open_data(location, networks[0].names)
    source, how = getattr(dataset, split), dataset.validation
    trained_on = [network._record.data or _location(network) for network in networks]
    if split == Split.valid and dataset.unsplit and dataset.location not in trained_on:
        # These models have seen none of this data, so none need be held out.
        source, how = dataset.unsplit, "all images, as it has no splits"
    elif split == Split.valid and dataset.held_from:
        now = fingerprint(dataset.train)
        if any(network._record.fingerprints.get("images", now) != now for network in networks):
            warn(
                "the data or its split has changed since training, so some of these images may "
                "have been trained on; the run's held-out.txt lists those that were not"
            )
    if not source:
        raise Error(f"{printable(location)}: it has no {split} images; choose another --split")
    say(f"{printable(location)}: {how if split == Split.valid else f'the {split} split'}")

    for network in networks:
        check_ranks_agree(network, Dataset((), source), world())
        share_host(network, world())
    results = Validation(networks, source, world())()
    if json:
        each = [
            {"model": model, **metrics} for model, metrics in zip(models, results, strict=False)
        ]
        print(json_line(results[-1] | ({"models": each} if len(models) > 1 else {})))
    else:
        for label, metrics in zip([*map(printable, models), "ensemble"], results, strict=False):
            print(f"{label}: {metrics['images']} images  {scores(metrics)}")


def predict(
    model: options.Model,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images, folders, or .txt lists.")
    ],
    top: Annotated[int, Option(min=1, metavar="K", help="How many classes to show.")] = 5,
    json: options.Json = False,
    weights: options.Weights = None,
    names: options.Names = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    device: options.Device = "cpu",
    settings: options.Settings = None,
    imports: options.Imports = None,
) -> None:
    """Print the likeliest classes of images."""
    network = options.open_model(model, weights, settings, imports, names, seed, threads, device)
    _warn_if_untrained(network, weights)
    files = [file for name in inputs for file in _files(name)]
    for start in range(0, len(files), FILES_AT_ONCE):
        for record in network.infer(files[start : start + FILES_AT_ONCE], top):
            found = (f"{printable(p['name'])} {p['score']:.1%}" for p in record["predictions"])
            print(json_line(record) if json else f"{printable(record['file'])}: {', '.join(found)}")


def _location(network: Network) -> str | None:
    return location_of(network._cfg_data) if network._cfg_data else None


def _warn_if_untrained(network: Network, weights: str | None) -> None:
    if network._cfg.path and not weights:
        say(f"warning: {network._cfg.name} has random weights; give --weights, or a checkpoint")


def _files(name: str) -> Iterator[str]:
    path = Path(name)
    with file_errors(name, "read it"):
        path.stat()
        if path.is_dir():
            found = image_files(path)
        elif path.suffix.lower() in LIST_SUFFIXES:
            found = list(_listed(path))
        else:
            found = [name]
    if not found:
        raise Error(f"{printable(name)}: it holds no images")
    yield from found


def _listed(path: Path) -> Iterator[str]:
    folders = [str(path.parent), "", *search_folders(path)]  # the first two keep a path short
    for number, name, _ in list_entries(path):
        file = find(name, folders)
        if file is None:
            raise Error(
                f"{printable(path)}:{number}: there is no file '{printable(name)}', beside the "
                "list or in the working directory"
            )
        yield str(Path(file))
