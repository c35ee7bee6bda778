"""The public Network: an executor, its files and its task."""

from __future__ import annotations

import copy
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
from nnet.engine.refit import carry_over
from nnet.errors import Error, Report, located, printable, refuse, whole_number
from nnet.files import PathLike, write_text
from nnet.formats.cfg.freezing import frozen_until
from nnet.formats.cfg.heads import set_classes
from nnet.formats.cfg.recipe import read_recipe, rescale_schedule
from nnet.formats.cfg.sections import build_graph
from nnet.formats.cfg.syntax import Cfg
from nnet.formats.checkpoint import (
    Checkpoint,
    Record,
    write_checkpoint,
)
from nnet.formats.weights import write_weights
from nnet.images import is_one_image
from nnet.layers import Parameter
from nnet.preprocess import Preprocess, Resize, full_scale
from nnet.tasks import task_for
from nnet.tasks.base import Choice
from nnet.tensor import Array, Shape

PREDICTED_PIXELS = 1 << 19  # at a time, which bounds the memory of a prediction
PREDICTED_IMAGES = 256


class Network:
    """A network with its weights, class names and training recipe. `nnet.load` makes one."""

    def __init__(self, graph: Graph, cfg: Cfg, record: Record, backend: Backend) -> None:
        self._record = record
        self._adopt(graph, cfg, backend)
        self._has_learned = False  # from weights that were loaded; its own steps count too
        self._fits_classes = False  # to the data, once that is opened
        self._file = Path("network")  # that it was loaded from
        self._names_are_given = False  # by the user, and so not to be replaced by a data set's

    def _adopt(self, graph: Graph, cfg: Cfg, backend: Backend) -> None:
        self._graph, self._cfg, self._recipe = graph, cfg, read_recipe(cfg)
        with located(cfg.name):
            self._task = task_for(graph, self._recipe)
        self._classes, self._trainable = self._task.classes, False
        held = frozen_until(cfg, graph)
        self._thaws = {parameter: step for parameter, step in held.items() if step < math.inf}
        for parameter in held:
            parameter.frozen = True
        self._executor = Executor(graph, backend)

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
        """For (N, height, width, channels) images, a classifier's (N, classes) probabilities, or
        all of a detector's boxes: (N, boxes, 5 + classes). Unsigned integers are scaled to 0..1.
        It is a CuPy array if x is."""
        outputs = self.outputs(x)
        with device_context(outputs[0]):
            return self._task.joined(outputs)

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

    def infer(
        self, images: Iterable[PathLike | ArrayLike], top: int = 5, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """For files or arrays of any size, a record each: a classifier's `top` likeliest classes,
        or a detector's boxes that score above `threshold`, which defaults to the cfg's."""
        items: list[Any] = [images] if is_one_image(images) else list(images)
        preprocess, size, records = self._preprocess, self._predicted_at_once, []
        for start in range(0, len(items), size):
            part = items[start : start + size]
            batch = np.empty((len(part), *self.input_shape), np.float32)
            frames = np.empty((len(part), 4))
            for slot, frame, item in zip(batch, frames, part, strict=True):
                image = preprocess.read(item)
                frame[...] = preprocess.frame(image.shape)
                with located(
                    printable(item) if isinstance(item, str | os.PathLike) else "an array"
                ):
                    preprocess.fill_one(slot, image)
            outputs = self._task.of_images(self.predict(batch), frames)
            for item, output in zip(part, outputs, strict=True):
                file = os.fspath(item) if isinstance(item, str | os.PathLike) else None
                found = self._task.record(output, item, self.names, Choice(top, threshold))
                records.append({"file": file, **found})
        return records

    def train_step(self, x: ArrayLike, targets: ArrayLike) -> float:
        """One update with the cfg's optimizer and schedule. Returns the images' mean loss; if that
        is not finite, nothing has changed. Targets are (N,) class numbers or (N, classes) weights;
        for a detector, N arrays of rows: class, x, y, w, h.
        """
        with self._executor.lock:
            return self._start_step(self._images(x), targets)()

    def fit_classes(self, classes: int | Sequence[str]) -> None:
        """Resizes the last layer, or every detection head, to a number of classes or to a list of
        their names. It keeps all else that it has learned, also of classes that it knows by name.
        """
        names = None if isinstance(classes, int | np.integer) else list(map(str, classes))
        count = whole_number("classes", classes if names is None else len(names))
        known = [self.names.index(n) if self.names and n in self.names else -1 for n in names or ()]
        if count != self._classes or (self.names and names and names != self.names):
            set_classes(cfg := copy.deepcopy(self._cfg), count)
            graph = build_graph(cfg, self._record.seed)
            if self._has_learned or self.step:
                carry_over(self._graph, graph, known)
            self._has_learned |= bool(self.step)
            self._adopt(graph, cfg, self._executor.backend)
            self._restart()
            self._record.names = None
        self._record.names = names or self.names

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint (.safetensors), Darknet's .weights, or the .cfg, by the suffix."""
        match Path(path).suffix.lower():
            case ".safetensors":
                keys = self._recipe.data
                preprocess = {
                    "resize": self._resize,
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

    def _start_step(self, images: Array, targets: ArrayLike, chained: bool = False) -> Loss:
        """The step counts from now on, unless its loss, which is to be read once, is not finite."""
        images, recipe, record = self._scaled(images), self._recipe, self._record
        if not (count := len(images)):
            raise Error("a training step needs at least one image")
        self._check_trainable()
        if self._awaits_moments:
            self._set_moments(*channel_moments([on_host(images)]))
        with device_context(self._reachable(targets)):
            weights = self._task.encode(targets, count)
        for parameter, thaw in self._thaws.items():
            parameter.frozen = record.step + 1 < thaw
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
        return Preprocess(height, width, channels, keys.pixel_range, keys.antialias, self._resize)

    @property
    def _resize(self) -> Resize:
        keys = self._recipe.detect
        return "cover" if keys is None else "letterbox" if keys.letterbox else "stretch"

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
        layer = self._graph.normalization
        return layer is not None and layer._awaits_moments

    def _set_moments(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """The cfg gets them too, so they are rounded as it shows them."""
        for key, values in (("mean", mean), ("std", std)):
            texts = [f"{value:.6g}" for value in values]
            if not np.isfinite(values).all():
                raise Error("normalize=dataset cannot measure pixels that are not finite")
            setattr(self._graph.normalization, key, tuple(map(float, texts)))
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
                f"{self._cfg.name}: there is no loss to train on; end it with a head, such as "
                "[softmax]"
            )
        for head in () if self._recipe.detect else heads:
            if (size := math.prod(head.shape)) != self._classes:
                raise Error(
                    f"{self._cfg.layers[head.section].place}: this head has {size} outputs and the "
                    f"last layer {self._classes}; they share their targets, so make them equal"
                )
        self._trainable = True

    def _fit_length(self, images: int) -> None:
        """Fixes the run's length, now that the images in an epoch are known."""
        rescale_schedule(self._cfg, images)
        self._recipe = read_recipe(self._cfg)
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
