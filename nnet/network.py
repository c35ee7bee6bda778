"""The public Network: an executor, its files and its task."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnet import random
from nnet.backends import Backend, backend_for
from nnet.data import open_data
from nnet.data.dataset import BUNDLED
from nnet.engine.executor import Executor
from nnet.engine.graph import Graph
from nnet.errors import Error, InputWarning, located, printable
from nnet.files import PathLike, beside, write_text
from nnet.formats.cfg.recipe import read_recipe, rescale_schedule
from nnet.formats.cfg.sections import build_graph
from nnet.formats.cfg.syntax import Cfg
from nnet.formats.checkpoint import (
    Checkpoint,
    Record,
    copy_parameters,
    read_checkpoint,
    write_checkpoint,
)
from nnet.formats.weights import read_weights, write_weights
from nnet.layers.parameter import Parameter
from nnet.preprocess import Preprocess, as_array, as_image, full_scale, is_one_image
from nnet.tasks import classify
from nnet.tensor import Array, Shape

PREDICTED_PIXELS = 1 << 19  # at a time, which bounds the memory of a prediction
PREDICTED_IMAGES = 256


class Network:
    """A network with its weights, class names and training recipe. `nnet.load` makes one."""

    def __init__(self, graph: Graph, cfg: Cfg, record: Record, backend: Backend) -> None:
        self._graph, self._cfg, self._record = graph, cfg, record
        self._recipe = read_recipe(cfg.net)
        self._executor = Executor(graph, backend)
        self._classes = math.prod(graph.nodes[-1].shape)
        self._trainable = False
        self._file = Path("network")  # that it was loaded from
        self._names_are_given = False  # by the user, and so not to be replaced by a data set's

    @property
    def input_shape(self) -> Shape:
        """(height, width, channels)"""
        return self._graph.input_shape[1:]

    @property
    def names(self) -> list[str] | None:
        """The classes' names, if they are known."""
        return self._record.names

    @names.setter
    def names(self, names: Iterable[str] | None) -> None:
        self._record.names = None if names is None else [str(name) for name in names]
        self._names_are_given = names is not None

    @property
    def step(self) -> int:
        """The updates made so far."""
        return self._record.step

    @property
    def parameters(self) -> dict[str, Parameter]:
        """By names such as "0.convolutional.weight", which start with Darknet's layer number."""
        return self._graph.parameters()

    def predict(self, x: ArrayLike) -> Array:
        """The last layer's output for (N, height, width, channels) images: for a classifier,
        (N, classes) probabilities. Unsigned integers are scaled to 0..1."""
        return self.outputs(x)[-1]

    def outputs(self, x: ArrayLike) -> list[Array]:
        """Like `predict`, for a network with several heads: each one's output, in order."""
        images, size = self._images(x), self._predicted_at_once
        if 0 < len(images) <= size:
            return self._executor.predict(self._scaled(images))
        parts = [
            self.outputs(images[start : start + size]) for start in range(0, len(images), size)
        ]
        empty = [np.zeros((0, *self._graph.shape(n)[1:]), np.float32) for n in self._graph.outputs]
        return [np.concatenate(arrays) for arrays in zip(empty, *parts, strict=True)]

    def infer(self, images: Iterable[PathLike | ArrayLike], top: int = 5) -> list[dict[str, Any]]:
        """For files or arrays of any size, a record each with the `top` likeliest classes."""
        items: list[Any] = [images] if is_one_image(images) else list(images)
        preprocess, size, records = self._preprocess, self._predicted_at_once, []
        for start in range(0, len(items), size):
            part = items[start : start + size]
            batch = np.empty((len(part), *self.input_shape), np.float32)
            for slot, item in zip(batch, part, strict=True):
                image = as_image(item)
                with located(
                    printable(item) if isinstance(item, str | os.PathLike) else "an array"
                ):
                    preprocess.fill_one(slot, image)
            for item, scores in zip(part, self.predict(batch), strict=True):
                file = os.fspath(item) if isinstance(item, str | os.PathLike) else None
                found = classify.predictions(scores.ravel(), self.names, top)
                records.append({"file": file, "predictions": found})
        return records

    def train_step(self, x: ArrayLike, targets: ArrayLike) -> float:
        """One update with the cfg's optimizer and schedule. Returns the images' mean loss; if that
        is not finite, nothing has changed. Targets are (N,) class numbers or (N, classes) weights.
        """
        images, recipe, record = self._scaled(self._images(x)), self._recipe, self._record
        if not len(images):
            raise Error("a training step needs at least one image")
        self._check_trainable()
        weights = classify.encode_targets(
            targets, len(images), self._classes, recipe.label_smoothing
        )
        loss = self._executor.train(
            images, weights, recipe.rule, recipe.subdivisions, record.step, self._next_rate()
        )
        if math.isfinite(loss):
            record.step += 1
            record.seen += len(images)
        return loss

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint (.safetensors), Darknet's .weights, or the .cfg, by the suffix."""
        match Path(path).suffix.lower():
            case ".safetensors":
                preprocess = {"resize": "cover", "pixel_range": self._recipe.pixel_range}
                record = replace(self._record, cfg=self._cfg.text(), preprocess=preprocess)
                state = self._executor.buffers.state(self._recipe.rule) if self.step else {}
                write_checkpoint(path, Checkpoint(self._graph, record, state))
            case ".weights":
                write_weights(path, self._graph, self._record.seen)
            case ".cfg":
                write_text(path, self._cfg.text())
            case _:
                raise Error(
                    f"{printable(path)}: the name must end in .safetensors, .weights or .cfg"
                )

    def __repr__(self) -> str:
        count = sum(parameter._value.size for parameter in self.parameters.values())
        return f"<Network {self._cfg.name}: {count:,} parameters, step {self.step}>"

    @property
    def _predicted_at_once(self) -> int:
        return max(1, min(PREDICTED_IMAGES, PREDICTED_PIXELS // math.prod(self.input_shape[:-1])))

    @property
    def _preprocess(self) -> Preprocess:
        if len(self.input_shape) != 3:
            raise Error(
                f"{self._cfg.net.place}: to read images, [net] needs height, width and channels"
            )
        height, width, channels = self.input_shape
        return Preprocess(height, width, channels, self._recipe.pixel_range)

    @property
    def _cfg_data(self) -> PathLike | None:
        """The data that the cfg names."""
        name = self._recipe.data
        return name if name is None or name in BUNDLED else beside(name, self._cfg.path)

    def _images(self, x: ArrayLike) -> Array:
        images = as_array(x)
        if images.shape[1:] != self.input_shape:
            expected = ", ".join(map(str, self.input_shape))
            raise Error(f"expected images of shape (N, {expected}), not {images.shape}")
        return images

    def _scaled(self, images: Array) -> Array:
        scale = full_scale(images.dtype, self._recipe.pixel_range)
        return images if scale == 1 else np.divide(images, scale, dtype=np.float32)

    def _check_trainable(self) -> None:
        if self._trainable:
            return
        heads = [self._graph.nodes[number] for number in self._graph.heads]
        if not heads:
            raise Error(
                f"{self._cfg.name}: there is no loss to train on; end it with [softmax] or [cost]"
            )
        for head in heads:
            if (size := math.prod(head.shape)) != self._classes:
                raise Error(
                    f"{self._cfg.layers[head.section].place}: this head has {size} outputs and the "
                    f"last layer {self._classes}; they share their targets, so make them equal"
                )
        self._trainable = True

    def _fit_length(self, images: int) -> None:
        """Fixes the run's length, now that the size of the training data is known."""
        rescale_schedule(self._cfg.net, images)
        self._recipe = read_recipe(self._cfg.net)
        self._record.length, self._record.images = self._recipe.length(images), images

    def _next_rate(self) -> float:
        recipe, record = self._recipe, self._record
        length = recipe.max_batches or record.length
        if not length and recipe.schedule.needs_length:
            if not recipe.epochs or self._cfg_data is None:
                raise Error(
                    f"{self._cfg.net.place}: policy={recipe.schedule.policy} needs the run's "
                    "length; add max_batches=, or epochs= and data="
                )
            self._fit_length(len(open_data(self._cfg_data).train))
            length = record.length
        return self._recipe.schedule.rate(record.step + 1, length, record.seed)

    def _load_weights(self, path: PathLike) -> None:
        if _is_checkpoint(path):
            checkpoint = read_checkpoint(path)
            with located(printable(path)):
                copy_parameters(checkpoint.graph, self._graph)
            self._record.names, self._record.data = checkpoint.record.names, checkpoint.record.data
        else:
            read_weights(path, self._graph)
        self._restart()

    def _restore(self, checkpoint: Checkpoint) -> None:
        """Takes up the step and the optimizer state of a checkpoint of this network."""
        self._record = checkpoint.record
        for name, array in self._executor.buffers.state(self._recipe.rule).items():
            if checkpoint.optimizer:
                if np.shape(checkpoint.optimizer.get(name, ())) != array.shape:
                    raise Error(
                        f"the checkpoint's optimizer state for {name} is missing or damaged"
                    )
                array[...] = checkpoint.optimizer[name]
        self._executor.parameters_changed()

    def _restart(self) -> None:
        """Keeps the weights, and forgets the run that made them."""
        if self.step:
            self._executor.buffers.velocity[:] = self._executor.buffers.energy[:] = 0
        self._record = replace(self._record, step=0, seen=0, best=None)
        self._executor.parameters_changed()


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
    checkpoint = read_checkpoint(model) if _is_checkpoint(model) else None
    cfg = _stored_cfg(checkpoint, model) if checkpoint else Cfg.read(_find_cfg(model))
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


def _is_checkpoint(path: PathLike) -> bool:
    return Path(path).suffix.lower() == ".safetensors"


def _stored_cfg(checkpoint: Checkpoint, path: PathLike) -> Cfg:
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # given when it was made
        return Cfg(checkpoint.record.cfg, f"{os.fspath(path)} (its cfg)")


def _find_cfg(model: PathLike) -> Path:
    path, package = Path(model), Path(__file__).parent
    if path.suffix.lower() == ".weights":
        raise Error(
            f"{printable(model)}: weights need their cfg; give the cfg, and these as weights"
        )
    # Installed, the cfgs lie in the package; in a checkout, beside it.
    shipped = [folder / "cfg" / f"{path.name}.cfg" for folder in (package, package.parent)]
    bare = os.fspath(model) == path.stem and not os.path.isfile(path)  # noqa: PTH113 (never raises)
    return next(filter(os.path.isfile, shipped if bare else ()), path)
