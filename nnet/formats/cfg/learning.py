"""How fast a cfg lets each layer learn: `freeze`, `stopbackward` and a layer's `learning_rate`."""

import math

from nnet._support.errors import Error
from nnet._support.parsers import flag, integer, list_of, number, within
from nnet._support.settings import Settings
from nnet.layers import Parameter
from nnet.layers.base import parameters_of
from nnet.models.graph import Graph
from nnet.models.outlets import Outlets


def read_outlets(settings: Settings) -> Outlets:
    layer = within(integer, 0, len(settings.layers))
    return Outlets(
        settings.net.get("embedding", layer, None), settings.net.get("features", list_of(layer), ())
    )


def backbone_length(graph: Graph, settings: Settings) -> int:
    """The sections up to its stated embedding and maps; or else those that every head depends on,
    short of those that score the classes."""
    if (outlets := read_outlets(settings)).maps:
        return max(*outlets.maps, outlets.embedding or 0) + 1
    heads = graph.heads or [len(graph.nodes) - 1]
    shared = set.intersection(*map(graph.ancestors, heads))
    scorers = [graph.scorer(head) for head in heads]
    first_scorer = min((graph.nodes[n].section for n in scorers if n is not None), default=0)
    return min(first_scorer, max((graph.nodes[n].section + 1 for n in shared), default=0))


def frozen_until(settings: Settings, graph: Graph) -> dict[Parameter, float]:
    """Each parameter that is held, and the first update that may change it."""

    def length(text: str) -> int:
        if text == "backbone":
            return backbone_length(graph, settings)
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
    steady = (
        backbone_length(graph, settings)
        if settings.net.get("freeze_statistics", flag, False)
        else 0
    )
    statistics = graph.parameters_in(
        n for n, node in enumerate(graph.nodes) if node.section < steady
    )
    return {
        parameter: ends[node.section]
        for node in graph.nodes
        for parameter in parameters_of(node.layer)
        if ends[node.section]
    } | {parameter: math.inf for parameter in statistics if parameter.role == "statistic"}


def own_rates(settings: Settings, graph: Graph) -> dict[Parameter, float]:
    factor, rates = within(number, 0), dict[int, float]()
    if (rate := settings.net.get("backbone_rate", factor, None)) is not None:
        rates = dict.fromkeys(range(backbone_length(graph, settings)), rate)
    for place, section in enumerate(settings.layers):
        if "learning_rate" in section.entries:
            rates[place] = section.get("learning_rate", factor, 1.0)
    return {
        parameter: rates[node.section]
        for node in graph.nodes
        for parameter in parameters_of(node.layer)
        if node.section in rates
    }
