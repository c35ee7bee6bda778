"""Makes a learner from layers, in Python."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Self

from nnet._support import random
from nnet._support.arrays import Shape
from nnet._support.errors import Error, printable, whole_number
from nnet._support.parsers import positive
from nnet._support.settings import Section, Settings
from nnet._support.undo import undone_on_error
from nnet.backends import Backend
from nnet.formats.cfg.overrides import apply_overrides
from nnet.formats.cfg.sections import start_graph
from nnet.ir.parameter import home_of
from nnet.layers import Layer
from nnet.layers.base import held_networks, members, own_parameters
from nnet.learner.learner import Learner, new_learner
from nnet.learner.symbol import Symbol
from nnet.models.graph import INPUT, Graph
from nnet.ops.dispatch import building

Layers = Callable[[Any], Any] | Iterable[Layer]


def assemble(
    model: Layers,
    input_shape: Sequence[int],
    backend: Backend,
    seed: int,
    keys: Mapping[str, object],
    copies: bool = False,
) -> Learner:
    """See nnet.build. With `copies`, the model's own layers are left as they are."""
    seed = random.check_seed(seed)
    if not (callable(model) or isinstance(model, Iterable)):
        raise Error(f"expected a list of layers or a function, not a {type(model).__name__}")
    if not isinstance(input_shape, Sequence) or len(input_shape) not in (1, 3):
        raise Error(
            f"input_shape must be (height, width, channels) or (inputs,), not {input_shape!r}"
        )
    draft = Draft.of(model, input_shape)
    layers = copy.deepcopy(draft.layers) if copies else _unclaimed(draft.layers)
    settings = draft.settings("network")
    apply_overrides(settings, keys)
    held = [member for layer in layers for _, member in members(layer)]
    with undone_on_error([*held, *(p for member in held for p in member.parameters.values())]):
        learner = new_learner(draft.graph(layers, settings, seed), settings, backend)
    learner.model.has_learned = True  # or may have; its layers are the user's
    return learner


@dataclass(frozen=True)
class Draft:
    """The calls that a model's function has made, and that its outputs depend on."""

    x: Symbol
    symbols: list[Symbol]  # the place of each is its layer's number
    ends: list[Symbol]

    @classmethod
    def of(cls, model: Layers, input_shape: Sequence[int]) -> Self:
        x = Symbol((1, *(whole_number("each of input_shape", side) for side in input_shape)))
        with building(x):
            returned = model(x) if callable(model) else reduce(_called, model, x)
        ends = list(returned) if isinstance(returned, tuple | list) else [returned]
        if not ends or not all(isinstance(end, Symbol) and end.layer for end in ends):
            raise Error("the model must return what a layer gave, or a tuple of such")
        return cls(x, _needed_by(ends, x), ends)

    @property
    def layers(self) -> list[Layer]:
        return [symbol.layer for symbol in self.symbols if symbol.layer]

    @property
    def sections(self) -> dict[Symbol, int]:
        return {symbol: number for number, symbol in enumerate([self.x, *self.symbols], INPUT)}

    def settings(self, name: str) -> Settings:
        return Settings.for_layers(
            name, (layer.kind or type(layer).__name__ for layer in self.layers)
        )

    def graph(self, layers: Sequence[Layer], settings: Settings, seed: int) -> Graph:
        """Builds `layers`, which are its own or their copies, and notes in the settings how."""
        x, sections = self.x, self.sections
        settings.as_built = _size_keys(settings.net, x.plain_shape[1:])
        calls = list(enumerate(zip(self.symbols, layers, strict=True)))
        for section, (symbol, layer) in calls:
            settings.as_built[f"{section}.layer"] = printable(repr(layer))
            settings.as_built[f"{section}.inputs"] = ",".join(
                str(sections[s]) for s in symbol.inputs
            )
        for draft in (True, False):
            graph = start_graph(settings.net, x.plain_shape[1:], seed, draft)
            numbers = {x: len(graph.nodes) + INPUT}  # the normalisation, if there is one
            for section, (symbol, layer) in calls:
                inputs = [numbers[source] for source in symbol.inputs]
                numbers[symbol] = graph.add(layer, inputs, section)
        graph.returned = [numbers[end] for end in self.ends] if len(self.ends) > 1 else []
        graph.has_fixed_size = any(symbol.size_was_read for symbol in (x, *self.symbols))
        return graph


def _size_keys(net: Section, shape: Shape) -> dict[str, str]:
    """The input's size as keys of a cfg. The settings may repeat it, but not change it."""
    keys = ("height", "width", "channels") if len(shape) == 3 else ("inputs",)
    sides = dict(zip(keys, shape, strict=True))
    if any(net.get(key, positive, side) != side for key, side in sides.items()):
        raise Error("set the input size with input_shape, not with height or width in settings")
    return {key: str(side) for key, side in sides.items()}


def _called(x: Symbol, layer: Layer) -> Symbol:
    if not callable(layer) or isinstance(layer, type):
        raise Error(f"expected layers, such as Conv(16, 3), not {layer!r}")
    return layer(x)


def _needed_by(ends: list[Symbol], x: Symbol) -> list[Symbol]:
    """The symbols that the ends depend on, in the order of the calls that made them."""
    found, waiting = {x}, list(ends)
    while waiting:
        if (symbol := waiting.pop()) not in found:
            if symbol.layer is None:
                raise Error("the model uses the input of another network")
            found.add(symbol)
            waiting += symbol.inputs
    return sorted(found - {x}, key=lambda symbol: symbol.order)


def _unclaimed(layers: list[Layer]) -> list[Layer]:
    """The layers, with a copy of each that another network has already taken."""
    # Networks that they hold are shared.
    copies = {id(network): network for layer in layers for network in held_networks(layer)}

    def is_taken(layer: Layer) -> bool:
        owned = (p for _, member in members(layer) for p in own_parameters(member).values())
        return any(map(home_of, owned))

    return [copy.deepcopy(layer, copies) if is_taken(layer) else layer for layer in layers]


def learner_around(graph: Graph, backend: Backend) -> Learner:
    """One with default settings, for a network that a checkpoint's layer was made with."""
    learner = new_learner(graph, Settings.for_layers("network", graph.kinds), backend)
    learner.model.has_learned = True
    return learner
