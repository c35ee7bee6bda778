"""What every layer has, and the functions through which the rest of nnet looks into one.

Users derive their own layers from this, so its state is private, and cannot clash with theirs.
"""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from types import MethodType, ModuleType
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from nnet._support import random
from nnet._support.arrays import Array, Shape, on_host
from nnet._support.errors import Error
from nnet._support.limits import check_elements, check_weights
from nnet.ir.exported import Value
from nnet.ir.parameter import Parameter, convert, value_of
from nnet.ir.recorder import Backward, Recorder
from nnet.ir.tensor import Tensor

T = TypeVar("T")


class LayerBase:
    """A layer's state. Layer, in layer.py, adds the ways to run it."""

    kind: ClassVar[str | None] = None
    _is_random = False  # whether its seed decides its first weights or its masks
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        layer = super().__new__(cls)
        layer._arguments = arguments, keywords
        LayerBase.__init__(layer)  # in case a user's constructor does not call it
        return layer

    def __init__(self, seed: int = 0) -> None:
        self.parameters: dict[str, Parameter] = {}
        self._seed = random.check_seed(seed)
        self._built = False
        self._calls = 0  # made alone in training mode; each draws new random numbers

    # The open signatures let each subclass name as many inputs as it takes.

    def output_shape(self, *shapes: Any, **_: Any) -> Shape:
        """The output's shape for inputs of these shapes. Raises Error if they do not suit."""
        return tuple(shapes[0])

    def build(self, rng: np.random.Generator, *shapes: Any, **_: Any) -> None:
        """Creates the parameters. It is called once."""

    def forward(self, ctx: Context, *inputs: Any, **_: Any) -> tuple[Array, Any]:
        """Returns the output, and whatever `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def backward(self, ctx: Context, saved: Any, dy: Array, /) -> Array | tuple[Array, ...]:
        """Adds to the parameters' gradients, and returns that of each input."""
        raise NotImplementedError(f"{type(self).__name__} does not define backward")

    def zero_grad(self) -> None:
        for parameter in parameters_of(self):
            parameter.zero_grad()

    def __repr__(self) -> str:
        arguments = inspect.signature(type(self).__init__).parameters
        defaults = {f"{name}={argument.default!r}" for name, argument in arguments.items()}
        settings = (f"{name}={value!r}" for name, value in settings_of(self).items())
        return f"{type(self).__name__}({', '.join(s for s in settings if s not in defaults)})"


class Recorded(LayerBase):
    """The contract of nnet's own layers, which record operations instead of running array code.

    Each keeps its constructor's arguments as attributes of the same names.
    """

    backward_reads_output: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if vars(cls).keys() & {"forward", "backward"}:
            raise Error(
                f"{cls.__name__}.forward and backward would never run, since a built-in layer runs "
                "as kernels; derive from nnet.Layer, and hold the built-in one as an attribute"
            )

    def record(self, recorder: Recorder, *inputs: Any, **_: Any) -> tuple[Tensor, Backward]:
        """Records the forward operations, and returns a function that records the backward ones."""
        raise NotImplementedError

    def export(self, shapes: list[Shape], *inputs: Any, **_: Any) -> Value:
        """The layer's inference, in ONNX's operators."""
        raise NotImplementedError

    def parameter_shapes(self, *shapes: Any, **_: Any) -> dict[str, Shape]:
        """The parameters that `build` makes for inputs of these shapes."""
        return {}

    def host_values(self, *names: str) -> list[Array]:
        """The values of those of these parameters that it has, as NumPy's arrays."""
        return [on_host(value_of(self.parameters[n])) for n in names if n in self.parameters]


@dataclass(frozen=True)
class Context:
    """What a user's layer sees: the array module, the mode, and this step's random numbers."""

    xp: ModuleType
    training: bool
    rng: np.random.Generator


def settings_of(layer: LayerBase) -> dict[str, Any]:
    """The arguments that would make this layer again, apart from its seed."""
    signature = _signature(type(layer).__init__)
    if isinstance(layer, Recorded):
        return {k: vars(layer)[k] for k in signature.parameters if k not in ("self", "seed")}
    arguments, keywords = layer._arguments
    given = signature.bind(layer, *arguments, **keywords)
    given.apply_defaults()
    settings = dict(list(given.arguments.items())[1:])
    for name, argument in signature.parameters.items():
        if argument.kind is argument.VAR_KEYWORD:
            settings |= settings.pop(name)
    return {k: v for k, v in settings.items() if k != "seed"}


def named_parameters(layer: LayerBase) -> Iterator[tuple[str, Parameter]]:
    """The layer's own parameters, and then those of the layers that it holds."""
    for prefix, member in members(layer):
        for name, parameter in member.parameters.items():
            yield prefix + name, parameter


def parameters_of(layer: LayerBase) -> list[Parameter]:
    return [parameter for _, parameter in named_parameters(layer)]


def members(layer: LayerBase, prefix: str = "") -> Iterator[tuple[str, LayerBase]]:
    """The layer and all that it holds, each with the prefix of its parameters' names."""
    yield prefix, layer
    for path, inner in held_by(layer, LayerBase):
        yield from members(inner, f"{prefix}{path}.")


def held_by(layer: LayerBase, kind: type[T]) -> Iterator[tuple[str, T]]:
    """The objects of a kind in the layer's attributes, lists and dicts, each with its path."""
    for attribute, part in vars(layer).items():
        if attribute not in ("_arguments", "parameters"):
            yield from _found_in(attribute, part, kind)


