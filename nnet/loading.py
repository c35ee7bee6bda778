"""Makes a Network from a cfg or a checkpoint."""

import importlib
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from nnet import random
from nnet.backends import backend_for
from nnet.errors import Error, InputWarning, located, printable
from nnet.files import PathLike, read_names
from nnet.formats.cfg.sections import build_graph
from nnet.formats.cfg.syntax import Cfg
from nnet.formats.checkpoint import (
    Checkpoint,
    Record,
    is_checkpoint,
    read_checkpoint,
)
from nnet.network import Network


def load(
    model: PathLike,
    weights: PathLike | None = None,
    device: str = "cpu",
    seed: int = 0,
    threads: int | None = None,
    *,
    settings: Mapping[str, object] | None = None,
) -> Network:
    """Opens a cfg or a checkpoint. A bare name, such as "net", is a cfg shipped with nnet.

    `weights` is a .weights file or a checkpoint. `settings` overrides keys of the cfg, as the
    command line's --set does; on a checkpoint, either starts it afresh from step 0.
    With `seed=0`, a checkpoint keeps its own.
    """
    backend, seed = backend_for(device, threads), random.check_seed(seed)
    checkpoint = read_checkpoint(model) if is_checkpoint(model) else None
    cfg = stored_cfg(checkpoint, model) if checkpoint else Cfg.read(find_cfg(model))
    for key, value in (settings or {}).items():
        items = value if isinstance(value, list | tuple) else [value]
        cfg.override(key, ",".join(str(int(v) if isinstance(v, bool) else v) for v in items))

    if checkpoint:
        checkpoint.graph.seed = checkpoint.record.seed = seed = seed or checkpoint.record.seed
    if checkpoint and not settings:
        network = Network(checkpoint.graph, cfg, checkpoint.record, backend)
        with located(printable(model)):
            network._restore(checkpoint)
    else:
        network = Network(build_graph(cfg, seed), cfg, Record(seed=seed), backend)
        if not network._recipe.epochs and "epochs" not in cfg.net.replaced:
            network._fit_length(0)
        cfg.report_unread()
        if checkpoint:
            network._load_weights(model)
    network._file = Path(model)
    if weights is not None:
        network._load_weights(weights)
    return network


def load_named(
    model: str,
    weights: str | None,
    names: str | None,
    settings: Mapping[str, str],
    seed: int,
    threads: int | None,
    device: str,
) -> Network:
    """`load`, with the class names of a file."""
    network = load(model, weights, device, seed, threads, settings=settings)
    if names is not None:
        listed = read_names(names)
        if len(listed) > network._classes:
            raise Error(
                f"{printable(names)}: it has {len(listed)} names, but the network has only "
                f"{network._classes} classes"
            )
        network.names = listed
    return network


def import_layers(modules: Iterable[str]) -> None:
    """The modules or .py files that a user has named, which register layers."""
    for module in modules:
        is_file = module.endswith(".py")
        sys.path.append(str(Path(module).resolve().parent if is_file else Path.cwd()))
        try:
            importlib.import_module(Path(module).stem if is_file else module)
        except (ImportError, TypeError, ValueError) as error:
            raise Error(f"--import {printable(module)}: {error}") from error


def stored_cfg(checkpoint: Checkpoint, path: PathLike) -> Cfg:
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # given when it was made
        return Cfg(checkpoint.record.cfg, f"{os.fspath(path)} (its cfg)")


def find_cfg(model: PathLike) -> Path:
    path, package = Path(model), Path(__file__).parent
    if path.suffix.lower() == ".weights":
        raise Error(
            f"{printable(model)}: weights need their cfg; give the cfg, and these as weights"
        )
    # Installed, the cfgs lie in the package; in a checkout, beside it.
    shipped = [folder / "cfg" / f"{path.name}.cfg" for folder in (package, package.parent)]
    bare = os.fspath(model) == path.stem and not os.path.isfile(path)  # noqa: PTH113 (never raises)
    return next(filter(os.path.isfile, shipped if bare else ()), path)
