"""The layer table. A row is a section of the cfg."""

import math
from dataclasses import dataclass
from itertools import groupby

from nnet import layers
from nnet._support.text import table
from nnet.ir.costs import flops_of
from nnet.ir.parameter import value_of
from nnet.layers.base import is_composite, parameters_of
from nnet.layers.checks import dimensions
from nnet.layers.convolution import Filtering
from nnet.layers.darknet.detector import Detector
from nnet.layers.dropout import Dropping
from nnet.layers.function import Function
from nnet.layers.pooling import WindowPool
from nnet.layers.tracing import DraftTrace
from nnet.models.graph import INPUT, Graph, Node


@dataclass(frozen=True)
class LayerRow:
    number: int | str  # none for the normalisation of the input
    kind: str
    details: str
    output: str
    parameters: int
    flops: int  # of a forward pass through one image
    last_node: int


def layer_rows(graph: Graph) -> list[LayerRow]:
    rows = []
    counted: set[layers.Parameter] = set()
    for section, group in groupby(enumerate(graph.nodes), lambda pair: pair[1].section):
        numbers, nodes = zip(*group, strict=True)
        own = {p for node in nodes for p in parameters_of(node.layer)} - counted
        counted |= own
        rows.append(
            LayerRow(
                "" if section == INPUT else section,
                nodes[0].layer.kind or type(nodes[0].layer).__name__,
                " ".join(filter(None, (_details(graph, node, node is nodes[0]) for node in nodes))),
                dimensions(nodes[-1].shape),
                sum(value_of(p).size for p in own if p.role != "statistic"),
                sum(_flops(graph, node) for node in nodes),
                numbers[-1],
            )
        )
    return rows


def _flops(graph: Graph, node: Node) -> int:
    if is_composite(node.layer, len(node.inputs)):
        (trace := DraftTrace(node.layer)).results(node.layer, [graph.shape(n) for n in node.inputs])
        return sum(map(flops_of, trace.recorder.operations))
    match node.layer:
        case Filtering():
            uses = math.prod(node.shape[:-1])
        case layers.Deconv():
            uses = math.prod(graph.shape(node.inputs[0])[:-1])
        case layers.Local():
            uses = 1
        case _:
            return 0
    return 2 * value_of(node.layer.parameters["weight"]).size * uses


def _details(graph: Graph, node: Node, leads: bool) -> str:
    layer = node.layer
    if isinstance(layer, layers.Conv | layers.Deconv | WindowPool):
        (rows, columns), (down, across) = layer.window.size, layer.window.stride
        text = f"{rows}x{columns}/{down}" + f",{across}" * (down != across)
        groups = layer.groups if isinstance(layer, layers.Conv) else 1
        return text + f" {groups} groups" * (groups > 1)
    if isinstance(layer, layers.Route | layers.Shortcut | layers.Sam):
        sources = node.inputs[not isinstance(layer, layers.Route) :]
        return "from " + ",".join(
            "input" if n == INPUT else str(graph.nodes[n].section) for n in sources
        )
    if isinstance(layer, layers.Activation):
        return layer.activation
    if isinstance(layer, layers.Standardize):
        return "by image" if layer.per_image else "by data set"
    if isinstance(layer, Detector):
        return f"{layer.classes} classes"
    if isinstance(layer, Dropping):
        return str(layer.probability)
    if isinstance(layer, Function):
        return layer.function if isinstance(layer.function, str) else type(layer.function).__name__
    if isinstance(layer, layers.Attention):
        return f"{layer.heads} head{'s' * (layer.heads > 1)}"
    return "" if leads else str(layer.kind)


def layer_table(graph: Graph) -> str:
    rows = layer_rows(graph)
    cells = [
        ("", "input", "", dimensions(graph.input_shape), "", ""),
        *((r.number, r.kind, r.details, r.output, *_sizes(r.parameters, r.flops)) for r in rows),
        ("", "total", "", "", *_sizes(sum(r.parameters for r in rows), sum(r.flops for r in rows))),
    ]
    return table("><<>>>", ("", "layer", "", "output", "parameters", "MFLOP"), cells)


def _sizes(parameters: int, flops: int) -> tuple[str, str]:
    return f"{parameters:,}" if parameters else "", f"{flops / 1e6:,.2f}" if flops else ""
