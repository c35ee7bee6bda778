"""What was set in a layer after its constructor, which a checkpoint stores beside the arguments."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnet._support.errors import Error
from nnet.ir.operand import FUNCTIONS_BY_NAME
from nnet.layers.base import BOOKKEEPING, LayerBase, defines, held_by, members

NO_SETTINGS = BOOKKEEPING | {"_built", "_seed"}


def changed_attributes(layer: LayerBase, fresh: LayerBase) -> dict[str, Any]:
    """The plain values in which a layer and its parts differ from a new one, by their paths."""
    inside, changes = dict(members(layer)), {}
    for prefix, made in members(fresh):
        if type(used := inside.get(prefix)) is not type(made):
            raise _cannot_save(layer, prefix.removesuffix("."))
        assert used is not None
        added = dict(held_by(used, LayerBase)).keys() - dict(held_by(made, LayerBase)).keys()
        if added and not defines(made, "build"):
            raise _cannot_save(layer, prefix + min(added))
        for name in vars(made).keys() & vars(used).keys() - NO_SETTINGS:
            first, now = vars(made)[name], vars(used)[name]
            if first is not None and _is_plain(first) and _is_plain(now) and first != now:
                changes[prefix + name] = now
    return dict(sorted(changes.items()))


def apply_changes(layer: LayerBase, changes: Mapping[str, Any]) -> None:
    attributes = {
        prefix + name: (member, name)
        for prefix, member in (members(layer) if changes else ())
        for name in vars(member).keys() - NO_SETTINGS
    }
    for path, value in changes.items():
        if path not in attributes:
            raise Error(f"{layer!r} has no place for its {path!r}; has its code changed?")
        setattr(*attributes[path], tuple(value) if isinstance(value, list) else value)


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(item, int | float | str) for item in value)
    is_function = FUNCTIONS_BY_NAME.get(getattr(value, "__name__", "")) is value
    return is_function or isinstance(value, int | float | str | np.number | None)


def _cannot_save(layer: LayerBase, path: str) -> Error:
    return Error(
        f"cannot save {type(layer).__name__}, whose constructor does not make the '{path}' that it "
        "has now; pass that layer to the constructor"
    )
