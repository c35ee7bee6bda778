"""Layers in a row."""

from collections.abc import Callable
from typing import Any

from nnet._support.errors import Error
from nnet.layers.layer import Layer, register


@register("sequential")
class Sequential(Layer):
    """Calls each layer on the output of the one before. A part may also be a network, or a function
    such as ops.gelu. Parameters' names start with their layer's number."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        super().__init__()
        for number, layer in enumerate(layers):
            if not callable(layer) or isinstance(layer, type):
                raise Error(f"expected layers, such as Linear(16), one by one; not {layer!r}")
            setattr(self, str(number), layer)

    def __getitem__(self, number: int | slice) -> Any:
        return [part for name, part in vars(self).items() if name.isdecimal()][number]

    def call(self, x: Any) -> Any:
        for layer in self[:]:
            x = layer(x)
        return x

    def __repr__(self) -> str:
        parts = (getattr(part, "__name__", None) or repr(part) for part in self[:])
        return f"{type(self).__name__}({', '.join(parts)})"
