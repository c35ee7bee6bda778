"""Makes a learner from a cfg or a checkpoint."""

import importlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nnet._support import random
from nnet._support.errors import Error, located, printable, warn
from nnet._support.files import PathLike, check_path, read_names
from nnet._support.parsers import positive
from nnet.backends import backend_for
from nnet.formats.cfg.heads import set_classes
from nnet.formats.cfg.overrides import apply_overrides, follow_freezing
from nnet.formats.cfg.sections import build_graph
from nnet.formats.cfg.shipped import editions_of, shipped_cfg
from nnet.formats.cfg.text import read_cfg
from nnet.formats.checkpoint import (
    Checkpoint,
    copy_parameters,
    is_checkpoint,
    read_checkpoint,
    settings_in,
)
from nnet.formats.hub import CONFIG, HUB, is_published
from nnet.formats.resnet import ResNet, is_resnet, open_resnet
from nnet.formats.weights import classes_in, read_weights
from nnet.learner.classes import fit_classes
from nnet.learner.learner import Learner, new_learner
from nnet.learner.pretrained import FAMILY_RATE, await_data, awaits_data, load_pretrained
from nnet.learner.resizing import with_size
from nnet.learner.saving import restore
from nnet.vision.formats import IMAGE_SUFFIXES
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


# A checkpoint's graph has settled these.
NORMALIZATION_KEYS = "normalize", "mean", "std"


@dataclass(frozen=True)
class Request:
    """The arguments of nnet.load, and those that only commands and nnet.train have."""

    model: PathLike
    weights: PathLike | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    seed: int = 0
    threads: int | None = None
    device: str = "cpu"
    names: PathLike | None = None
    fit_classes: bool = False  # the cfg and the weights may be for other classes than the data's
    any_backbone: bool = False  # the weights may end after any layer, whatever their name
    searched: Sequence[str] = ()  # those of the settings that came from --space
    precision: str | None = None  # for all uses
    training_precision: str | None = None
    edition: int = 0  # of a shipped cfg
    slim: bool = False  # nothing will need a checkpoint's optimizer state

    def load(self) -> Learner:
        check_path("the model", self.model)
        check_path("weights", "" if self.weights is None else self.weights)
        if self.weights and not is_resnet(self.weights):
            _refuse_foreign(self.weights)
        resnet = open_resnet(self.weights) if self.weights and is_resnet(self.weights) else None
        learner = self._without_weights(resnet)
        learner.use_precision(self.training_precision or self.precision, self.precision)
        learner.file, learner.fits_classes = Path(self.model), self.fit_classes
        if is_published(self.model):  # its name goes into that of a run's folder
            learner.file = Path(learner.file.absolute().name.removeprefix(HUB).partition("@")[0])
        if resnet:
            if self.fit_classes and resnet.classes:
                fit_classes(learner, resnet.classes)
            resnet.fill(learner.model.graph)
            learner.model.has_learned = True
            learner.restart()
        elif self.weights is not None:
            self._load_weights(learner, self.weights)
        if self.names is not None:
            self._load_names(learner, self.names)
        return learner

    def _without_weights(self, resnet: ResNet | None) -> Learner:
        model, seed = self.model, random.check_seed(self.seed)
        backend = backend_for(self.device, self.threads)
        if is_published(model):
            if self.weights is not None:
                raise Error(
                    f"{printable(model)} has its own weights; to start from a checkpoint, "
                    "give that as the model"
                )
            return load_pretrained(os.fspath(model), self.settings, self.searched, backend, seed)
        slim = self.slim or bool(self.settings) or self.weights is not None  # these start afresh
        checkpoint = read_checkpoint(model, slim) if is_checkpoint(model) else None
        settings = settings_in(checkpoint, model) if checkpoint else read_cfg(find_cfg(model))
        pretrained = None
        if checkpoint and awaits_data(settings) and not checkpoint.record.step:
            shape = checkpoint.graph.input_shape[1:]
            pretrained = await_data(settings, shape, self.settings, self.searched)
        else:
            settings.net.asked |= {FAMILY_RATE} if checkpoint else set()
            apply_overrides(settings, self.settings, self.searched)
            follow_freezing(settings)
        settings = editions_of(settings)[self.edition] if self.edition else settings
        if resnet:
            resnet.set_preprocessing(settings.net)

        if checkpoint:
            checkpoint.graph.seed = checkpoint.record.seed = seed = seed or checkpoint.record.seed
        if checkpoint and not (self.settings or resnet):
            learner = Learner(checkpoint.graph, settings, backend, checkpoint.task)
            learner.model.has_learned, learner.pretrained = True, pretrained
            with located(printable(model)):
                restore(learner, checkpoint)
            return learner
        if checkpoint and settings.text is None:
            net, graph = settings.net, checkpoint.graph
            net.asked.update(key for key in NORMALIZATION_KEYS if not net.is_overridden(key))
            if net.is_overridden("freeze"):
                graph.learning = {name: (False, rate) for name, (_, rate) in graph.learning.items()}
            if net.is_overridden("height") or net.is_overridden("width"):
                sides = zip(("height", "width"), (*graph.input_shape[1:], 0), strict=False)
                graph = graph.resized(*(net.get(key, positive, side) for key, side in sides))
                settings = with_size(settings, graph)
        else:
            if self.fit_classes:
                set_classes(settings, None)
            graph = build_graph(settings, seed)
        learner = new_learner(graph, settings, backend)
        learner.pretrained = pretrained
        if checkpoint:
            self._load_weights(learner, model)
        return learner

    def _load_weights(self, learner: Learner, path: PathLike) -> None:
        if is_checkpoint(path):
            self._copy_checkpoint(read_checkpoint(path, slim=True), learner, path)
        else:
            if self.fit_classes:
                fit_classes(learner, classes_in(path, learner.model.graph))
            read_weights(path, learner.model.graph, self.any_backbone)
            if (beside := Path(path).with_suffix(".names")).is_file():  # as a run leaves them
                names = read_names(beside)
                numbers = list(map(str, range(learner.task.classes)))
                is_named = len(names) == len(numbers) and names != numbers
                learner.model.names = names if is_named else None
            if learner.model.awaits_moments:
                warn(
                    f"{learner.settings.name}: normalize=dataset has no mean= and std= for these "
                    "weights; their run's final.cfg has them"
                )
        learner.model.has_learned = True
        learner.restart()

    def _copy_checkpoint(self, checkpoint: Checkpoint, learner: Learner, path: PathLike) -> None:
        theirs = checkpoint.graph
        if self.fit_classes:
            fit_classes(learner, theirs.classes)
        model, state = learner.model, learner.state
        if theirs.classes != model.classes:
            raise Error(
                f"{printable(path)}: it does not fit this network, having {theirs.classes} classes "
                f"and not {model.classes}; `nnet train --fit-classes` can take it"
            )
        with located(printable(path)):
            copy_parameters(theirs, model.graph)
        model.names = checkpoint.names
        state.data, state.fingerprints = checkpoint.record.data, checkpoint.record.fingerprints
        if theirs.normalization and model.awaits_moments:
            model.set_moments(theirs.normalization.mean, theirs.normalization.std)
        if repr(theirs.normalization) != repr(model.graph.normalization):
            warn(f"{printable(path)}: it was trained with another normalize=, mean= or std=")
        trained_range = checkpoint.preprocess.get("pixel_range")
        is_deliberate = learner.settings.net.is_overridden("pixel_range")
        if trained_range != model.preprocess.pixel_range and not is_deliberate:
            warn(
                f"{printable(path)}: it was trained with pixel_range={trained_range or 'unset'}, "
                "and the cfg has another"
            )

    def _load_names(self, learner: Learner, path: PathLike) -> None:
        names = read_names(path)
        if self.fit_classes and not learner.pretrained and len(names) != learner.task.classes:
            fit_classes(learner, names)
        if len(names) > learner.task.classes and not (learner.pretrained or learner.follows_data):
            raise Error(
                f"{printable(path)}: it has {len(names)} names, but the network has only "
                f"{learner.task.classes} classes"
            )
        learner.model.give_names(names)


