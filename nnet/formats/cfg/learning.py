"""How fast a cfg lets each layer learn: `freeze`, `stopbackward` and a layer's `learning_rate`."""

import math

from nnet._support.errors import Error
from nnet._support.parsers import integer, number, within
from nnet._support.settings import Settings
from nnet.layers import Parameter
from nnet.layers.base import parameters_of
from nnet.models.graph import Graph


def backbone_length(graph: Graph) -> int:
    """The sections that every head depends on, short of those that score the classes."""
    heads = graph.heads or [len(graph.nodes) - 1]
    shared = set.intersection(*map(graph.ancestors, heads))
    scorers = [graph.scorer(head) for head in heads]
    first_scorer = min((graph.nodes[n].section for n in scorers if n is not None), default=0)
    return min(first_scorer, max((graph.nodes[n].section + 1 for n in shared), default=0))


def frozen_until(settings: Settings, graph: Graph) -> dict[Parameter, float]:
    """Each parameter that is held, and the first update that may change it."""

    def length(text: str) -> int:
        if text == "backbone":
            return backbone_length(graph)
        if not text.isdecimal() or integer(text) > len(settings.layers):
            raise Error(f"expected 'backbone', or a number of layers up to {len(settings.layers)}")
        return int(text)

    ends: list[float] = [math.inf] * settings.net.get("freeze", length, 0) + [0] * len(
        settings.layers
    )
    for count, section in enumerate(settings.layers, 1):
        is_read = "stopbackward" in section.entries  # so that it is not offered for every typo
        if is_read and (stop := section.get("stopbackward", within(integer, 0), 0)):
            ends[:count] = [max(e, math.inf if stop == 1 else stop) for e in ends[:count]]
    return {
        parameter: ends[node.section]
        for node in graph.nodes
        for parameter in parameters_of(node.layer)
        if ends[node.section]
    }


def own_rates(settings: Settings, graph: Graph) -> dict[Parameter, float]:
    return {
        parameter: settings.layers[node.section].get("learning_rate", within(number, 0), 1.0)
        for node in graph.nodes
        for parameter in parameters_of(node.layer)
        if "learning_rate" in settings.layers[node.section].entries
    }
