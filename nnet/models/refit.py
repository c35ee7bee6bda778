"""Carries parameters over to a network that differs only in its number of classes."""

from collections.abc import Sequence

import numpy as np

from nnet._support.arrays import Array, assign, on_host
from nnet._support.errors import Error, located
from nnet.ir.parameter import value_of
from nnet.layers import Connected, Conv, Layer, Linear, Parameter
from nnet.layers.base import seed_of, set_seed, settings_of, share_parameters
from nnet.layers.darknet.detector import Detector
from nnet.layers.signatures import made_from
from nnet.models.graph import Graph


def scoring_parameters(graph: Graph) -> dict[Parameter, Array]:
    """The parameters that score classes, each with the class of each of its channels, or -1."""
    found: dict[Parameter, Array] = {}
    for head in graph.heads:
        if (scorer := graph.scorer(head)) is not None:
            layer, last = graph.nodes[head].layer, graph.nodes[scorer]
            classes = np.arange(last.shape[-1])
            if isinstance(layer, Detector):
                classes = layer.class_of_inputs(layer.classes)
            for number in {scorer} | {n for n in graph.ancestors(head) if n > scorer}:
                found |= dict.fromkeys(graph.nodes[number].layer.parameters.values(), classes)
    return found


def resized(graph: Graph, classes: int, keeps_layers: bool) -> Graph:
    """A graph like this one, for other classes.

    With `keeps_layers`, it has the same Layer objects up to each scorer, which a user may hold.
    """
    changes: dict[int, dict[str, int]] = {}
    for head in graph.heads:
        layer, scorer = graph.nodes[head].layer, graph.scorer(head)
        if scorer is None or not isinstance(
            last := graph.nodes[scorer].layer, Conv | Connected | Linear
        ):
            raise Error("to fit the classes, a Conv, a Connected or a Linear must feed each head")
        changes[head] = {"classes": classes} if isinstance(layer, Detector) else {}
        width = layer.input_channels(classes) if isinstance(layer, Detector) else classes
        changes[scorer] = {"filters" if isinstance(last, Conv) else "outputs": width}
    new, remade = Graph(graph.input_shape[1:], graph.seed), dict[int, Layer]()
    changed = set(changes if keeps_layers else range(len(graph.nodes)))
    owners: dict[int, Layer] = {}  # the first new layer for each dict of parameters
    for number, node in enumerate(graph.nodes):
        layer = node.layer
        if number in changed or changed.intersection(node.inputs):
            changed.add(number)
            fresh = made_from(type(layer), settings_of(layer) | changes.get(number, {}))
            set_seed(fresh, seed_of(layer))
            layer = remade.setdefault(id(layer), fresh)
            share_parameters(layer, owners.setdefault(id(node.layer.parameters), layer))
        with located(f"layer {node.name}"):
            new.add(layer, node.inputs, node.section)
    if new.parameters().keys() != graph.parameters().keys():
        raise Error("to fit the classes, a head's layers must share no weights with other layers")
    new.returned, new.has_fixed_size = graph.returned, graph.has_fixed_size
    return new


def carry_over(old: Graph, new: Graph, known: Sequence[int] | None) -> None:
    """Copies what the old graph has learned into the new one.

    `known` has each new class's old number, or -1. A head keeps what it has learned of boxes and
    of known classes. The others' weights start at zero, so that no noise flows back from them.
    Without `known`, the heads have learned nothing, and stay as they were made.
    """
    theirs, (old_scoring, new_scoring) = old.parameters(), map(scoring_parameters, (old, new))
    for name, parameter in new.parameters().items():
        if parameter is theirs[name]:
            continue
        values, fresh = on_host(value_of(theirs[name])), value_of(parameter)
        if parameter not in new_scoring and values.shape == fresh.shape:
            assign(fresh, values)
        if parameter not in new_scoring or known is None:
            continue
        if parameter.role == "weight":
            fresh[...] = 0
        for number, before in [(-1, -1), *((n, k) for n, k in enumerate(known) if k >= 0)]:
            kept = values[..., old_scoring[theirs[name]] == before]
            fresh[..., new_scoring[parameter] == number] = kept
