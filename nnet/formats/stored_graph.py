"""A graph and its layers as values that JSON can hold, and back. Nothing is ever imported."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnet._support.errors import Error, printable, whole_number
from nnet._support.limits import MOST_ELEMENTS
from nnet.formats.changed_attributes import apply_changes, changed_attributes
from nnet.ir.operand import FUNCTIONS_BY_NAME
from nnet.ir.parameter import Parameter
from nnet.layers.base import (
    NetworkBase,
    direct_parameters,
    graph_of,
    is_composite,
    members,
    named_parameters,
    network_around,
    seed_of,
    set_seed,
    settings_of,
)
from nnet.layers.function import Function
from nnet.layers.layer import BUILT_IN, KINDS, RESERVED_KINDS, Layer
from nnet.layers.signatures import made_from
from nnet.models.graph import INPUT, Graph

# The keys of a setting that is no plain value. An object that occurs twice has the same number.
LAYER, NETWORK, FUNCTION, NUMBER = "nnet.layer", "nnet.network", "nnet.function", "number"


class GraphWriter:
    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}

    def graph(self, graph: Graph) -> dict[str, Any]:
        parameters = graph.parameters()
        names = {parameter: name for name, parameter in parameters.items()}
        nodes = [
            self._layer(node.layer)
            | {"inputs": node.inputs, "section": node.section}
            | {"parameters": {name: names[p] for name, p in named_parameters(node.layer)}}
            for node in graph.nodes
        ]
        return {
            "input": graph.input_shape[1:],
            "nodes": nodes,
            "returned": graph.returned,
            "has_fixed_size": graph.has_fixed_size,
            "frozen": [name for name, parameter in parameters.items() if parameter.frozen],
            "rates": {name: p.rate for name, p in parameters.items() if p.rate != 1},
        }

    def _layer(self, layer: Layer) -> dict[str, Any]:
        is_built_in = BUILT_IN.get(layer.kind or "") is type(layer)
        if not (is_built_in or KINDS.get(layer.kind or "") is type(layer)):
            raise Error(f"cannot save {type(layer).__name__}; name it with nnet.register")
        settings = self._setting(settings_of(layer))
        description = {
            "kind": layer.kind,
            "built_in": is_built_in,
            "settings": settings,
            "seed": seed_of(layer),
        }
        if not is_composite(layer) or isinstance(layer, Function):
            return description
        # The arguments are copies, so the constructor cannot disturb the layers that are in use.
        changes = changed_attributes(layer, GraphReader(MOST_ELEMENTS).layer(description))
        return description | ({"changes": self._setting(changes)} if changes else {})

    def _setting(self, setting: Any) -> Any:
        match setting:
            case list() | tuple():
                return [self._setting(item) for item in setting]
            case dict():
                return {key: self._setting(item) for key, item in setting.items()}
            case Layer() | NetworkBase():
                number = {NUMBER: self._numbers.setdefault(id(setting), len(self._numbers))}
                if isinstance(setting, Layer):
                    return {LAYER: self._layer(setting)} | number
                return {NETWORK: self.graph(graph_of(setting))} | number
            case np.generic():
                return setting.item()
            case bool() | int() | float() | str() | None:
                return setting
        if FUNCTIONS_BY_NAME.get(name := getattr(setting, "__name__", "")) is setting:
            return {FUNCTION: name}
        raise Error(
            f"cannot save a layer made with a {type(setting).__name__}; use numbers, text, "
            "layers or the functions of nnet.ops"
        )


class GraphReader:
    """`most_weights` is what the file has room for."""

    def __init__(self, most_weights: int) -> None:
        self._most_weights, self._objects = most_weights, dict[int, Any]()

    def graph(
        self, description: Mapping[str, Any], seed: int = 0
    ) -> tuple[Graph, dict[str, Parameter]]:
        """A graph with fresh weights, and its parameters by their names in the description."""
        nodes = description["nodes"]
        shape = tuple(whole_number("the input's size", side) for side in description["input"])
        if len(shape) not in (1, 3) or not nodes:
            raise ValueError("it has no input or no layers")
        draft, graph, layers = Graph(shape, draft=True), Graph(shape, seed), self._layers(nodes)
        for layer, node in zip(layers, nodes, strict=True):
            before = draft.weight_count
            draft.add(layer, node["inputs"], whole_number("a section", node["section"], INPUT))
            if draft.weight_count - before > self._most_weights:
                raise ValueError("a layer is larger than the file")
        named: dict[str, Parameter] = {}
        for layer, node in zip(layers, nodes, strict=True):
            graph.add(layer, node["inputs"], node["section"])
            _share(layer, node["parameters"], named)
        frozen, rates = set(description.get("frozen", ())), description.get("rates", {})
        for name, parameter in named.items():
            parameter.frozen, parameter.rate = name in frozen, float(rates.get(name, 1))
        graph.returned = [range(len(graph.nodes))[n] for n in description.get("returned", ())]
        graph.has_fixed_size = bool(description.get("has_fixed_size"))
        return graph, named

    def _layers(self, nodes: list[dict[str, Any]]) -> list[Layer]:
        """A layer with parameters that was called twice is one again."""
        layers, weighted = list[Layer](), dict[str, Layer]()
        for node in nodes:
            layer, identity = (
                self.layer(node),
                json.dumps(
                    [node.get(key) for key in ("kind", "settings", "changes", "parameters")]
                ),
            )
            layers.append(weighted.setdefault(identity, layer) if node["parameters"] else layer)
        return layers

    def layer(self, description: Mapping[str, Any]) -> Layer:
        name = description["kind"]
        is_built_in = description.get("built_in", name in RESERVED_KINDS)
        kind = (BUILT_IN if is_built_in else KINDS).get(name)
        if is_built_in and kind is None:
            raise Error(f"it has a [{printable(name)}] layer, which this nnet lacks; upgrade nnet")
        if kind is None or (not is_built_in and kind is BUILT_IN.get(name)):
            raise Error(
                f"it has a [{printable(name)}] layer; first --import the module that registers it, "
                "or import that in Python"
            )
        layer = made_from(kind, self._setting(description["settings"]))
        set_seed(layer, description.get("seed", seed_of(layer)))
        apply_changes(layer, self._setting(description.get("changes", {})))
        return layer

    def _setting(self, setting: Any) -> Any:
        if isinstance(setting, list):
            return [self._setting(item) for item in setting]
        if not isinstance(setting, dict):
            return setting
        if FUNCTION in setting:
            return FUNCTIONS_BY_NAME[setting[FUNCTION]]
        if LAYER not in setting and NETWORK not in setting:
            return {key: self._setting(item) for key, item in setting.items()}
        if (number := setting[NUMBER]) not in self._objects:
            is_layer = LAYER in setting
            self._objects[number] = (
                self.layer(setting[LAYER])
                if is_layer
                else network_around(self.graph(setting[NETWORK])[0])
            )
        return self._objects[number]


def _share(layer: Layer, names: Mapping[str, str], named: dict[str, Parameter]) -> None:
    """Gives the layer those of its parameters that an earlier one has already."""
    for prefix, member in members(layer):
        for own_name, parameter in list(direct_parameters(member)):
            shared = named.setdefault(names[prefix + own_name], parameter)
            if shared.shape != parameter.shape:
                raise ValueError("layers of two shapes share a parameter")
            if own_name in member.parameters:
                member.parameters[own_name] = shared
            elif shared is not parameter:
                raise Error(
                    f"{layer!r} no longer shares its '{printable(prefix + own_name)}' as it did"
                )
    if lost := names.keys() - dict(named_parameters(layer)).keys():
        raise Error(
            f"{layer!r} has no place for its '{printable(min(lost))}'; has its code changed?"
        )
