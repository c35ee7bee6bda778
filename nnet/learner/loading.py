"""Makes a Network from a cfg or a checkpoint."""

import importlib
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nnet._support import random
from nnet._support.errors import Error, InputWarning, check_type, located, printable, warn
from nnet._support.files import PathLike, check_path, read_names
from nnet.backends import Backend, backend_for
from nnet.formats.cfg.heads import set_classes
from nnet.formats.cfg.outline import is_outline, settle
from nnet.formats.cfg.sections import build_graph
from nnet.formats.cfg.syntax import Cfg
from nnet.formats.checkpoint import (
    Checkpoint,
    Record,
    copy_parameters,
    is_checkpoint,
    read_checkpoint,
)
from nnet.formats.resnet import ResNet, is_resnet, open_resnet
from nnet.formats.weights import classes_in, read_weights
from nnet.models.graph import Graph
from nnet.network import Network
from nnet.vision.images import IMAGE_SUFFIXES
from nnet.vision.video import VIDEO_SUFFIXES

FOREIGN_FILES = {
    ".onnx": "an ONNX file, for other runtimes",
    **dict.fromkeys((".pt", ".pth", ".ckpt"), "a file of PyTorch's"),
    **dict.fromkeys((".h5", ".keras", ".pb", ".tflite"), "a file of TensorFlow's"),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), "a pickle"),
    **dict.fromkeys((".zip", ".gz", ".tar"), "an archive"),
    **dict.fromkeys((".npy", ".npz"), "a file of arrays"),
    **dict.fromkeys(IMAGE_SUFFIXES, "an image"),
    **dict.fromkeys(VIDEO_SUFFIXES, "a video"),
}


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

    `weights` is a .weights file, a checkpoint, or a ResNet from PyTorch: a safetensors file or
    "hf:OWNER/NAME". `settings` overrides keys of the cfg, as the command line's --set does. On a
    checkpoint, either starts it afresh from step 0. With `seed=0`, a checkpoint keeps its own.
    """
    return Request(model, weights, settings or {}, seed, threads, device).load()


@dataclass(frozen=True)
class Request:
    """`load`'s arguments, and those that only commands and `train` have. With `fit_classes`, the
    cfg and the weights may be for any classes, since the data's will replace them."""

    model: PathLike
    weights: PathLike | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    seed: int = 0
    threads: int | None = None
    device: str = "cpu"
    names: PathLike | None = None
    fit_classes: bool = False
    any_backbone: bool = False

    def load(self) -> Network:
        check_path("the model", self.model)
        check_path("weights", "" if self.weights is None else self.weights)
        if self.weights and not is_resnet(self.weights):
            _refuse_foreign(self.weights)
        resnet = open_resnet(self.weights) if self.weights and is_resnet(self.weights) else None
        network = self._without_weights(resnet)
        network._file, network._fits_classes = Path(self.model), self.fit_classes
        if resnet:
            if self.fit_classes and resnet.classes:
                network.fit_classes(resnet.classes)
            resnet.fill(network._graph)
            network._has_learned = True
            network._restart()
        elif self.weights is not None:
            self._load_weights(network, self.weights)
        if self.names is not None:
            listed = read_names(self.names)
            if self.fit_classes and len(listed) != network._classes:
                network.fit_classes(listed)
            if len(listed) > network._classes:
                raise Error(
                    f"{printable(self.names)}: it has {len(listed)} names, but the network has "
                    f"only {network._classes} classes"
                )
            network.names = listed
        return network

    def _without_weights(self, resnet: ResNet | None) -> Network:
        model, seed = self.model, random.check_seed(self.seed)
        backend = backend_for(self.device, self.threads)
        checkpoint = read_checkpoint(model) if is_checkpoint(model) else None
        cfg = stored_cfg(checkpoint, model) if checkpoint else Cfg.read(find_cfg(model))
        apply_settings(cfg, self.settings)
        if resnet:
            resnet.set_preprocessing(cfg.net)

        if checkpoint:
            checkpoint.graph.seed = checkpoint.record.seed = seed = seed or checkpoint.record.seed
        if checkpoint and not (self.settings or resnet):
            network = Network(checkpoint.graph, cfg, checkpoint.record, backend)
            network._has_learned = True
            with located(printable(model)):
                network._restore(checkpoint)
            return network
        if checkpoint and is_outline(cfg):
            settle(cfg)
            graph = checkpoint.graph
            if cfg.net.is_overridden("freeze"):
                graph.learning = {name: (False, rate) for name, (_, rate) in graph.learning.items()}
        else:
            if self.fit_classes:
                set_classes(cfg, None)
            graph = build_graph(cfg, seed)
        network = new_network(graph, cfg, Record(seed=seed), backend)
        if checkpoint:
            self._load_weights(network, model)
        return network

    def _load_weights(self, network: Network, path: PathLike) -> None:
        if is_checkpoint(path):
            self._copy(read_checkpoint(path), network, path)
        else:
            if self.fit_classes:
                network.fit_classes(classes_in(path, network._graph))
            read_weights(path, network._graph, self.any_backbone)
            if (beside := Path(path).with_suffix(".names")).is_file():  # as a run leaves them
                names = read_names(beside)
                numbers = list(map(str, range(network._classes)))
                is_named = len(names) == len(numbers) and names != numbers
                network._record.names = names if is_named else None
            if network._awaits_moments:
                warn(
                    f"{network._cfg.name}: normalize=dataset has no mean= and std= for these "
                    "weights; their run's final.cfg has them"
                )
        network._has_learned = True
        network._restart()

    def _copy(self, checkpoint: Checkpoint, network: Network, path: PathLike) -> None:
        theirs = checkpoint.graph
        if self.fit_classes:
            network.fit_classes(theirs.classes)
        elif theirs.classes != network._classes:
            raise Error(
                f"{printable(path)}: it does not fit this network, having {theirs.classes} classes "
                f"and not {network._classes}; `nnet train --fit-classes` can take it"
            )
        with located(printable(path)):
            copy_parameters(theirs, network._graph)
        record = network._record
        record.names, record.data = checkpoint.record.names, checkpoint.record.data
        record.fingerprints = checkpoint.record.fingerprints
        if theirs.normalization and network._awaits_moments:
            network._set_moments(theirs.normalization.mean, theirs.normalization.std)
        if repr(theirs.normalization) != repr(network._graph.normalization):
            warn(f"{printable(path)}: it was trained with another normalize=, mean= or std=")
        trained_range = checkpoint.record.preprocess.get("pixel_range")
        is_deliberate = network._cfg.net.is_overridden("pixel_range")
        if trained_range != network._recipe.data.pixel_range and not is_deliberate:
            warn(
                f"{printable(path)}: it was trained with pixel_range={trained_range or 'unset'}, "
                "and the cfg has another"
            )


