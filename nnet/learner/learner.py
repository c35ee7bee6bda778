"""What a Network is made of: a graph, its executor, its recipe and the state of its run."""

from __future__ import annotations

import copy
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nnet._support.arrays import (
    Array,
    Shape,
    aligned_empty,
    as_array,
    assign,
    device_context,
    device_of,
    module_of,
    on_host,
)
from nnet._support.errors import Error, Report, located, printable, refuse
from nnet._support.files import PathLike, class_name
from nnet._support.threads import REQUESTED
from nnet._support.undo import undone_on_error
from nnet.backends import Backend, backend_for
from nnet.backends.base import Loss
from nnet.data.dataset import Dataset, data_beside
from nnet.data.survey import channel_moments
from nnet.formats.cfg.learning import frozen_until, own_rates
from nnet.formats.cfg.outline import is_outline
from nnet.formats.cfg.recipe import read_recipe, rescale_schedule
from nnet.formats.cfg.syntax import Cfg
from nnet.formats.checkpoint import Checkpoint, Record, implied_updates
from nnet.ir.operations import image_shape
from nnet.layers import Layer, Parameter
from nnet.models.edits import Edits
from nnet.models.graph import INPUT, Graph
from nnet.models.runner import Executor
from nnet.tasks import classifies, task_for
from nnet.vision.preprocess import Preprocess, Resize, full_scale

PREDICTED_PIXELS = 1 << 19  # at a time, which bounds the memory of a prediction
PREDICTED_IMAGES = 256
PICKLED = (
    "_graph", "_cfg", "_record", "_file", "_has_learned", "_fits_classes", "_names_are_given",
)  # fmt: skip

LayerName = int | str | Layer


