"""The things that have parameters, as optimizers and `wrt` take them."""

import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nnet._support.errors import Error
from nnet.ir.parameter import Parameter
from nnet.layers.base import (
    BOOKKEEPING,
    LayerBase,
    NetworkBase,
    defines,
    graph_of,
    is_built,
    members,
    named_parameters,
)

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
        if not (
            all(graph_of(network) is graph for network, graph in self._graphs.items())
            and all(_holds_the_same(live, items) for live, items in self._holders)
        ):
            self._search()
        return self._parameters

    def _search(self) -> None:
        self._parameters = parameters_in(self._owners)
        self._graphs: dict[NetworkBase, Any] = {}
        self._holders = [(live, tuple(live)) for live in self._holders_in(self._owners)]

    def _holders_in(self, part: object) -> Iterator[Collection[Any]]:
        """A live view of each collection that holds layers or parameters, or could come to."""
        if isinstance(part, NetworkBase) and part not in self._graphs:
            graph = self._graphs[part] = graph_of(part)
            for node in graph.nodes:
                yield from self._holders_in(node.layer)
        elif isinstance(part, LayerBase):
            yield vars(part).values()
            for name in vars(part).keys() - BOOKKEEPING:
                yield from self._holders_in(vars(part)[name])
        elif isinstance(part, list | tuple | dict):
            yield (items := part.values() if isinstance(part, dict) else part)
            for item in items:
                yield from self._holders_in(item)


def _holds_the_same(live: Collection[Any], items: tuple[Any, ...]) -> bool:
    return len(live) == len(items) and all(map(operator.is_, live, items))


def is_incomplete(owner: Owner) -> bool:
    """Whether it may still make parameters."""
    inside = [member for _, member in members(owner)] if isinstance(owner, LayerBase) else []
    return any(defines(member, "build") and not is_built(member) for member in inside)
