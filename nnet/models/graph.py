"""A network's structure: layers, and which feed which."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet._support.limits import MOST_LAYERS, check_weights
from nnet.ir.operations import AddLoss
from nnet.ir.parameter import Parameter
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor
from nnet.layers.alone import enclosing
from nnet.layers.base import Head, Layer
from nnet.layers.darknet.detector import Detector
from nnet.layers.standardize import Standardize

INPUT = -1  # the network's input, where a node's number is expected


@dataclass(frozen=True)
class Node:
    name: str
    layer: Layer
    inputs: tuple[int, ...]
    shape: Shape  # of its output, for one image
    section: int  # Darknet's layer number; one section may make several nodes

    @property
    def has_weights(self) -> bool:
        return "weight" in self.layer.parameters


class Graph:
    """Nodes in an order that they can run in. The outputs are the heads, and the last node.

    A `draft` has shapes but makes no parameters, and so finds out cheaply that they would not fit.
    """

    def __init__(self, input_shape: Shape, seed: int = 0, draft: bool = False) -> None:
        self.input_shape = (1, *input_shape)
        self.seed, self.draft = seed, draft
        self.weight_count = 0  # a draft's
        self.nodes: list[Node] = []
        self.returned: list[int] = []  # the outputs of a network built in Python, if several

    def add(self, layer: Layer, inputs: Sequence[int], section: int | None = None) -> int:
        """Adds a layer, creating its parameters if it has none yet, and returns its number."""
        number = len(self.nodes)
        section = number if section is None else section
        if not all(INPUT <= source < number for source in inputs):
            raise Error(f"node {number} can only read earlier nodes, not {list(inputs)}")
        if section >= MOST_LAYERS:
            raise Error(f"a network can have at most {MOST_LAYERS:,} layers")
        shapes = [self.shape(source) for source in inputs]
        shape = layer._checked_shape(*shapes)
        if self.draft and not layer._built:
            self.weight_count += layer._weight_count(*shapes)
            check_weights(self.weight_count)
        elif not layer._built:
            layer._prepare(shapes, np.float32, *(key := self._key_for(layer, number)))
            if layer._is_array_code:
                # Layers that a user's layer holds make their parameters at their first call.
                with np.errstate(all="ignore"), enclosing(*key):
                    layer(*(np.zeros(shape, np.float32) for shape in shapes))
        name = f"{section}.{layer.kind or type(layer).__name__}"
        self.nodes.append(Node(name, layer, tuple(inputs), shape, section))
        return number

    def _key_for(self, layer: Layer, number: int) -> tuple[int, ...]:
        """A layer with its own seed starts as it would alone, unless it would then be a twin."""
        if not layer._seed:
            return self.seed, number
        is_repeated = any(node.layer._seed == layer._seed for node in reversed(self.nodes))
        return (layer._seed, number) if is_repeated else (layer._seed,)

    def shape(self, number: int) -> Shape:
        return self.input_shape if number == INPUT else self.nodes[number].shape

    @property
    def heads(self) -> list[int]:
        return [number for number, node in enumerate(self.nodes) if isinstance(node.layer, Head)]

    @property
    def detectors(self) -> list[int]:
        return [number for number in self.heads if isinstance(self.nodes[number].layer, Detector)]

    @property
    def normalization(self) -> Standardize | None:
        layer, section = self.nodes[0].layer, self.nodes[0].section
        return layer if isinstance(layer, Standardize) and section == INPUT else None

    @property
    def coarsest_stride(self) -> int:
        """An input's sides are multiples of this, if all of its maps are to be in proportion."""
        sides = [node.shape[1] for node in self.nodes if len(node.shape) == 4]
        return round(self.input_shape[1] / min((n for n in sides if n > 1), default=1))

    @property
    def classes(self) -> int:
        if self.detectors:
            return self.shape(self.detectors[-1])[-1] - 5
        return math.prod(self.shape(self.outputs[-1]))

    def ancestors(self, number: int) -> set[int]:
        """The nodes that one depends on."""
        found = set(self.nodes[number].inputs if number != INPUT else ())
        for earlier in reversed(range(number)):
            found.update(self.nodes[earlier].inputs if earlier in found else ())
        return found - {INPUT}

    def scorer(self, head: int) -> int | None:
        """The last node with weights on the way to a head, which gives its classes' scores."""
        weighted = (n for n in self.ancestors(head) | {head} if self.nodes[n].has_weights)
        return max(weighted, default=None)

    @property
    def outputs(self) -> list[int]:
        returned = self.returned or [len(self.nodes) - 1]
        return [number for number in self.heads if number not in returned] + returned

    def parameters(self) -> dict[str, Parameter]:
        """Every parameter once, under its first owner's name."""
        names: dict[Parameter, str] = {}
        for name, parameter in self._owned():
            names.setdefault(parameter, name)
        return {name: parameter for parameter, name in names.items()}

    @property
    def learning(self) -> dict[str, tuple[bool, float]]:
        """Whether each parameter is frozen, and its rate."""
        return {name: (p.frozen, p.rate) for name, p in self.parameters().items()}

    @learning.setter
    def learning(self, learning: Mapping[str, tuple[bool, float]]) -> None:
        for name, parameter in self.parameters().items():
            parameter.frozen, parameter.rate = learning[name]

    def members(self) -> list[Layer]:
        """Its layers, and those that they hold."""
        return [member for node in self.nodes for _, member in node.layer._members()]

    def _owned(self) -> Iterator[tuple[str, Parameter]]:
        for node in self.nodes:
            for name, parameter in node.layer._named_parameters():
                yield f"{node.name}.{name}", parameter