class Core:
    """The part of Network that the rest of the package works with."""

    def __init__(self, graph: Graph, cfg: Cfg, record: Record, backend: Backend) -> None:
        self._record = record
        self._adopt(graph, cfg, backend)
        self._has_learned = False  # from weights that were loaded; its own steps count too
        self._fits_classes = False  # to the data, once that is opened
        self._file = Path("network")  # that it was loaded from
        self._names_are_given = False  # by the user, and so not to be replaced by a data set's

    def _adopt(self, graph: Graph, cfg: Cfg, backend: Backend) -> None:
        self._graph, self._cfg = graph, cfg
        self._read_recipe()
        self._classes, self._trainable = self._task.classes, False
        held = frozen_until(cfg, graph)
        self._thaws = {parameter: step for parameter, step in held.items() if step < math.inf}
        for parameter in held:
            parameter.frozen = True
        for parameter, rate in own_rates(cfg, graph).items():
            parameter.rate = rate
        self._executor = Executor(graph, backend)
        self._executor.edits = Edits(graph) if is_outline(cfg) else None

    @contextmanager
    def _unchanged_if_refused(self) -> Iterator[None]:
        """For changes to anything but the values of weights and of the optimizer's state."""
        parts = self, self._record, self._executor.backend, *self._cfg.sections
        try:
            with undone_on_error([*parts, *self._graph.members(), *self.parameters.values()]):
                yield
        except BaseException:
            self._executor.settings_changed()
            raise

    def _set_keys(self, keys: Mapping[str, str], origin: str) -> None:
        """Overrides keys of [net], and all that was read from them."""
        for key, value in keys.items():
            self._cfg.net.override(key, value, origin)
        self._read_recipe()

    def _read_recipe(self) -> None:
        self._recipe = read_recipe(self._cfg, classifies(self._graph, self._cfg))
        with located(self._cfg.name):
            self._task = task_for(self._graph, self._cfg, self._recipe)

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
        self._record.names = None if names is None else [class_name(str(n)) for n in names]
        self._names_are_given = names is not None

    @property
    def step(self) -> int:
        """The updates made so far."""
        return self._record.step

    @property
    def parameters(self) -> dict[str, Parameter]:
        """By names such as "0.convolutional.weight", which start with Darknet's layer number."""
        return self._graph.parameters()

    def _start_step(self, images: Array, targets: ArrayLike, chained: bool = False) -> Loss:
        """The step counts from now on, unless its loss, which is to be read once, is not finite."""
        images, recipe, record = self._scaled(images), self._recipe, self._record
        if not (count := len(images)):
            raise Error("a training step needs at least one image")
        self._check_trainable()
        with device_context(self._reachable(targets)):
            weights = self._task.encode(targets, count)
        rate = self._next_rate()
        if self._awaits_moments:
            self._set_moments(*channel_moments([on_host(images)]))
        for parameter, thaw in self._thaws.items():
            parameter.frozen = record.step + 1 < thaw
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
        (_, height, width, channels), keys = image_shape(self._graph.input_shape), self._recipe.data
        resizing = keys.antialias, self._resize, keys.bicubic, keys.crop_fraction
        return Preprocess(height, width, channels, keys.pixel_range, *resizing)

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
        if not np.isfinite([*mean, *std]).all():
            raise Error("normalize=dataset cannot measure pixels that are not finite")
        for key, values in (("mean", mean), ("std", std)):
            texts = [f"{value:.6g}" for value in values]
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
        self._executor.backend.check_room(4 * images.size, "these images as floats")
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
        self._read_recipe()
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
        buffers, saved = self._executor.buffers, checkpoint.optimizer
        has_shadow = any(name.endswith(".shadow") for name in saved)
        shapes = {name: array.shape for name, array in buffers.state(self._recipe.rule).items()}
        shapes = {name: shape for name, shape in shapes.items() if not name.endswith(".shadow")}
        if has_shadow:
            shapes |= {f"{name}.shadow": p.shape for name, p in buffers.parameters.items()}
        for name, shape in shapes.items():
            if saved and np.shape(saved.get(name, ())) != shape:
                raise Error(f"the checkpoint's optimizer state for {name} is missing or damaged")
        self._record, self._graph.learning = checkpoint.record, checkpoint.learning
        with self._executor.backend.active():
            zeros = self._executor.backend.zeros
            buffers.shadow = zeros(buffers.values.size, np.float32) if has_shadow else None
        if saved:
            for name, array in buffers.state(self._recipe.rule).items():
                assign(array, saved[name])
        buffers.updates = Counter(checkpoint.updates)
        self._executor.parameters_changed()

    def _restart(self) -> None:
        """Keeps the weights, and forgets the run that made them."""
        if self.step:
            self._executor.buffers.forget_momenta()
        forgotten: dict[str, Any] = {"best": None, "best_loss": None, "unimproved": 0}
        forgotten |= {"unvalidated_loss": None}
        self._record = replace(self._record, step=0, seen=0, skipped=[], **forgotten)
        self._executor.parameters_changed()

    def _section(self, layer: LayerName) -> int:
        """The number of a user's name for a layer. One that is used twice means its last use."""
        count = len(self._cfg.layers)
        if isinstance(layer, int | np.integer) and -count <= layer < count:
            return int(layer) % count
        found = [node.section for node in self._graph.nodes if node.layer is layer]
        if not found:
            raise Error(
                f"there is no layer {layer!r}; give a number from 0 to {count - 1}, or a Layer of "
                "this network"
            )
        return found[-1]

    def _node(self, layer: LayerName) -> int:
        """That which gives a layer's output."""
        if isinstance(layer, str) and layer == "input":
            return INPUT
        section = self._section(layer)
        return max(n for n, node in enumerate(self._graph.nodes) if node.section == section)

    def _outputs(self, x: ArrayLike, ends: Sequence[int] = ()) -> list[Array]:
        images, size = self._images(x), self._predicted_at_once
        if 0 < len(images) <= size:
            return self._executor.predict(self._scaled(images), ends)
        parts = [self._outputs(images[n : n + size], ends) for n in range(0, len(images), size)]
        with device_context(images):
            shapes = [(0, *self._graph.shape(n)[1:]) for n in ends or self._graph.outputs]
            empty = [module_of(images).zeros(shape, np.float32) for shape in shapes]
            return [np.concatenate(arrays) for arrays in zip(empty, *parts, strict=True)]

    def _fitted(self, items: Sequence[Any]) -> tuple[Array, Array]:
        """Files or arrays of any size as inputs, and the frame of each."""
        batch, frames, faults = self._fitted_where_possible(items)
        if faults:
            raise faults[min(faults)]
        return batch, frames

    def _fitted_where_possible(self, items: Sequence[Any]) -> tuple[Array, Array, dict[int, Error]]:
        """`_fitted`, and by their places the faults of the items that are left blank."""
        preprocess, shape = self._preprocess, (len(items), *self.input_shape)
        batch = aligned_empty(math.prod(shape), np.float32).reshape(shape)
        frames, faults = np.ones((len(items), 4)), {}
        for place, item in enumerate(items):
            name = printable(item) if isinstance(item, str | os.PathLike) else "an array"
            try:
                image = preprocess.read(item)
                frames[place] = preprocess.frame(image.shape)
                with located(name):
                    preprocess.fill_one(batch[place], image)
            except Error as error:
                batch[place], faults[place] = 0, error
        return batch, frames, faults

    def _from_loader(self, images: Array) -> Array:
        """To a loader, a flat input is one pixel."""
        return images.reshape(len(images), -1) if len(self.input_shape) == 1 else images

    def __getstate__(self) -> dict[str, Any]:
        backend, optimizer = self._executor.backend, self._optimizer_state()
        threads = backend.threads if backend.budget.reason == REQUESTED else None
        return {name: getattr(self, name) for name in PICKLED} | {
            "optimizer": {name: on_host(array) for name, array in optimizer.items()},
            "updates": dict(self._executor.buffers.updates),
            "backend": (backend.device, threads),
            "shows_average": self._executor.buffers.shows_average,
            "forwards": self._executor.forwards,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in PICKLED})
        optimizer, updates = state["optimizer"], state.get("updates")
        updates = implied_updates(optimizer, self.step) if updates is None else updates
        checkpoint = Checkpoint(self._graph, self._record, optimizer, updates)
        self._adopt(self._graph, self._cfg, backend_for(*state["backend"]))
        self._restore(checkpoint)
        self._executor.forwards = state["forwards"]
        self._executor.buffers.shows_average = state["shows_average"]
        self._executor.show_average(True)

    def __copy__(self) -> Self:
        """Two networks cannot share memory."""
        return copy.deepcopy(self)

    def _optimizer_state(self) -> dict[str, Array]:
        return self._executor.buffers.state(self._recipe.rule) if self.step else {}
