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
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from nnet._support import random
from nnet._support.arrays import Array, Shape
from nnet._support.errors import Error
from nnet._support.limits import check_elements
from nnet.ir.operand import refuse_while_tracing
from nnet.ir.parameter import Parameter
from nnet.layers.signatures import can_take, signature_of
from nnet.ops.value import Value, as_value, mixed_stream

T = TypeVar("T")
# What nnet keeps in a layer that no traced program depends on.
BOOKKEEPING = frozenset(
    {"_arguments", "_calls", "_nnet_programs", "_nnet_frozen", "_nnet_awaited", "_is_random"}
)


class Awaited(NamedTuple):
    """Arrays that were loaded before their layer had parameters."""

    arrays: dict[str, Array]
    strict: bool


class LayerBase:
    """A layer's state. Layer, in layer.py, adds the ways to run it."""

    kind: ClassVar[str | None] = None
    _is_random = False  # whether its seed decides its first weights or its masks
    # The prefix keeps these apart from a subclass's own attributes.
    _nnet_frozen = False  # so that parameters which it makes later are, too
    _nnet_awaited: Awaited | None = None
    _nnet_programs: Any = None  # those that it keeps for calls on its own
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        refuse_while_tracing(cls.__name__)
        layer = super().__new__(cls)
        layer._arguments = arguments, keywords
        LayerBase.__init__(layer)  # in case a user's constructor does not call it
        return layer

    def __init__(self, seed: int = 0) -> None:
        self.parameters: dict[str, Parameter] = {}
        self._seed = random.check_seed(seed)
        self._built = False
        self._calls = 0  # made alone in training mode; each draws new random numbers

    def __call__(self, *inputs: Any, training: bool | None = None, **options: Any) -> Any:
        raise NotImplementedError

    # The open signatures let each subclass name as many inputs as it takes.

    def output_shape(self, *shapes: Any, **_: Any) -> Shape:
        """The output's shape for inputs of these shapes. Raises Error if they do not suit."""
        return tuple(shapes[0])

    def build(self, rng: np.random.Generator, *shapes: Any, **_: Any) -> None:
        """Creates the parameters, before the first call."""

    def call(self, *inputs: Any, **_: Any) -> Any:
        """Computes the output with nnet.ops and other layers. It may take `training: bool`."""
        raise NotImplementedError(f"{type(self).__name__} does not define call")

    def forward(self, ctx: Context, *inputs: Any, **_: Any) -> tuple[Array, Any]:
        """In place of `call`: returns the output for arrays, and whatever `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} defines neither call nor forward")

    def backward(self, ctx: Context, saved: Any, dy: Array, /) -> Array | tuple[Array, ...]:
        """Adds to the parameters' gradients, and returns that of each input."""
        raise NotImplementedError(f"{type(self).__name__} does not define backward")

    def zero_grad(self) -> None:
        for parameter in parameters_of(self):
            parameter.zero_grad()

    def _uses_call(self, inputs: int | None = None) -> bool:
        return defines(self, "call") and not defines(self, "forward")

    @property
    def _passes_input_on(self) -> bool:
        return False

    def __getstate__(self) -> Any:
        whole = super().__getstate__()  # a pair, if a subclass has slots
        state = {name: part for name, part in vars(self).items() if name != "_nnet_programs"}
        return (state, whole[1]) if isinstance(whole, tuple) else state

    def __repr__(self) -> str:
        arguments = inspect.signature(type(self).__init__).parameters
        defaults = {f"{name}={argument.default!r}" for name, argument in arguments.items()}
        settings = (f"{name}={value!r}" for name, value in settings_of(self).items())
        return f"{type(self).__name__}({', '.join(s for s in settings if s not in defaults)})"


class BuiltInBase(LayerBase):
    """The contract of nnet's own layers, which know their shapes without being traced.

    Each keeps its constructor's arguments as attributes of the same names.
    """

    backward_reads_output: ClassVar[bool] = False
    holds_layers: ClassVar[bool] = False
    least_axes: ClassVar[int] = 2  # of an input
    looks_up_integers: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if vars(cls).keys() & {"forward", "backward"}:
            raise Error(
                f"{cls.__name__}.forward and backward would never run, since a built-in layer runs "
                "as kernels; derive from nnet.Layer, and hold the built-in one as an attribute"
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter | np.ndarray) and name in vars(self).get("parameters", ()):
            raise Error(
                f"{type(self).__name__} keeps its {name} as parameters['{name}']; assign to that, "
                "or to its value"
            )
        super().__setattr__(name, value)

    def parameter_shapes(self, *shapes: Any, **_: Any) -> dict[str, Shape]:
        """The parameters that `build` makes for inputs of these shapes."""
        return {}


