"""The things that have parameters, as optimizers and `wrt` take them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnet._support.errors import Error
from nnet.ir.parameter import Parameter
from nnet.layers.base import (
    LayerBase,
    NetworkBase,
    defines,
    graph_of,
    held_networks,
    is_built,
    members,
    named_parameters,
)
from nnet.layers.watch import Watch

Owner = NetworkBase | LayerBase | Parameter
Trainable = Owner | Iterable[Any]


def owners_in(model: Trainable) -> list[Owner]:
    if isinstance(model, Owner):
        return [model]
    if not isinstance(model, Iterable) or isinstance(model, str | np.ndarray):
        raise Error(f"expected a network, layers or parameters, not a {type(model).__name__}")
    items = model.values() if isinstance(model, Mapping) else model
    return [owner for item in items for owner in owners_in(item)]


def parameters_in(owners: Sequence[Owner]) -> dict[Parameter, str]:
    """Each once, with its name. Those of several owners start with their owner's number."""
    names: dict[Parameter, str] = {}
    for number, owner in enumerate(owners):
        for name, parameter in _named(owner):
            names.setdefault(parameter, f"{number}.{name}" if len(owners) > 1 else name)
    return names


def _named(owner: Owner) -> Iterable[tuple[str, Parameter]]:
    if isinstance(owner, NetworkBase):
        return graph_of(owner).parameters().items()
    return named_parameters(owner) if isinstance(owner, LayerBase) else [("parameter", owner)]


class ParameterIndex:
    """`parameters_in` for every step of a loop: it searches again only after a change."""

    def __init__(self, owners: Sequence[Owner]) -> None:
        self._owners = owners
        self._search()

    def current(self) -> dict[Parameter, str]:
        has_new_graph = any(graph_of(network) is not graph for network, graph in self._graphs)
        if has_new_graph or self._watch.saw_a_change():
            self._search()
        return self._parameters

    def _search(self) -> None:
        self._parameters, parts = parameters_in(self._owners), list(_parts_of(self._owners))
        self._graphs = [(part, graph_of(part)) for part in parts if isinstance(part, NetworkBase)]
        self._watch = Watch((part for part in parts if isinstance(part, LayerBase)), arrays=False)


def _parts_of(owners: Iterable[Owner]) -> Iterator[Owner]:
    """All layers and networks in them."""
    for owner in owners:
        if isinstance(owner, NetworkBase):
            yield owner
            yield from _parts_of(node.layer for node in graph_of(owner).nodes)
        elif isinstance(owner, LayerBase):
            yield from (member for _, member in members(owner))
            yield from _parts_of(held_networks(owner))


def is_incomplete(owner: Owner) -> bool:
    """Whether it may still make parameters."""
    inside = [member for _, member in members(owner)] if isinstance(owner, LayerBase) else []
    return any(defines(member, "build") and not is_built(member) for member in inside)
