"""A network's structure: layers, and which feed which."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from nnet._support.arrays import Shape
from nnet._support.errors import Error, located
from nnet._support.limits import MOST_LAYERS, check_weights
from nnet.ir.parameter import Parameter
from nnet.layers.base import (
    LayerBase,
    is_built,
    is_composite,
    members,
    named_parameters,
    parameters_of,
    seed_of,
    uses_call,
    weight_count,
)
from nnet.layers.building import Seeds
from nnet.layers.darknet.detector import Detector
from nnet.layers.layer import Layer
from nnet.layers.loss import Loss, head_of
from nnet.layers.standardize import Standardize
from nnet.layers.task_heads import MaskHead
from nnet.layers.tracing import DraftTrace, ShapeTrace, network_shape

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
        if is_composite(self.layer, len(self.inputs)):
            return any(p.role == "weight" for p in parameters_of(self.layer))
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
        self.heads: list[int] = []  # the nodes that have a loss
        self._own_seeds: set[int] = set()
        self.returned: list[int] = []  # the outputs of a network built in Python, if several
        self.has_fixed_size = False  # the function that built it read a height or a width

    def check_size(self, shape: Shape) -> None:
        """Refuses images of another size, if its layers may have been made for its own."""
        if self.has_fixed_size and shape != self.input_shape[1:]:
            raise Error(
                "nnet.build's function read a height or a width from a shape, so this network "
                "suits its own size only; read them in a layer's call, or build it again"
            )

    def add(self, layer: Layer, inputs: Sequence[int], section: int | None = None) -> int:
        """Adds a layer, creating its parameters if it has none yet, and returns its number."""
        number = len(self.nodes)
        section = number if section is None else section
        if not all(INPUT <= source < number for source in inputs):
            raise Error(f"node {number} can only read earlier nodes, not {list(inputs)}")
        if section >= MOST_LAYERS:
            raise Error(f"a network can have at most {MOST_LAYERS:,} layers")
        shapes = [self.shape(source) for source in inputs]
        shape = self._drafted(layer, shapes) if self.draft else self._built(layer, shapes, number)
        name = f"{section}.{layer.kind or type(layer).__name__}"
        self.append(Node(name, layer, tuple(inputs), shape, section))
        return number

    def _drafted(self, layer: Layer, shapes: list[Shape]) -> Shape:
        shape = network_shape(layer, shapes, trace := DraftTrace(layer))
        self.weight_count += trace.weight_count or (
            0 if is_built(layer) else weight_count(layer, *shapes)
        )
        check_weights(self.weight_count)
        return shape

    def _built(self, layer: Layer, shapes: list[Shape], number: int) -> Shape:
        key = self._key_for(layer, number)
        trace = ShapeTrace(Seeds(key, layer, self._own_seeds))
        shape = network_shape(layer, shapes, trace)
        if not is_built(layer):
            trace.build(layer, shapes, key)
        if isinstance(layer, Loss) and uses_call(layer):
            # This builds the layers that it holds. Only a classifier's targets are sure to fit.
            with suppress(*() if layer.classifies else (Error, ValueError)):
                trace.results(layer, [shapes[0], shapes[0]])
        return shape

    def append(self, node: Node) -> None:
        """Adds a node that has been checked and built already."""
        if head_of(node.layer):
            self.heads.append(len(self.nodes))
        self._own_seeds.add(seed_of(node.layer))
        self.nodes.append(node)

    def _key_for(self, layer: Layer, number: int) -> tuple[int, ...]:
        """What a layer's first weights are drawn from. One with its own seed starts as it would
        alone, unless an earlier layer has the same seed."""
        if not (seed := seed_of(layer)):
            return self.seed, number
        return (seed, number) if seed in self._own_seeds else (seed,)

    def shape(self, number: int) -> Shape:
        return self.input_shape if number == INPUT else self.nodes[number].shape

    def end_of(self, section: int) -> int:
        """The node that produces a layer's output."""
        return max(n for n, node in enumerate(self.nodes) if node.section == section)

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
        shape = self.shape(self.outputs[-1])
        return shape[-1] if isinstance(self.last_output.layer, MaskHead) else math.prod(shape)

    def ancestors(self, number: int) -> set[int]:
        """The nodes that one depends on."""
        found = set(self.nodes[number].inputs if number != INPUT else ())
        for earlier in reversed(range(number)):
            found.update(self.nodes[earlier].inputs if earlier in found else ())
        return found - {INPUT}

    def needed_by(self, ends: Collection[int]) -> list[int]:
        """These nodes and all that they depend on, in order."""
        return sorted(set(ends).union(*map(self.ancestors, ends)) - {INPUT})

    def parameters_in(self, nodes: Iterable[int]) -> list[Parameter]:
        return [p for n in nodes for p in parameters_of(self.nodes[n].layer)]

    def scorer(self, head: int) -> int | None:
        """The last node with weights on the way to a head, which gives its classes' scores."""
        weighted = (n for n in self.ancestors(head) | {head} if self.nodes[n].has_weights)
        return max(weighted, default=None)

    @property
    def outputs(self) -> list[int]:
        returned = self.returned or [len(self.nodes) - 1]
        return [number for number in self.heads if number not in returned] + returned

    def resized(self, height: int, width: int) -> "Graph":
        """The same layers, for another size of input."""
        if len(self.input_shape) != 4:
            raise Error("this network's input is flat, and has no height or width")
        new = Graph((height, width, self.input_shape[3]), self.seed)
        self.check_size(new.input_shape[1:])
        for node in self.nodes:
            with located(f"at {height}x{width}, layer {node.name}"):
                new.add(node.layer, node.inputs, node.section)
        new.returned, new.has_fixed_size = self.returned, self.has_fixed_size
        return new

    @property
    def kinds(self) -> list[str]:
        """The kind of each layer that has a number, by the first of its nodes."""
        firsts = {node.section: node for node in reversed(self.nodes) if node.section != INPUT}
        return [node.name.partition(".")[2] for _, node in sorted(firsts.items())]

    @property
    def last_output(self) -> Node:
        return self.nodes[self.outputs[-1]]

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

    def members(self) -> list[LayerBase]:
        """All layers, including those that a user's layer holds."""
        return [member for node in self.nodes for _, member in members(node.layer)]

    def _owned(self) -> Iterator[tuple[str, Parameter]]:
        for node in self.nodes:
            for name, parameter in named_parameters(node.layer):
                yield f"{node.name}.{name}", parameter