class NetworkBase:
    """A Network, as a layer that holds one sees it."""

    _around: ClassVar[Callable[[Any], NetworkBase]]

    @property
    def _graph(self) -> Any:
        raise NotImplementedError

    def _traced(self, x: Value) -> Any:
        raise NotImplementedError


def graph_of(network: NetworkBase) -> Any:
    return network._graph


def trace_network(network: NetworkBase, x: Value) -> Any:
    return network._traced(x)


def network_around(graph: Any) -> NetworkBase:
    """A Network with this graph, and default settings."""
    return NetworkBase._around(graph)


def set_network_maker(make: Callable[[Any], NetworkBase]) -> None:
    """Network comes later in the order of imports, and so announces itself."""
    NetworkBase._around = make


@dataclass(frozen=True)
class Context:
    """What a user's layer sees: the array module, the mode, and this step's random numbers."""

    xp: ModuleType
    training: bool
    rng: np.random.Generator


def defines(layer: LayerBase, method: str) -> bool:
    return getattr(type(layer), method) is not getattr(LayerBase, method)


def uses_call(layer: LayerBase, inputs: int | None = None) -> bool:
    """Whether it is traced, and not array code: for so many inputs, or else for some."""
    return layer._uses_call(inputs)


def passes_input_on(layer: LayerBase) -> bool:
    """Whether its array code would do nothing."""
    return layer._passes_input_on


def is_nnets_call(layer: LayerBase) -> bool:
    """Whether it is built in, and no subclass has given it another `call`."""
    is_own = str(getattr(type(layer).call, "__module__", "")).partition(".")[0] == "nnet"
    return isinstance(layer, BuiltInBase) and is_own


def is_leaf(layer: LayerBase) -> bool:
    """Whether it is one of nnet's own, with a few operations and no layers inside."""
    return isinstance(layer, BuiltInBase) and is_nnets_call(layer) and not layer.holds_layers


def is_composite(layer: LayerBase, inputs: int | None = None) -> bool:
    """Whether only tracing it tells its shape and its parameters."""
    return uses_call(layer, inputs) and not is_leaf(layer)


def parameter_value(layer: LayerBase, name: str) -> Value | None:
    """One of the layer's parameters in the current trace, if it has that."""
    return as_value(layer.parameters[name]) if name in layer.parameters else None


def settings_of(layer: LayerBase) -> dict[str, Any]:
    """The arguments that would make this layer again, apart from its seed."""
    signature = signature_of(type(layer).__init__)
    if isinstance(layer, BuiltInBase):
        return {k: getattr(layer, k) for k in signature.parameters if k not in ("self", "seed")}
    arguments, keywords = layer._arguments
    given = signature.bind(layer, *arguments, **keywords)
    given.apply_defaults()
    settings = dict(list(given.arguments.items())[1:])
    for name, argument in signature.parameters.items():
        if argument.kind is argument.VAR_KEYWORD:
            settings |= settings.pop(name)
    return {k: v for k, v in settings.items() if k != "seed"}


def own_parameters(layer: LayerBase) -> dict[str, Parameter]:
    """Those of `parameters` and, for a layer with `call`, any that it keeps as attributes."""
    if not is_composite(layer):
        return layer.parameters
    listed = set(layer.parameters.values())
    return layer.parameters | {path: p for path, p in held_by(layer, Parameter) if p not in listed}


def direct_parameters(layer: LayerBase) -> Iterator[tuple[str, Parameter]]:
    """Its own, and those of the networks that its `call` can use."""
    yield from own_parameters(layer).items()
    for path, network in held_by(layer, NetworkBase) if is_composite(layer) else ():
        for name, parameter in graph_of(network).parameters().items():
            yield f"{path}.{name}", parameter


