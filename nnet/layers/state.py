"""A layer's parameters as named arrays, which can be loaded even before it has any."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from nnet._support.arrays import Array, on_host
from nnet._support.errors import Error, check_type, near_word, printable
from nnet.ir.parameter import Parameter, value_of
from nnet.layers.base import (
    Awaited,
    LayerBase,
    awaited_by,
    defines,
    is_built,
    is_leaf,
    members,
    named_parameters,
    set_awaited,
)
from nnet.ops.value import numbers_in


def copies_of(parameters: Mapping[str, Parameter]) -> dict[str, Array]:
    return {name: np.array(on_host(value_of(parameter))) for name, parameter in parameters.items()}


def layer_state(layer: LayerBase) -> dict[str, Array]:
    arrays = copies_of(dict(named_parameters(layer)))
    for prefix, member in members(layer):
        awaited = awaited_by(member) or Awaited({}, False)
        arrays |= {prefix + name: array.copy() for name, array in awaited.arrays.items()}
    return arrays


def checked_arrays(arrays: Any) -> dict[str, Array]:
    check_type("the state", arrays, Mapping, "a dict of arrays")
    return {str(name): np.array(on_host(numbers_in(array))) for name, array in arrays.items()}


def check_fit(shapes: Mapping[str, Any], arrays: Mapping[str, Array], strict: bool) -> None:
    """Refuses an array of another shape and, if `strict`, any difference in the names."""
    for name, array in arrays.items():
        if name in shapes and array.shape != shapes[name]:
            raise Error(
                f"the state's '{printable(name)}' has shape {array.shape}, where {shapes[name]} is "
                "needed"
            )
    missing, unknown = shapes.keys() - arrays.keys(), arrays.keys() - shapes.keys()
    if strict and unknown:
        advice = near_word(min(unknown), missing) or "to leave it out, pass strict=False"
        raise Error(f"there is no place for the state's {_some_of(unknown)}; {advice}")
    if strict and missing:
        raise Error(f"the state lacks {_some_of(missing)}; to do without, pass strict=False")


def _some_of(names: Collection[str]) -> str:
    return f"'{printable(min(names))}'" + f" and {len(names) - 1} more" * (len(names) > 1)


def load_parameters(
    parameters: Mapping[str, Parameter], arrays: Mapping[str, Array], strict: bool
) -> None:
    """Changes nothing unless all of it fits."""
    check_fit({name: parameter.shape for name, parameter in parameters.items()}, arrays, strict)
    for name in parameters.keys() & arrays.keys():
        parameters[name].value = arrays[name]


def load_layer_state(
    layer: LayerBase, arrays: Mapping[str, Array], strict: bool, settled: Collection[int] = ()
) -> None:
    """An array without a parameter waits in the innermost layer that has yet to be built.

    The layers and parameters whose ids are `settled` have had their part of the state already.
    """
    inside = list(members(layer))
    unbuilt = {
        prefix: member
        for prefix, member in inside
        if not is_built(member) and defines(member, "build") and id(member) not in settled
    }
    if strict and not arrays and any(map(is_leaf, unbuilt.values())) and not settled:
        raise Error("the state is empty; a layer has no parameters until its first call")
    others = tuple(prefix for prefix, member in inside if prefix and id(member) in settled)
    parameters = {
        name: parameter
        for name, parameter in named_parameters(layer)
        if id(parameter) not in settled and not name.startswith(others)
    }
    waiting: dict[str, dict[str, Array]] = {prefix: {} for prefix in unbuilt}
    ready = {}
    for name, array in arrays.items():
        prefix = max((p for p in unbuilt if name.startswith(p)), key=len, default=None)
        if name in parameters or prefix is None:
            ready[name] = array
        else:
            waiting[prefix][name.removeprefix(prefix)] = array
    load_parameters(parameters, ready, strict)
    for prefix, member in unbuilt.items():
        set_awaited(member, Awaited(waiting[prefix], strict))
