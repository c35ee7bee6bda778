"""Makes a layer's parameters, and decides what their first values are drawn from."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from nnet._support import random
from nnet._support.arrays import Shape
from nnet._support.errors import Error, located
from nnet._support.limits import check_weights
from nnet._support.undo import undone_on_error
from nnet.ir.parameter import Parameter, convert, home_of
from nnet.layers.base import (
    LayerBase,
    awaited_by,
    enclosing,
    freeze,
    held_by,
    is_built,
    is_frozen,
    mark_built,
    members,
    own_parameters,
    parameters_of,
    seed_of,
    set_awaited,
    weight_count,
)
from nnet.layers.signatures import can_take
from nnet.layers.state import load_layer_state
from nnet.ops.value import untraced

Key = tuple[int, ...]
INSIDE = 2**40  # in a key, it keeps the layers inside one apart from a network's numbered ones


class Seeds:
    """The keys of the layers that are used inside an `owner`, or inside a compiled function.

    A layer without a seed draws from `key` and its order of first use. One with a seed starts as it
    would alone, unless that seed is `taken` already.
    """

    def __init__(
        self, key: Key, owner: LayerBase | None = None, taken: set[int] | None = None
    ) -> None:
        self.key, self.owner = key, owner
        self._taken = set() if taken is None else taken
        self._known: dict[int, tuple[LayerBase, Key, Seeds]] = {}

    def of(self, layer: LayerBase) -> tuple[Key, Seeds]:
        """The layer's key, and the seeds of those inside it."""
        if layer is self.owner:
            return self.key, self
        if id(layer) not in self._known:
            key, inner = (*self.key, INSIDE, len(self._known)), self
            if seed := seed_of(layer):
                key = (seed, *key) if seed in self._taken else (seed,)
                inner = Seeds(key, taken=self._taken)
                self._taken.add(seed)
            self._known[id(layer)] = layer, key, inner
        return self._known[id(layer)][1:]


def build_once(layer: LayerBase, shapes: Sequence[Shape], dtype: DTypeLike, *key: int) -> None:
    """Makes the layer's parameters, unless it has them, with weights that are drawn from `key`."""
    if is_built(layer):
        return
    while shapes and not can_take(layer.build, 1 + len(shapes)):
        shapes = shapes[:-1]  # it may look at the first inputs alone
    check_weights(weight_count(layer, *shapes))
    key = random.Stream.WEIGHTS, *key
    unused = (rng := random.generator(*key)).bit_generator.state
    inside = [member for _, member in members(layer)]
    earlier = {id(part): part for part in (*inside, *parameters_of(layer))}
    with undone_on_error(inside), untraced():
        with enclosing(*key):
            layer.build(rng, *shapes)
        _refuse_strays(layer)
        mark_built(layer, drew_numbers=rng.bit_generator.state != unused)
        for parameter in own_parameters(layer).values():
            if not home_of(parameter):
                convert(parameter, dtype)
        if awaited := awaited_by(layer):
            with located(f"loading the state of {layer!r}"):
                load_layer_state(layer, *awaited, settled=earlier.keys())
            set_awaited(layer, None)
    if is_frozen(layer):
        for parameter in own_parameters(layer).values():
            parameter.frozen |= id(parameter) not in earlier
        for _, member in members(layer):
            if id(member) not in earlier:
                freeze(member, True)


def _refuse_strays(layer: LayerBase) -> None:
    listed = set(parameters_of(layer))
    for path, parameter in held_by(layer, Parameter):
        if parameter not in listed:
            raise Error(
                f"{type(layer).__name__}.{path} would be neither trained nor saved; keep it as "
                f"self.parameters['{path}']"
            )
