"""Notices what a user changes in the layers of a network that was built in Python."""

from typing import Any

from nnet._support.errors import Error, located
from nnet.layers.base import Layer
from nnet.models.graph import Graph


class Edits:
    """Programs have layers' settings and parameters compiled into them, and go stale with those."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._parameters = [(layer, dict(layer.parameters)) for layer in graph.members()]
        self._settings = self._current_settings()

    def _current_settings(self) -> list[tuple[Layer, dict[str, Any]]]:
        """Array code reads its own at every call."""
        layers = (node.layer for node in self._graph.nodes)
        return [(layer, layer._settings()) for layer in layers if not layer._is_array_code]

    def were_made(self) -> bool:
        """Whether settings have changed since the last call. It refuses a change that the network
        cannot follow, for as long as that stands."""
        for layer, parameters in self._parameters:
            if layer.parameters != parameters:
                raise Error(
                    f"a parameter of {layer!r} was replaced, added or removed after its network "
                    "was built; assign to the old one's .value instead"
                )
        if all(settings.items() <= vars(layer).items() for layer, settings in self._settings):
            return False
        self._check_shapes()
        self._settings = self._current_settings()
        return True

    def _check_shapes(self) -> None:
        for node in (node for node in self._graph.nodes if not node.layer._is_array_code):
            layer, shapes = node.layer, [self._graph.shape(source) for source in node.inputs]
            with located(f"layer {node.name}"):
                type(layer)(**layer._settings())  # its constructor checks the values
                needed = layer._parameter_shapes(*shapes).keys()
                if layer._checked_shape(*shapes) != node.shape or needed != layer.parameters.keys():
                    raise Error(
                        "its new settings would change its output's shape or its parameters; undo "
                        "them, or build a new network"
                    )
