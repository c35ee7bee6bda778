"""Puts a task's head on a network: in place of the one that it has, or on a backbone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nnet._support.errors import Error
from nnet.layers import Activation, BatchNorm, Conv, Layer
from nnet.layers.layer import Head
from nnet.layers.loss import head_of
from nnet.models.graph import INPUT, Graph


class Backbone(NamedTuple):
    """What a pretrained network offers while a head is built on it, as in nnet.build's function."""

    image: Any
    maps: Sequence[Any]  # the last of each stride, largest first; a transformer has one
    summary: Any  # a row for each image


def conv_unit(x: Any, filters: int, size: int = 3) -> Any:
    return Activation("relu")(BatchNorm()(Conv(filters, size, padding=size // 2, bias=False)(x)))


def with_head(
    graph: Graph,
    head: Head,
    takes_logistic: bool,
    joint: Callable[[Graph], Layer | None] = lambda _: None,
) -> Graph:
    """A graph of the same layers that ends in this head, in place of any of nnet's own.

    A head that `takes_logistic` applies its own, so one before it is dropped. `joint` may give a
    layer to go between, which also gets the network's input.
    """
    nodes, last = list(graph.nodes), graph.nodes[-1]
    if repr(last.layer) == repr(head):
        return graph
    if graph.detectors or graph.returned or graph.heads not in ([], [len(nodes) - 1]):
        raise Error("it needs a network with a single output, and no detector")
    if graph.heads and not isinstance(head_of(last.layer), Head):
        raise Error(
            f"it has its own loss, so it cannot follow {type(last.layer).__name__}; remove that"
        )
    end = nodes.pop().inputs[0] if graph.heads else len(nodes) - 1
    if end != INPUT and isinstance(layer := nodes[end].layer, Activation):
        if takes_logistic and layer.activation == "logistic":
            nodes[end] = replace(nodes[end], layer=Activation("linear"))
        elif layer.activation != "linear":
            raise Error(f"the last layer must have activation=linear, not {layer.activation}")
    new = Graph(graph.input_shape[1:], graph.seed)
    new.has_fixed_size = graph.has_fixed_size
    for node in nodes:
        new.append(node)
    if end != INPUT and end == len(nodes) - 1 and (between := joint(new)):
        end = new.add(between, [end, INPUT], last.section)
    new.add(head, [end], last.section)
    return new
