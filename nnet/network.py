"""The public Network, and the two functions that make one."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from nnet._support.arrays import Array, Shape, assign, on_host
from nnet._support.errors import Error, real_number, whole_number
from nnet._support.files import PathLike, check_path
from nnet._support.precision import checked_precision
from nnet.backends import backend_for
from nnet.data.survey import channel_moments
from nnet.ir.operand import ACTIVE_TRACE
from nnet.ir.parameter import Parameter
from nnet.layers import state
from nnet.layers.base import NetworkBase, set_network_maker
from nnet.layers.tracing import apply_network
from nnet.learner import old_pickles, pickles, predicting, saving
from nnet.learner.building import Layers, assemble, learner_around
from nnet.learner.classes import fit_classes
from nnet.learner.learner import LearnerFace
from nnet.learner.loading import Request
from nnet.learner.resizing import resized
from nnet.models.graph import Graph
from nnet.models.model import LayerName, Model
from nnet.models.passes import Form, Pass
from nnet.models.summary import layer_table
from nnet.ops.dispatch import Placeholder
from nnet.ops.value import Value
from nnet.tasks.base import PredictionFilter
from nnet.vision.images import is_one_image


def load(
    model: PathLike,
    weights: PathLike | None = None,
    device: str = "cpu",
    seed: int = 0,
    threads: int | None = None,
    *,
    settings: Mapping[str, object] | None = None,
    precision: str | None = None,
) -> Network:
    """Opens a cfg, a checkpoint or a published model. A bare name, such as "net", is a cfg shipped
    with nnet. A published model is "hf:OWNER/NAME", or a folder that timm or transformers saved.

    `weights` is a .weights file, a checkpoint, or a ResNet from PyTorch: a safetensors file or
    "hf:OWNER/NAME". `settings` overrides keys of the cfg, as the command line's --set does. On a
    checkpoint, either starts it afresh from step 0. With `seed=0`, a checkpoint keeps its own.

    `precision` is "float32", "mixed" or "int8", for all that the network does; in int8 it only
    predicts. By default it trains as its settings say, and predicts in float32.
    """
    request = Request(model, weights, settings or {}, seed, threads, device, precision=precision)
    return Network(request.load())


def build(
    model: Layers,
    input_shape: Sequence[int],
    device: str = "cpu",
    seed: int = 0,
    threads: int | None = None,
    *,
    settings: Mapping[str, object] | None = None,
    precision: str | None = None,
) -> Network:
    """A network from a list of layers, or from a function that calls layers on its argument and
    returns the output, or a tuple of them. It runs once.

    `input_shape` is (height, width, channels), or (inputs,). `settings` has keys of a cfg's [net].
    A layer that is called twice shares its parameters. The network keeps the layers themselves;
    those of another network are copied, with their weights. A layer with a seed of its own draws
    from that, and the others from `seed`. `precision` is as for `load`.
    """
    checked_precision(precision)  # before the layers are taken
    learner = assemble(model, input_shape, backend_for(device, threads), seed, settings or {})
    learner.use_precision(precision, precision)
    return Network(learner)


class Network(LearnerFace, NetworkBase):
    """A network with its weights, class names and training recipe. `nnet.load` and `nnet.build`
    make one. It can be copied and pickled.

    Where a method takes layers, each is its number in the layer table, which may count from the
    end, or a Layer that the network was built from.
    """

    @property
    def _model(self) -> Model:
        return self._learner.model

    @property
    def input_shape(self) -> Shape:
        """(height, width, channels)"""
        return self._model.input_shape

    @property
    def names(self) -> list[str] | None:
        """The classes' names, if they are known."""
        return self._model.names

    @names.setter
    def names(self, names: Iterable[str] | None) -> None:
        self._model.give_names(names)

    @property
    def step(self) -> int:
        """The updates made so far."""
        return self._learner.state.step

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters, by names such as "0.convolutional.weight". The number is the layer's."""
        return self._model.graph.parameters()

    @property
    def _graph(self) -> Graph:
        return self._model.graph

    def __call__(self, x: Any, training: bool | None = None) -> Any:
        """The output short of a final softmax or loss, and so the logits; or a tuple, for several.

        It works as a layer's call does, so the network can be a part of other models.
        """
        if isinstance(x, Placeholder):
            return x.through(self, (x,), training, {})
        if ACTIVE_TRACE.get() is not None:
            return apply_network(self, x, training)
        return self._model.logits(x, bool(training))

    def _traced(self, x: Value) -> Any:
        return self._model.traced(x)

    def resized(self, height: int, width: int) -> Network:
        """A network for another size of input. It shares this one's layers and weights."""
        return Network(resized(self._learner, height, width))

    def state_dict(self) -> dict[str, Array]:
        """Copies of its parameters and statistics, by the names of `parameters`."""
        with self._model.runner.lock:
            return state.copies_of(self.parameters) | self._model.moments()

    def load_state_dict(self, arrays: Mapping[str, ArrayLike], strict: bool = True) -> None:
        """Sets its parameters. If `strict`, the names must be exactly its own."""
        with self._model.runner.lock:
            self._model.load_state(state.checked_arrays(arrays), bool(strict))

    def predict(self, x: ArrayLike, layer: LayerName | None = None) -> Array:
        """For (N, height, width, channels) images, a classifier's (N, classes) probabilities, or
        all of a detector's boxes: (N, boxes, 5 + classes); each pixel's probabilities; measurements
        in their unit; or else the output of `layer`.

        Unsigned integers are scaled to 0..1. The result is a CuPy array if x is.
        """
        if layer is not None:
            return self._model.outputs(x, [self._model.output_node(layer)])[0]
        return predicting.predict(self._learner, x)

    def embed(self, x: ArrayLike) -> Array:
        """For images as `predict` takes them, (N, width) numbers that sum each up: a pretrained
        backbone's embedding, or else what the last layer with weights reads, pooled."""
        return self._model.embed(x)

    def features(self, x: ArrayLike) -> list[Array]:
        """The last (N, height, width, channels) map of each stride, largest first. A transformer
        has one, of its patches."""
        return self._model.features(x)

    def outputs(self, x: ArrayLike) -> list[Array]:
        """Like `predict`, for a network with several heads: each one's output, in order."""
        return self._model.outputs(x)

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
        model = self._model
        images = model.scaled(model.checked_images(x))
        if not len(images):
            raise Error("a forward pass needs at least one image")
        ends, form = self._ends(to)
        kept = {layer: model.output_node(layer) for layer in _listed(keep)}
        if model.awaits_moments and training:
            model.set_moments(*channel_moments([on_host(images)]))
        model.has_learned |= training
        return Pass(model, images, bool(training), ends, form, kept)

    def _ends(self, to: LayerName | Sequence[LayerName] | None) -> tuple[list[int], Form]:
        graph = self._model.graph
        if to is not None:
            if not (ends := [self._model.output_node(layer) for layer in _listed(to)]):
                raise Error("a pass must go to at least one layer")
            return ends, "tuple" if isinstance(to, list | tuple) else "array"
        if graph.detectors:
            return graph.detectors, "boxes"
        return (graph.returned, "tuple") if graph.returned else (graph.outputs[-1:], "array")

    def vjp(self, x: ArrayLike, training: bool = True) -> tuple[Any, Callable[[ArrayLike], Array]]:
        """Returns the output, and a function from its gradient to that of x, as a layer does."""
        run = self.forward(x, training, keep=["input"])

        def back(dy: ArrayLike) -> Array:
            run.backward(dy)
            return run.gradients["input"]

        return run.output, back

    def zero_grad(self) -> None:
        assign(self._model.runner.weights.gradients, 0)

    def freeze(self, layers: LayerName | Iterable[LayerName], frozen: bool = True) -> None:
        """Holds these layers' parameters and running statistics, or lets them go again."""
        for parameter in self._model.parameters_of(_listed(layers)):
            parameter.frozen = bool(frozen)
            self._learner.thaws.pop(parameter, None)

    def set_rate(self, layers: LayerName | Iterable[LayerName], factor: float) -> None:
        """These layers learn at this multiple of the learning rate."""
        if not isinstance(factor, int | float | np.number) or not 0 <= float(factor) < math.inf:
            raise Error(f"the factor must be a number of at least 0, not {factor!r}")
        for parameter in self._model.parameters_of(_listed(layers)):
            parameter.rate = float(factor)

    def infer(
        self,
        images: Iterable[PathLike | ArrayLike],
        top: int = 5,
        threshold: float | None = None,
        *,
        tile: bool = False,
    ) -> list[dict[str, Any]]:
        """Returns a record of predictions for each file or array, which may have any size.

        A record has a classifier's `top` likeliest classes or a detector's boxes, without those
        that score below `threshold`. A detector's threshold defaults to its cfg's. With
        damaged=skip, the record of an image that cannot be read has an `error`. A segmenter's has
        its `mask`. With `tile`, masks and boxes are found in tiles, at the image's own scale.
        """
        items: list[Any] = [images] if is_one_image(images) else list(images)
        threshold = None if threshold is None else real_number("threshold", threshold)
        return predicting.infer(
            self._learner, items, PredictionFilter(whole_number("top", top), threshold, bool(tile))
        )

    def train_step(self, x: ArrayLike, targets: ArrayLike) -> float:
        """One update with the cfg's optimizer and schedule. Returns the images' mean loss; if that
        is not finite, nothing has changed. Targets are (N,) class numbers or (N, classes) weights;
        for a detector, N arrays of rows: class, x, y, w, h.
        """
        with self._model.runner.lock:
            return self._learner.train_step(self._model.checked_images(x), targets)

    def fit_classes(self, classes: int | Sequence[str]) -> None:
        """Resizes the last layer, or every detection head, to a number of classes or to a list of
        their names. It keeps all else that it has learned, also of classes that it knows by name.
        """
        fit_classes(self._learner, classes)

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint (.safetensors), .onnx, Darknet's .weights or the .cfg, by the
        suffix."""
        check_path("path", path)
        saving.save(self._learner, path)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.pickled(self._learner)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._learner = pickles.unpickled(
            state if "version" in state else old_pickles.upgraded(state)
        )

    def __copy__(self) -> Self:
        """Two networks cannot share memory."""
        return copy.deepcopy(self)

    def __str__(self) -> str:
        """The layer table."""
        return layer_table(self._model.graph)

    def __repr__(self) -> str:
        count = sum(math.prod(parameter.shape) for parameter in self.parameters.values())
        return f"<Network {self._learner.settings.name}: {count:,} parameters, step {self.step}>"


def _listed(layers: LayerName | Iterable[LayerName]) -> list[LayerName]:
    if isinstance(layers, bool):
        raise Error(f"expected layers or their numbers, not {layers}; see print(net)")
    if isinstance(layers, Iterable) and not isinstance(layers, str):
        return list(layers)
    return [layers]


set_network_maker(lambda graph: Network(learner_around(graph, backend_for())))