class Trace:
    """A graph's forward operations, recorded, and the means to record its backward ones."""

    def __init__(
        self, graph: Graph, recorder: Recorder, x: Tensor, ends: Collection[int] = ()
    ) -> None:
        """With `ends`, it records only the nodes that those need."""
        self.graph, self.recorder = graph, recorder
        self.outputs = {INPUT: x}
        self.gradients: dict[int, Tensor] = {}
        self._backwards: dict[int, Backward] = {}
        needed = set(ends).union(*map(graph.ancestors, ends)) - {INPUT}
        for number in sorted(needed) if ends else range(len(graph.nodes)):
            node = self._enter(number, backward=False)
            inputs = [self.outputs[source] for source in node.inputs]
            node.layer._check_parameters(*(x.shape for x in inputs))
            self.outputs[number], self._backwards[number] = node.layer._record(recorder, *inputs)

    def record_backward(self, targets: Tensor, scalars: Tensor, weight: float) -> None:
        """Adds `weight` times every head's losses to the step's, and records all gradients."""
        reported = weight / max(1, len(self.graph.detectors))  # Darknet logs their mean
        for number in reversed(range(len(self.graph.nodes))):
            node = self._enter(number, backward=True)
            if isinstance(node.layer, Head):
                x = self.outputs[node.inputs[0]]
                losses, dx = node.layer._record_loss(self.recorder, x, targets, weight)
                self.recorder.emit(AddLoss(losses, scalars, reported))
                self._contribute(node.inputs[0], dx)
            self._pass_back(number)

    def record_gradients(self, seeds: Mapping[int, Tensor]) -> None:
        """All gradients, from those of some nodes' outputs instead of from losses."""
        self.gradients |= seeds
        for number in reversed(self._backwards):
            self._enter(number, backward=True)
            self._pass_back(number)

    def _enter(self, number: int, backward: bool) -> Node:
        """Tells the recorder whose operations come next."""
        node, recorder = self.graph.nodes[number], self.recorder
        recorder.node, recorder.backward = number, backward
        recorder.stream = node.layer._stream(number)
        return node

    def _pass_back(self, number: int) -> None:
        if number in self.gradients:
            dxs = self._backwards[number](self.gradients[number])
            for source, dx in zip(self.graph.nodes[number].inputs, dxs, strict=True):
                self._contribute(source, dx)

    def _contribute(self, number: int, gradient: Tensor) -> None:
        """Forks sum their gradients here, so that no layer has to know of them."""
        earlier = self.gradients.get(number)
        self.gradients[number] = self.recorder.add(gradient, earlier) if earlier else gradient
