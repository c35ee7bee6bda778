"""What layers and functions are called on while a network is being built."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from nnet._support.arrays import Shape
from nnet._support.errors import Error
from nnet.ir.operand import FUNCTIONS_BY_NAME, no_array_error
from nnet.layers.base import LayerBase, is_composite
from nnet.layers.function import Function, described
from nnet.layers.joins import Shortcut
from nnet.layers.layer import Layer
from nnet.layers.tracing import DraftTrace, blaming, network_shape
from nnet.ops.axes import several_axes
from nnet.ops.blame import blamed
from nnet.ops.dispatch import Images, Placeholder

TRIED_IMAGES = 3, 7  # besides one
MIXES_IMAGES = (
    "nnet.build's function stands for any number of images, so it can neither mix them nor fix "
    "their number; keep them on the first axis, as x.shape[0] or -1, or do this in a layer's call"
)
_ORDER = itertools.count()


class WatchedShape(tuple[int, ...]):
    """A symbol's shape. It notes when anything but its first or last length is read."""

    symbol: Symbol

    def __getitem__(self, key: Any) -> Any:
        axes = range(len(self))[key]
        read = axes if isinstance(axes, range) else [axes]
        self.symbol.size_was_read |= any(0 < axis < len(self) - 1 for axis in read)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[int]:
        return iter(self[:])


class Symbol(Placeholder):
    """An output that has no values yet. Its `shape` is for one image, and `a + b` is a Shortcut."""

    def __init__(
        self, shape: Shape, layer: Layer | None = None, inputs: Sequence[Any] = ()
    ) -> None:
        self.plain_shape, self.inputs, self.order = shape, tuple(inputs), next(_ORDER)
        self.layer = layer  # None for the network's input
        self.size_was_read = False
        # For `if`. What a function gives could be a comparison, and has none.
        self._truth = None if isinstance(layer, Function) else True

    @property
    def shape(self) -> Shape:
        (images := Images(1)).placeholder = self
        (shape := WatchedShape((images, *self.plain_shape[1:]))).symbol = self
        return shape

    def __bool__(self) -> bool:  # type: ignore[override]
        """So that `if skip:` can ask whether there is one."""
        return super().__bool__() if self._truth is None else self._truth

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> Any:
        return self._compared("equal", other, self is other)

    def __ne__(self, other: object) -> Any:
        return self._compared("not_equal", other, self is not other)

    def _compared(self, name: str, other: object, as_objects: bool) -> Any:
        """Compares elements. To `if`, `in` and `index`, two symbols are compared as objects."""
        if not isinstance(other, Symbol):
            return NotImplemented if other is None else FUNCTIONS_BY_NAME[name](self, other)
        try:
            found = FUNCTIONS_BY_NAME[name](self, other)
        except Error:
            return NotImplemented
        found._truth = as_objects  # noqa: SLF001
        return found

    def through(
        self, layer: Any, inputs: tuple[Any, ...], training: bool | None, options: dict[str, Any]
    ) -> Any:
        has_more = options or not all(isinstance(x, Symbol) for x in inputs)
        if has_more and isinstance(layer, LayerBase) and not is_composite(layer, len(inputs)):
            raise blamed(no_array_error(type(layer).__name__))
        if has_more or training is not None or not isinstance(layer, Layer):
            return _through_function(
                layer, inputs, options | ({} if training is None else {"training": training})
            )
        shapes = [x.plain_shape for x in inputs]
        with blaming(layer, shapes):
            return Symbol(network_shape(layer, shapes), layer, inputs)

    def through_function(self, name: str, arguments: dict[str, Any]) -> Any:
        a, b = arguments.get("a"), arguments.get("b")
        if name == "add" and isinstance(a, int) and a == 0:
            return b  # as in sum()
        if (
            name == "add"
            and isinstance(a, Symbol)
            and isinstance(b, Symbol)
            and a.plain_shape == b.plain_shape
            and a.ndim > 1
        ):
            return Shortcut()(a, b)
        if _mixes_images(name, arguments, self.plain_shape):
            raise Error(MIXES_IMAGES)
        return _through_function(name, (), arguments)

    def __repr__(self) -> str:
        return (
            f"<Symbol: {'x'.join(map(str, self.plain_shape[1:]))} from {self.layer or 'the input'}>"
        )


def _mixes_images(name: str, arguments: dict[str, Any], shape: Shape) -> bool:
    """Whether a function would mix them in a way that its result's shape does not show."""
    if any(isinstance(argument, Images) for key, argument in arguments.items() if key != "shape"):
        return True
    if name == "index":
        first = (*(key if isinstance(key := arguments["key"], tuple) else (key,)), ...)[0]
        return isinstance(first, slice) and first.indices(2**62) != (0, 2**62, 1)
    if name in ("softmax", "log_softmax", "roll"):
        return 0 in several_axes(arguments["axis"], shape)
    return False


def _through_function(function: Any, by_place: Sequence[Any], by_name: dict[str, Any]) -> Any:
    inputs: list[Any] = []
    written = (
        described(list(by_place), inputs),
        {k: described(x, inputs) for k, x in by_name.items()},
    )

    def shapes_for(images: int) -> Any:
        layer = Function(function, *written)
        found = DraftTrace(layer).results(layer, [(images, *x.plain_shape[1:]) for x in inputs])
        return [y.shape for y in found] if isinstance(found, tuple | list) else found.shape

    one = shapes_for(1)
    for images in TRIED_IMAGES:
        expected = [(images, *s[1:]) for s in one] if isinstance(one, list) else (images, *one[1:])
        try:
            keeps_images = shapes_for(images) == expected
        except Error:
            keeps_images = False
        if not keeps_images:
            raise blamed(Error(MIXES_IMAGES), function if isinstance(function, str) else "")
    if not isinstance(one, list):
        return Symbol(one, Function(function, *written), inputs)
    return [
        Symbol(shape, Function(function, *written, part), inputs) for part, shape in enumerate(one)
    ]