def named_parameters(layer: LayerBase) -> Iterator[tuple[str, Parameter]]:
    """The layer's own parameters, and then those of the layers that it holds."""
    for prefix, member in members(layer):
        for name, parameter in direct_parameters(member):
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
        if attribute not in BOOKKEEPING and attribute != "parameters":
            yield from _found_in(attribute, part, kind)


def held_networks(layer: LayerBase) -> list[NetworkBase]:
    """Those that the `call` of this layer, or of one inside it, can use."""
    composites = (member for _, member in members(layer) if is_composite(member))
    return [network for member in composites for _, network in held_by(member, NetworkBase)]


def _found_in(path: str, part: object, kind: type[T]) -> Iterator[tuple[str, T]]:
    if isinstance(part, kind):
        yield path, part
    elif isinstance(part, list | tuple | dict):
        for key, item in part.items() if isinstance(part, dict) else enumerate(part):
            yield from _found_in(f"{path}.{key}", item, kind)


def checked_shape(layer: LayerBase, *shapes: Shape) -> Shape:
    """The `output_shape` of a built-in or hand-written layer, after the checks that all share."""
    least = layer.least_axes if isinstance(layer, BuiltInBase) else 2
    for shape in shapes:
        if len(shape) < least or 0 in shape[1:]:
            raise Error(f"expected an input of shape (images, ..., channels), not {shape}")
    is_built_in = isinstance(layer, BuiltInBase)
    computes = (
        can_take(layer.call, len(shapes))
        if is_built_in
        else can_take(layer.forward, 1 + len(shapes))
    )
    if not (shapes and computes and can_take(layer.output_shape, len(shapes))):
        raise wrong_inputs(layer, len(shapes))
    output = tuple(layer.output_shape(*shapes))
    for shape in (*shapes, output):
        check_elements(shape)
    check_parameters(layer, *shapes)
    return output


def wrong_inputs(layer: LayerBase, count: int) -> Error:
    text = f"{type(layer).__name__} cannot take {count} inputs"
    if defines(layer, "forward") and can_take(layer.forward, count):
        text += "; name its forward pass `call`, since `forward` takes a context first"
    return Error(text)


def needed_parameters(layer: LayerBase, *shapes: Shape) -> dict[str, Shape]:
    """The shapes that a built-in layer's kernels rely on. A user's layer declares none."""
    if isinstance(layer, BuiltInBase) and can_take(layer.parameter_shapes, len(shapes)):
        return layer.parameter_shapes(*shapes)
    return {}


def weight_count(layer: LayerBase, *shapes: Shape) -> int:
    return sum(map(math.prod, needed_parameters(layer, *shapes).values()))


def check_parameters(layer: LayerBase, *shapes: Shape) -> None:
    if is_built(layer):
        for name, shape in needed_parameters(layer, *shapes).items():
            if getattr(layer.parameters.get(name), "shape", None) != shape:
                raise Error(f"{layer!r} needs a Parameter of shape {shape} as its '{name}'")


def is_built(layer: LayerBase) -> bool:
    return layer._built


def mark_built(layer: LayerBase, drew_numbers: bool) -> None:
    layer._built = True
    layer._is_random |= drew_numbers


def is_frozen(layer: LayerBase) -> bool:
    return layer._nnet_frozen


def freeze(layer: LayerBase, frozen: bool) -> None:
    for _, member in members(layer):
        member._nnet_frozen = frozen
    for parameter in parameters_of(layer):
        parameter.frozen = frozen


def awaited_by(layer: LayerBase) -> Awaited | None:
    return layer._nnet_awaited


def set_awaited(layer: LayerBase, awaited: Awaited | None) -> None:
    layer._nnet_awaited = awaited


def kept_programs(layer: LayerBase, make: Callable[[], T]) -> T:
    if layer._nnet_programs is None:
        layer._nnet_programs = make()
    return layer._nnet_programs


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
    by_place = list(signature_of(type(layer).__init__).parameters)[1 : 1 + len(arguments)]
    if seed_of(layer) or "seed" in (*by_place, *keywords):
        return False
    return any(member._is_random and not seed_of(member) for _, member in members(layer))


def stream_of(layer: LayerBase, node: int) -> int:
    """The number that keeps a layer's draws in a network apart from other layers'."""
    return mixed_stream(seed, node) if (seed := seed_of(layer)) else node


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