def apply_settings(cfg: Cfg, settings: Mapping[str, object]) -> None:
    check_type("settings", settings, Mapping, "a dict of cfg keys")
    for key, value in settings.items():
        items = value if isinstance(value, list | tuple) else [value]
        cfg.override(str(key), ",".join(str(int(v) if isinstance(v, bool) else v) for v in items))


def new_network(graph: Graph, cfg: Cfg, record: Record, backend: Backend) -> Network:
    network = Network(graph, cfg, record, backend)
    if not network._recipe.epochs and "epochs" not in cfg.net.replaced:
        network._fit_length(0)
    cfg.report_unread()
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
        cfg = Cfg(checkpoint.record.cfg, f"{os.fspath(path)} (its cfg)")
    if max(node.section for node in checkpoint.graph.nodes) >= len(cfg.layers):
        raise Error(f"{printable(path)}: this checkpoint is damaged (its cfg lacks some layers)")
    return cfg


def _refuse_foreign(path: PathLike) -> None:
    if kind := FOREIGN_FILES.get(Path(path).suffix.lower()):
        raise Error(
            f"{printable(path)}: this is {kind}, which nnet does not open as a model or as "
            "weights; give a cfg, a .safetensors checkpoint or Darknet's .weights"
        )


def find_cfg(model: PathLike) -> Path:
    path, package = Path(model), Path(__file__).parents[1]
    if path.suffix.lower() == ".weights":
        raise Error(
            f"{printable(model)}: weights need their cfg; give the cfg, and these as weights"
        )
    _refuse_foreign(path)
    # Installed, the cfgs lie in the package; in a checkout, beside it.
    shipped = [folder / "cfg" / f"{path.name}.cfg" for folder in (package, package.parent)]
    bare = os.fspath(model) == path.stem and not os.path.isfile(path)  # noqa: PTH113 (never raises)
    return next(filter(os.path.isfile, shipped if bare else ()), path)
