"""How fast a cfg lets each layer learn: `freeze`, `stopbackward` and a layer's `learning_rate`."""

import math

from nnet._support.errors import Error
from nnet.formats.cfg.syntax import Cfg, integer, number, within
from nnet.layers import Parameter
from nnet.models.graph import Graph


def backbone_length(graph: Graph) -> int:
    """The sections that every head depends on, short of those that score the classes."""
    heads = graph.heads or [len(graph.nodes) - 1]
    shared = set.intersection(*map(graph.ancestors, heads))
    scorers = [graph.scorer(head) for head in heads]
    first_scorer = min((graph.nodes[n].section for n in scorers if n is not None), default=0)
    return min(first_scorer, max((graph.nodes[n].section + 1 for n in shared), default=0))


def frozen_until(cfg: Cfg, graph: Graph) -> dict[Parameter, float]:
    """Each parameter that is held, and the first update that may change it."""

    def length(text: str) -> int:
        if text == "backbone":
            return backbone_length(graph)
        if not text.isdecimal() or integer(text) > len(cfg.layers):
            raise Error(f"expected 'backbone', or a number of layers up to {len(cfg.layers)}")
        return int(text)

    ends: list[float] = [math.inf] * cfg.net.get("freeze", length, 0) + [0] * len(cfg.layers)
    for count, section in enumerate(cfg.layers, 1):
        is_read = "stopbackward" in section.entries  # so that it is not offered for every typo
        if is_read and (stop := section.get("stopbackward", within(integer, 0), 0)):
            ends[:count] = [max(e, math.inf if stop == 1 else stop) for e in ends[:count]]
    return {
        parameter: ends[node.section]
        for node in graph.nodes
        for _, parameter in node.layer._named_parameters()
        if ends[node.section]
    }


def own_rates(cfg: Cfg, graph: Graph) -> dict[Parameter, float]:
    return {
        parameter: cfg.layers[node.section].get("learning_rate", within(number, 0), 1.0)
        for node in graph.nodes
        for _, parameter in node.layer._named_parameters()
        if "learning_rate" in cfg.layers[node.section].entries
    }
