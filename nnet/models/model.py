"""The Model. It knows nothing of cfg files, optimizers or data sets."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nnet._support.arrays import (
    Array,
    Shape,
    aligned_empty,
    as_array,
    device_context,
    device_of,
    module_of,
)
from nnet._support.errors import Error, located, printable
from nnet._support.files import class_name
from nnet.backends.base import Backend
from nnet.ir.parameter import Parameter
from nnet.layers.building import Seeds
from nnet.layers.layer import Layer
from nnet.layers.programs import Arguments, Mode, Programs
from nnet.layers.standardize import Standardize
from nnet.layers.state import load_parameters
from nnet.models.graph import INPUT, Graph
from nnet.models.outlets import Outlets, patches_of
from nnet.models.runner import Runner
from nnet.models.trace import logits_of
from nnet.ops.blame import blamed
from nnet.ops.value import Value, numbers_in
from nnet.vision.preprocess import Preprocess, full_scale

PREDICTED_PIXELS = 1 << 19  # at a time, which bounds the memory of a prediction
PREDICTED_IMAGES = 256
MOMENTS = "-1.standardize.mean", "-1.standardize.std"

LayerName = int | str | Layer


class Model:
    """Named layers and their parameters, the way an image becomes their input, and class names."""

    def __init__(
        self, graph: Graph, preprocess: Preprocess, backend: Backend, layer_count: int
    ) -> None:
        self.graph, self.preprocess, self.runner = graph, preprocess, Runner(graph, backend)
        self.layer_count = layer_count  # as users count them; see Node.section
        self.outlets = Outlets()
        self.names: list[str] | None = None
        self.names_are_given = False  # by the user, and so not to be replaced by a data set's
        self.has_learned = False  # its weights are no longer the random ones that it started with
        self._logits: Programs | None = None

    @property
    def input_shape(self) -> Shape:
        return self.graph.input_shape[1:]

    @property
    def classes(self) -> int:
        return self.graph.classes

    @property
    def predicted_at_once(self) -> int:
        return max(1, min(PREDICTED_IMAGES, PREDICTED_PIXELS // math.prod(self.input_shape[:-1])))

    def set_precisions(self, training: str, prediction: str) -> None:
        self.runner.set_precisions(training, prediction)
        self._logits = None

    def give_names(self, names: Iterable[str] | None) -> None:
        self.names = None if names is None else [class_name(str(name)) for name in names]
        self.names_are_given = names is not None

    @property
    def awaits_moments(self) -> bool:
        """Whether it has normalize=dataset, and has seen no data yet."""
        layer = self.graph.normalization
        return layer is not None and layer.awaits_moments

    def set_moments(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Sets the normalisation, to the six digits that a saved cfg will hold."""
        if not np.isfinite([*mean, *std]).all():
            raise Error("normalize=dataset cannot measure pixels that are not finite")
        for key, values in (("mean", mean), ("std", std)):
            setattr(self.graph.normalization, key, tuple(float(f"{v:.6g}") for v in values))
        self.runner.forget_programs()

    def moments(self) -> dict[str, Array]:
        """The mean and std of normalize=dataset, by their names in a state."""
        layer = self.graph.normalization
        if layer is None or layer.per_image or layer.awaits_moments:
            return {}
        return dict(
            zip(
                MOMENTS,
                (np.array(layer.mean or (0.0,)), np.array(layer.std or (1.0,))),
                strict=True,
            )
        )

    def load_state(self, arrays: dict[str, Array], strict: bool) -> None:
        takes_moments = (self.awaits_moments or self.moments()) and arrays.keys() >= set(MOMENTS)
        moments = [arrays.pop(name).ravel().tolist() for name in MOMENTS if takes_moments]
        if moments:
            Standardize(moments[0], moments[1]).output_shape(self.graph.input_shape)  # as a check
        load_parameters(self.graph.parameters(), arrays, strict)
        if moments:
            self.set_moments(*moments)
        self.has_learned = True
        self.runner.parameters_changed()

    def traced(self, x: Value) -> Value | tuple[Value, ...]:
        """The logits, in the current trace."""
        is_training, shape = x.trace.recorder.training, self.graph.input_shape
        if (x.ndim, x.shape[-1:]) != (len(shape), shape[-1:]):
            raise blamed(
                Error(f"a network for (N, {', '.join(map(str, shape[1:]))}) cannot take {x.shape}")
            )
        self.graph.check_size(x.shape[1:])
        if self.awaits_moments and is_training:
            raise Error(
                "this network's normalize=dataset has no mean and std yet; set them, or train it "
                "first"
            )
        self.has_learned |= is_training
        return logits_of(self.graph, x)

    def logits(self, x: ArrayLike, training: bool) -> Any:
        """`traced`, for an array, whose unsigned integers are scaled."""
        runner, images = self.runner, self.scaled(numbers_in(self.reachable(x)))
        with runner.lock:
            self._logits = self._logits or Programs(
                self.traced, "Network", Seeds((self.graph.seed,))
            )
            counters, runner.forwards = (
                (self.graph.seed, runner.forwards, 0),
                runner.forwards + training,
            )
            return self._logits.run(
                runner.compiler_for(training), Arguments.of([images], {}), Mode(training), counters
            )

    def parameters_of(self, layers: Iterable[LayerName]) -> list[Parameter]:
        sections = set(map(self.section_of, layers))
        nodes = (n for n, node in enumerate(self.graph.nodes) if node.section in sections)
        return self.graph.parameters_in(nodes)

    def reachable(self, values: ArrayLike) -> ArrayLike:
        """The values, unless they lie on a GPU that is not the model's."""
        theirs, ours = device_of(values), self.runner.backend.device
        if theirs not in ("cpu", ours):
            raise Error(
                f"this array is on {theirs}, and the network on {ours}; load the network with "
                f"device='{theirs}', or pass array.get()"
            )
        return values

    def checked_images(self, x: ArrayLike) -> Array:
        images = as_array(self.reachable(x))
        if images.shape[1:] != self.input_shape:
            expected = ", ".join(map(str, self.input_shape))
            raise Error(f"expected images of shape (N, {expected}), not {images.shape}")
        return images

    def scaled(self, images: Array) -> Array:
        """Whole-number pixels as floats from 0 to 1."""
        scale = full_scale(images.dtype, self.preprocess.pixel_range)
        if scale == 1:
            return images
        self.runner.backend.check_room(4 * images.size, "these images as floats")
        with device_context(images):
            return np.divide(images, np.float32(scale), dtype=np.float32)

    def section_of(self, layer: LayerName) -> int:
        """The number of the layer that a user means. A Layer used twice means its last use."""
        count = self.layer_count
        if isinstance(layer, int | np.integer) and -count <= layer < count:
            return int(layer) % count
        found = [node.section for node in self.graph.nodes if node.layer is layer]
        if not found:
            raise Error(
                f"there is no layer {layer!r}; give a number from 0 to {count - 1}, or a Layer of "
                "this network"
            )
        return found[-1]

    def output_node(self, layer: LayerName) -> int:
        """The index of the node that produces this layer's output."""
        if isinstance(layer, str) and layer == "input":
            return INPUT
        return self.graph.end_of(self.section_of(layer))

    def outputs(self, x: ArrayLike, ends: Sequence[int] = ()) -> list[Array]:
        images, size = self.checked_images(x), self.predicted_at_once
        if 0 < len(images) <= size:
            return self.runner.predict(self.scaled(images), ends)
        parts = [self.outputs(images[n : n + size], ends) for n in range(0, len(images), size)]
        with device_context(images):
            shapes = [(0, *self.graph.shape(n)[1:]) for n in ends or self.graph.outputs]
            empty = [module_of(images).zeros(shape, np.float32) for shape in shapes]
            return [np.concatenate(arrays) for arrays in zip(empty, *parts, strict=True)]

    def embed(self, x: ArrayLike) -> Array:
        """See Network.embed."""
        (found,) = self.outputs(x, [self.outlets.embedding_node(self.graph)])
        with device_context(found):
            return (
                found.mean((1, 2)) if found.ndim == 4 else found[:, 0] if found.ndim == 3 else found
            )

    def features(self, x: ArrayLike) -> list[Array]:
        """See Network.features."""
        nodes = self.outlets.map_nodes(self.graph)

        def as_map(found: Array, node: int) -> Array:
            if found.ndim == 4:
                return found
            _, height, width, _ = self.graph.shape(patches_of(self.graph, node))
            return found[:, -height * width :].reshape(len(found), height, width, found.shape[-1])

        return list(map(as_map, self.outputs(x, nodes), nodes))

    def as_inputs(self, items: Sequence[Any]) -> tuple[Array, Array]:
        """Makes a batch of files or arrays of any size. Also returns where each lies in it."""
        batch, frames, faults = self.as_inputs_or_faults(items)
        if faults:
            raise faults[min(faults)]
        return batch, frames

    def as_inputs_or_faults(self, items: Sequence[Any]) -> tuple[Array, Array, dict[int, Error]]:
        """Like `as_inputs`, but leaves a faulty item blank, and returns its Error by index."""
        preprocess, shape = self.preprocess, (len(items), *self.input_shape)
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

    def from_loader(self, images: Array) -> Array:
        """Reshapes a loader's images for the graph. To a loader, a flat input is one pixel."""
        return images.reshape(len(images), -1) if len(self.input_shape) == 1 else images
