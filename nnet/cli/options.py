"""The options that several commands share."""

import importlib
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nnet.errors import Error, printable
from nnet.files import read_names
from nnet.loading import load
from nnet.network import Network

Model = Annotated[
    str, Argument(metavar="MODEL", help="A cfg, a shipped cfg's name, or a checkpoint.")
]
Data = Annotated[str | None, Option(metavar="D", help="A data set's name, file or folder.")]
Weights = Annotated[str | None, Option(metavar="W", help="A .weights file or a checkpoint.")]
Names = Annotated[str | None, Option(metavar="FILE", help="Class names, one on each line.")]
Seed = Annotated[int, Option(metavar="N", help="For initial weights, order and augmentation.")]
Threads = Annotated[int | None, Option(metavar="N", help="Default: the cores that may be used.")]
Device = Annotated[str, Option(metavar="cpu|cuda[:N]", help="Where to compute.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a [net] key or LAYER.KEY. Repeatable."),
]
Imports = Annotated[
    list[str] | None,
    Option("--import", metavar="MODULE", help="Import a module that registers layers. Repeatable."),
]


def open_model(
    model: str,
    weights: str | None,
    settings: list[str] | None,
    imports: list[str] | None,
    names: str | None = None,
    seed: int = 0,
    threads: int | None = None,
    device: str = "cpu",
) -> Network:
    for module in imports or ():
        is_file = module.endswith(".py")
        sys.path.append(str(Path(module).resolve().parent if is_file else Path.cwd()))
        try:
            importlib.import_module(Path(module).stem if is_file else module)
        except (ImportError, TypeError, ValueError) as error:
            raise Error(f"--import {printable(module)}: {error}") from error
    pairs = {key: value for key, _, value in (setting.partition("=") for setting in settings or ())}
    network = load(model, weights, device, seed, threads, settings=pairs)
    if names is not None:
        listed = read_names(names)
        if len(listed) > network._classes:
            raise Error(
                f"{printable(names)}: it has {len(listed)} names, but the network has only "
                f"{network._classes} classes"
            )
        network.names = listed
    return network
