"""What layers are called on while a network is being built."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet.layers.base import checked_shape
from nnet.layers.joins import Shortcut
from nnet.layers.layer import Layer, Placeholder


@dataclass(frozen=True, eq=False, repr=False)
class Symbol(Placeholder):
    """An output that has no values yet. Its `shape` is for one image, and `a + b` is a Shortcut."""

    shape: Shape
    layer: Layer | None = None  # None for the network's input
    inputs: tuple[Symbol, ...] = ()
    order: int = field(default_factory=itertools.count().__next__)

    def through(self, layer: Layer, inputs: Sequence[Self]) -> Self:
        return type(self)(checked_shape(layer, *(x.shape for x in inputs)), layer, tuple(inputs))

    def __add__(self, other: Symbol) -> Symbol:
        if not isinstance(other, Symbol):
            self.__array__()
        if other.shape != self.shape:
            raise Error(f"cannot add {other} to {self}; Shortcut() adds the part that they share")
        return Shortcut()(self, other)

    def __radd__(self, other: object) -> Symbol:
        return self if isinstance(other, int) and other == 0 else self.__array__()  # as in sum()

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise Error(
            "while a network is built there are no values; call layers on it, and put array code "
            "in a nnet.Layer"
        )

    __sub__ = __mul__ = __rmul__ = __truediv__ = __neg__ = __getitem__ = __array__

    def __repr__(self) -> str:
        return f"<Symbol: {'x'.join(map(str, self.shape[1:]))} from {self.layer or 'the input'}>"