def import_layers(modules: Iterable[str]) -> None:
    """Imports the modules or .py files that a user has named, which register layers."""
    for module in modules:
        is_file = module.endswith(".py")
        sys.path.append(str(Path(module).resolve().parent if is_file else Path.cwd()))
        try:
            importlib.import_module(Path(module).stem if is_file else module)
        except (ImportError, TypeError, ValueError) as error:
            raise Error(f"--import {printable(module)}: {error}") from error


def _refuse_foreign(path: PathLike) -> None:
    if kind := FOREIGN_FILES.get(Path(path).suffix.lower()):
        raise Error(
            f"{printable(path)}: this is {kind}, which nnet does not open as a model or as "
            "weights; give a cfg, a .safetensors checkpoint or Darknet's .weights"
        )


def find_cfg(model: PathLike) -> Path:
    path = Path(model)
    if path.suffix.lower() == ".weights":
        raise Error(
            f"{printable(model)}: weights need their cfg; give the cfg, and these as weights"
        )
    _refuse_foreign(path)
    if path.name == CONFIG:
        raise Error(f"{printable(model)}: give the folder that holds this file as the model")
    if os.path.isdir(path) and not shipped_cfg(os.fspath(model)):  # noqa: PTH112 (never raises)
        raise Error(
            f"{printable(model)}: a folder is a model only if it has a config.json; name a "
            "cfg or a checkpoint in it"
        )
    bare = os.fspath(model) == path.stem and not os.path.isfile(path)  # noqa: PTH113 (never raises)
    return (shipped_cfg(path.name) if bare else None) or path
