"""Notices what a user changes in the layers of a network that was built in Python."""

from typing import Any

from nnet._support.errors import Error, located
from nnet.layers.base import Recorded, checked_shape, needed_parameters, settings_of
from nnet.layers.layer import Layer
from nnet.models.graph import Graph


class Edits:
    """Programs have layers' settings and parameters compiled into them, and go stale with those."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._parameters = [(layer, dict(layer.parameters)) for layer in graph.members()]
        self._settings = self._current_settings()

    def _current_settings(self) -> list[tuple[Layer, dict[str, Any]]]:
        """The settings of the built-in layers. A user's layer reads its own at every call."""
        layers = (node.layer for node in self._graph.nodes)
        return [(layer, settings_of(layer)) for layer in layers if isinstance(layer, Recorded)]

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
        for node in (node for node in self._graph.nodes if isinstance(node.layer, Recorded)):
            layer, shapes = node.layer, [self._graph.shape(source) for source in node.inputs]
            with located(f"layer {node.name}"):
                type(layer)(**settings_of(layer))  # its constructor checks the values
                needed = needed_parameters(layer, *shapes).keys()
                if checked_shape(layer, *shapes) != node.shape or needed != layer.parameters.keys():
                    raise Error(
                        "its new settings would change its output's shape or its parameters; undo "
                        "them, or build a new network"
                    )
