"""Notices what a user changes in the layers of a network that was built in Python."""

from nnet._support.errors import Error, located
from nnet.layers.base import (
    BuiltInBase,
    LayerBase,
    graph_of,
    held_networks,
    is_leaf,
    needed_parameters,
    settings_of,
    uses_call,
)
from nnet.layers.signatures import made_from
from nnet.layers.tracing import network_shape
from nnet.layers.watch import Watch
from nnet.models.graph import Graph


class Edits:
    """Programs have layers' settings and parameters compiled into them, and go stale with those."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._parameters = graph, graph.parameters()
        self._listed = [(layer, dict(layer.parameters)) for layer in graph.members()]
        self._watch = Watch(_traced_layers(graph))

    def were_made(self) -> bool:
        """Whether settings have changed since the last call. It refuses a change that the network
        cannot follow, for as long as that stands."""
        for layer, parameters in self._listed:
            if layer.parameters != parameters:
                raise _replaced(repr(layer))
        if not self._watch.saw_a_change():
            return False
        self._check_shapes()
        if self._graph.parameters() != self._parameters:
            raise _replaced("a layer")
        self._watch = Watch(_traced_layers(self._graph))
        return True

    def _check_shapes(self) -> None:
        for node in (node for node in self._graph.nodes if uses_call(node.layer, len(node.inputs))):
            layer, shapes = node.layer, [self._graph.shape(source) for source in node.inputs]
            with located(f"layer {node.name}"):
                if isinstance(layer, BuiltInBase):
                    made_from(type(layer), settings_of(layer))  # its constructor checks the values
                has_others = (
                    is_leaf(layer)
                    and needed_parameters(layer, *shapes).keys() != layer.parameters.keys()
                )
                if network_shape(layer, shapes) != node.shape or has_others:
                    raise Error(
                        "its new settings would change its output's shape or its parameters; undo "
                        "them, or build a new network"
                    )


def _traced_layers(graph: Graph) -> list[LayerBase]:
    """Array code is left out, since it reads its own settings at every call."""
    layers = [layer for layer in graph.members() if uses_call(layer)]
    networks = (network for node in graph.nodes for network in held_networks(node.layer))
    return layers + [layer for network in networks for layer in _traced_layers(graph_of(network))]


def _replaced(layer: str) -> Error:
    return Error(
        f"a parameter of {layer} was replaced, added or removed after its network was built; "
        "assign to the old one's .value instead"
    )
