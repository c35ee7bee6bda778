"""The public Network: an executor, its files and its task."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnet.arrays import as_array, assign, device_context, device_of, module_of, on_host
from nnet.backends import Backend
from nnet.backends.base import Loss
from nnet.data.dataset import Dataset, data_beside
from nnet.data.survey import channel_moments
from nnet.engine.executor import Executor
from nnet.engine.graph import Graph
from nnet.errors import Error, Report, located, printable, refuse, warn
from nnet.files import PathLike, write_text
from nnet.formats.cfg.recipe import read_recipe, rescale_schedule
from nnet.formats.cfg.syntax import Cfg
from nnet.formats.checkpoint import (
    Checkpoint,
    Record,
    copy_parameters,
    is_checkpoint,
    read_checkpoint,
    write_checkpoint,
)
from nnet.formats.weights import read_weights, write_weights
from nnet.images import is_one_image
from nnet.layers import Parameter, Standardize
from nnet.preprocess import Preprocess, full_scale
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
        (N, classes) probabilities. Unsigned integers are scaled to 0..1.
        It is a CuPy array if x is."""
        return self.outputs(x)[-1]

    def outputs(self, x: ArrayLike) -> list[Array]:
        """Like `predict`, for a network with several heads: each one's output, in order."""
        images, size = self._images(x), self._predicted_at_once
        if 0 < len(images) <= size:
            return self._executor.predict(self._scaled(images))
        parts = [
            self.outputs(images[start : start + size]) for start in range(0, len(images), size)
        ]
        with device_context(images):
            shapes = [(0, *self._graph.shape(n)[1:]) for n in self._graph.outputs]
            empty = [module_of(images).zeros(shape, np.float32) for shape in shapes]
            return [np.concatenate(arrays) for arrays in zip(empty, *parts, strict=True)]

    def infer(self, images: Iterable[PathLike | ArrayLike], top: int = 5) -> list[dict[str, Any]]:
        """For files or arrays of any size, a record each with the `top` likeliest classes."""
        items: list[Any] = [images] if is_one_image(images) else list(images)
        preprocess, size, records = self._preprocess, self._predicted_at_once, []
        for start in range(0, len(items), size):
            part = items[start : start + size]
            batch = np.empty((len(part), *self.input_shape), np.float32)
            for slot, item in zip(batch, part, strict=True):
                image = preprocess.read(item)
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
        with self._executor.lock:
            return self._start_step(x, targets)()

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint (.safetensors), Darknet's .weights, or the .cfg, by the suffix."""
        match Path(path).suffix.lower():
            case ".safetensors":
                keys = self._recipe.data
                preprocess = {
                    "resize": "cover",
                    "antialias": keys.antialias,
                    "pixel_range": keys.pixel_range,
                }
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

    def _start_step(self, x: ArrayLike, targets: ArrayLike, chained: bool = False) -> Loss:
        """The step counts from now on, unless its loss, which is to be read once, is not finite."""
        images, recipe, record = self._scaled(self._images(x)), self._recipe, self._record
        if not (count := len(images)):
            raise Error("a training step needs at least one image")
        self._check_trainable()
        if self._awaits_moments:
            self._set_moments(*channel_moments([on_host(images)]))
        with device_context(self._reachable(targets)):
            weights = classify.encode_targets(targets, count, self._classes, recipe.label_smoothing)
        rate = self._next_rate()
        pending = self._executor.start_training(
            images, weights, recipe.rule, recipe.subdivisions, record.step, rate, chained
        )
        count = self._executor.team.batch if self._executor.team else count
        record.step, record.seen = record.step + 1, record.seen + count

        def read() -> float:
            if not math.isfinite(loss := pending()):
                record.step, record.seen = record.step - 1, record.seen - count
            return loss

        return read

    @property
    def _predicted_at_once(self) -> int:
        return max(1, min(PREDICTED_IMAGES, PREDICTED_PIXELS // math.prod(self.input_shape[:-1])))

    @property
    def _preprocess(self) -> Preprocess:
        if len(self.input_shape) != 3:
            raise Error(
                f"{self._cfg.net.place}: to read images, [net] needs height, width and channels"
            )
        (height, width, channels), keys = self.input_shape, self._recipe.data
        return Preprocess(height, width, channels, keys.pixel_range, keys.antialias)

    @property
    def _cfg_data(self) -> PathLike | None:
        """The data that the cfg names."""
        name = self._recipe.data.location
        return name and data_beside(name, self._cfg.path)

    def _open_data(
        self, location: PathLike, names: Sequence[str] | None, report: Report = refuse
    ) -> Dataset:
        return self._recipe.data.open(location, names, self.input_shape, report)

    @property
    def _awaits_moments(self) -> bool:
        """Whether it has normalize=dataset, and has seen no data yet."""
        layer = _normalization(self._graph)
        return layer is not None and layer._awaits_moments

    def _set_moments(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """The cfg gets them too, so they are rounded as it shows them."""
        for key, values in (("mean", mean), ("std", std)):
            texts = [f"{value:.6g}" for value in values]
            if not np.isfinite(values).all():
                raise Error("normalize=dataset cannot measure pixels that are not finite")
            setattr(_normalization(self._graph), key, tuple(map(float, texts)))
            self._cfg.net.override(key, ",".join(texts) or None, "the data's moments")
        self._executor.settings_changed()

    def _reachable(self, values: ArrayLike) -> ArrayLike:
        theirs, ours = device_of(values), self._executor.backend.device
        if theirs not in ("cpu", ours):
            raise Error(
                f"this array is on {theirs}, and the network on {ours}; load the network with "
                f"device='{theirs}', or pass array.get()"
            )
        return values

    def _images(self, x: ArrayLike) -> Array:
        images = as_array(self._reachable(x))
        if images.shape[1:] != self.input_shape:
            expected = ", ".join(map(str, self.input_shape))
            raise Error(f"expected images of shape (N, {expected}), not {images.shape}")
        return images

    def _scaled(self, images: Array) -> Array:
        scale = full_scale(images.dtype, self._recipe.data.pixel_range)
        if scale == 1:
            return images
        with device_context(images):
            return np.divide(images, np.float32(scale), dtype=np.float32)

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
        """Fixes the run's length, now that the images in an epoch are known."""
        rescale_schedule(self._cfg.net, images)
        self._recipe = read_recipe(self._cfg.net)
        self._record.length = self._recipe.length(images)

    def _next_rate(self) -> float:
        recipe, record = self._recipe, self._record
        length = recipe.max_batches or record.length
        if not length and recipe.schedule.needs_length:
            if not recipe.epochs or self._cfg_data is None:
                raise Error(
                    f"{self._cfg.net.place}: policy={recipe.schedule.policy} needs the run's "
                    "length; add max_batches=, or epochs= and data="
                )
            self._fit_length(len(self._open_data(self._cfg_data, None).train))
            length = record.length
        return self._recipe.schedule.rate(record.step + 1, length, record.seed)

    def _load_weights(self, path: PathLike) -> None:
        if is_checkpoint(path):
            checkpoint = read_checkpoint(path)
            with located(printable(path)):
                copy_parameters(checkpoint.graph, self._graph)
            self._record.names, self._record.data = checkpoint.record.names, checkpoint.record.data
            self._record.fingerprints = checkpoint.record.fingerprints
            theirs = _normalization(checkpoint.graph)
            if theirs and self._awaits_moments:
                self._set_moments(theirs.mean, theirs.std)
            if repr(theirs) != repr(_normalization(self._graph)):
                warn(f"{printable(path)}: it was trained with another normalize=, mean= or std=")
        else:
            read_weights(path, self._graph)
            if self._awaits_moments:
                warn(
                    f"{self._cfg.name}: normalize=dataset has no mean= and std= for these weights; "
                    "their run's final.cfg has them"
                )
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
                assign(array, checkpoint.optimizer[name])
        self._executor.parameters_changed()

    def _restart(self) -> None:
        """Keeps the weights, and forgets the run that made them."""
        if self.step:
            self._executor.buffers.forget_momenta()
        self._record = replace(self._record, step=0, seen=0, best=None, skipped=[])
        self._executor.parameters_changed()


def _normalization(graph: Graph) -> Standardize | None:
    first = graph.nodes[0].layer
    return first if isinstance(first, Standardize) else None
