"""Carries parameters over to a network that differs only in its number of classes."""

from collections.abc import Sequence

import numpy as np

from nnet.arrays import on_host
from nnet.engine.graph import Graph
from nnet.layers import Parameter
from nnet.layers.detector import Detector
from nnet.tensor import Array


def scoring_parameters(graph: Graph) -> dict[Parameter, Array]:
    """Those of the sections that score classes, and the class of each of their channels, or -1."""
    found: dict[Parameter, Array] = {}
    for head in graph.heads:
        if (scorer := graph.scorer(head)) is not None:
            layer, last = graph.nodes[head].layer, graph.nodes[scorer]
            classes = np.arange(last.shape[-1])
            if isinstance(layer, Detector):
                classes = layer._class_of_inputs(layer.classes)
            for node in graph.nodes:
                if node.section == last.section:
                    found |= dict.fromkeys(node.layer.parameters.values(), classes)
    return found


def carry_over(old: Graph, new: Graph, known: Sequence[int]) -> None:
    """`known` has each new class's old number, or -1. A head keeps what it has learned of boxes and
    of known classes. The others' weights start at zero, so that no noise flows back from them."""
    theirs, (old_scoring, new_scoring) = old.parameters(), map(scoring_parameters, (old, new))
    for name, parameter in new.parameters().items():
        values, fresh = on_host(theirs[name]._value), parameter._value
        if parameter not in new_scoring:
            fresh[...] = values
            continue
        if parameter.role == "weight":
            fresh[...] = 0
        for number, before in [(-1, -1), *((n, k) for n, k in enumerate(known) if k >= 0)]:
            kept = values[..., old_scoring[theirs[name]] == before]
            fresh[..., new_scoring[parameter] == number] = kept
