"""What the signatures of a layer's methods say: the arguments that they take, and how to pass
them."""

import inspect
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

T = TypeVar("T")


@lru_cache(maxsize=1024)
def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def takes_mode(method: Callable[..., Any]) -> bool:
    return "training" in signature_of(getattr(method, "__func__", method)).parameters


def can_take(method: Callable[..., Any], arguments: int) -> bool:
    """Whether it can be called with so many arguments, besides `training`."""
    is_bound = inspect.ismethod(method)
    return _can_take(getattr(method, "__func__", method), is_bound + arguments)


@lru_cache(maxsize=1024)
def _can_take(function: Callable[..., Any], arguments: int) -> bool:
    mode = (
        {"training": False}
        if getattr(function, "__name__", "") == "call" and takes_mode(function)
        else {}
    )
    try:
        signature_of(function).bind(*[None] * arguments, **mode)
    except TypeError:
        return False
    return True


def made_from(kind: type[T], settings: Mapping[str, Any]) -> T:
    """An object from its constructor's arguments by name, as `settings_of` gives a layer's."""
    arguments = list(signature_of(kind.__init__).parameters.values())[1:]
    keywords, by_place = dict(settings), []
    if any(
        a.kind in (a.VAR_POSITIONAL, a.POSITIONAL_ONLY) and a.name in keywords for a in arguments
    ):
        for argument in arguments:
            if argument.kind is argument.VAR_POSITIONAL:
                by_place += keywords.pop(argument.name)
            elif argument.kind < argument.VAR_POSITIONAL:
                by_place.append(keywords.pop(argument.name, argument.default))
    return kind(*by_place, **keywords)