def _found_in(path: str, part: object, kind: type[T]) -> Iterator[tuple[str, T]]:
    if isinstance(part, kind):
        yield path, part
    elif isinstance(part, list | tuple | dict):
        for key, item in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _found_in(f"{path}.{key}", item, kind)


def checked_shape(layer: LayerBase, *shapes: Shape) -> Shape:
    """The layer's `output_shape`, after the checks that all layers share."""
    for shape in shapes:
        if len(shape) < 2 or 0 in shape[1:]:
            raise Error(f"expected an input of shape (images, ..., channels), not {shape}")
    computing = (
        MethodType(type(layer).record, layer) if isinstance(layer, Recorded) else layer.forward
    )
    if not (
        shapes
        and _can_take(layer.output_shape, len(shapes))
        and _can_take(computing, 1 + len(shapes))
    ):
        raise Error(f"{type(layer).__name__} cannot take {len(shapes)} inputs")
    output = tuple(layer.output_shape(*shapes))
    for shape in (*shapes, output):
        check_elements(shape)
    check_parameters(layer, *shapes)
    return output


def needed_parameters(layer: LayerBase, *shapes: Shape) -> dict[str, Shape]:
    """The shapes that a built-in layer's kernels rely on. A user's layer declares none."""
    return layer.parameter_shapes(*shapes) if isinstance(layer, Recorded) else {}


def weight_count(layer: LayerBase, *shapes: Shape) -> int:
    return sum(map(math.prod, needed_parameters(layer, *shapes).values()))


def check_parameters(layer: LayerBase, *shapes: Shape) -> None:
    if is_built(layer):
        for name, shape in needed_parameters(layer, *shapes).items():
            if getattr(layer.parameters.get(name), "shape", None) != shape:
                raise Error(f"{layer!r} needs a Parameter of shape {shape} as its '{name}'")


def is_built(layer: LayerBase) -> bool:
    return layer._built


def build_once(layer: LayerBase, shapes: list[Shape], dtype: DTypeLike, *key: int) -> None:
    """Makes the layer's parameters, unless it has them, with weights that are drawn from `key`."""
    if is_built(layer):
        return
    check_weights(weight_count(layer, *shapes))
    key = random.Stream.WEIGHTS, *key
    unused = (rng := random.generator(*key)).bit_generator.state
    with enclosing(*key):
        layer.build(rng, *shapes)
    layer._is_random |= rng.bit_generator.state != unused
    listed = set(parameters_of(layer))
    for path, parameter in held_by(layer, Parameter):
        if parameter not in listed:
            raise Error(
                f"{type(layer).__name__}.{path} would be neither trained nor saved; keep it as "
                f"self.parameters['{path}']"
            )
    layer._built = True
    for parameter in layer.parameters.values():
        convert(parameter, dtype)


def share_parameters(layer: LayerBase, owner: LayerBase) -> None:
    layer.parameters, layer._built = owner.parameters, owner._built


def seed_of(layer: LayerBase) -> int:
    """The layer's own seed, or 0 if it has none."""
    return layer._seed


def set_seed(layer: LayerBase, seed: int) -> None:
    layer._seed = random.check_seed(seed)


def draws_without_a_seed(layer: LayerBase) -> bool:
    """Whether it draws random numbers, though its maker gave no seed, not even seed=0."""
    arguments, keywords = layer._arguments
    by_place = list(_signature(type(layer).__init__).parameters)[1 : 1 + len(arguments)]
    if seed_of(layer) or "seed" in (*by_place, *keywords):
        return False
    return any(member._is_random and not seed_of(member) for _, member in members(layer))


def stream_of(layer: LayerBase, node: int) -> int:
    """The number that keeps a layer's draws in a network apart from other layers'."""
    return int(random.bits(seed, node)[0] >> 33) if (seed := seed_of(layer)) else node


# Inside a user's layer: a seed, the step and the position for each call of a layer that it holds.
_INNER_CALLS: ContextVar[Iterator[tuple[int, int, int]] | None] = ContextVar("calls", default=None)


@contextmanager
def enclosing(*key: int, step: int = 0, position: int = 0) -> Iterator[None]:
    """Layers that are called inside draw their weights and masks from this key, and so differ from
    each other, and repeat in a resumed run."""
    seeds = (int(random.bits(*key, call)[0] >> 1) for call in itertools.count())
    token = _INNER_CALLS.set((seed, step, position) for seed in seeds)
    try:
        yield
    finally:
        _INNER_CALLS.reset(token)


def is_enclosed() -> bool:
    return _INNER_CALLS.get() is not None


def next_call(layer: LayerBase, training: bool) -> tuple[int, int, int]:
    """The seed, step and position from which a call of a layer on its own draws."""
    found = next(_INNER_CALLS.get() or iter([(0, layer._calls, 0)]))
    layer._calls += training
    return found


@lru_cache(maxsize=1024)
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def _can_take(method: Callable[..., Any], arguments: int) -> bool:
    is_bound = inspect.ismethod(method)
    signature = (
        _signature(method.__func__) if inspect.ismethod(method) else inspect.signature(method)
    )
    try:
        signature.bind(*[None] * (is_bound + arguments))
    except TypeError:
        return False
    return True
