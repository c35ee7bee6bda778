"""The public Network."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnet._support.arrays import Array, assign, device_context, on_host
from nnet._support.errors import DamagedImage, Error, printable, real_number, warn, whole_number
from nnet._support.files import PathLike, check_path, class_name, write_text
from nnet.data.damage import Damage
from nnet.data.survey import channel_moments
from nnet.formats.cfg.heads import set_classes
from nnet.formats.cfg.outline import is_outline
from nnet.formats.cfg.sections import build_graph
from nnet.formats.checkpoint import Checkpoint, write_checkpoint
from nnet.formats.onnx import write_onnx
from nnet.formats.weights import write_weights
from nnet.layers import Parameter, checks
from nnet.learner.learner import Core, LayerName
from nnet.models.passes import Form, Pass
from nnet.models.refit import carry_over, resized
from nnet.models.summary import layer_table
from nnet.tasks.base import Choice
from nnet.vision.images import is_one_image


class Network(Core):
    """A network with its weights, class names and training recipe. `nnet.load` and `nnet.build`
    make one. It can be copied and pickled.

    Where a method takes layers, each is its number in the layer table, which may count from the
    end, or a Layer that the network was built from.
    """

    def predict(self, x: ArrayLike, layer: LayerName | None = None) -> Array:
        """For (N, height, width, channels) images, a classifier's (N, classes) probabilities, or
        all of a detector's boxes: (N, boxes, 5 + classes); or else the output of `layer`.

        Unsigned integers are scaled to 0..1. The result is a CuPy array if x is.
        """
        if layer is not None:
            return self._outputs(x, [self._node(layer)])[0]
        outputs = self._outputs(x)
        with device_context(outputs[0]):
            return self._task.joined(outputs)

    def outputs(self, x: ArrayLike) -> list[Array]:
        """Like `predict`, for a network with several heads: each one's output, in order."""
        return self._outputs(x)

    def forward(
        self,
        x: ArrayLike,
        training: bool = True,
        to: LayerName | Sequence[LayerName] | None = None,
        keep: Iterable[LayerName] = (),
    ) -> Pass:
        """A pass to the network's output, or `to` some layers, that can then go backward.

        It keeps the output and the gradient of each layer in `keep`, where "input" is x as floats.
        In training, dropout is on, and batch norm uses the batch and moves its running statistics.
        """
        images = self._scaled(self._images(x))
        if not len(images):
            raise Error("a forward pass needs at least one image")
        ends, form = self._ends(to)
        kept = {layer: self._node(layer) for layer in _listed(keep)}
        if self._awaits_moments and training:
            self._set_moments(*channel_moments([on_host(images)]))
        self._has_learned |= training
        return Pass(self, images, bool(training), ends, form, kept)

    def _ends(self, to: LayerName | Sequence[LayerName] | None) -> tuple[list[int], Form]:
        graph = self._graph
        if to is not None:
            if not (ends := [self._node(layer) for layer in _listed(to)]):
                raise Error("a pass must go to at least one layer")
            return ends, "tuple" if isinstance(to, list | tuple) else "array"
        if graph.detectors:
            return graph.detectors, "boxes"
        return (graph.returned, "tuple") if graph.returned else (graph.outputs[-1:], "array")

    def vjp(self, x: ArrayLike, training: bool = True) -> tuple[Any, Callable[[ArrayLike], Array]]:
        """As a layer's: the output, and a function from its gradient to that of x."""
        run = self.forward(x, training, keep=["input"])

        def back(dy: ArrayLike) -> Array:
            run.backward(dy)
            return run.gradients["input"]

        return run.output, back

    def zero_grad(self) -> None:
        assign(self._executor.buffers.gradients, 0)

    def freeze(self, layers: LayerName | Iterable[LayerName], frozen: bool = True) -> None:
        """Holds these layers' parameters and running statistics, or lets them go again."""
        for parameter in self._parameters_of(layers):
            parameter.frozen = bool(frozen)
            self._thaws.pop(parameter, None)

    def set_rate(self, layers: LayerName | Iterable[LayerName], factor: float) -> None:
        """These layers learn at this multiple of the learning rate."""
        if not isinstance(factor, int | float | np.number) or not 0 <= float(factor) < math.inf:
            raise Error(f"the factor must be a number of at least 0, not {factor!r}")
        for parameter in self._parameters_of(layers):
            parameter.rate = float(factor)

    def _parameters_of(self, layers: LayerName | Iterable[LayerName]) -> list[Parameter]:
        sections = set(map(self._section, _listed(layers)))
        nodes = (node for node in self._graph.nodes if node.section in sections)
        return [parameter for node in nodes for _, parameter in node.layer._named_parameters()]

    def infer(
        self, images: Iterable[PathLike | ArrayLike], top: int = 5, threshold: float | None = None
    ) -> list[dict[str, Any]]:
        """For files or arrays of any size, a record each: a classifier's `top` likeliest classes
        or a detector's boxes, without those that score below `threshold`. A detector's defaults to
        the cfg's. With damaged=skip, the record of an image that cannot be read has an `error`."""
        items: list[Any] = [images] if is_one_image(images) else list(images)
        threshold = None if threshold is None else real_number("threshold", threshold)
        choice = Choice(whole_number("top", top), threshold)
        self._task.check_choice(choice)
        keys, records = self._recipe.data, []
        damage = Damage(keys.damaged, keys.max_damaged, len(items))
        for item, record in zip(items, self._inferred(items, choice), strict=True):
            if isinstance(record, Error):
                damage.skip(record)
                record = {"file": _file_of(item), "predictions": [], "error": str(record)}
            records.append(record)
        return records

    def _inferred(self, items: Sequence[Any], choice: Choice) -> Iterator[dict[str, Any] | Error]:
        """Each item's record, or what is wrong with it."""
        if len(self.input_shape) != 3:
            raise Error(
                f"{self._cfg.net.place}: to read images, [net] needs height, width and channels"
            )
        for start in range(0, len(items), size := self._predicted_at_once):
            part = items[start : start + size]
            batch, frames, faults = self._fitted_where_possible(part)
            outputs = self._task.of_images(self.predict(batch), frames)
            for place, (item, output) in enumerate(zip(part, outputs, strict=True)):
                yield faults.get(place) or self._record_of(item, output, choice)

    def _record_of(self, item: Any, output: Array, choice: Choice) -> dict[str, Any] | Error:
        try:
            return {"file": _file_of(item), **self._task.record(output, item, self.names, choice)}
        except DamagedImage as error:  # a detector reads its size again
            return error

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
        names = [class_name(str(c)) for c in classes] if isinstance(classes, Iterable) else None
        count = checks.classes(classes if names is None else len(names))
        known = [self.names.index(n) if self.names and n in self.names else -1 for n in names or ()]
        if count != self._classes or (self.names and names and names != self.names):
            with self._unchanged_if_refused():
                if is_outline(cfg := copy.deepcopy(self._cfg)):
                    graph = resized(self._graph, count)
                else:
                    set_classes(cfg, count)
                    graph = build_graph(cfg, self._record.seed)
                self._has_learned |= bool(self.step)
                carry_over(self._graph, graph, known if self._has_learned else None)
                learning, thaws = self._graph.learning, self._thaws
                thawing = {name for name, p in self.parameters.items() if p in thaws}
                self._adopt(graph, cfg, self._executor.backend)
            graph.learning = learning
            kept = {p for name, p in self.parameters.items() if name in thawing}
            self._thaws = {p: step for p, step in self._thaws.items() if p in kept}
            self._restart()
            self._record.names = None
        self._record.names = names or self.names

    def save(self, path: PathLike) -> None:
        """By the suffix: a checkpoint (.safetensors), .onnx, Darknet's .weights, or the .cfg."""
        check_path("path", path)
        with self._executor.lock, self._executor.average_shown():
            self._executor.follow_edits()
            self._write(path)

    def _write(self, path: PathLike) -> None:
        match Path(path).suffix.lower():
            case ".weights" | ".cfg" if is_outline(self._cfg):
                raise Error(
                    f"{printable(path)}: a network built in Python has no cfg; use .safetensors"
                )
            case ".onnx":
                write_onnx(path, self._graph, self._described())
            case ".safetensors":
                preprocess = self._described()["preprocess"]
                record = replace(self._record, cfg=self._cfg.text(), preprocess=preprocess)
                state = self._optimizer_state(), dict(+self._executor.buffers.updates)
                write_checkpoint(path, Checkpoint(self._graph, record, *state))
                self._warn_of_held_networks()
            case ".weights":
                write_weights(path, self._graph, self._record.seen)
            case ".cfg":
                write_text(path, self._cfg.text())
            case _:
                raise Error(
                    f"{printable(path)}: the name must end in .safetensors, .onnx, .weights or .cfg"
                )

    def _warn_of_held_networks(self) -> None:
        for layer in self._graph.members():
            for name, held in layer._held(Network):
                if not all(parameter.frozen for parameter in held.parameters.values()):
                    warn(
                        f"{type(layer).__name__}.{name} is a Network, whose weights are not in "
                        "this checkpoint; save it too, or freeze it"
                    )

    def _described(self) -> dict[str, Any]:
        """What a program needs to know, besides the graph, to use the network."""
        sizes = "height", "width", "channels"
        preprocess = {k: v for k, v in vars(self._preprocess).items() if k not in sizes}
        boxes = {"boxes": vars(self._recipe.detect)} if self._recipe.detect else {}
        return {"names": self.names, "preprocess": preprocess, **boxes}

    def __str__(self) -> str:
        """The layer table."""
        return layer_table(self._graph)

    def __repr__(self) -> str:
        count = sum(parameter._value.size for parameter in self.parameters.values())
        return f"<Network {self._cfg.name}: {count:,} parameters, step {self.step}>"


def _listed(layers: LayerName | Iterable[LayerName]) -> list[LayerName]:
    if isinstance(layers, Iterable) and not isinstance(layers, str):
        return list(layers)
    return [layers]


def _file_of(item: object) -> str | None:
    return os.fspath(item) if isinstance(item, str | os.PathLike) else None
