"""Makes a Network from layers, in Python."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from nnet._support import random
from nnet._support.errors import Error, whole_number
from nnet._support.undo import undone_on_error
from nnet.backends import Backend, backend_for
from nnet.formats.cfg.outline import outline, settle
from nnet.formats.cfg.sections import start_graph
from nnet.formats.checkpoint import Record
from nnet.layers import Layer
from nnet.learner.loading import apply_settings, new_network
from nnet.learner.symbol import Symbol
from nnet.models.graph import INPUT
from nnet.network import Network

Model = Callable[[Any], Any] | Iterable[Layer]


def build(
    model: Model,
    input_shape: Sequence[int],
    device: str = "cpu",
    seed: int = 0,
    threads: int | None = None,
    *,
    settings: Mapping[str, object] | None = None,
) -> Network:
    """A network from a list of layers, or from a function that calls layers on its argument and
    returns the output, or a tuple of them. It runs once.

    `input_shape` is (height, width, channels), or (inputs,). `settings` has keys of a cfg's [net].
    A layer that is called twice shares its parameters. The network keeps the layers themselves;
    those of another network are copied, with their weights. A layer with a seed of its own draws
    from that, and the others from `seed`.
    """
    return assemble(model, input_shape, backend_for(device, threads), seed, settings or {})


def assemble(
    model: Model,
    input_shape: Sequence[int],
    backend: Backend,
    seed: int,
    settings: Mapping[str, object],
    copies: bool = False,
) -> Network:
    """With `copies`, it leaves the model's layers as they are."""
    seed = random.check_seed(seed)
    if not (callable(model) or isinstance(model, Iterable)):
        raise Error(f"expected a list of layers or a function, not a {type(model).__name__}")
    if not isinstance(input_shape, Sequence) or len(input_shape) not in (1, 3):
        raise Error(
            f"input_shape must be (height, width, channels) or (inputs,), not {input_shape!r}"
        )
    x = Symbol((1, *(whole_number("each of input_shape", side) for side in input_shape)))
    returned = model(x) if callable(model) else reduce(_called, model, x)
    ends = list(returned) if isinstance(returned, tuple | list) else [returned]
    if not ends or not all(isinstance(end, Symbol) and end._layer for end in ends):
        raise Error("the model must return what a layer gave, or a tuple of such")

    symbols = _needed_by(ends, x)
    layers = [symbol._layer for symbol in symbols if symbol._layer]
    layers = copy.deepcopy(layers) if copies else _unclaimed(layers)
    sections = {symbol: number for number, symbol in enumerate([x, *symbols], INPUT)}
    cfg = outline(x.shape[1:], layers, [[sections[s] for s in y._inputs] for y in symbols])
    settle(cfg)
    apply_settings(cfg, settings)
    members = [member for layer in layers for _, member in layer._members()]
    with undone_on_error([*members, *(p for m in members for p in m.parameters.values())]):
        for graph in (start_graph(cfg, seed, draft=True), start_graph(cfg, seed)):
            if graph.input_shape != x.shape:
                raise Error(
                    "set the input size with input_shape, not with height or width in settings"
                )
            numbers = {x: len(graph.nodes) + INPUT}  # the normalisation, if there is one
            for section, (symbol, layer) in enumerate(zip(symbols, layers, strict=True)):
                inputs = [numbers[source] for source in symbol._inputs]
                numbers[symbol] = graph.add(layer, inputs, section)
        graph.returned = [numbers[end] for end in ends] * (len(ends) > 1)
        network = new_network(graph, cfg, Record(seed=seed), backend)
    network._has_learned = True  # or may have; its layers are the user's
    return network


def _called(x: Symbol, layer: Layer) -> Symbol:
    if not isinstance(layer, Layer):
        raise Error(f"expected layers, such as Conv(16, 3), not {layer!r}")
    return layer(x)


def _needed_by(ends: list[Symbol], x: Symbol) -> list[Symbol]:
    """In the order of the calls that made them."""
    found, waiting = {x}, list(ends)
    while waiting:
        if (symbol := waiting.pop()) not in found:
            if symbol._layer is None:
                raise Error("the model uses the input of another network")
            found.add(symbol)
            waiting += symbol._inputs
    return sorted(found - {x}, key=lambda symbol: symbol._order)


def _unclaimed(layers: list[Layer]) -> list[Layer]:
    """A parameter lies in one network's memory."""
    copies: dict[int, Any] = {}
    return [
        copy.deepcopy(layer, copies)
        if any(p._lent is not None for _, p in layer._named_parameters())
        else layer
        for layer in layers
    ]
